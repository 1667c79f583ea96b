"""`!$DSL` stencils, captured."""

import shlex

import pytest
from conftest import FC, SERIALBOX, calls, series

MODEL = """
module model
  implicit none
  integer, parameter :: wp = 8
  type vector
    real(wp) :: x, y
  end type
  type patch
    real(wp), pointer :: area(:, :) => null(), never(:) => null()
    type(vector) :: normal(0:1)
  end type
contains
  subroutine step(p, u, nlev, jstep, extra)
    type(patch), intent(in) :: p
    real(wp), intent(inout) :: u(0:, :, :)
    integer, intent(in) :: nlev, jstep
    real, optional :: extra(:)
    integer :: jb, last, levels(-1:0)
    !$DSL IMPORTS()
    !$DSL INSERT(REAL :: w_old(3) ! (unbalanced &
    !$DSL DECLARE(u=nproma,nlev; &
    !$DSL         type=REAL(wp))
    !$DSL START CREATE(extra_fields=a,b)
    levels = [7, 8]
    !$DSL START FUSED STENCIL(name=Both; U=u; w_old=w_old; vertical_lower=1; vertical_upper=nlev)
    do jb = 1, 2
      !$dsl start stencil(name=scale; u=u(:, 2:, jb); area=p%area(:,jb); & ! a comment; (
      ! between the lines
      !$DSL&   twice=2*nlev; levels=levels; nx=p%normal%x; never=p%never; extra=extra; on=(nlev==2); &
      !$DSL    label='a;b)'; u_abs_tol=1e-21_wp; accpresent=True; horizontal_lower=0; horizontal_upper=last)
      !$DSL START PROFILE(name=scale)
      last = 1
      u(:last, 2, jb) = u(:last, 2, jb)*p%area(:, jb)
      !$DSL END PROFILE()
      !$DSL END STENCIL(name=scale; noendif=true)
    end do
    !$DSL START STENCIL(name=scale; u=u(:,:,1))
    u = u + 1
    !$DSL END STENCIL(name=scale)
    !$DSL END FUSED STENCIL(name=Both)
    !$DSL END CREATE()
  end subroutine
end module
program main
  use model
  type(patch) :: p
  real(wp) :: u(3, 2, 2) = 1
  allocate (p%area(2, 2))
  p%area = reshape([2, 3, 4, 5], [2, 2])
  p%normal = [vector(1, 2), vector(3, 4)]
  do i = 1, 2
    call step(p, u, 2, 10*i)
  end do
  print *, u
end program
"""
OPTIONS = "--stencils --calls all --meta step=jstep --meta scale:block=jb"


def test_stencils_give_savepoints_with_their_fields_and_bounds(project):
    store = project.capture(MODEL, OPTIONS, fflags="-fcheck=all" * ("gfortran" in FC))
    names = [
        "both_start",
        *["scale_start", "scale_end"] * 2,
        "scale_2_start",
        "scale_2_end",
        "both_end",
    ]
    assert [point.name for point in store.savepoints] == names * 2
    start, end = (store.savepoint(f"scale_{side}", call=2) for side in ("start", "end"))
    assert start.meta == {
        "call": 2,
        "u_abs_tol": 1e-21,
        "horizontal_lower": 0,
        "step": 10,
        "block": 2,
    }
    assert end.meta == start.meta | {"horizontal_upper": 1}
    assert list(start) == list(end) == ["u", "area", "twice", "levels", "nx", "on", "label"]
    assert end["u"].tolist() == [[4], [5], [1]] and end.bounds("u") == ((0, 2), (2, 2))
    assert (start["twice"], start["label"], start["on"], start["nx"].tolist()) == (
        4,
        "a;b)",
        True,
        [1, 3],
    )
    assert (start.bounds("levels"), start.bounds("nx")) == (((-1, 0),), ((0, 1),))
    assert start.missing == {"never": "unassociated", "extra": "absent"}
    both = store.savepoint("both_end", step=20)
    assert (
        both.bounds("U")[0] == (0, 2)
        and "INSERT" in both.missing["w_old"]
        and "w_old" in project.last.stderr
    )
    planned = project.json(f"plan p.f90 {OPTIONS}")["stencils"]
    assert [each["savepoints"][0]["name"] for each in planned] == [
        "both_start",
        "scale_start",
        "scale_2_start",
    ]


