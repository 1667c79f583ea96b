"""Whole programs at once, and what old and object-oriented codes bring to that."""

import os

import pytest
from conftest import FC
from hypothesis import given
from hypothesis import strategies as st

from fortap.settings import names_routine

LAUNCHER = f"fortap fc {FC}"
OLD = """
    |      program old
    |      common /work/ w(4), v(6)
    |      dimension a(3, 5)
    |      data a/15*1./
    |      w = 1
    |      v = 2
    |      call scale(a(1, 3), 3, 2)
    |      call fill(v(3), 4)
    |      call view
    |      call alone([t])
    |      print *, a, w, v
    |      end
    |      subroutine scale(x, ld, n)
    |      dimension x(ld, *)
    |      x(:, :n) = 3*x(:, :n)
    |      end
    |      subroutine fill(y, n)
    |      dimension y(1)
    |      do 10 i = 1, n
    |   10 y(i) = i
    |      end
    |      subroutine view
    |      common /work/ u(10)
    |      call wide(u(2))
    |      end
    |      subroutine wide(z)
    |      dimension z(*)
    |      z(1) = z(9)
    |      end
    |      subroutine alone(t)
    |      dimension t(*)
    |      t(1) = 0
    |      end
"""


def verdicts(project, how, status):
    calls = project.json(f"replay capture {how}", status)["calls"]
    return {call["routine"]: call["problem"] or call["status"] for call in calls}


@given(st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=3), st.data())
def test_a_pattern_matches_what_the_name_that_it_blurs_does(parts, data):
    request = data.draw(st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=3))
    start, name = data.draw(st.sampled_from(["", "::"])), "::".join(parts)
    if names_routine(start + "::".join(request), name):
        assert names_routine(start + "::".join("*" for _ in request), name)
    assert names_routine(start + "::".join("*" for _ in request), name) == (
        len(request) == len(parts) or (not start and len(request) < len(parts))
    )


def test_a_pattern_passes_over_what_a_name_is_refused_for(project):
    text = """
        module m
        contains
          subroutine up_run(x)
            x = x + 1
          end subroutine
          subroutine down_run(x)
            x = x - 2
          end subroutine
          subroutine odd(x)
            call keep(4habcd)
          end subroutine
        end module
        subroutine keep(k)
        end
        use m
        x = 0
        call up_run(x)
        call down_run(x)
        end
    """
    store = project.replayed(text, "--routine 'm::*'", fflags="-w")
    assert [point["x"] for point in store.savepoints] == [0, 1, 1, -1]
    plan = project.json("plan p.f90 --routine '*'")
    assert plan["refused"] == {"m::odd": "p.f90:10: cannot parse this statement"}
    assert [r["name"] for r in project.json("plan p.f90 --routine 'u?_*'")["routines"]] == [
        "m::up_run"
    ]
    assert "cannot parse" in project.error("plan p.f90 --routine '*' --routine odd")
    assert "cannot parse" in project.error("plan p.f90 --routine 'od*'")
    (limited,) = (
        r
        for r in project.json("plan p.f90 --routine '*_run' --when 'u*: x > 0'")["routines"]
        if r["when"]
    )
    assert limited["name"] == "m::up_run"
    assert "no routine named" in project.error("plan p.f90 --routine 'x*'")
    assert list(verdicts(project, "p.f90 --routine 'd*'", 0)) == ["m::down_run"]


STAGES = """
    module m
    contains
      subroutine up_init(x)
        x = 1
      end subroutine
      subroutine up_run(x)
        call noisy(x)
      end subroutine
    end module
    subroutine noisy(x)
      integer :: count = 0
      count = count + 1
      x = x + count
    end
"""


