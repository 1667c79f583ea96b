"""Edits that leave the captured values alone, and still change what a call does or do not."""

TEXT = """
    module m
      real, target :: a(2) = 1, b(2) = 1
      real, pointer :: now(:)
      real :: total, factor = 2
    end module
    subroutine s(n, y, dt, dx, sum, ierr)
      use m
      real y(n), sum
      do i = 1, n
        y(i) = factor*dt/dx
      end do
      sum = sum + 2
      now => b
      ierr = 0
    end
    use m
    real, save :: y(0:4), sum = 5
    integer, save :: ierr
    now => a
    call s(3, y(1), 2., 4., sum, ierr)
    end
"""


def edit(project, *changes, text=TEXT, name="p.f90"):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    project.write(name, text)


def test_replay(project):
    project.replayed(TEXT, "--routine s")
    for changes, status, said in [
        (("dt, dx, sum", "dx, dt, sum"), 2, "its arguments were"),
        (("real y(n), sum", "real y(n), sum; intent(out) sum"), 2, "sum: is now intent(out)"),
        (("real y(n), sum", "real y(n), sum; intent(out) ierr"), 0, "equal"),
        (("i = 1, n", "i = 1, n + 1"), 1, "y: the routine writes outside its bounds"),
        (("i = 1, n", "i = 0, n"), 1, "y: the routine writes outside its bounds"),
        (("y(n)", "y(0:n - 1)", "y(i)", "y(i - 1)"), 0, "equal"),
        (("now => b", "now = 1"), 1, "now: points at the same as b, against nothing"),
        (("ierr = 0", "ierr = 0; close (10)"), 2, "CLOSE"),
    ]:
        edit(project, *changes)
        assert said in project.fortap("replay capture p.f90", status).stdout, changes


def test_diff(project):
    project.capture(TEXT, "--routine s")
    for number, (changes, status) in enumerate(
        [
            (("now => b", "now = b"), 1),
            (("ierr = 0", ""), 1),
            (("ierr = 0", "ierr = 0; total = 3"), 1),
            (("ierr = 0", "ierr = 0; print *, 1"), 2),
            (
                (
                    "real y(n), sum",
                    "real y(n), sum; intent(in) dt",
                    "total, factor = 2",
                    "total; parameter (factor = 2)",
                ),
                0,
            ),
        ]
    ):
        edit(project, *changes)
        project.fortap(f"run p.f90 --routine s -o {number}")
        project.fortap(f"diff capture {number}", status)


def test_a_kernel(project):
    project.capture(TEXT, "--routine s")
    project.fortap("extract capture p.f90 -o kernel")
    text = (project.path / "kernel/src/p.f90").read_text()
    for changes, status in [
        (("factor*dt", "dt*factor"), 0),
        (("i = 1, n", "i = 1, n + 1"), 1),
        (("ierr = 0", "ierr = 0; total = 3"), 2),
    ]:
        edit(project, *changes, text=text, name="kernel/src/p.f90")
        project.sh("make -j2 -C kernel")
        project.sh("sh kernel/check.sh", status)


def test_a_routine_that_always_wrote_past_its_argument_was_cut_short(project):
    project.capture(TEXT.replace("i = 1, n", "i = 1, n + 1"), "--routine s")
    for command in ("replay capture p.f90", "diff capture capture"):
        assert "y: was cut short" in project.fortap(command, status=2).stdout


def test_a_harmless_edit_is_not_blamed_for_the_environment(project):
    text = """
        subroutine s(x, k)
          call get_environment_variable('CHOICE', length=k)
          x = x*2
        end
        x = 1
        call s(x, k)
        end
    """
    project.capture(text, "--routine s", CHOICE="abc")
    edit(project, "x*2", "2*x", text=text)
    project.fortap("replay capture p.f90", status=2)
    edit(project, "x*2", "3*x", text=text)
    project.fortap("replay capture p.f90", status=1)
