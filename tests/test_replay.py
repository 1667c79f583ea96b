"""`fortap replay` and `fortap extract`: the everyday loop, timing, noise and MPI."""

import os
import shlex
import shutil

import pytest
from conftest import FC, GNU

PHYSICS = """
    module physics
      use kinds
      use constants
      implicit none
      type column
        real(wp), allocatable :: t(:), q(:), spare(:)
      end type
      integer :: steps = 0
    contains
      subroutine heat(c, dt, flux)
        type(column), intent(inout) :: c
        real(wp), intent(in) :: dt
        real(wp), intent(out) :: flux(:)
        real(wp) :: albedo = 0.25
        real(wp), external :: emit
        integer :: k
        do k = 2, size(flux) - 1
          flux(k) = emit(c%t(k))*(1 - albedo)
          c%t(k) = c%t(k) - dt*flux(k)/cp
        end do
        c%q = c%q*0.5_wp
        steps = steps + 1
      end subroutine
      subroutine set_up()
        call read_tables()
      end subroutine
    end module
"""
MAKEFILE = """\
model: main.o libmodel.a
\t$(FC) -o $@ main.o -L. -lmodel
libmodel.a: kinds.o constants.o unrelated.o physics.o emit.o tables.o
\tar rcs $@ $^
%.o: src/%.F90
\t$(FC) -O2 -DPOWER=4 -Iinclude -c $< -o $@
constants.o emit.o: kinds.o
physics.o: constants.o unrelated.o
main.o: libmodel.a
"""


@pytest.fixture
def model(project):
    project.write("src/kinds.F90", "module kinds\ninteger, parameter :: wp = 8\nend\n")
    project.write("src/constants.F90", "module constants\nuse kinds\nreal(wp) :: cp, g\nend\n")
    project.write("src/unrelated.F90", "module unrelated\nreal :: later = 1\nend\n")
    project.write("src/physics.F90", PHYSICS)
    project.write("src/tables.F90", "subroutine read_tables\nend\n")
    project.write("include/sigma.h", "real(wp), parameter :: sigma = 5.67e-8_wp\n")
    project.write(
        "src/emit.F90",
        'function emit(t)\nuse kinds\n#include "sigma.h"\nreal(wp) emit, t\nemit = sigma*t**POWER\nend\n',
    )
    project.write(
        "src/main.F90",
        """
        program main
          use physics
          use unrelated
          type(column) :: c
          real(wp) :: flux(6)
          open (10, file='the model ran')
          cp = 1004; g = 9.8; later = 2
          c%t = [(280 + k/3._wp, k=1, 6)]; c%q = c%t/7; c%spare = [1]
          do k = 1, 3
            call heat(c, 60._wp, flux)
          end do
        end program
        """,
    )
    project.write("Makefile", MAKEFILE.encode())
    project.write("fortap.toml", 'routine = "heat"\ncalls = "1,3"\n')
    make(project)
    project.sh("./model")
    (project.path / "the model ran").unlink()
    return project


def make(project, status=0):
    return project.sh(["make", "-j2", f"FC=fortap fc {FC}"], status)