def test_skipping_routines(project):
    def planned(options):
        return [routine["name"] for routine in project.json(f"plan . {options}")["routines"]]

    project.write("m.f90", STAGES)
    assert planned("--granule m.f90 --skip-routine '*_INIT'") == ["m::up_run"]
    assert planned("--routine '*' --routine up_init --skip-routine m::*") == ["m::up_init", "noisy"]
    for options, message in [
        ("--routine '*' --skip-routine nosy", "Nearest: noisy."),
        ("--routine noisy --skip-routine noisy", "noisy leaves nothing out"),
        ("--routine 'up*' --skip-routine 'm::*'", "leaves no routine to capture"),
    ]:
        assert message in project.error(f"plan . {options}")


def test_skipping_routines_under_the_launcher(project):
    project.write("m.f90", STAGES)
    project.write("main.f90", "use m\ncall up_init(x)\ncall up_run(x)\nend\n")
    project.write("fortap.toml", 'routine = ["up*", "n*"]\nskip-routine = ["*_init", "noisy"]\n')
    project.sh(f"{LAUNCHER} m.f90 main.f90")
    project.sh("./a.out")
    points = [(point.name, point["count"]) for point in project.open().savepoints]
    assert points == [("up_run_in", 0), ("up_run_out", 1)]
    project.write("fortap.toml", 'routine = "*"\nskip-routine = "quiet"\n')
    assert "quiet leaves nothing out" in project.sh(f"{LAUNCHER} m.f90 main.f90", 2).stderr


def test_the_closing_message_of_many_routines_is_short(project):
    routines = "".join(f"subroutine s{n}(x)\nx = {n}\nend\n" for n in range(30))
    project.capture(f"{routines}call s3(x)\ncall s3(x)\nend\n", "--routine '*'")
    assert "1 of 30 routines ran: captured 1 of 2 calls" in project.last.stderr
    assert len(project.last.stderr.splitlines()) == 2


def test_a_memory_profile_gives_assumed_size_arrays_their_size(project):
    store = project.capture(OLD, "--routine '*' --memory", name="p.f")
    assert store.savepoint("scale_out")["x"].tolist() == [[3, 3, 1]] * 3
    assert store.savepoint("fill_out")["y"].tolist() == [1, 2, 3, 4]
    assert store.savepoint("wide_in")["z"].tolist() == [1, 1, 1, 2, 2, 1, 2, 3, 4]
    assert "assumed size" in store.savepoint("alone_in").missing["t"]
    found = verdicts(project, "p.f", 2)
    assert "--extent t=" in found.pop("alone")
    assert found == dict.fromkeys(["scale", "fill", "view", "wide"], "equal")


@pytest.mark.parametrize("extent", ["", "--extent y=3"])
def test_a_replay_that_runs_past_a_captured_array_is_an_error(project, extent):
    project.capture(OLD, f"--routine fill {extent}", name="p.f")
    assert "reach past what was captured of y" in verdicts(project, "p.f", 2)["fill"]


def test_the_corner_of_a_matrix_is_captured_to_the_matrix_s_end_and_no_further(project):
    text = """
        real, allocatable :: a(:, :)
        a = reshape([(i, i=1, 12)], [4, 3])
        call negate(a(3, 2), 4)
        print *, a
        end
        subroutine negate(corner, ld)
          real :: corner(ld, *)
          corner(:2, :2) = -corner(:2, :2)
        end
    """
    end = project.replayed(text, "--routine negate --memory").savepoint("negate_out")
    assert end["corner"].tolist() == [[-7], [-8], [9], [10], [-11], [-12]]


@pytest.mark.parametrize("first", ["w", "w(2)"])
def test_an_array_that_shares_memory_is_fenced_too(project, first):
    text = f"real w(9)\nw = 1\ncall s(w(2), {first})\nend\nsubroutine s(head, y)\nreal head(2), y(1)\ndo i = 1, 8\ny(i) = head(1)\nend do\nend\n"
    project.capture(text, "--routine s")
    assert "reach past what was captured of y" in verdicts(project, "p.f90", 2)["s"]


