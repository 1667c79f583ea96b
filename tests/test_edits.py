"""Edits that leave the captured values alone, and still change what a call does or do not."""

import shutil

import pytest

from fortap.compare.survey import Place, survey_of

pytestmark = pytest.mark.surveyed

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


def test_an_overrun_that_copies_from_one_array_to_another(project):
    text = "subroutine s(n, u, v)\nreal u(n), v(n)\ndo i = 1, n\nv(i) = u(i)\nend do\nend\n"
    text += "real :: u(3) = 1, v(3) = 2\ncall s(2, u, v)\nend\n"
    project.capture(text, "--routine s")
    edit(project, "1, n", "1, n + 1", text=text)
    project.fortap("replay capture p.f90", status=1)


def test_with_no_survey_zeros_in_an_argument_with_no_intent_are_a_doubt(project):
    text = "subroutine s(y)\ny = 0\ny = y + 2\nend\ny = 0\ncall s(y)\nend\n"
    project.capture(text, "--routine s --no-survey")
    for old, new, status in [("y + 2", "2 + y", 0), ("s(y)\ny = 0", "s(y)", 2)]:
        edit(project, old, new, text=text)
        project.fortap("replay capture p.f90", status)


def test_a_timer_that_did_not_tick_is_still_known_for_one(project):
    text = """
        subroutine s(x, k)
          integer values(8)
          call date_and_time(values=values)
          k = values(1); x = x*2
        end
        x = 1
        call s(x, k)
        end
    """
    survey = survey_of(project.capture(text, "--routine s").savepoint("s_out"))
    assert {name: list(each) for name, each in survey.places.items()} == {"k": [Place.ERRATIC]}


@pytest.mark.gfortran
def test_a_message_that_arrives_later_and_a_rank_that_was_lost(project):
    text = """
        subroutine s(u, me)
          use mpi
          real u(2)
          if (me == 0) call mpi_send(u(1), 1, mpi_real, 1, 0, mpi_comm_world, i)
          u(2) = 2
        end
        use mpi
        real :: u(2) = 1
        call mpi_init(i); call mpi_comm_rank(mpi_comm_world, me, i)
        call s(u, me)
        if (me == 1) call mpi_recv(u(1), 1, mpi_real, 0, 0, mpi_comm_world, mpi_status_ignore, i)
        call mpi_finalize(i)
        end
    """
    launch = "--launch 'mpirun --oversubscribe -np 2'"
    project.write("p.f90", text)
    project.fortap(f"run p.f90 --routine s {launch}", FC="mpif90")
    edit(project, "send(u(1)", "send(u(2)", text=text)
    assert "send messages" in project.fortap(f"replay capture p.f90 {launch}", 2, FC="").stdout
    shutil.copytree(
        project.path / "capture", project.path / "part", ignore=shutil.ignore_patterns("rank-1.*")
    )
    assert "lacks this rank" in project.fortap("diff capture part", status=2).stdout
