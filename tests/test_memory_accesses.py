"""--memory-accesses, against loops whose counts are known."""

import platform

import pytest
from conftest import FC
from profiles import by_name, profile, traffic

pytestmark = pytest.mark.gfortran
CAN_COUNT = platform.machine() == "x86_64"


def counted(project, text, mode="exact", **options):
    if not CAN_COUNT:
        project.write("p.f90", text)
        assert platform.machine() in project.error(f"run p.f90 --memory-accesses {mode}")
        pytest.skip("probes exist only for x86-64, and the refusal has been checked")
    return profile(project, text, f"--memory-accesses {mode}", **options)


KNOWN = """
    module m
      type state_t
        real(8), allocatable :: u(:), v(:)
        real(8) :: fixed(1000)
      end type
      real(8) :: table(1000)
    contains
      subroutine triad(a, b, c)
        real(8) :: a(:), b(:), c(*)
        do i = 1, size(a)
          a(i) = a(i) + b(i)*c(i)
        end do
      end subroutine
      subroutine gather(a, b, index, n)
        real(8) :: a(n), b(n)
        integer :: index(n)
        do i = 1, n
          a(i) = b(index(i))
        end do
      end subroutine
      subroutine some(a, index, n)
        real(8) :: a(n)
        integer :: index(n)
        do i = 1, n
          if (index(i) > 500) a(i) = 1
        end do
      end subroutine
      subroutine provide(a, n)
        real(8), allocatable :: a(:)
        allocate (a(n))
        a = 0
      end subroutine
      subroutine copy(s)
        type(state_t) :: s
        s%v = s%u
      end subroutine
      subroutine library(a, b, c)
        real(8) :: a(40, 25), b(25, 40), c(:, :)
        integer :: unit
        call random_number(a)
        c = matmul(a, b)
        open (newunit=unit, status='scratch', form='unformatted')
        write (unit) a
        rewind (unit)
        read (unit) b
      end subroutine
    end module
    use m
    type(state_t) :: state
    real(8), pointer :: alias(:)
    real(8), target :: product(40, 40), owner(2000)
    integer :: index(1000), n
    n = 1000 + command_argument_count()
    index = [(1 + mod(7*i, n), i=1, n)]
    call provide(state%u, n)
    call copy(state)
    state%fixed = 1
    owner = 2
    alias => owner(501:1500)
    do k = 1, 3
      call triad(state%u, alias, state%fixed)
    end do
    call gather(table, state%u, index, n)
    call some(state%v, index, n)
    call library(state%u, state%v, product)
    print *, sum(table)
    end
"""


@pytest.mark.parametrize("fflags", ["-O0", "-O2 -g -fPIC -pipe", "-O3 -march=native -flto"])
def test_exact_counts_go_to_the_owner_in_each_region(project, fflags):
    report = counted(project, KNOWN, fflags=f"{fflags} -finline-matmul-limit=0")
    assert traffic(report, "triad") == {
        "state%u": (24000, 24000),
        "owner": (24000, 0),
        "state%fixed": (24000, 0),
    }
    gathered = traffic(report, "gather")
    assert 4000 <= gathered.pop("index")[0] <= 8000  # a vectorised loop may load some twice
    assert gathered == {"table": (0, 8000), "state%u": (8000, 0)}
    assert traffic(report, "some")["state%v"] == (0, 4000)
    assert traffic(report, "provide") == {"state%u": (0, 8000)}
    assert traffic(report, "copy") == {"state%u": (8000, 0), "state%v": (0, 8000)}
    assert traffic(report, "library") == {
        "state%u": (16000, 8000),
        "state%v": (8000, 8000),
        "product": (0, 12800),
    }
    assert report["accesses"]["no_array"]["read"] > 0
    assert report["untouched"] == []


