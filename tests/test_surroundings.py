"""A call replays in the modes that it ran in, or is refused."""

import json

import pytest

pytestmark = pytest.mark.surveyed


def verdicts(project, status, command="replay capture p.f90", **env):
    output = project.fortap(f"{command} --json", status, **env).stdout
    return [call.get("problem") or call["status"] for call in json.loads(output)["calls"]]


def test_floating_point_modes_are_restored_and_compared(project):
    text = """
        module m
          use ieee_arithmetic
        contains
          subroutine divide(x, by)
            real(8) :: x, by
            x = x/by
          end subroutine
          subroutine leave()
            call round(1)
          end subroutine
        end module
        subroutine round(k)
          use iso_c_binding
          interface
            integer(c_int) function fesetround(mode) bind(c)
              import
              integer(c_int), value :: mode
            end function
          end interface
          if (fesetround(0*k) /= 0) stop 1
        end subroutine
        use m
        real(8) :: x(2) = [1d0, 1d-300]
        call ieee_set_underflow_mode(.false.)
        call divide(x(2), 1d20)
        call ieee_set_rounding_mode(ieee_up)
        call divide(x(1), 3d0)
        call leave()
        end
    """
    store = project.replayed(text, "--routine divide --routine leave --calls all")
    assert store.savepoint("divide_out", call=1)["x"] == 0
    assert store.savepoint("divide_out", call=2)["x"] > 1 / 3
    assert store.savepoint("leave_out")["rounding@exit"] == 0
    project.write("p.f90", text.replace("call round(1)", ""))
    assert verdicts(project, 1) == ["equal", "equal", "different"]


@pytest.mark.gfortran
def test_a_call_gets_its_threads_and_one_that_needs_its_team_is_refused(project):
    text = """
        subroutine own_team(n)
          use omp_lib
          !$omp parallel
          !$omp single
          n = omp_get_num_threads()
          !$omp end single
          !$omp end parallel
        end
        subroutine orphan(x)
          real :: x(4)
          !$omp do
          do i = 1, 4
            x(i) = i
          end do
        end
        use omp_lib
        real :: x(4) = 0
        call omp_set_num_threads(3)
        call own_team(n); call orphan(x)
        !$omp parallel private(n)
        !$omp master
        call own_team(n)
        !$omp end master
        !$omp barrier
        call orphan(x)
        !$omp end parallel
        end
    """
    store = project.capture(
        text, "--routine own_team --routine orphan --calls 1-2", fflags="-fopenmp"
    )
    assert [store.savepoint("own_team_out", call=call)["n"] for call in (1, 2)] == [3, 1]
    *others, in_team = verdicts(project, 2, OMP_NUM_THREADS="2")
    assert others == ["equal"] * 3
    assert "a team of 3 threads" in in_team and "!$omp do in orphan" in in_team


@pytest.mark.gfortran
def test_the_state_of_mpi_is_restored_or_refused(project):
    text = """
        subroutine start(ranks)
          use mpi
          integer :: ranks
          call mpi_init(i); call mpi_comm_size(mpi_comm_world, ranks, i)
        end
        subroutine ask(running)
          logical :: running
          call mpi_initialized(running, i)
        end
        subroutine finish()
          call mpi_finalize(i)
        end
        logical :: running
        call start(n); call ask(running); call finish()
        end
    """
    project.write("p.f90", text)
    launch = "--launch 'mpirun --oversubscribe -np 2'"
    project.fortap(f"run p.f90 --routine '*' {launch}", FC="mpif90")
    start, ask, finish = verdicts(project, 2, "replay capture p.f90 --rank 0", FC="mpif90")
    assert "starts MPI on 2 ranks" in start and ask == "equal" and "ends MPI" in finish
