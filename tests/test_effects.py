"""A replay compares all that a call does, also what leaves no trace in its arguments."""

import pytest
from conftest import series

pytestmark = pytest.mark.surveyed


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


FINALS = """
    module m
      type guard
        integer :: id = 0
        integer, pointer :: total => null()
      contains
        final :: release
      end type
      type, extends(guard) :: other
      end type
      class(guard), allocatable :: kept
      integer :: trace = 0
    contains
      subroutine release(g)
        type(guard), intent(inout) :: g
        trace = 10*trace + g%id
        if (associated(g%total)) g%total = g%total + g%id
      end subroutine
      real function plain(total, x)
        integer, target :: total
        value :: x
        type(guard) :: z, b
        b%id = 1; z%id = 2; z%total => total
        plain = x + 1
      end function
      subroutine early()
        type(guard) :: a
        a%id = 3
      end subroutine
      subroutine hosting()
        type(guard) :: b
        class(guard), allocatable :: z
        call make()
      contains
        subroutine make()
          allocate (other :: z); z%id = 4; b%id = 5
        end subroutine
      end subroutine
      subroutine unlimited()
        class(*), allocatable :: u
        allocate (guard :: u)
      end subroutine
      subroutine dropping()
        deallocate (kept)
      end subroutine
    end module
    use m
    integer, target :: total = 0
    allocate (kept); kept%id = 6
    x = plain(total, 1.); print *, trace
    call early(); print *, trace
    call hosting(); print *, trace
    call unlimited(); print *, trace
    call dropping(); print *, trace
    end
"""


def test_the_second_savepoint_follows_the_finalisation_of_locals(project):
    names = ["plain", "early", "hosting", "unlimited", "dropping"]
    store = project.capture(FINALS, " ".join(f"--routine {n}" for n in names), fflags="-O2")
    printed = [int(word) for word in project.last.stdout.split()]
    assert [store.savepoint(f"{name}_out")["trace"] for name in names] == printed
    after = store.savepoint("plain_out")
    assert (after["total"], after["plain"], after["x"]) == (2, 2, 1)
    project.fortap("replay capture p.f90 --repeat 2")
    assert "5 different" in edited(project, FINALS, "10*trace", "11*trace + 1", 1)


def test_an_edit_to_the_finalisation_of_an_output_is_refused(project):
    text = """
        module m
          type t
            integer :: k = 0
          contains
            final :: release
          end type
          integer :: total = 0
        contains
          subroutine release(x)
            type(t), intent(inout) :: x
            call add(x%k)
          end subroutine
          subroutine add(k)
            total = total + k
          end subroutine
          subroutine s(x)
            type(t), intent(out) :: x
            x%k = 2
          end subroutine
        end module
        use m
        type(t), save :: x = t(5)
        call s(x)
        end
    """
    project.capture(text, "--routine s")
    edited(project, text, "x%k = 2", "x%k = 1 + 1", 0)
    assert "the finalisation of x" in edited(project, text, "total + k", "total - k", 2)


POINTERS = """
    module m
      abstract interface
        real function formula(x)
          real, intent(in) :: x
        end function
      end interface
      type t
        procedure(formula), pointer, nopass :: f => null()
      end type
      procedure(formula), pointer :: chosen => double
      real :: factor = 2
    contains
      real function double(x)
        real, intent(in) :: x
        double = factor*x
      end function
      real function square(x)
        real, intent(in) :: x
        square = x*x
      end function
      subroutine apply(x)
        x = chosen(x)
      end subroutine
      subroutine rotate(a, same)
        type(t) :: a(3)
        logical :: same(3)
        procedure(formula), pointer, save :: last => null()
        same = [associated(a(1)%f, a(2)%f), associated(a(3)%f), associated(last, double)]
        a(3)%f => a(1)%f
        last => double
      end subroutine
    end module
    use m
    type(t) :: a(3)
    logical :: same(3)
    x = 3; factor = 5
    call apply(x)
    chosen => square
    call apply(x)
    a(1)%f => square; a(2)%f => square
    call rotate(a, same); call rotate(a, same)
    end
"""


def test_procedure_pointers_are_restored_and_compared_by_name(project):
    store = project.capture(POINTERS, "--routine apply --routine rotate --calls all")
    assert [each["chosen"] for each in store.select("apply_in")] == ["m::double", "m::square"]
    calls = project.json("replay capture p.f90 --repeat 2", status=2)["calls"]
    assert [call["status"] for call in calls] == ["equal", "error", "equal", "equal"]
    assert "calls m::square through a pointer" in calls[1]["problem"]
    text = POINTERS.replace("factor*x", "factor + x")
    report = edited(project, text, "a(3)%f => a(1)%f", "a(3)%f => double", 1)
    assert "3 different" in report and "a(3)%f" in report
    assert "initial target of m::chosen" in edited(
        project, POINTERS, "n => double", "n => square", 2
    )


