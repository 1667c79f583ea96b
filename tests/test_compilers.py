"""One program under all three tools: strict flags, sanitizers, threads and a second compiler."""

import pytest
from conftest import FC, FLANG, GNU

import fortap
from fortap.build.runtime import FORTRAN_FILES, SOURCES

MODEL = """
    module model
      implicit none
      integer, parameter :: wp = kind(1d0)
      type, abstract :: law
        real(wp) :: rate = 0.25_wp
      end type
      type, extends(law) :: damping
        real(wp), allocatable :: weight(:)
      end type
      type state
        class(law), allocatable :: rule
        real(wp), pointer :: edge(:) => null()
        character(:), allocatable :: name
        logical :: wet(3) = [.true., .false., .true.]
      end type
      complex(wp) :: phase = (0, 1)
    contains
      subroutine relax(s, u, total, scale)
        type(state), intent(inout) :: s
        real(wp), intent(inout) :: u(0:, :)
        real(wp), intent(out) :: total
        real(wp), intent(in), optional :: scale
        integer, save :: calls = 0
        calls = calls + 1
        select type (rule => s%rule)
        type is (damping)
          u(0, :) = exp(-rule%rate*rule%weight)*u(1, :) + sum(s%edge)
        end select
        if (present(scale)) u = u*scale
        phase = phase*phase
        s%wet = .not. s%wet
        s%name = s%name//'+'
        total = sum(sin(u)) + calls
      end subroutine
    end module
    program main
      use model
      implicit none
      type(state), save :: s
      real(wp) :: field(0:63, 4), total
      real(wp), allocatable, save :: work(:, :)
      real(wp), target, save :: rim(6) = 1
      !HPF$ OUT-OF-CORE field ('FIELD'), work
      integer :: step
      open (10, file='FIELD', status='NEWPERSISTENT')
      allocate (work, mold=field)
      allocate (s%rule, source=damping(weight=[1, 2, 3, 4]))
      s%edge => rim(::2)
      s%name = 'sea'
      field = 0.5_wp
      do step = 1, 2
        work = field
        call relax(s, field, total)
      end do
      print '(f0.6)', total, sum(field - work)
      close (10)
    end program
"""
THREADS = """
    #include <pthread.h>
    void work(int *);
    static void *start(void *number) {
      for (int i = 0; i < 20; i++) work(number);
      return 0;
    }
    void in_threads(void) {
      pthread_t threads[4];
      int numbers[4] = {1, 2, 3, 4};
      for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, start, &numbers[i]);
      for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    }
"""
WORK = """
    recursive subroutine work(number) bind(c)
      real, allocatable :: own(:)
      real :: local(8)
      allocate (own(100*number))
      local = number
      own = local(1)
      call halve(own, size(own))
    end subroutine
    recursive subroutine halve(x, n)
      real :: x(*)
      x(:n) = x(:n)/2
    end subroutine
    interface
      subroutine in_threads() bind(c)
      end subroutine
    end interface
    real, allocatable :: big(:)
    !HPF$ OUT-OF-CORE big
    allocate (big(100000), source=1.)
    call in_threads()
    print *, sum(big)
    end
"""
STRICT = "-Wall -Wextra -std=f2018 -Werror -fcheck=all" if GNU else "-std=f2018 -Werror"


def sanitized(kinds):
    flags = f"-g -fsanitize={kinds} -fno-sanitize-recover=all"
    return {"FC": f"{FC} {flags}", "CC": f"cc {flags}", "ASAN_OPTIONS": "detect_leaks=0"}


def run_all_three(project, **env):
    project.write("p.f90", MODEL)
    words = f"run p.f90 --routine relax --calls all --memory --fflags '{STRICT}'"
    result = project.fortap(words, **env)
    assert all(line.startswith("fortap: ") for line in result.stderr.splitlines()), result.stderr
    end = project.open().savepoint("relax_out", call=2)
    assert (end["u"] == fortap.open_array(project.path / "FIELD")[:]).all()
    assert float(result.stdout.split()[0]) == pytest.approx(end["total"])
    arrays = fortap.memory_report(project.path / "capture")["peak"]["arrays"]
    assert {(a["name"], a["bytes"]) for a in arrays} >= {("field", 2048), ("work", 2048)}
    project.fortap("replay capture p.f90", **env)


def test_capture_profile_and_out_of_core_combine(project):
    run_all_three(project)
    project.fortap("extract capture p.f90 -o kernel")
    assert project.sh("make -C kernel check").stdout.count("equal: ") == 2


@pytest.mark.gfortran
def test_clean_under_address_and_undefined_sanitizers(project):
    run_all_three(project, **sanitized("address,undefined"))


@pytest.mark.gfortran
def test_clean_under_the_thread_sanitizer(project):
    """With plain threads: OpenMP's library hides its own locks from the sanitizer."""
    project.write("p.f90", WORK)
    project.write("threads.c", THREADS)
    words = "run . --routine halve --calls 1-:3 --memory --launch 'setarch -R'"
    project.fortap(words, **sanitized("thread"))
    ends = project.open().select("halve_out")
    assert len(ends) == 27
    assert all(end["x"].tolist() == [end["n"] / 200] * end["n"] for end in ends)


@pytest.mark.gfortran
def test_the_runtime_is_free_of_warnings(project):
    fortran = [str(SOURCES / name) for name in (*FORTRAN_FILES, "ser/names.f90")]
    project.sh([FC, "-Wall", "-std=f2018", "-Werror", "-fsyntax-only", *fortran])
    header = project.sh(f"{FC} -print-file-name=include/ISO_Fortran_binding.h").stdout.strip()
    project.write("ISO_Fortran_binding.h", f'#include "{header}"\n')
    c = [str(path) for path in SOURCES.glob("**/*.c")]
    project.sh(["cc", "-std=c11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-I.", *c])


@pytest.mark.gfortran
@pytest.mark.parametrize(
    ("first", "flags", "second"),
    [
        (FC, "-O2 -fcheck=all -ffree-line-length-none", FLANG),
        (FLANG, "-O2 -falternative-parameter-statement", FC),
    ],
)
def test_what_one_compiler_captured_another_replays(project, first, flags, second):
    project.write("p.f90", MODEL)
    project.fortap(f"run p.f90 --routine relax --calls all --fflags '{flags}'", FC=first)
    replayed = project.fortap("replay capture p.f90 --rtol 1e-14", FC=second)
    assert replayed.stdout.endswith("equal: 2 calls\n")
    assert f"does not take {flags.split()[1]}" in replayed.stderr
    project.write("p.f90", MODEL.replace("+ calls", "+ calls + 1d-9"))
    project.fortap("replay capture p.f90 --rtol 1e-14", status=1, FC=second)