def edit(project, old, new, name="src/physics.F90"):
    text = (project.path / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


@pytest.mark.parametrize("how", ["src", "-- ./model"])
def test_edit_rebuild_and_see_which_field_moved(model, how):
    def replay(status):
        make(model)
        return model.fortap(f"replay capture {how}", status).stdout

    assert replay(0).endswith("equal: 2 calls\n")
    edit(model, "0.5_wp", "0.5000001_wp")
    moved = replay(1)
    assert "c%q: 6 of 6 differ" in moved and "c%t" not in moved
    model.fortap(f"replay capture --rtol c%q=1e-6 {how}")
    edit(model, "0.5000001_wp", "0.5_wp")
    edit(model, "albedo = 0.25", "albedo = 0.3")
    assert "flux: 4 of 6 differ" in replay(1), "an initial value is code, not state"
    edit(model, "albedo = 0.3", "albedo = 0.25")
    edit(model, "steps = steps + 1", "")
    assert "steps: 1 against 0" in replay(1)
    edit(model, "/cp", "/cp*g + c%spare(1)")
    assert "not captured: constants::g, c%spare" in replay(2) or "c%spare, constants::g" in replay(
        2
    )
    assert not (model.path / "the model ran").exists()


def test_an_edit_that_reaches_a_new_module_names_the_file_to_rebuild(model):
    edit(model, "  use constants", "  use constants\n  use unrelated")
    edit(model, "/cp", "/cp*later")
    assert "unrelated::later" in model.fortap("replay capture src", status=2).stdout
    assert "src/unrelated.F90" in make(model, status=2).stderr
    (model.path / "src/unrelated.F90").touch()
    make(model)
    assert "unrelated::later" in model.fortap("replay capture -- ./model", status=2).stdout


def test_of_rival_sources_those_that_the_build_compiles_count(model):
    model.write("attic/constants.F90", "module constants\nreal, parameter :: cp = 1\nend\n")
    model.write("attic/emit.F90", "function emit(t)\nemit = 0\nend\n")
    for path in (model.path / "src").iterdir():
        path.touch()
    assert "is defined in" not in make(model).stderr.replace("emit is defined in", "")
    model.sh("./model")
    assert model.open().savepoints[0]["cp"] == 1004
    model.fortap("replay capture .")


def test_a_changed_declaration_is_refused(model):
    edit(model, "integer :: steps", "real :: steps")
    assert "physics::steps is not what was captured" in model.fortap("replay capture src", 2).stdout


def test_choosing_calls_and_timing_them(model):
    (call,) = model.json("replay capture src --call 3 --repeat 4")["calls"]
    assert (call["meta"], call["status"], len(call["seconds"])) == ({"call": 3}, "equal", 4)
    assert "no captured call fits" in model.error("replay capture src --call 2")
    assert "Nearest: physics::heat" in model.error("replay capture src --routine hat")


def test_each_repeat_has_fresh_inputs(project):
    text = """
        module m
          real, allocatable :: gone(:)
          real, pointer :: moved(:)
        contains
          subroutine s(k)
            integer :: calls = 0
            if (k /= 1 .or. calls /= 0 .or. size(gone) /= 2 .or. any(moved /= 5)) error stop
            k = 2; calls = 1
            deallocate (gone, moved)
            allocate (moved(7)); moved = 0
          end subroutine
        end module
        use m
        allocate (gone(2), moved(3)); gone = 0; moved = 5; k = 1
        call s(k)
        end
    """
    project.capture(text, "--routine s")
    assert "50 runs" in project.fortap("replay capture p.f90 --repeat 50").stdout


def test_suggested_tolerances_pass_rounding_and_catch_a_fault(model):
    found = model.json("replay capture src --perturb")
    assert 0 < found["spread"]["c%t"]["relative"] < 1e-14 and "steps" not in found["spread"]
    limits = shlex.join(found["tolerances"])
    assert limits in model.fortap("replay capture src --perturb").stdout
    edit(model, "sigma*t**POWER", "t*t*t*sigma*t", "src/emit.F90")
    model.fortap("replay capture src", status=1)
    model.fortap(f"replay capture src {limits}")
    model.fortap(f"diff capture capture {limits}")
    edit(model, "/cp", "/(cp + 1e-6)")
    model.fortap(f"replay capture src {limits}", status=1)


def test_noise_spares_round_numbers_if_the_routine_insists_on_them(project):
    text = "subroutine s(w, x)\nreal w(50), x(50)\nif (any(w /= 1)) error stop\nx = x*w/3\nend\n"
    project.capture(text + "real :: w(50) = 1, x(50) = 0.1\ncall s(w, x)\nend\n", "--routine s")
    found = project.json("replay capture p.f90 --perturb")
    assert list(found["spread"]) == ["x"] and "left exact" in found["calls"][0]["notes"][0]


def test_a_program_with_no_hook_is_never_started(model):
    model.write("start.sh", "#!/bin/sh\n./model\n").chmod(0o755)
    assert "names no program that fortap" in model.error("replay capture -- ./start.sh")
    assert not (model.path / "the model ran").exists()
    assert "either the sources" in model.error("replay capture")


def test_damaged_data_is_never_replayed(model):
    record = model.open().savepoints[0].record("c%t")
    with open(record.file.data_path, "r+b") as data:
        data.seek(record.offset)
        data.write(b"!")
    assert "data of c%t is damaged" in model.fortap("replay capture -- ./model", status=2).stdout


def test_a_routine_that_stops_hangs_or_writes_files(project):
    text = """
        subroutine s(k)
          logical there
          open (10, file='result'); write (10, *) k; close (10)
          inquire (file='p.f90', exist=there)
          if (k == 2 .and. .not. there) stop
          do while (k == 3 .and. .not. there)
          end do
          if (k == 4) stop
        end
        do k = 1, 4
          call s(k)
        end do
        end
    """
    project.capture(text, "--routine s --calls all")
    calls = project.json("replay capture p.f90 --timeout 1", status=2)["calls"]
    assert (project.path / "result").read_text().split() == ["4"]
    assert calls[0]["status"] == "equal"
    for call, cause in zip(calls[1:], ["--cwd", "within 1 s", "did not return"], strict=True):
        assert cause in call["problem"]
    project.fortap("replay capture p.f90 --call 2 --cwd .")


def test_an_output_that_depends_on_the_clock_is_explained(project):
    text = "subroutine s(x, ticks)\ninteger(8) ticks\nx = 1\ncall system_clock(ticks)\nend\n"
    project.capture(text + "integer(8) t\ncall s(x, t)\nend\n", "--routine s")
    said = project.fortap("replay capture p.f90", status=2).stdout
    assert "ticks: " in said and "system_clock" in said
    assert "apart from 1 left out" in project.fortap("replay capture p.f90 --ignore 'tick*'").stdout
    assert "no field has that name" in project.error("replay capture p.f90 --ignore tock")


def test_random_numbers_are_named_as_the_cause(project):
    text = "subroutine s(x)\ncall random_number(x)\nend\ncall s(x); call s(x)\nend\n"
    project.capture(text, "--routine s --calls 2")
    assert "call random_number, whose" in project.fortap("replay capture p.f90", 2).stdout


def test_arguments_of_every_form_replay(project):
    text = """
        subroutine s(n, a, b, word, words, flag, p, grown, *)
          real a(n, *), b(0:)
          character(*) word, words(2)
          logical, optional :: flag
          complex, pointer :: p(:)
          character(:), allocatable :: grown
          a(n, 2) = b(0) + len(word)
          words(2) = word
          if (present(flag)) flag = .not. flag
          p => p(2:)
          grown = grown//word
          if (n > 1) return 1
        end
        interface
          subroutine s(n, a, b, word, words, flag, p, grown, *)
            real a(n, *), b(0:)
            character(*) word, words(2)
            logical, optional :: flag
            complex, pointer :: p(:)
            character(:), allocatable :: grown
          end
        end interface
        real :: a(2, 2) = 0, b(5) = 3
        character(4) :: words(2) = 'x'
        logical :: flag = .true.
        complex, pointer :: p(:)
        character(:), allocatable :: grown
        allocate (p(4)); p = (1, 2); grown = ''
        call s(2, a, b(::2), 'abc', words, flag, p, grown, *1)
        1 call s(1, a, b(2:2), '', words, flag, p, grown, *2)
        2 print *, a, words, size(p), grown
        end
    """
    project.replayed(text, "--routine s --calls all --extent a=2")
    project.capture(text, "--routine s")
    assert "--extent a=" in project.fortap("replay capture p.f90", status=2).stdout


def test_optional_arguments_stay_absent(project):
    text = """
        module m
        contains
          integer function f(a, b, c, d)
            real, optional :: a(:)
            real, optional, allocatable :: b(:)
            integer, optional, value :: c
            class(*), optional :: d
            f = sum(merge([1, 2, 4, 8], 0, [present(a), present(b), present(c), present(d)]))
          end function
        end module
        use m
        real, allocatable :: b(:)
        i = f(); j = f(b=b, d=1); k = f([1.], c=2)
        end
    """
    ends = project.replayed(text, "--routine f --calls all").select("f_out")
    assert [end["f"] for end in ends] == [0, 10, 5]


def test_a_routine_that_is_gone_does_not_stop_the_others(project):
    text = """
        module m
        contains
          subroutine old(x)
            x = x + 1
          end subroutine
          subroutine kept(x)
            x = x*2
          end subroutine
        end module
        use m
        x = 1
        call old(x); call kept(x)
        end
    """
    project.capture(text, "--routine '*'")
    edit(project, "old", "new", "p.f90")
    old, kept = project.json("replay capture p.f90", status=2)["calls"]
    assert "not in the sources" in old["problem"] and kept["status"] == "equal"
    assert "no routine named m::old" in project.error("replay capture p.f90 --routine old")


def test_an_output_of_a_type_from_the_main_program_is_refused_by_name(project):
    text = """
        module m
          type t
            integer :: k = 1
          end type
        contains
          subroutine s(x)
            class(t), intent(out) :: x
            x%k = 3
          end subroutine
        end module
        use m
        type, extends(t) :: own
          real :: r
        end type
        type(own) :: a
        type(t) :: b
        call s(a); call s(b)
        end
    """
    project.capture(text, "--routine s --calls all")
    own, plain = project.json("replay capture p.f90", status=2)["calls"]
    assert "the dynamic type of x" in own["problem"] and plain["status"] == "equal"


def test_finalising_an_output_again_leaves_no_trace(project):
    text = """
        module m
          type t
            integer :: k = 1
          contains
            final :: release
          end type
          type node
            integer :: k
            type(node), pointer :: next
          end type
          type(node), pointer :: stack => null()
          integer :: total = 0
        contains
          subroutine release(x)
            type(t), intent(inout) :: x
            type(node), pointer :: top
            integer :: releases = 0
            releases = releases + 1
            total = total + x%k
            if (.not. associated(stack)) error stop
            top => stack; stack => top%next
            deallocate (top)
          end subroutine
          subroutine s(x)
            type(t), intent(out) :: x
            x%k = total
            if (associated(stack)) x%k = x%k + stack%k
          end subroutine
        end module
        use m
        type(t), save :: x
        type(node), pointer :: new
        do k = 1, 3
          allocate (new); new = node(10*k, stack); stack => new
        end do
        call s(x); call s(x); call s(x)
        print *, x%k
        end
    """
    project.capture(text, "--routine s --calls all")
    *others, last = project.json("replay capture p.f90 --repeat 2", status=2)["calls"]
    assert [call["status"] for call in others] == ["equal", "equal"]
    assert "while finalising x" in last["problem"]


def test_a_capture_cannot_make_the_build_run_programs():
    from fortap.build.copies import portable_flags

    unsafe = (
        "-fplugin=x.so -wrapper sh -B/tmp -specs=x @file -o x -Wl,-plugin=x -MF x -fuse-ld=x -MD"
    )
    safe = ["-O2", "-DA=1", "-fdefault-real-8", "-march=native", "-I/x", "-lm"]
    assert portable_flags([*unsafe.split(), *safe]) == safe


def test_an_extracted_kernel_checks_itself_without_python(model, tmp_path_factory):
    model.fortap("extract capture src -o 'the kernel'")
    assert "exists already" in model.error("extract capture src -o 'the kernel'")
    kernel = tmp_path_factory.mktemp("elsewhere") / "kernel"
    shutil.move(model.path / "the kernel", kernel)
    for name in ("src", "include", "capture"):
        shutil.rmtree(model.path / name)
    sources = {path.name for path in (kernel / "src").rglob("*.*")}
    assert sources - ({"tables.F90"} if not GNU else set()) == {
        "kinds.F90",
        "constants.F90",
        "physics.F90",
        "emit.F90",
        "sigma.h",
    }
    (tools := kernel.parent / "tools").mkdir()
    for name in ("python", "python3", "fortap"):
        (tools / name).symlink_to("/bin/false")

    def check(status, *words):
        path = f"{tools}{os.pathsep}{os.environ['PATH']}"
        return model.sh(["make", "-j2", "-C", kernel, "check", *words], status, PATH=path).stdout

    assert check(0, "REPEAT=3").count("equal: ") == 2
    edit(model, "5.67e-8", "5.6700001e-8", kernel / "src/include/sigma.h")
    assert "flux: 4 of 6 values differ" in check(2)
    check(0, "RTOL=1e-6")


def test_an_extracted_kernel_with_c_and_outputs_that_are_never_set(project):
    project.write("twice.c", "#define F(name) name##_\nvoid F(twice)(float *x) {\n  *x *= 2;\n}\n")
    project.write("other.c", "void other(void) {}\n")
    project.write(
        "m.f90",
        """
        module m
        contains
          subroutine s(x, a)
            real, allocatable, intent(out) :: a(:)
            allocate (a(100))
            call twice(x)
            a(2) = x
          end subroutine
        end module
        """,
    )
    project.write(
        "p.f90",
        "use m\nreal, allocatable :: a(:)\na = [(7., i=1, 100)]\nx = 1\ncall s(x, a)\nend\n",
    )
    project.fortap("run . --routine s")
    assert "that the routine never set" in project.fortap("replay capture .").stdout
    project.fortap("extract capture . -o kernel")
    assert {path.name for path in (project.path / "kernel/src").iterdir()} == {"m.f90", "twice.c"}
    project.sh("make -j2 -C kernel check")
    edit(project, "a(2) = x", "a(2) = x; a(50) = 1", "m.f90")
    assert "first a(50)" in project.fortap("replay capture m.f90 twice.c", status=2).stdout
    edit(project, "a(2) = x; a(50) = 1", "a(2) = +x", "m.f90")
    project.fortap("replay capture .")
    edit(project, "a(2) = +x", "", "m.f90")
    assert "a: now stays unset" in project.fortap("replay capture .", status=1).stdout
    project.fortap("replay capture . --ignore-unset")
    edit(project, "a(2) = x", "", "kernel/src/m.f90")
    project.sh("make -C kernel check", status=2)


def test_an_edited_initial_value_is_not_overwritten(project):
    text = """
        module m
          real :: gravity = 9.5, mass = 0
        contains
          subroutine s(y)
            real table(2), other
            data table/1, 2/, other/3/
            other = other + 1
            y = gravity*mass + total(table) + other
          end subroutine
          function total(a)
            real a(2)
            total = sum(a)
          end function
        end module
        use m
        mass = 2
        call s(y); call s(y)
        end
    """
    project.replayed(text, "--routine s --calls 2")
    for old, new, y in [("9.5", "1.5", 11), ("1, 2", "1, 9", 34)]:
        project.write("p.f90", text.replace(old, new))
        output = project.fortap("replay capture p.f90", status=1).stdout
        assert f"y: 27.0 against {y}.0" in output and output.count("new initial value") == 1


def test_a_pointer_that_points_elsewhere_differs_even_if_the_values_agree(project):
    swap = "spare => new; new => old; old => spare"
    text = f"""
        module m
          real, pointer :: old(:), new(:)
        contains
          subroutine s()
            real, pointer :: spare(:)
            {swap}
          end subroutine
        end module
        use m
        allocate (old(3), new(3)); old = 0; new = 0
        call s()
        end
    """
    project.replayed(text, "--routine s")
    for code, message in [("new => old", "same as nothing, against"), ("", "no longer points")]:
        project.write("p.f90", text.replace(swap, code))
        assert message in project.fortap("replay capture p.f90", status=1).stdout


@pytest.mark.gfortran
def test_routines_that_communicate_and_that_do_not(project):
    text = """
        subroutine total(x, comm)
          use mpi_f08
          type(mpi_comm) :: comm
          call mpi_allreduce(mpi_in_place, x, 1, mpi_real, mpi_sum, comm)
        end
        subroutine square(x)
          x = x*x
        end
        use mpi_f08
        call mpi_init(i); call mpi_comm_rank(mpi_comm_world, me, i)
        x = me + 2
        call square(x); call total(x, mpi_comm_world)
        call mpi_finalize(i)
        end
    """
    project.write("p.f90", text)
    project.write("fortap.toml", 'routine = ["total", "square"]\n')
    project.sh("fortap fc mpif90 p.f90 -o p")
    launch = "mpirun --oversubscribe -np 2"
    project.sh(f"{launch} ./p")
    assert "equal: 4 calls" in project.fortap(f"replay capture -- {launch} ./p").stdout
    project.fortap(f"replay capture p.f90 --launch '{launch}'", FC="")
    alone = project.fortap("replay capture --rank 1 -- ./p", status=2).stdout
    assert "square rank=1 call=1: equal" in alone and "needed from all 2 ranks" in alone
    project.fortap(f"extract capture p.f90 --launch '{launch}' -o kernel", FC="")
    project.sh(["make", "-j2", "-C", "kernel", "check", "MPIRUN=mpirun --oversubscribe"])
