"""Which calls are captured, under time loops, recursion, threads and MPI."""

import pytest
from conftest import calls, series

LOOP = """
    module clock
      integer :: jstep
      character(12) :: date = '2001-02-03'
    end module
    module m
      use clock
    contains
      subroutine step(x, extra)
        real, intent(inout) :: x
        integer, optional :: extra
        integer :: local
        x = x + 1
      end subroutine
      subroutine nest(jg, x)
        integer, intent(in) :: jg
        real, intent(in) :: x
      end subroutine
    end module
    use m
    x = 0
    do jstep = 101, 130
      if (jstep == 105) call step(x, 7)
      if (jstep /= 105) call step(x)
      call nest(1, x); call nest(2, x); call nest(2, -x)
    end do
    end
"""


def test_the_default_is_the_first_call_of_each_grid(project):
    store = project.capture(LOOP, "--routine step --routine nest")
    assert [s.meta for s in store.select("step_in")] == [{"call": 1}]
    assert [s.meta for s in store.select("nest_in")] == [{"call": 1, "jg": 1}, {"call": 1, "jg": 2}]
    assert "step: captured 1 of 30 calls" in project.last.stderr
    assert "nest: captured 2 of 90 calls" in project.last.stderr


def test_calls_and_store_can_change_without_a_rebuild(project):
    project.build(LOOP, "--routine step --calls 1,5-8 --store built-in")
    project.sh("./program")
    assert series(project.open("built-in"), "step_out", "x") == [1, 5, 6, 7, 8]
    for spec, expected in [
        ("10-:10", [10, 20, 30]),
        ("29-, 2", [2, 29, 30]),
        ("3-9:3", [3, 6, 9]),
        ("31", []),
    ]:
        project.sh("./program", FORTAP_CALLS=spec, FORTAP_STORE="a/b c")
        assert calls(project.open("a/b c"), "step_out") == expected
    for spec in ["0", "3-2", "x", "1,", "1-4:0", "9" * 30]:
        assert "FORTAP_CALLS" in project.sh("./program", status=2, FORTAP_CALLS=spec).stderr
        assert "calls" in project.error(f"plan p.f90 --routine step --calls {spec}")


def test_a_condition_takes_the_first_call_that_meets_it(project):
    store = project.capture(LOOP, "--routine nest --when 'jg == 2 .and. x < -3'")
    assert [s.meta for s in store.savepoints] == [{"call": 8, "jg": 2}] * 2


def test_conditions_combine_with_calls_and_apply_by_routine(project):
    options = "--when 'mod(jstep, 2) == 0' --when 'nest: jg == 1' --calls 3-6"
    store = project.capture(LOOP, f"--routine step --routine nest {options}")
    assert calls(store, "step_in") == calls(store, "nest_in") == [4, 6]


def test_metadata_of_every_type_is_the_same_at_both_ends(project):
    options = (
        "--meta step=jstep --meta date=date --meta x=x --meta 'Odd=mod(jstep,2)==1' --meta e=extra"
    )
    store = project.capture(LOOP, f"--routine step --calls 4-5 {options}")
    common = {"date": "2001-02-03"}
    assert [s.meta for s in store.select("step_out")] == [
        {"call": 4, "step": 104, **common, "x": 3.0, "Odd": False},
        {"call": 5, "step": 105, **common, "x": 4.0, "Odd": True, "e": 7},
    ]
    assert store.savepoint("step_in", x=4, Odd=True, date="2001-02-03")["x"] == 4


def test_a_condition_on_an_absent_optional_is_false(project):
    assert calls(project.capture(LOOP, "--routine step --when 'extra == 7'"), "step_in") == [5]


def test_users_text_stays_text(project):
    name = 'it\'s "ä" & ;|%41 \\ /* $HOME ' + "long" * 40
    note = "a'b! /* ; & " * 15 + "é"
    project.write("p.F", b"      subroutine s(x)\n      end\n      call s(1.)\n      end\n")
    literal = note.replace("'", "''")
    project.sh(
        ["fortap", "run", "p.F", "--routine=s", "-Dlong=1", "-o", name, f"--meta=note='{literal}'"]
    )
    assert project.open(name).savepoint("s_in").meta["note"] == note


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--meta s=jstpe", "jstpe is not in scope"),
        ("--meta s=local", "local has no value"),
        ("--when 'x >'", "not a Fortran expression"),
        ("--when 'x > 0) stop; if (x > 0'", "not a Fortran expression"),
        ("--meta call=1", "fortap itself"),
        ("--meta step", "NAME=EXPRESSION"),
        ("--extent x=1", "assumed-size"),
        ("--meta nest:a=1", "not captured"),
    ],
)
def test_bad_expressions(project, option, message):
    project.write("p.f90", LOOP)
    assert message in project.error(f"plan p.f90 --routine step {option}")