def test_beside_a_routine_that_still_replays(project):
    store = project.capture(MODEL, "--stencils --routine step --when 'scale:jb == 2'")
    assert calls(store, "scale_start") == [2] and calls(store, "step_out") == [1]
    project.fortap("replay capture p.f90")


@pytest.mark.gfortran
@pytest.mark.parametrize("backend", ["pp_ser", "serialbox", "netcdf"])
def test_each_backend_gives_the_same(project, backend):
    project.capture(MODEL, OPTIONS)
    project.fortap(
        f"run p.f90 {OPTIONS} --backend {backend} -o other --fflags {shlex.quote(SERIALBOX)}"
    )
    project.fortap("diff capture other")
    assert project.open("other").indexes[0].exported > 60


@pytest.mark.gfortran
def test_in_and_around_openmp_loops(project):
    text = """
    subroutine orphan(u)
      real :: u(64)
      !$DSL START STENCIL(name=shared; u=u)
      !$omp do
      do i = 1, 64
        u(i) = u(i) + 1
      end do
      !$DSL END STENCIL(name=shared)
      !$omp end do nowait
    end
    real :: u(64) = 0
    step = 3
    !$omp parallel default(none) &
    !$omp shared(u)
    call orphan(u)
    !$omp do
    do jb = 1, 8
      !$DSL START STENCIL(name=block; u=u(8*jb-7:8*jb); step=step)
      u(8*jb - 7:8*jb) = jb
      !$DSL END STENCIL(name=block)
    end do
    !$omp end parallel
    !$omp parallel do
    !$DSL START STENCIL(name=whole; u=u)
    do i = 1, 64
      u(i) = 0
    end do
    !$DSL END STENCIL(name=whole)
    print *, sum(u)
    end
    """
    store = project.capture(
        text, "--stencils --calls all --meta block:jb=jb", fflags="-fopenmp", OMP_NUM_THREADS="4"
    )
    assert series(store, "shared_start", "u") == [[0] * 64] and series(
        store, "shared_end", "u"
    ) == [[1] * 64]
    for jb in range(1, 9):
        end = store.savepoint("block_end", jb=jb)
        assert end["u"].tolist() == [jb] * 8 and end.bounds("u") == ((8 * jb - 7, 8 * jb),)
    assert series(store, "whole_end", "u") == [[0] * 64]


def test_jumps_pure_routines_and_fixed_form(project):
    text = """
    |      pure subroutine s(x, n)
    |      real, intent(inout) :: x
    |      integer, intent(in) :: n
    |c$DSL START STENCIL(name=leaves_early; a_long_name_for_the_one_field_here=x; &
    |!$DSL   vertical_upper=n)
    |      if (n == 2) return
    |      x = x + n
    |!$DSL END STENCIL(name=leaves_early)
    |      end
    |      x = 0
    |      do 10 i = 1, 3
    |   10 call s(x, i)
    |      print *, x
    |      end
    """
    store = project.capture(text, "--stencils --routine s --calls all", name="p.f", fflags="-O2")
    assert (calls(store, "leaves_early_start"), calls(store, "leaves_early_end")) == (
        [1, 2, 3],
        [1, 3],
    )
    assert series(store, "s_out", "x") == [1, 1, 4] and "no _end" in project.last.stderr


def test_bounds_that_the_stencil_may_set_and_guards_in_expressions(project):
    text = """
    subroutine grow(n, m)
      n = n + 1
      m = 9
    end
    type t
      real, allocatable :: never(:)
    end type
    type(t) :: p
    n = 1
    !$DSL START STENCIL(name=a; x=2*p%never; X_ABS_TOL=1e-3; VERTICAL_LOWER=n; vertical_upper=m)
    call grow(n, m)
    !$DSL END STENCIL(name=a)
    end
    """
    start, end = project.capture(text, "--stencils").savepoints
    assert (
        start.meta["vertical_lower"],
        end.meta["vertical_lower"],
        end.meta["vertical_upper"],
    ) == (1, 2, 9)
    assert set(start.meta) == {"call", "x_abs_tol", "vertical_lower"} and end.missing == {
        "x": "unallocated"
    }


