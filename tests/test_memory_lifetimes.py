"""What `--memory` records, and what `fortap report` makes of it."""

import json
import random
import shutil

import pytest
from conftest import FC, GNU, ROOT
from profiles import at_peak, by_name, profile

import fortap

STRICT = "-O2 -fcheck=all -std=f2018 -Wall -Werror -Wno-unused" if GNU else "-O2"


def test_every_way_in_which_an_array_gets_and_loses_memory(project):
    report = profile(
        project,
        """
        module m
          implicit none
          type, abstract :: base
            real, allocatable :: inherited(:)
          end type
          type, extends(base) :: field
            real, allocatable :: u(:)
            real, allocatable, private :: secret(:)
            real :: fixed(7) = 0
          end type
          type model
            integer :: steps = 0
            type(field) :: air, sea
            class(field), allocatable :: tiles(:)
          end type
          real :: table(11) = 0
        contains
          pure subroutine fill(f, n)
            type(field), intent(out) :: f
            integer, intent(in) :: n
            allocate (f%u(n), f%secret(2*n), f%inherited(3*n), source=0.)
          end subroutine
          function made(n) result(f)
            integer :: n
            type(field) :: f
            allocate (f%u(n), source=1.)
          end function
          subroutine provide(a, n)
            real, allocatable, intent(out) :: a(:)
            integer :: n
            allocate (a(n), source=0.)
          end subroutine
          subroutine passing(n)
            integer :: n
            real, allocatable :: scratch(:)
            type(field) :: temporary
            real :: automatic(n)
            automatic = 0
            scratch = automatic
            call fill(temporary, n)
            if (n > 0) return
            print *, scratch
          end subroutine
        end module
        program main
          use m
          implicit none
          type(model) :: state
          type(field) :: copy
          real, allocatable :: grown(:), moved(:), given(:), last(:)
          character(:), allocatable :: words(:)
          integer :: i, status
          do i = 1, 5
            call passing(100)
            call fill(state%air, 10*i)
          end do
          state%sea = made(13)
          copy = state%air
          allocate (state%tiles(2))
          associate (tile => state%tiles(2))
            if (i > 0) allocate (tile%u(17), stat=status)
          end associate
          grown = [1.]
          grown = [grown, 2., 3.]
          call provide(given, 19)
          call move_alloc(given, moved)
          call provide(given, 23)
          words = ['one', 'two']
          do i = 1, 3
            block
              real :: skipped(1000*i)
              skipped = 0
              if (i < 3) cycle
              exit
            end block
          end do
          allocate (last(100000))
          print *, status, size(grown)
        end
        """,
        fflags=STRICT,
    )
    found = at_peak(report)
    assert found.pop("state%tiles") > 0
    counts = {"table": 11, "last": 100000, "grown": 3, "moved": 19, "given": 23}
    for name in ("state%air", "copy"):
        counts |= {f"{name}%u": 50, f"{name}%secret": 100, f"{name}%inherited": 150}
    counts |= {f"{name}%fixed": 7 for name in ("state%air", "state%sea", "copy")}
    counts |= {"state%sea%u": 13, "state%tiles%u": 17}
    assert found == {name: 4 * count for name, count in counts.items()} | {"words": 6}
    churn = by_name(report["churn"], "count", "bytes")
    assert [churn[name] for name in ("scratch", "automatic", "temporary%u", "state%air%u")] == [
        *[(5, 2000)] * 3,
        (5, 600),
    ]
    assert report["leaks"] == report["problems"] == []
    (last,) = report["untouched"]
    assert (last["name"], last["file"][-6:], last["line"]) == ("last", "/p.f90", 77)


def test_pointers_take_their_lasting_names_and_leaks_are_found(project):
    report = profile(
        project,
        """
        module m
          type node
            real, allocatable :: data(:)
            type(node), pointer :: next => null()
          end type
          type(node), pointer :: head
          real, pointer :: kept(:), freed(:), alias(:)
        contains
          function fresh(n)
            real, pointer :: fresh(:)
            allocate (fresh(n))
          end function
          subroutine lose(n)
            real, pointer :: lost(:)
            allocate (lost(n))
          end subroutine
          subroutine keep(n)
            real, pointer :: first(:)
            allocate (first(n))
            kept => first
          end subroutine
        end module
        use m
        type(node), pointer :: tail
        allocate (head)
        tail => head
        do i = 1, 1000
          allocate (tail%next)
          tail => tail%next
          allocate (tail%data(2))
        end do
        do i = 1, 3
          call lose(10)
        end do
        call keep(5)
        freed => fresh(7)
        alias => freed
        deallocate (alias)
        end
        """,
    )
    found = at_peak(report)
    assert (found["head%next%data"], found["kept"], found["freed"], found["lost"]) == (
        8000,
        20,
        28,
        120,
    )
    leaks = by_name(report["leaks"], "count", "line")
    assert leaks == {"head": (1, 25), "head%next": (1000, 28), "lost": (3, 15), "kept": (1, 20)}