def test_a_routine_that_opens_an_out_of_core_file_of_its_own(project):
    text = """
        subroutine s(k, status)
          character(*) :: status
          real :: u(50)
          !HPF$ OUT-OF-CORE u ('U')
          open (11, file='U', status=status)
          u(k) = k
          k = u(k)*2
          close (11)
        end
        k = 2
        call s(k, 'NEWPERSISTENT')
        call s(k, 'OLDPERSISTENT')
        end
    """
    project.write("p.f90", text)
    project.fortap("run p.f90 --routine s --calls all")
    project.fortap("replay capture p.f90 --call 1")
    assert "a replay cannot open U" in project.error("replay capture p.f90 --call 2")


def test_lengths_of_strings_and_optional_results(project):
    text = """
        module m
          interface len
            module procedure twice
          end interface
        contains
          integer function twice(k)
            twice = 2*k
          end function
          subroutine name(n, given, made, unwanted)
            character, intent(in) :: given*(n)
            character(len=:), allocatable, intent(out) :: made
            character(len=:), allocatable, intent(out), optional :: unwanted
            character(len=3) :: last, copy(n)
            save
            copy = last
            made = given//copy(1)
            if (n == 1) made = given
            last = given
            if (present(unwanted)) unwanted = made
          end subroutine
        end module
        use m
        character(:), allocatable :: s
        call name(1, 'abc', s)
        call name(2, 'xyz', s)
        print *, s
        end
    """
    store = project.replayed(text, "--routine name --calls 2")
    assert store.savepoint("name_in")["last"] == "a  "
    assert store.savepoint("name_out")["made"] == "xya  "


def test_spellings_that_the_grammar_lacks(project):
    text = """
        module m
          type t
            integer :: i
          end type
        contains
          subroutine s(a, keep)
            logical :: keep(3)
            integer :: a(3), null(2), type1
            type(t), allocatable :: list(:)
            list = [t ::]
            list = (/t :: list, t(4)/)
            null(1) = 5
            type1 = null(1) + list(1)%i
            forall (i=1:3, keep(i)) a(i) = type1
            write (*, *), a
            assign 10 to next
            goto next
            a = 0
        10  end subroutine
        end module
        use m
        integer :: a(3) = 1
        call s(a, [.true., .false., .true.])
        end
    """
    store = project.replayed(text, "--routine s", fflags="-w")
    assert store.savepoint("s_out")["a"].tolist() == [9, 1, 9]


def test_separate_functions_whose_bodies_stand_beside_their_interfaces(project):
    text = """
        module m
          real :: gain = 3
          interface
            elemental real module function scaled(x)
              real, intent(in) :: x
            end function
            module function spread_out(n)
              integer, intent(in) :: n
              real, allocatable :: spread_out(:)
            end function
          end interface
        contains
          module procedure scaled
            scaled = gain*x
          end procedure
          module procedure spread_out
            spread_out = [(gain, i=1, n)]
          end procedure
          function word(n)
            character(n) :: word
            word = 'abc'
          end function
        end module
        submodule (m) inner
          interface
            integer module function hidden()
            end function
          end interface
        contains; module procedure hidden
            hidden = 1
          end procedure
        end submodule
        use m
        print *, scaled(2.), spread_out(2), word(2)
        end
    """
    store = project.replayed(text, "--routine '*'")
    assert store.savepoint("scaled_out")["scaled"] == 6
    assert store.savepoint("spread_out_out")["spread_out"].tolist() == [3, 3]


def test_users_of_a_module_with_unlimited_dummies_still_link(project):
    project.write(
        "a.f90",
        """
        module a
        contains
          logical function is_real(x)
            class(*), intent(in) :: x
            is_real = same_type_as(x, x)
          end function
        end module
        """,
    )
    project.write(
        "b.f90",
        """
        module b
          use a
        contains
          subroutine plain()
            class(*), pointer :: p
            nullify (p)
            print *, is_real(1.), associated(p)
          end subroutine
        end module
        use b
        call plain()
        end
        """,
    )
    assert project.fortap("run . --routine is_real").stdout.split() == ["T", "F"]
    project.fortap("replay capture .")