@pytest.mark.gfortran
def test_doubtful_places_under_threads_are_named_and_never_hang(project):
    text = """
    use omp_lib
    real :: u(8) = 0
    !$omp parallel private(last)
    !$DSL START STENCIL(name=split; u=u)
    !$omp do
    do i = 1, 8
      u(i) = i
    end do
    if (omp_get_thread_num() == 0) then
      !$DSL END STENCIL(name=split)
    end if
    !$DSL START STENCIL(name=bounded; u=u; vertical_upper=last)
    !$omp do
    do i = 1, 8
      last = i
    end do
    !$DSL END STENCIL(name=bounded)
    !$omp atomic
    !$DSL START STENCIL(name=alone; u=u)
    u(1) = u(1) + 1
    !$DSL END STENCIL(name=alone)
    !$omp end parallel
    print *, u
    end
    """
    store = project.capture(text, "--stencils", fflags="-fopenmp", OMP_NUM_THREADS="3")
    assert store.savepoint("bounded_end").meta == {"call": 1}
    for words in ("different constructs", "vertical_upper is left out", "captures on its own"):
        assert words in project.last.stderr


def twice(name, defines=""):
    return f"subroutine {name}(x)\n{defines}!$DSL START STENCIL(name=same; x=x)\nx = x + 1\n!$DSL END STENCIL(name=same)\n{defines and '#endif'}\nend\n"


def test_names_are_the_same_file_by_file_and_under_any_defines(project):
    project.write("a.F90", twice("a", "#ifdef A\n"))
    project.write("b.f90", twice("b"))
    project.write("main.f90", "program p\nx = 0\ncall a(x)\ncall b(x)\nend\n")
    project.fortap("run . --stencils -DA")
    assert [point.name for point in project.open().savepoints][::2] == [
        "same_start",
        "same_2_start",
    ]
    project.sh(f"{FC} -c b.f90")
    project.write("fortap.toml", "stencils = true\n")
    project.sh(f"fortap fc {FC} -c a.F90 main.f90")
    link = f"fortap fc {FC} a.o b.o main.o -o model"
    assert "stale object" in project.sh(link, 2).stderr
    project.sh(f"fortap fc {FC} -c b.f90")
    project.sh(link)
    project.sh("./model")
    assert [point.name for point in project.open().savepoints] == ["same_2_start", "same_2_end"]


DEVICE = """
#include <string.h>
/* A device with memory of its own, on which one kernel is always pending. */
static float *host, device[6];
void put_on_device(float *array) { host = array; }
void acc_wait_all(void) { for (int i = 0; i < 6; i++) device[i] += i + 1; }
int acc_is_present(float *at, size_t bytes) { return host && at >= host && (char *)at + bytes <= (char *)(host + 6); }
void *acc_deviceptr(float *at) { return device + (at - host); }
void acc_memcpy_from_device(void *to, void *from, size_t bytes) { memcpy(to, from, bytes); }
"""
ON_DEVICE = """
module m
  type vector
    real :: x, y
  end type
  type state
    type(vector) :: v(3)
  end type
contains
  subroutine s(a, n)
    type(state) :: a
    !$DSL START STENCIL(name=kernel; x=a%v(:)%x; y=a%v(3:1:-1)%y; n=n)
    !$acc parallel loop async(1) present(a)
    do i = 1, n
      a%v(i)%x = a%v(i)%y + 1
    end do
    !$acc end parallel loop
    !$DSL END STENCIL(name=kernel)
    !$acc wait
  end subroutine
end module
program p
  use m
  interface
    subroutine put_on_device(a) bind(c)
      type(*) :: a
    end subroutine
  end interface
  type(state) :: a = state(vector(-1, -1))
  !MOCK call put_on_device(a)
  !$acc data copy(a)
  call s(a, 3)
  !$acc end data
  print '(6f4.0)', a
end program
"""