def test_the_peak_equals_that_of_a_model_for_random_programs(project):
    choose, lines, sizes, peak = random.Random(7), [], {}, {}
    for _ in range(300):
        name, other = choose.sample(["a", "b", "c", "s%x", "s%y", "t%x", "t%y"], 2)
        size, action = choose.randint(1, 500), choose.randrange(5)
        if action == 0 and name not in sizes:
            lines.append(f"allocate ({name}({size}), source=0)")
            sizes[name] = size
        elif action == 1 and name in sizes:
            lines.append(f"deallocate ({name})")
            del sizes[name]
        elif action == 2 and other in sizes:
            lines.append(f"{name} = {other}")
            sizes[name] = sizes[other]
        elif action == 3 and other in sizes:
            lines.append(f"call move_alloc({other}, {name})")
            sizes[name] = sizes.pop(other)
        elif action == 4:
            lines.append("call clear(t)")
            sizes = {key: size for key, size in sizes.items() if key[0] != "t"}
        if sum(sizes.values()) > sum(peak.values()):
            peak = dict(sizes)
    head = "type pair\ninteger, allocatable :: x(:), y(:)\nend type\ntype(pair) :: s, t\ninteger, allocatable :: a(:), b(:), c(:)\n"
    clear = "\ncontains\nsubroutine clear(p)\ntype(pair), intent(out) :: p\nend subroutine\nend\n"
    report = profile(project, head + "\n".join(lines) + clear)
    assert at_peak(report) == {name: 4 * size for name, size in peak.items()}


def test_recursion_and_shared_storage_are_counted_once_each(project):
    report = profile(
        project,
        """
        recursive subroutine down(n)
          real :: frame(10), x(6), y(8)
          equivalence (x(3), y(1))
          common /c/ first(4), second(6)
          if (n > 1) call down(n - 1)
        end
        common /c/ whole(8)
        call down(2000)
        call down(3)
        end
        """,
    )
    assert at_peak(report) == {"frame": 80000, "x": 48000, "y": 32000, "whole": 32, "second": 8}
    assert report["peak"]["region"] == "down"
    assert by_name(report["regions"], "calls") == {"main": 1, "down": 2003}


KILLED = """
    real(8), allocatable :: early(:), big(:)
    real, pointer :: held(:)
    allocate (early(10), held(5))
    deallocate (early)
    allocate (big(3000000))
    call execute_command_line('kill -9 $PPID')
    end
"""


@pytest.mark.gfortran
def test_a_killed_run_still_gives_a_report(project):
    project.write("p.f90", KILLED)
    project.fortap("run p.f90 --memory", status=137)
    result = project.fortap("report capture --html page.html")
    assert "incomplete: the program was killed" in result.stderr
    assert "big" in result.stdout and "p.f90:5" in result.stdout and "Leaked" not in result.stdout
    assert at_peak(project.json("report capture")) == {"big": 24_000_000, "held": 20}


def test_the_profile_stays_small_and_a_second_run_keeps_the_first(project):
    project.build(
        """
        subroutine work(n)
          real :: local(n)
          real, allocatable :: heap(:)
          allocate (heap(n))
        end
        do i = 1, 1 + 300000*command_argument_count()
          call work(1 + mod(i, 50))
        end do
        end
        """,
        "--memory --store 'a store'",
    )
    project.sh("./program")
    project.sh("./program many")
    sizes = {file.stat().st_size for file in project.path.glob("a store/memory/run-*/*.profile")}
    assert len(sizes) == 1
    for option, count in (("--run 1", 1), ("", 300001)):
        assert (
            by_name(project.json(f"report 'a store' {option}")["regions"], "calls")["work"] == count
        )
    assert "fortap report" in project.error("ls 'a store'")
    project.write("file", "")
    result = project.sh("./program", FORTAP_STORE="file/store")
    assert "cannot write the memory profile" in result.stderr