def test_a_replay_names_the_calls_that_it_cannot_repeat(project):
    text = "subroutine s(n)\nn = command_argument_count()\nend\ncall s(n)\nend\n"
    project.write("p.f90", text)
    project.fortap("run p.f90 --routine s -- one")
    assert "cannot see into: command_argument_count" in project.fortap("replay capture .", 2).stdout


def test_a_build_of_two_programs_with_routines_of_one_name(project):
    for folder, block in [("a_tool", "unused"), ("model", "used")]:
        project.write(
            f"{folder}/helper.f90",
            f"subroutine helper(x)\ncommon /{block}/ c\ndata n/0/\nn = n + 1\nx = c + n\nend\n",
        )
    project.write("step.f90", "subroutine step(x)\ncall helper(x)\nend\n")
    project.write("main.f90", "common /used/ c\nc = 5\ncall step(x)\ncall step(x)\nend\n")
    project.write("fortap.toml", 'routine = "step"\ncalls = 2\n')
    for source in ("step.f90", "a_tool/helper.f90 -o tool.o", "model/helper.f90", "main.f90"):
        assert not project.sh(f"{LAUNCHER} -c {source}").stderr
    project.sh(f"{LAUNCHER} step.o helper.o main.o")
    project.sh("./a.out")
    assert [point["n"] for point in project.open().savepoints] == [1, 2]
    project.fortap("replay capture -- ./a.out")


def test_a_sweep_leaves_unused_members_of_a_library_out(project):
    project.write("shapes.f90", "module shapes\ntype box\nreal :: side\nend type\nend\n")
    project.write(
        "solver.f90",
        "module solver\ntype grid\nreal :: h\nend type\ncontains\nsubroutine solve(g)\ntype(grid) g\ncall missing(g%h)\nend subroutine\nend\n",
    )
    project.write("extra.f90", "subroutine extra(g)\nuse solver\ntype(grid) g\ng%h = 1\nend\n")
    project.write("grow.f90", "subroutine grow(b)\nuse shapes\ntype(box) b\nb%side = 2\nend\n")
    project.write("main.f90", "use shapes\ntype(box) b\ncall grow(b)\nend\n")
    project.write("fortap.toml", 'routine = "*"\n')
    for name in ("shapes", "solver", "extra", "grow", "main"):
        project.sh(f"{LAUNCHER} -c {name}.f90")
    project.sh("ar rcs lib.a shapes.o solver.o extra.o grow.o")
    project.sh(f"{LAUNCHER} main.o lib.a")
    project.sh("./a.out")
    assert project.open().savepoint("grow_out")["b%side"] == 2


def test_a_preprocessed_copy_that_calls_itself(project):
    text = "recursive subroutine s(k)\ninteger :: n = 0\nn = n + 1\nif (k > 0) call t(k - 1)\nend\n"
    project.write("src/s.F90", text)
    project.write("src/t.F90", "recursive subroutine t(k)\ncall s(k)\nend\ncall s(1)\nend\n")
    project.write("fortap.toml", 'routine = "s"\nsource = "src"\n')
    project.write("s-pp.f90", text)
    project.sh(f"{LAUNCHER} -c s-pp.f90")
    project.sh(f"{LAUNCHER} s-pp.o src/t.F90")
    project.sh("./a.out")
    assert project.open().savepoint("s_out")["n"] == 2


