"""`fortap fc` in builds that are not changed for it."""

import pytest
from conftest import FC, series

LAUNCHER = f"fortap fc {FC}"
MAKEFILE = """\
OBJECTS = kinds.o physics.o other.o
model: main.o libphysics.a
\t$(FC) -o $@ main.o -L. -lphysics
libphysics.a: $(OBJECTS)
\tar rcs $@ $^
%.o: src/%.F90
\t$(FC) $(FFLAGS) -DRATE=3 -c $< -o $@
physics.o: kinds.o
main.o: $(OBJECTS)
-include *.d
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.20)
    project(model Fortran)
    add_library(physics src/kinds.F90 src/physics.F90 src/other.F90)
    target_compile_definitions(physics PRIVATE RATE=3)
    add_executable(model src/main.F90)
    target_link_libraries(model physics)
    add_executable(tool src/tool.F90)
"""


@pytest.fixture
def model(project):
    project.write("src/kinds.F90", "module kinds\ninteger, parameter :: wp = 8\nend\n")
    project.write("src/rate.h", "x = x*RATE\n")
    project.write(
        "src/physics.F90",
        """
        module physics
          use kinds
          private
          public grow
        contains
          subroutine grow(x)
            real(wp), intent(inout) :: x
        #include "rate.h"
          end subroutine
          subroutine unused(x)
          end subroutine
        end module
        """,
    )
    project.write("src/other.F90", "subroutine shrink(y)\nreal(8) y\ny = y - 1\nend\n")
    project.write(
        "src/main.F90",
        "use physics\nreal(8) :: x = 2\ncall grow(x)\ncall shrink(x)\nprint *, int(x)\nend\n",
    )
    project.write("src/tool.F90", "print *, 1\nend\n")
    project.write("Makefile", MAKEFILE.encode())
    project.write("fortap.toml", 'routine = ["grow"]\n')
    return project


def make(project, status=0, flags=""):
    return project.sh(["make", "-j4", f"FC={LAUNCHER}", f"FFLAGS={flags}"], status)


def check_run(project, program="./model"):
    assert project.sh(program).stdout.split() == ["5"]
    assert series(project.open(), "grow_out", "x") == [6]


def test_make_in_parallel_with_a_cold_cache(model):
    model.write("fortap.toml", 'routine = ["grow", "physics::unused"]\n')
    model.sh(["make", "-j4", f"FC={LAUNCHER}", "FFLAGS=-O2"], FORTAP_CACHE=str(model.path / "cold"))
    check_run(model)


@pytest.mark.gfortran
def test_dependency_files_name_the_original(model):
    make(model, flags="-MMD")
    assert "src/physics.F90" in (model.path / "physics.d").read_text()
    (model.path / "src/rate.h").touch()
    make(model, flags="-MMD")
    check_run(model)


def test_several_sources_in_one_command_and_a_response_file(model):
    model.write("sources", " ".join(f"src/{n}.F90" for n in ("kinds", "physics", "other", "main")))
    model.sh(f"{LAUNCHER} -D RATE=3 @sources")
    check_run(model, "./a.out")


@pytest.mark.gfortran
@pytest.mark.parametrize(
    ("generator", "shared"), [("Unix Makefiles", "OFF"), ("Ninja", "OFF"), ("Ninja", "ON")]
)
def test_cmake(model, tmp_path_factory, generator, shared):
    model.write("CMakeLists.txt", CMAKE)
    build = str(tmp_path_factory.mktemp("outside"))
    model.sh(["cmake", "-G", generator, "-B", build, f"-DBUILD_SHARED_LIBS={shared}"], FC=LAUNCHER)
    model.sh(["cmake", "--build", build, "-j", "2"])
    check_run(model, f"{build}/model")


@pytest.mark.gfortran
def test_mpif90_with_its_own_include(project):
    text = "subroutine s(me)\ninclude 'mpif.h'\ncall mpi_comm_rank(mpi_comm_world, me, i)\nend\n"
    project.write("p.f90", text + "call mpi_init(i); call s(me); call mpi_finalize(i); end\n")
    project.write("fortap.toml", 'routine = "s"\nranks = 1\nstore = "here"\n')
    project.sh("fortap fc mpif90 p.f90 -o p")
    project.sh("mpirun --oversubscribe -np 2 ./p")
    assert series(project.open("here"), "s_out", "me") == [1]


def test_objects_of_another_plan_are_refused(model):
    make(model)
    model.write("fortap.toml", 'routine = ["grow", "shrink"]\n')
    (model.path / "other.o").unlink()
    assert "src/physics.F90:6: error: stale object" in make(model, status=2).stderr
    assert not (model.path / "model").exists()
    (model.path / "physics.o").unlink()
    make(model)
    check_run(model)
    assert series(model.open(), "shrink_out", "y") == [5]