def test_recursion_pairs_each_out_with_its_in(project):
    text = """
        recursive subroutine down(n, total)
          integer, value :: n
          integer total
          save
          if (n > 1) call down2(n - 1, total)
          total = total + n
        end
        recursive subroutine down2(n, total)
          integer total
          interface
            recursive subroutine down(n, total)
              integer, value :: n
              integer total
            end subroutine
          end interface
          call down(n, total)
        end
        k = 0; call down2(4, k); end
    """
    store = project.capture(text, "--routine down --calls 1,3-4")
    assert [(s.name[5:], s.meta["call"], s["n"]) for s in store.savepoints] == [
        *[("in", 1, 4), ("in", 3, 2), ("in", 4, 1), ("out", 4, 1), ("out", 3, 2), ("out", 1, 4)]
    ]


def test_stop_inside_the_routine_keeps_the_inputs_and_the_status(project):
    store = project.capture("subroutine s(x)\nstop 3\nend\ncall s(2.)\nend\n", "--routine s")
    assert project.last.returncode == 3
    assert [(s.name, s["x"]) for s in store.savepoints] == [("s_in", 2)]


def test_a_routine_that_is_never_called_is_reported(project):
    project.write("p.f90", "subroutine s(x)\nend\nend\n")
    assert "no instrumented routine was called" in project.fortap("run p.f90 --routine s").stderr


THREADS = """
    subroutine work(jb, block, shared)
      integer jb
      real block(500), shared(100000)
      block = block + jb
      shared(jb::50) = shared(jb::50) + 1
    end
    real a(500, 400)
    real, save :: shared(100000)
    a = 1
    !$omp parallel do num_threads(4) schedule(dynamic)
    do jb = 1, 400
      call work(jb, a(1, jb), shared)
    end do
    print *, sum(a)
    end
"""


@pytest.mark.gfortran
def test_threads(project):
    store = project.capture(THREADS, "--routine work --calls all --meta jb=jb", fflags="-fopenmp")
    assert sorted(calls(store, "work_in")) == list(range(1, 401))
    for before in store.select("work_in"):
        after = store.savepoint("work_out", call=before.meta["call"])
        assert after.meta == before.meta and after["jb"] == before["jb"]
        assert (after["block"] == before["block"] + before["jb"]).all()
        assert after["shared"].size == 100000  # its checksum holds, though others wrote to it
    counted = project.fortap("run p.f90 --routine work --fflags=-fopenmp").stderr
    assert "captured 1 of 400 calls" in counted and calls(project.open(), "work_out") == [1]


MPI = """
    subroutine s(me, x)
      real x(me + 1)
      x = x*2
    end
    use mpi
    real x(3)
    call mpi_init(ierr)
    call mpi_comm_rank(mpi_comm_world, me, ierr)
    x = me
    call s(me, x)
    call mpi_finalize(ierr)
    end
"""


@pytest.mark.gfortran
def test_open_mpi(project):
    project.write("p.f90", MPI)
    run = "run p.f90 --routine s --launch 'mpirun --oversubscribe -np 3'"
    project.fortap(run, FC="mpif90")
    project.fortap(f"{run} --ranks 0,2", FC="mpif90")
    project.fortap(f"{run} --rank-from '10 - me'", FC="mpif90")
    assert [project.open(run=n).ranks for n in (1, 2, 3)] == [[0, 1, 2], [0, 2], [8, 9, 10]]
    assert project.open(run=1, rank=2).savepoint("s_out")["x"].tolist() == [4, 4, 4]
    assert project.open().savepoint("s_out", rank=9)["me"] == 1
    with pytest.raises(LookupError, match="rank=8"):
        project.open().savepoint("s_out")


@pytest.mark.parametrize(
    ("rank", "job"),
    [("PMI_RANK", "PMI_JOBID"), ("SLURM_PROCID", "SLURM_STEP_ID"), ("PMIX_RANK", "FORTAP_JOB")],
)
def test_other_launchers_and_jobs_that_overlap(project, rank, job):
    project.build(LOOP, "--routine step")
    for number, name in [(1, "a"), (0, "b"), (0, "a"), (2, "b"), (0, "b")]:
        project.sh("./program", **{rank: str(number), job: name})
    assert [project.open(run=n).ranks for n in (1, 2, 3)] == [[0, 1], [0, 2], [0]]


def test_granule(project):
    text = """
        module diffusion
        contains
          subroutine diffusion_init(k)
          end subroutine
          subroutine diffusion_run(x)
            call helper(x)
          end subroutine
          subroutine helper(x)
          end subroutine
        end module
    """
    project.write("g.f90", text)
    project.write("p.f90", "use diffusion\ncall diffusion_init(1); call diffusion_run(2.)\nend\n")
    project.fortap("run p.f90 --granule g.f90")
    names = [savepoint.name.removeprefix("diffusion_") for savepoint in project.open().savepoints]
    assert names == ["init_in", "init_out", "run_in", "run_out"]
    assert "_init or _run" in project.error("plan g.f90 --granule p.f90")