@pytest.mark.gfortran
def test_a_stand_in_for_mpi_among_the_sources(project):
    project.write("stub.f90", "subroutine mpi_comm_size(comm, n, e)\ninteger comm, e\nn = 7\nend\n")
    project.write(
        "s.f90",
        "subroutine s(n)\ninclude 'mpif.h'\ncall mpi_comm_size(mpi_comm_world, n, i)\nend\n",
    )
    project.write("main.f90", "call mpi_init(i)\ncall s(n)\ncall mpi_finalize(i)\nend\n")
    project.write("fortap.toml", 'routine = "s"\n')
    project.sh("fortap fc mpif90 s.f90 main.f90")
    project.sh("./a.out")
    project.fortap("replay capture -- ./a.out")
    project.fortap("replay capture .", FC="mpif90")


@pytest.mark.gfortran
@pytest.mark.parametrize("flags", ["-O2 -flto", "-O2 -fwhole-program"])
def test_optimising_across_files_keeps_the_generated_procedures(project, flags):
    text = "module m\nreal :: g = 0\ncontains\nsubroutine s(x)\nx = x*g\nend subroutine\nend\nuse m\ng = 2\nx = 1\ncall s(x)\nprint *, x\nend\n"
    assert project.replayed(text, "--routine s", fflags=flags).savepoint("s_in")["g"] == 2


def test_names_that_a_copy_of_the_declarations_must_not_change(project):
    text = """
        module other
          integer(8) :: count = 5
        end module
        program main
          type pair
            real :: left, right
          end type
          class(pair), allocatable :: left
          character(:), allocatable :: right
          count = 2
          allocate (left, source=pair(1, 2))
          call add(left, 'b')
          print *, left%left
        contains
          subroutine add(p, side)
            use other
            use other, only: theirs => count
            type(pair) :: p
            character, value :: side
            if (side == 'b') p%left = p%left + count + theirs
          end subroutine
        end program
    """
    project.capture(text, "--routine add --memory")
    assert project.open().savepoint("add_out")["p%left"] == 8
    project.fortap("replay capture p.f90")


def test_an_abstract_type_with_a_polymorphic_component(project):
    text = """
        module m
          type rule
            real :: weight = 0
          end type
          type, abstract :: problem
            class(rule), allocatable :: how
            real, allocatable :: y(:)
          end type
          type, extends(problem) :: decay
          end type
        contains
          subroutine step(p)
            class(problem) :: p
            p%y = p%y*p%how%weight
          end subroutine
        end module
        use m
        type(decay) :: d
        d%y = [2, 4]
        allocate (d%how, source=rule(0.5))
        call step(d)
        end
    """
    assert project.replayed(text, "--routine step").savepoint("step_out")["p%y"].tolist() == [1, 2]
    mock = "module mocks\nuse m\nuse framework\ntype, extends(rule) :: mock\nend type\nend\n"
    project.write("tests/mocks.f90", mock)
    project.fortap("replay capture .")


def test_a_main_program_that_is_only_its_end(project):
    project.write("p.f90", "subroutine s(x)\nend\nend\n")
    assert "captured 0 of 0" in project.fortap("run p.f90 --routine s --memory").stderr


def test_a_callback_that_unwraps_an_unlimited_object(project):
    text = """
        module m
          real :: rate = 0
          type law
            real :: scale
          contains
            procedure :: at
          end type
          type model
            type(law) :: decay
          end type
        contains
          real function at(self, x)
            class(law) :: self
            at = self%scale*rate*x
          end function
          real function integrand(anything, x)
            class(*) :: anything
            select type (anything)
            type is (model)
              integrand = anything%decay%at(x)
            class default
              integrand = 0
            end select
          end function
          real function midpoint(anything, f)
            class(*) :: anything
            procedure(integrand) :: f
            midpoint = f(anything, 0.5)
          end function
          real function total(whole)
            type(model) :: whole
            total = midpoint(whole, integrand)
          end function
        end module
        use m
        rate = 3
        print *, total(model(law(2)))
        end
    """
    start = project.replayed(text, "--routine total").savepoint("total_in")
    assert (start["rate"], start["whole%decay%scale"]) == (3, 2)