@pytest.mark.gfortran
def test_ranks_and_threads(project):
    project.write(
        "p.f90",
        """
        subroutine work(n)
          real :: automatic(n)
          real, allocatable :: own(:)
          allocate (own(n))
          !$omp barrier
          !$omp critical
          call system_clock(i)
          !$omp end critical
        end
        use mpi
        real, allocatable :: share(:)
        call mpi_init(i)
        call mpi_comm_rank(mpi_comm_world, me, i)
        allocate (share(1000*(1 + 2*me)))
        !$omp parallel num_threads(3)
        do k = 1, 200
          call work(10)
        end do
        !$omp end parallel
        call mpi_finalize(i)
        end
        """,
    )
    launch = "--launch 'mpirun --oversubscribe -np 2'"
    project.fortap(
        f"run p.f90 --memory --fflags=-fopenmp {launch}", FC="mpif90", OMP_WAIT_POLICY="passive"
    )
    report = project.json("report capture")
    assert report["peak"]["rank"] == 1 and at_peak(report)["share"] == 12000
    assert at_peak(report)["own"] >= 120
    assert by_name(report["churn"], "count") == {"own": 1200, "automatic": 1200}
    assert by_name(report["imbalance"]["arrays"], "least", "most", "most_rank")["share"] == (
        4000,
        12000,
        1,
    )
    assert at_peak(project.json("report capture --rank 0"))["share"] == 4000
    assert "differ across ranks" in project.fortap("report capture").stdout
    assert "The ranks are: [0, 1]" in project.error("report capture --rank 2")


def write_tree(project):
    for name in ("ocean", "air"):
        project.write(
            f"src/{name}/{name}.f90",
            f"""
            module mo_{name}
              real :: {name}_table(3)
            contains
              subroutine {name}_step()
                real :: {name}_work(5)
                {name}_work = 1
                print *, sum({name}_work)
              end subroutine
            end module
            """,
        )
    project.write(
        "src/main.f90", "use mo_ocean\nuse mo_air\ncall ocean_step()\ncall air_step()\nend\n"
    )


def test_regions_and_files_can_be_filtered(project):
    write_tree(project)
    for options, regions in [
        ("--memory", {"main", "mo_air::air_step", "mo_ocean::ocean_step"}),
        ("--memory-exclude air/", {"main", "mo_ocean::ocean_step"}),
        ("--memory-exclude 'MO_O*' --memory-exclude main.f90", {"mo_air::air_step"}),
        ("--memory-include ocean_step", {"mo_ocean::ocean_step"}),
    ]:
        assert {
            r["name"] for r in project.json(f"plan src {options}")["memory"]["regions"]
        } == regions
    project.fortap("run src --memory-exclude air.f90")
    assert at_peak(project.json("report capture")) == {"ocean_table": 12, "ocean_work": 20}
    assert "Nearest: ocean_step" in project.error("run src --memory-include ocaen_step")


def test_the_launcher_profiles_and_captures_together(project):
    write_tree(project)
    project.write("fortap.toml", 'memory = true\nroutine = "air_step"\n')
    for path in ("ocean/ocean", "air/air", "main"):
        project.fortap(f"fc {FC} -c src/{path}.f90")
    project.fortap(f"fc {FC} ocean.o air.o main.o -o model")
    project.sh("./model")
    assert at_peak(project.json("report capture")).keys() == {
        "ocean_table",
        "air_table",
        "ocean_work",
    }
    assert [point.name for point in project.open().savepoints] == ["air_step_in", "air_step_out"]
    project.fortap("replay capture -- ./model")
    assert [run.name for run in (project.path / "capture/memory").iterdir()] == ["run-1"]


def test_what_cannot_be_followed_is_named_and_left_as_it_is(project):
    report = profile(
        project,
        """
        module m
          type t
            real, allocatable :: u(:)
          end type
          integer :: count = 0
        contains
          integer function next()
            count = count + 1
            next = count
          end function
        end module
        use m
        type(t) :: list(3)
        allocate (list(min(next(), 3))%u(4))
        print *, count > 0, allocated(list(1)%u)
        end
        """,
    )
    assert "p.f90:14: list%u is not in the memory profile: its subscripts" in project.last.stderr
    assert at_peak(report).keys() == {"list"}
    (left_out,) = project.json("plan p.f90 --memory")["memory"]["left_out"]
    assert (left_out["what"], left_out["line"]) == ("list%u", 14)


@pytest.mark.gfortran
def test_a_static_program_runs_and_says_that_it_has_no_profile(project):
    project.write("p.f90", "real, allocatable :: a(:)\na = [1]\nprint '(f3.1)', a\nend\n")
    result = project.fortap("run p.f90 --memory --fflags=-static")
    assert result.stdout == "1.0\n" and "no memory profile" in result.stderr
    assert not (project.path / "capture").exists()