THREADED = """
    module m
      real :: own(100)
      !$omp threadprivate(own)
    contains
      subroutine smooth(u, n, steps)
        integer :: steps
        real :: u(n, n), work(n, n)
        do k = 1, steps
          !$omp parallel do num_threads(3)
          do j = 1, n
            call fill(own)
            do i = 1, n
              work(i, j) = 2*u(i, j)
            end do
          end do
          u = work/2
        end do
      end subroutine
      subroutine fill(a)
        real :: a(100)
        select case (int(a(1)))
        case (0); a = 1
        case (1); a = 2
        case (2); a = 3
        case (3); a = 4
        case (4); a = 5
        case default; a = 0
        end select
      end subroutine
    end module
    use m
    real :: u(200, 200), unused(10)
    u = 1
    call smooth(u, 200, 50)
    print *, sum(u)
    end
"""


@pytest.mark.parametrize(
    ("mode", "fflags"), [("exact", "-O1"), ("sampled", "-O2"), ("sampled", "-O1 -fPIC")]
)
def test_threads_count_for_the_region_that_started_them(project, mode, fflags):
    report = counted(
        project, THREADED, mode, fflags=f"-fopenmp {fflags}", OMP_WAIT_POLICY="passive"
    )
    slack = 0.15 * (mode == "sampled")
    assert report["accesses"]["mode"] == mode
    assert traffic(report, "smooth").keys() == {"u", "work"}
    for name in ("u", "work"):
        assert traffic(report, "smooth")[name] == pytest.approx((8e6, 8e6), rel=slack, abs=0)
    assert traffic(report, "fill")["own"][1] == pytest.approx(4e6, rel=slack, abs=0)
    assert by_name(report["untouched"], "evidence") == (
        {} if slack else {"unused": "no counted access"}
    )


def test_sampling_finds_the_shares_within_one_long_call(project):
    text = """
        real(8), allocatable :: u(:, :), v(:, :), weight(:), once(:)
        n = 100
        allocate (u(0:n + 1, 0:n + 1), v(n, n), weight(n), once(2000000))
        u = 1; weight = 0.25; once = 1
        do k = 1, 400
          do j = 1, n
            do i = 1, n
              v(i, j) = weight(i)*(u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1))
            end do
          end do
          if (mod(k, 2) == 0) u(1:n, 1:n) = v
        end do
        print *, sum(u), sum(once)
        end
    """
    exact, sampled = (
        by_name(counted(project, text, mode, fflags="-O2")["accesses"]["arrays"], "share")
        for mode in ("exact", "sampled")
    )
    assert len(exact) == 4 and sampled == pytest.approx(exact, abs=0.03)


def test_a_dummy_names_memory_whose_owner_is_not_instrumented(project):
    text = """
        subroutine twice(a, b, n)
          real :: a(n), b(n)
          a = 2*b
        end
        real :: x(100)
        x = 1
        call twice(x, x, 100)
        print *, x(1)
        end
    """
    report = counted(project, text, "exact --memory-include twice")
    assert traffic(report, "twice") == {"a": (400, 400)} and report["peak"]["bytes"] == 0


def test_instrumented_sources_count_with_the_flags_of_config(project):
    if CAN_COUNT:
        project.write("p.f90", "real :: a(50)\na = 1\ncall random_number(a(3))\nend\n")
        said = project.fortap("instrument p.f90 --memory-accesses exact -o out").stderr
        assert "fortap config --memory-accesses exact --fflags" in said
        flags = project.fortap("config --memory-accesses exact --fflags --libs").stdout
        project.sh(f"{FC} out/p.f90 {flags} -o program")
        project.sh("./program")
        assert traffic(project.json("report capture"), "main") == {"a": (0, 200)}
    project.write("other", '#!/bin/sh\necho "Other Fortran 1.0"\n').chmod(0o755)
    project.write("q.f90", "end\n")
    error = project.error("run q.f90 --memory-accesses exact", FC=str(project.path / "other"))
    assert "accesses cannot be counted with other (Other Fortran 1.0)" in error
    assert "exact, sampled" in project.error("run q.f90 --memory-accesses all")