def test_an_object_that_comes_within_reach_of_one_that_is_taken_whole(project):
    text = """
        module m
          type options
            real :: rate = 2
            class(base), pointer :: owner => null()
          end type
          type base
            integer :: unused = 0
          end type
          type, extends(base) :: state
            type(options) :: own
            real, allocatable :: idle(:)
          end type
        contains
          subroutine link(o, s)
            type(options) :: o
            class(base), target :: s
            o%owner => s
          end subroutine
          subroutine set(s, given)
            type(state), target :: s
            type(options), intent(in) :: given
            s%own = given
            call link(s%own, s)
          end subroutine
        end module
        use m
        type(state), target :: s
        s%unused = 7
        s%idle = [1, 2]
        call set(s, options(3))
        print *, s%own%owner%unused
        end
    """
    assert project.replayed(text, "--routine set").savepoint("set_in")["s%unused"] == 7


def test_pointers_that_a_routine_allocates_and_never_sets(project):
    text = """
        module m
          type slot
            real, pointer :: p
          end type
          type(slot), allocatable :: slots(:)
          real, target :: x = 0
        contains
          subroutine grow()
            allocate (slots(8))
            slots(1)%p => x
          end subroutine
        end module
        use m
        allocate (slots(8))
        do i = 1, 8
          slots(i)%p => x
        end do
        deallocate (slots)
        call grow()
        end
    """
    project.replayed(text, "--routine grow --all-components")
    project.fortap("extract capture p.f90 -o kernel")
    project.sh("make -C kernel check")
    project.write("p.f90", text.replace("slots(1)%p => x", "continue"))
    assert "slots(1)%p" in project.fortap("replay capture p.f90", status=1).stdout


def test_types_of_a_main_program_and_of_its_routines(project):
    text = """
        module m
          integer :: cell = 1
        end module
        use m
        type job
          procedure(work), pointer, nopass :: action
          real :: cost(2)
        end type
        type(job) :: first
        first%cost = cell
        call work(first%cost)
        contains
          subroutine work(cost)
            type cell
              real :: total(2) = 0
            end type
            type(cell), save :: sums
            real :: cost(2)
            sums%total = sums%total + cost + first%cost
          end subroutine
        end
    """
    store = project.replayed(text, "--routine work --memory")
    assert store.savepoint("work_out")["sums%total"].tolist() == [2, 2]


def test_a_build_with_a_one_word_compiler_and_flags_for_each_file(project):
    project.write("lib/include/lib/rate.h", "#define RATE 3\n")
    project.write(
        "lib/rates.F90", '#include "lib/rate.h"\nmodule rates\nreal :: rate = RATE\nend\n'
    )
    project.write("p.f90", "subroutine s(x)\nuse rates\nx = x*rate\nend\nx = 2\ncall s(x)\nend\n")
    project.write("fortap.toml", 'routine = "s"\n')
    word = project.fortap("config --launcher", FC=f"{FC} -O1").stdout.strip()
    assert word.endswith(f"/fortap-{os.path.basename(FC)}")
    project.sh([word, "-Ilib/include", "-c", "lib/rates.F90"])
    project.sh([word, "p.f90", "rates.o"])
    project.sh("./a.out")
    assert project.open().savepoint("s_out")["x"] == 6
    project.fortap("replay capture .", FC=project.fortap("config --launcher").stdout.strip())


@pytest.mark.gfortran
def test_directives_that_declare_attributes_right_after_the_header(project):
    text = """
        module m
        contains
          subroutine send(buffer, n)
            !GCC$ ATTRIBUTES NO_ARG_CHECK :: buffer
            integer :: buffer, n
            n = n + 1
          end subroutine
        end module
        use m
        n = 1
        call send([1.5], n)
        end
    """
    end = project.capture(text, "--routine send --memory").savepoint("send_out")
    assert end["n"] == 2 and "NO_ARG_CHECK" in end.missing["buffer"]