@pytest.mark.gfortran
def test_openacc_data_is_read_from_the_device_after_waiting(project):
    store = project.capture(ON_DEVICE, "--stencils --routine s", fflags="-fopenacc")
    assert series(store, "kernel_end", "x") == series(store, "s_out", "a%v%x") == [[0, 0, 0]]
    project.write("p.f90", ON_DEVICE.replace("!MOCK", ""))
    project.write("device.c", DEVICE)
    result = project.fortap("run p.f90 device.c --stencils --routine s")
    store = project.open()
    assert series(store, "s_in", "a%v%x") == [[1, 3, 5]] and series(store, "kernel_start", "x") == [
        [2, 6, 10]
    ]
    assert series(store, "kernel_end", "y") == [[18, 12, 6]] and series(
        store, "kernel_end", "n"
    ) == [3]
    assert result.stdout.split() == ["0.", "-1."] * 3  # the host's copy is left alone
    project.write(
        "p.f90",
        ON_DEVICE.replace(
            "do i = 1, n",
            "do i = 1, n\n!$DSL START STENCIL(name=inner)\n!$DSL END STENCIL(name=inner)",
        ),
    )
    assert "p.f90:14: error: inner stands in code that runs on the device" in project.error(
        "plan p.f90 --stencils --fflags=-fopenacc"
    )


START, END = "!$DSL START STENCIL(name=a; u=u)\n", "!$DSL END STENCIL(name=a)\n"


@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        (START, 5, "a START but no END"),
        (END, 5, "but no START"),
        (START + END.replace("=a", "=b"), 6, "b has an END"),
        (START + END.replace("END", "END FUSED"), 6, "END FUSED STENCIL but no START"),
        (START + "end\nsubroutine t\n" + END, 5, "no END in s"),
        (
            "!$DSL START STENCIL(name=a; &\n!$DSL v=u(1; &\n!$DSL u=u)\n" + END,
            6,
            "unbalanced brackets",
        ),
        ("!$DSL START STENCIL(name=a; u=u); v=u)\n" + END, 5, "unbalanced brackets"),
        ("!$DSL START STENCIL(name=a; u=u; &\n!$DSL U=u)\n" + END, 6, "key U is repeated"),
        ("!$DSL START STENCIL(name=a; u=u &\n!$DSL v=u)\n" + END, 5, "holds an ="),
        ("!$DSL START STENCIL(name=a; &\nu = 1\n" + END, 5, "not continued"),
        ("!$DSL START STENCIL(u=u)\n" + END, 5, "needs a name"),
        ("!$DSL START STENCIL(name=a; u)\n" + END, 5, "cannot read u"),
        ("!$DSL STRAT STENCIL(name=a)\n", 5, "unknown directive"),
        (START.replace("u=u", "u=typo") + END, 5, "typo is not in scope"),
        (START.replace("u=u", "u=u+") + END, 5, "not a Fortran expression"),
        (START.replace("u=u", "u=t") + END, 5, "derived type"),
        (
            START.replace("u=u", "u=u; v_abs_tol=1.") + END,
            5,
            "a field that the stencil does not have",
        ),
        (START.replace("u=u", "vertical_lower=u") + END, 5, "not a scalar"),
        (START.replace("u=u", "vertical_lower=1.0") + END, 5, "not a scalar integer"),
        (f"where (u > 0)\n{START}u = 0\n{END}end where\n", 6, "in a WHERE"),
        (f"select case (1)\n{START}case (1)\n{END}end select\n", 6, "first case"),
        (f"!$omp parallel\n{START}u = 0\n!$omp end parallel\n{END}", 6, "partly in a parallel"),
        (f"!$omp workshare\n{START}u = 0\n{END}!$omp end workshare\n", 6, "WORKSHARE"),
        (
            f"!$omp do collapse(2)\ndo i = 1, 2\n{START}do j = 1, 2\nend do\n{END}end do\n",
            7,
            "collapsed",
        ),
        (START + "real :: late\n" + END, 5, "among executable code"),
    ],
)
def test_bad_directives_have_their_file_and_line(project, body, line, cause):
    project.write(
        "p.f90",
        f"subroutine s(u)\nimplicit none\nreal :: u(2)\ntype p; real :: x; end type; type(p) :: t\n{body}end\n",
    )
    message = project.error("instrument p.f90 --stencils --fflags=-fopenmp -o out")
    assert (
        message.startswith(f"p.f90:{line}: error: ")
        and cause in message
        and not (project.path / "out").exists()
    )