def test_overlapping_strings_overlap_again(project):
    text = """
        module m
          type t
            character(:), pointer :: view
          end type
          character(8), target :: line = 'abcdefgh'
          character(:), pointer :: halves(:)
        contains
          subroutine s(word, table, rows, o, found)
            character(*), target :: word, table(:), rows(2)
            type(t) :: o
            integer :: found(4)
            word(1:1) = 'X'; table(2) = 'Y'
            found = [index(line, 'X'), index(o%view, 'X'), index(rows(1), 'Y'), index(halves(1), 'Y')]
          end subroutine
        end module
        use m
        type(t) :: o
        character(2), target :: table(3) = 'ab'
        integer :: found(4)
        o%view => line(2:); halves => table(2:)
        call s(line(3:5), table, table(2:), o, found)
        end
    """
    store = project.replayed(text, "--routine s")
    assert store.savepoint("s_out")["found"].tolist() == [3, 2, 1, 1]


def test_overlap_that_cannot_be_restored_is_refused_if_it_matters(project):
    text = """
        module m
          type t
            real :: x = 1
          end type
        contains
          subroutine writes(a, b)
            class(t), target :: a(:), b(:)
            a(2)%x = b(1)%x + 1
          end subroutine
          subroutine reads(a, b, y)
            class(t), intent(in) :: a(:), b(:)
            y = a(2)%x + b(1)%x
          end subroutine
        end module
        use m
        type(t), target :: a(3)
        call writes(a, a(2:)); call reads(a, a(2:), y)
        end
    """
    project.capture(text, "--routine writes --routine reads")
    writes, reads = project.json("replay capture p.f90", status=2)["calls"]
    assert "share memory" in writes["problem"] and reads["status"] == "equal"


def test_data_is_compared_after_its_pointer_has_moved_on(project):
    text = """
        module m
          type node
            integer :: k = 0
            type(node), pointer :: next => null()
          end type
          type ware
            integer :: price = 0, sold = 0
          end type
          type(node), pointer :: tail
          type(ware), pointer :: item
          real, pointer :: window(:), scratch(:), view(:)
        contains
          subroutine s(p)
            real, pointer :: p(:)
            type(node), pointer :: new
            p = p + 1; nullify (p)
            window = 2; window => view
            if (item%price > 0) stop
            item%sold = 1; nullify (item)
            allocate (new); tail%next => new; tail => new
            scratch = 3; deallocate (scratch); allocate (scratch(9)); scratch = 4
          end subroutine
        end module
        use m
        real, target :: a(6) = 0, b(2) = 0
        real, pointer :: p(:)
        allocate (tail, item, scratch(2), view(1)); scratch = 0; view = 0
        p => a(::2); window => b
        call s(p)
        end
    """
    after = project.replayed(text, "--routine s").savepoint("s_out")
    assert (after["p@former"].tolist(), after["window@former"].tolist()) == ([1, 1, 1], [2, 2])
    assert "scratch@former" not in after and after["item@former%sold"] == 1
    edited(project, text, "if (item%price > 0) stop", "", 0)
    broken = text.replace("p + 1", "p + 2").replace("window = 2;", "")
    report = edited(project, broken, "tail%next => new;", "tail%next => null();", 1)
    assert all(f"{name}@former" in report for name in ("p", "window", "tail"))


def test_dangling_pointers_are_not_followed(project):
    text = """
        module m
          type box
            real, allocatable :: a(:)
          end type
          type(box), pointer :: gone
          real, pointer :: inside(:), owner(:), alias(:), local(:), live(:)
        contains
          subroutine s(follows, x)
            logical :: follows
            if (follows) then
              gone%a = 1; inside = 1; alias = 1; local = 1
            end if
            deallocate (owner)
            x = sum(live)
          end subroutine
          subroutine point_at_local()
            real, target :: deep(4000)
            deep = 0
            local => deep(1:2)
          end subroutine
        end module
        use m
        type(box), pointer :: b
        real, pointer :: old(:)
        allocate (old(50)); deallocate (old); allocate (live(50)); live = 1
        allocate (b, old(500), owner(5)); b%a = [1.]; owner = 0
        gone => b; inside => old(100:); alias => owner
        deallocate (b, old)
        call point_at_local()
        call s(.false., x)
        end
    """
    before, after = project.replayed(text, "--routine s").savepoints
    assert before.missing == dict.fromkeys(["gone", "inside", "local"], "unreadable")
    assert after.missing["alias"] == "unreadable" and after["x"] == 50