def test_edits_for_one_set_of_defines_do_not_compile_under_another(project):
    text = (
        "real, allocatable :: a(:)\nprint *\n#ifdef EARLY\nallocate (a(1))\n#endif\nprint *\nend\n"
    )
    project.build(text, "--memory", name="p.F90")
    flags = project.fortap("config --fflags").stdout
    assert "without EARLY" in project.sh(f"{FC} -DEARLY {flags} -c out/p.F90", status=1).stderr


SAMPLE = ROOT / "tests/samples/profile-1"


def test_a_profile_of_format_1_still_opens(project):
    report = fortap.memory_report(SAMPLE)
    assert at_peak(report) == {"u": 800, "v": 400}
    assert by_name(report["accesses"]["arrays"], "read", "written") == {
        "u": (400, 800),
        "v": (0, 400),
    }
    assert json.loads(project.fortap(f"report {SAMPLE} --json").stdout)["leaks"][0]["name"] == "v"


def test_damaged_profiles_are_errors_and_never_crashes(project):
    shutil.copytree(SAMPLE, project.path / "store")
    (file,) = project.path.glob("store/**/*.profile")
    original, choose = file.read_bytes(), random.Random(8)
    for trial in range(300):
        data, is_sealed = bytearray(original), trial % 2
        data[24:40] = data[24:40] if is_sealed else bytes(16)
        data[choose.choice([choose.randrange(112), choose.randrange(8320, 9200)])] ^= (
            1 << choose.randrange(8)
        )
        file.write_bytes(data[: choose.randrange(len(data))] if trial % 20 == 1 else data)
        try:
            fortap.memory_report(project.path / "store")
        except fortap.FortapError as error:
            assert error.where.path == str(file)
        else:
            assert not is_sealed
    assert "no memory profile here" in project.error("report .")


def test_the_page_holds_everything_and_names_stay_text(project):
    project.write("<b>&.f90", "real, allocatable :: a(:)\nallocate (a(9))\nend\n")
    project.fortap("run '<b>&.f90' --memory")
    project.fortap("report capture --html page.html")
    page = (project.path / "page.html").read_text()
    assert "&lt;b&gt;&amp;.f90:2" in page and "<b>" not in page
    assert "<svg" in page and 'class="map"' in page and "src=" not in page and "<script" not in page
    project.fortap(f"report {SAMPLE} --html page.html")
    assert (
        'title="u in main: 400 B read, 800 B written"' in (project.path / "page.html").read_text()
    )


def test_polymorphic_copies_swaps_and_statements_that_cut_their_own_way(project):
    report = profile(
        project,
        """
        module m
          type base
            integer :: k = 0
          end type
          type, extends(base) :: heavy
            real, allocatable :: payload(:)
          end type
          type node
            integer :: k = 0
            real, allocatable :: v(:)
            type(node), pointer :: next => null(), prev => null()
          end type
        contains
          subroutine cut(n, rest)
            type(node), pointer :: n, rest
            n%next%prev%next => rest
          end subroutine
        end module
        use m
        class(base), allocatable :: first, copy
        class(*), allocatable :: anything(:)
        real, allocatable :: old(:), new(:), spare(:)
        type(node), pointer :: head, none => null()
        type(node) :: nodes(2), blank
        allocate (heavy :: first)
        select type (first)
        type is (heavy)
          first = heavy(1, [1., 2., 3.])
          call dalib_mem_info()
        end select
        allocate (copy, source=first)
        allocate (anything, source=[1., 2.])
        select type (anything)
        type is (real)
          anything = 2*anything
        end select
        allocate (old(50), new(50), head)
        do i = 1, 20
          call move_alloc(old, spare)
          call move_alloc(new, old)
          call move_alloc(spare, new)
        end do
        allocate (head%next)
        head%next%prev => head
        call cut(head, none)
        nodes(2)%k = 2
        nodes(nodes(2)%k) = blank
        print *, associated(head%next)
        end
        """,
        fflags="-fcheck=all" * GNU,
    )
    found = at_peak(report)
    assert [found[name] for name in ("first%payload", "copy%payload", "anything", "old")] == [
        12,
        12,
        8,
        200,
    ]
    assert report["churn"] == [] and "FIRST%PAYLOAD (1:3)" in project.last.stdout
    assert report["peak"]["resident"] < 20 << 20