@pytest.mark.parametrize("routine", ["grow", "shrink", "unused"])
def test_objects_of_a_plain_build_are_refused(model, routine):
    model.write("fortap.toml", f'routine = "{routine}"\n')
    model.sh(["make", f"FC={FC}", "FFLAGS=-O2"])
    (model.path / "model").unlink()
    assert "without instrumentation" in make(model, status=2).stderr


def test_a_misspelt_routine_fails_the_link(model):
    model.write("fortap.toml", 'routine = "grwo"\n')
    assert "Nearest: grow" in make(model, status=2).stderr


def test_the_compilers_status_and_messages_pass_through(model):
    assert model.sh(f"{LAUNCHER} --version").stdout == model.sh(f"{FC} --version").stdout
    model.write("src/other.F90", "subroutine grow(x)\nx = 'a'\nend\n")
    assert "other.F90:2" in model.sh(f"{LAUNCHER} -c src/other.F90", status=1).stderr


def test_a_file_that_needs_no_edit_loads_no_parser(model):
    model.sh(f"{LAUNCHER} -c src/other.F90")
    imports = model.sh(f"{LAUNCHER} -c src/kinds.F90", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "fortap.build.launcher" in imports
    assert not any(name in imports for name in ("tree_sitter", "click", "numpy", "subprocess"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('routine = "grow"\nrutines = 1\n', "fortap.toml:2: error: unknown key 'rutines'"),
        ("routine = grow\n", "fortap.toml:1: error: it is not TOML"),
        ('routine = "grow"\n\ncalls = "0"\n', "fortap.toml:3: error: cannot read calls"),
        ("routine = true\n", "must be a string"),
        ("", "nothing to capture"),
    ],
)
def test_bad_settings(model, text, message):
    model.write("fortap.toml", text.encode())
    assert message in model.error(f"fc {FC} -c src/kinds.F90")


def test_settings_as_windows_saves_them_serve_every_command(model):
    text = '\ufeffgranule = []\r\nroutine = "GROW"\r\ncalls = [1, "3-4"]\r\n[meta]\r\nx0 = "x"\r\n'
    model.write("fortap.toml", text.encode())
    (routine,) = model.json("plan")["routines"]
    assert (routine["calls"], routine["meta"]) == ("1,3-4", {"x0": "x"})
    (model.path / "fortap.toml").unlink()
    assert "no fortap.toml" in model.error(f"fc {FC} -c src/kinds.F90")


@pytest.mark.gfortran
def test_a_stale_member_of_a_shared_library_is_refused(model):
    model.sh(f"{FC} -DRATE=3 -fPIC -shared src/kinds.F90 src/physics.F90 src/other.F90 -o libp.so")
    assert "without instrumentation" in model.error(f"fc {FC} src/main.F90 -L. -lp")


@pytest.mark.gfortran
@pytest.mark.parametrize("flags", ["-std=f95", "-std=f2003", "-static", "-O2 -flto -s"])
def test_flags_of_the_build_are_no_obstacle(project, flags):
    module = "module m\nreal :: g\nend module\n"
    routine = "subroutine s(x)\nuse m\nx = g\nend subroutine\n"
    project.write("p.f90", f"{module}{routine}use m\ng = 2\nx = 0\ncall s(x)\nend\n")
    project.write("fortap.toml", 'routine = "s"\n')
    project.sh(f"{LAUNCHER} {flags} p.f90")
    project.sh("./a.out")
    assert series(project.open(), "s_in", "g") == [2]
    project.fortap("replay capture -- ./a.out")
    project.fortap("replay capture p.f90")


@pytest.mark.gfortran
def test_lifting_the_standard_never_turns_a_function_into_an_intrinsic(project):
    project.write("s.f90", "subroutine s(x)\nx = gamma(x)\nend\n")
    project.write("gamma.f90", "function gamma(x)\ngamma = 1.4\nend\n")
    project.write("fortap.toml", 'routine = "s"\n')
    assert "Declare gamma EXTERNAL" in project.error(f"fc {FC} -std=f95 -c s.f90")


def test_a_run_that_never_calls_the_routine_does_not_pass_for_an_older_one(model):
    model.write("fortap.toml", 'routine = "unused"\n')
    make(model)
    assert "physics::unused: captured 0 of 0 calls" in model.sh("./model").stderr
    assert not model.open().savepoints
    assert model.sh(f"{LAUNCHER} src/tool.F90 -o tool") and not model.sh("./tool").stderr
