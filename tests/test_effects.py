"""A replay compares all that a call does, also what leaves no trace in its arguments."""

from conftest import series


def edited(project, text, old, new, status, name="p.f90"):
    assert old in text
    project.write(name, text.replace(old, new))
    return project.fortap(f"replay capture {name}", status).stdout


def test_the_alternate_return_is_compared_and_evaluated_once(project):
    text = """
        subroutine s(k, *, *)
          if (k == 0) return
          return next(k)
        end
        function next(k)
          next = k
          k = k + 10
        end
        do i = 0, 3
          k = i
          call s(k, *1, *2)
          print *, 'normal'
        1 print *, 'first'
        2 print *, k
        end do
        end
    """
    store = project.replayed(text, "--routine s --calls all")
    assert series(store, "s_out", "return@exit") == [0, 1, 2, 0]
    assert series(store, "s_out", "k") == [0, 11, 12, 13]
    assert "return@exit" in edited(project, text, "next = k", "next = 3 - k", 1)


def test_an_optional_argument_that_was_left_out_must_have_been_absent(project):
    text = """
        module m
        contains
          subroutine s(x, hook, out)
            optional :: hook
            real, optional, intent(out) :: out(*)
            if (present(hook)) call hook()
            if (present(out)) out(1) = x
          end subroutine
          subroutine nothing()
          end subroutine
        end module
        use m
        real :: y(1)
        call s(1.); call s(1., nothing); call s(1., out=y)
        end
    """
    project.capture(text, "--routine s --calls all")
    plain, *others = project.json("replay capture p.f90", status=2)["calls"]
    assert plain["status"] == "equal"
    assert [call["problem"].split(",")[0] for call in others] == [
        "hook was present",
        "out was present",
    ]
