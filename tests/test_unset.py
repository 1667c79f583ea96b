"""Memory that nobody set neither hides a fault nor makes one: in replay, in kernels and in diff."""

import random
import shutil

import numpy as np
import pytest
from conftest import GNU

from fortap.compare.survey import Place, survey_of

pytestmark = pytest.mark.surveyed

STEP = """
    module m
      type cell
        real, pointer :: link
        integer :: k, spare
      end type
      real :: work(4)
    contains
      subroutine s(x, y, old, fresh, c, flag)
        real, intent(in) :: x(4)
        real, intent(out) :: y(0:5)
        real :: old(4)
        real, allocatable, intent(out) :: fresh(:)
        type(cell), allocatable, intent(out) :: c
        logical, intent(out) :: flag
        real :: total, big(40000), row(size(x))
        y(1:4) = 0
        old = 0
        work = 0
        total = count_up(0)
        big = 0
        row = 0
        flag = .false.
        allocate (fresh(8), c)
        fresh(1:2) = 0
        c%k = 0
        do i = 1, 4
          total = total + x(i)
          big(i) = big(i) + x(i); row(i) = row(i) + x(i); work(i) = work(i) + x(i)
          y(i) = y(i) + total + big(i) + row(i)
          old(i) = old(i) + 2*x(i)
        end do
      end subroutine
      function count_up(n)
        tally = 0
        tally = tally + n
        count_up = tally
      end function
    end module
    use m
    real, save :: y(0:5), old(4)
    real, allocatable :: fresh(:)
    type(cell), allocatable :: c
    logical, save :: flag
    call s([1., 2., 3., 4.], y, old, fresh, c, flag)
    print *, y(1:4), old
    end
"""


def edited(project, old, new="", text=STEP):
    assert text.count(old) == 1
    project.write("p.f90", text.replace(old, new))


def replay(project, status, options=""):
    return project.fortap(f"replay capture p.f90 {options}", status).stdout


def test_a_survey_says_what_the_call_sets(project):
    survey = survey_of(project.replayed(STEP, "--routine s --all-components").savepoint("s_out"))
    places = {name: [Place(p).name for p in each] for name, each in survey.places.items()}
    assert places == {
        "y": ["UNTOUCHED", *["SET"] * 4, "UNTOUCHED"],
        "fresh": ["SET"] * 2 + ["NEVER_SET"] * 6,
        "c%spare": ["NEVER_SET"],
    }
    assert survey.wild == ({"c%link"} if GNU else set())  # flang nullifies it
    assert survey.overwritten == {"old", "work"} and survey.filled == {"old", "work", "y", "flag"}


def test_each_dropped_zeroing_differs_although_the_memory_held_zeros(project):
    project.capture(STEP, "--routine s")
    for line, said in [
        ("y(1:4) = 0", "y: now depends on what an output held on entry"),
        ("old = 0", "old: now depends"),
        ("work = 0", "work: now depends"),
        ("flag = .false.", "flag: now depends"),
        ("fresh(1:2) = 0", "fresh: now stays unset"),
        ("total = count_up(0)", "the local total of m::s"),
        ("big = 0", "the local big of m::s"),
        ("row = 0", "the local row of m::s"),
        ("tally = 0", "the local tally of m::count_up" if GNU else "y: "),
    ]:
        edited(project, line)
        output = replay(project, 1)
        assert said in output and output.count("the local") <= 1, line
    edited(project, "c%k = 0")
    assert "c%k: " in replay(project, 2)
    edited(project, "2*x(i)", "x(i)*2")
    assert "6 elements" in replay(project, 0)


def test_without_a_survey_an_edit_is_in_doubt_until_the_captured_code_is_replayed(project):
    project.capture(STEP, "--routine s --no-survey")
    edited(project, "y(1:4) = 0")
    assert "replay once" in replay(project, 2)
    edited(project, "2*x(i)", "x(i)*2")
    replay(project, 2)
    replay(project, 0, "--ignore-unset")
    edited(project, "2*x(i)", "x(i)*3")
    replay(project, 1)
    project.write("p.f90", STEP)
    replay(project, 0)
    shutil.copytree(project.path / "capture", project.path / "copy")
    edited(project, "2*x(i)", "x(i)*2")
    project.fortap("replay copy p.f90")
    (file,) = (project.path / "capture").rglob("*.survey")
    file.write_bytes(file.read_bytes().replace(b'"y"', b'"z"'))
    replay(project, 2)


def test_a_kernel_gives_the_verdicts_of_replay(project):
    project.capture(STEP, "--routine s")
    project.fortap("extract capture p.f90 -o kernel")
    source = project.path / "kernel/src/p.f90"
    extracted = source.read_text()
    for old, new, status in [
        ("2*x(i)", "x(i)*2", 0),
        ("y(1:4) = 0", "", 1),
        ("old = 0", "", 1),
        ("total = count_up(0)", "", 1),
        ("fresh(1:2) = 0", "fresh(1:3) = 0", 2),
        ("fresh(1:2) = 0", "fresh(2) = 0", 1),
        ("y(1:4) = 0", "y(1:4) = 0; y(0) = 1", 1),
        ("big = 0", "big = 0; print *, 1", 2),
        ("big = 0", "big = 0; write (9, *) 1", 2),
        ("big = 0", "stop", 2),
    ]:
        edited(project, old, new)
        replay(project, status)
        source.write_text(extracted.replace(old, new))
        project.sh("make -j2 -C kernel")
        project.sh("sh kernel/check.sh", status)


def test_a_result_that_comes_from_an_unset_local_names_it(project):
    text = """
        subroutine s(first, t)
          logical first
          real t(30000), rate(30000), gain, fine
          if (first) rate = t
          if (first) gain = 2
          fine = 1
          t = t + rate*fine
        end
        real, save :: t(30000) = 1
        call s(.true., t); call s(.false., t)
        end
    """
    project.capture(text, "--routine s --calls all")
    first, second = project.json("replay capture p.f90", status=2)["calls"]
    assert first["status"] == "equal" and second["status"] == "cannot tell"
    assert [note.split()[2] for note in second["notes"]] == ["rate"]
    project.fortap("replay capture p.f90 --ignore-unset")


def test_adding_to_an_element_is_not_leaving_it_alone(project):
    text = """
        subroutine s(y, old, fresh, n)
          real, intent(out) :: y(2)
          real :: old(2)
          real, allocatable :: fresh(:)
          integer, value :: n
          allocate (fresh(2))
          y(1) = y(1) + 1; old(1) = 0; old(2) = old(2) + 1; fresh(1) = fresh(1) + 1; n = 7
        end
    """
    main = (
        "use m\nreal, save :: y(2), old(2)\nreal, allocatable :: a(:)\ncall s(y, old, a, 1)\nend\n"
    )
    end = project.capture(f"module m\ncontains\n{text}\nend\n{main}", "--routine s").savepoints[1]
    survey = survey_of(end)
    assert survey.places["y"].tolist() == [Place.FROM_ENTRY, Place.UNTOUCHED]
    assert survey.places["fresh"].tolist() == [Place.FROM_UNSET, Place.NEVER_SET]
    assert not survey.overwritten
    edited(project, "n = 7", "n = 8", f"module m\ncontains\n{text}\nend\n{main}")
    replay(project, 0, "--ignore-unset")


def test_what_is_printed_or_written_counts_and_so_does_having_no_output(project):
    text = "subroutine s(x)\nx = 1\nprint *, 'a'\nwrite (9, *) 'b'\nend\ncall s(x)\nend\n"
    project.replayed(text, "--routine s")
    for old, new, status in [("x = 1", "x = 1.", 0), ("'a'", "'c'", 2), ("'b'", "'c'", 2)]:
        edited(project, old, new, text)
        replay(project, status)
    replay(project, 0, "--ignore-output")
    project.capture("subroutine s(x)\nintent(in) x\nend\ncall s(1.)\nend\n", "--routine s")
    assert "no output to compare" in replay(project, 2)


def test_a_run_does_not_replay_a_routine_that_reaches_outside(project):
    log = project.path / "log"
    text = """
        subroutine s(x)
          character(999) path
          call get_environment_variable('LOG', path)
          open (9, position='append', file=path)
          write (9, *) x; close (9)
        end
        call s(1.)
        end
    """
    project.write("p.f90", text)
    project.fortap("run p.f90 --routine s", LOG=str(log))
    assert len(log.read_text().splitlines()) == 1


LITTERED = """
    module m
    contains
      subroutine s(n, x, scratch, y, fresh)
        integer, intent(in) :: n
        real(8), intent(in) :: x(6)
        real(8) :: scratch(6)
        real(8), intent(out) :: y(6)
        real(8), allocatable, intent(out) :: fresh(:)
        scratch = 2
        allocate (fresh(6))
        y(:n) = scratch(:n)*x(:n)
        fresh(:n) = 1
      end subroutine
    end module
    use m
    use iso_c_binding
    real(8), allocatable, target :: x(:), scratch(:), y(:), fresh(:)
    integer(8) :: clock
    character(9) :: word
    call get_command_argument(1, word)
    do i = 1, 2
      call system_clock(clock)
      x = [(real(clock + k, 8), k=1, 6)]; scratch = x; y = x; fresh = x
      if (word /= 'clock') x = transfer(transfer(c_loc(x), clock) + clock - clock/64*64, 1d0)
      x(:4) = merge(3, 1, word == 'input' .and. i == 2)
      call s(4, x, scratch, y, fresh)
    end do
    end
"""


@pytest.mark.parametrize("surveyed", [False, True])
def test_two_runs_do_not_differ_in_what_nobody_set(project, surveyed):
    def run(store, word="", text=LITTERED):
        if surveyed:
            project.write("p.f90", text)
            project.fortap(f"run p.f90 --routine s --calls all -o {store} -- {word}")
            return
        if text is not LITTERED or store == "a":
            project.build(text, "--routine s --calls all")
        project.sh(f"./program {word}", FORTAP_STORE=store)

    for store, word in [("a", ""), ("b", ""), ("c", "clock"), ("d", "clock"), ("input", "input")]:
        run(store, word)
    project.fortap("diff a b", status=0 if surveyed else 2)
    project.fortap("diff a b --ignore-unset")
    assert "x: 2 of 6 differ" in project.fortap("diff c d", status=2).stdout
    first, second = project.json("diff a input", status=1)["differences"]
    assert (first["savepoint"]["name"], first["field"], first["count"]) == ("s_in", "x", 4)
    assert (second["field"], second["count"]) == ("y", 4)
    run("bug", "", LITTERED.replace("scratch(:n)*", "scratch(:n) + "))
    first = project.json("diff a bug", status=1)["differences"][0]
    assert (first["savepoint"]["name"], first["field"], first["count"]) == ("s_out", "y", 4)


def test_diff_sees_an_element_that_only_one_run_sets(project):
    project.capture(STEP, "--routine s")
    edited(project, "flag = .false.")
    project.fortap("run p.f90 --routine s -o other")
    assert "flag: only the first run sets it" in project.fortap("diff capture other", 1).stdout


def test_an_output_that_was_left_out_or_cut_short_is_a_doubt(project):
    text = "subroutine s(x, y, z, k)\nreal x(*), y(*), z(1)\ny(2) = x(2); z(1) = k\nend\n"
    project.capture(
        text + "real :: a(2) = 1, b(2), c(2) = 0\ncall s(a, b, c, 1)\nend\n", "--routine s"
    )
    doubts = project.json("diff capture capture", status=2)["doubts"]
    assert [doubt["field"] for doubt in doubts] == ["y", "z"]
    project.fortap("diff capture capture --ignore y --ignore z")


@pytest.mark.parametrize("seed", range(2))
def test_a_survey_finds_any_pattern_of_set_elements(project, seed):
    rng = random.Random(seed)
    types = {
        "integer(1)": "101",
        "integer(8)": "0",
        "real": "0",
        "complex(8)": "0",
        "logical": ".true.",
        "character(3)": "'ZZZ'",
    }
    masks = {kind: [rng.random() < 0.5 for _ in range(9)] for kind in types}
    names = dict(zip(types, "abcdef", strict=True))
    listed = ", ".join([*names.values(), *(f"new_{name}" for name in names.values())])
    lines = ["module m", "contains", f"subroutine s({listed})"]
    declared = [
        f"{kind}, INTENT {n}(9); {kind}, allocatable, INTENT new_{n}(:)"
        for kind, n in names.items()
    ]
    lines += [line.replace("INTENT", "intent(out) ::") for line in declared]
    for kind, name in names.items():
        lines.append(f"allocate (new_{name}(9))")
        lines += [
            f"{name}({i}) = {types[kind]}; new_{name}({i}) = {types[kind]}"
            for i, is_set in enumerate(masks[kind], 1)
            if is_set
        ]
    lines += [
        "end subroutine",
        "end module",
        "use m",
        *(line.replace("INTENT", "save ::") for line in declared),
    ]
    store = project.replayed("\n".join([*lines, f"call s({listed})", "end\n"]), "--routine s")
    survey = survey_of(store.savepoint("s_out"))
    for kind, name in names.items():
        for field, unset in [(name, Place.UNTOUCHED), (f"new_{name}", Place.NEVER_SET)]:
            places = survey.places_in(store.savepoint("s_out").record(field))
            assert places.tolist() == np.where(masks[kind], Place.SET, unset).tolist(), field


def test_a_replay_that_lacked_its_files_does_not_spoil_later_verdicts(project):
    text = """
        subroutine s(x)
          logical there
          inquire (file='p.f90', exist=there)
          x = merge(1, 2, there)
        end
        call s(x)
        end
    """
    project.capture(text, "--routine s")
    replay(project, 2)
    replay(project, 0, "--cwd .")
    replay(project, 2)
    edited(project, "merge(1", "merge(3", text)
    replay(project, 2)
    replay(project, 1, "--cwd .")


def test_short_strings_and_subnormal_results_are_no_stale_addresses(project):
    text = """
        subroutine s(word, x)
          character(:), allocatable :: word
          real(8) x
          word = 'upper'; x = exp(x - 715)
        end
    """
    main = "use m\ncharacter(:), allocatable :: word\nreal(8) :: x = 0\ncall s(word, x)\nend\n"
    for store, code in [("a", text), ("b", text.replace("upp", "low").replace("715", "716"))]:
        project.write("p.f90", f"module m\ncontains\n{code}\nend\n{main}")
        project.fortap(f"run p.f90 --routine s --no-survey -o {store}")
    assert [d["field"] for d in project.json("diff a b", status=1)["differences"]] == ["word", "x"]


def test_replay_and_kernels_see_what_becomes_of_pointers(project):
    text = """
        module m
          real, pointer :: a(:), b(:), now(:), owner(:), alias(:), g(:), kept(:)
        contains
          subroutine s()
            now => a
            a = b
            deallocate (owner); nullify (alias)
            allocate (g(2)); g = 0
          end subroutine
        end module
        use m
        allocate (a(2), b(2), owner(2), g(2), source=1.)
        alias => owner; kept => g; now => null()
        call s()
        end
    """
    project.replayed(text, "--routine s")
    project.fortap("extract capture p.f90 -o kernel")
    extracted = (source := project.path / "kernel/src/p.f90").read_text()
    for old, new, status in [
        ("a = b", "a = +b", 0),
        ("now => a", "now => b", 1),
        ("; nullify (alias)", "; if (size(alias) < 0) stop", 1),
        ("allocate (g(2)); g = 0", "g = 7; allocate (g(2)); g = 0", 1),
    ]:
        edited(project, old, new, text)
        replay(project, status)
        source.write_text(extracted.replace(old, new))
        project.sh("make -j2 -C kernel")
        project.sh("sh kernel/check.sh", status)


def test_stale_bytes_that_a_call_only_copies_are_no_certain_difference(project):
    text = """
        module m
          type t
            integer(8) :: used, spare
          end type
        contains
          subroutine s(x, y, made)
            real(8) :: x(4), y(4)
            type(t) :: made, local
            volatile local
            call system_clock(local%spare)
            local%used = 1
            y = x; made = local
          end subroutine
        end module
        use m
        real(8), allocatable :: x(:), y(:)
        type(t), save :: made
        integer(8) :: clock
        call system_clock(clock)
        x = [1d0, 2d0, 3d0, real(clock, 8)]; y = 0*x
        call s(x, y, made)
        end
    """
    project.build(text, "--routine s --all-components")
    for store in "ab":
        project.sh("./program", FORTAP_STORE=store)
    doubts = project.json("diff a b", status=2)["doubts"]
    assert sorted(doubt["field"] for doubt in doubts) == ["made%spare", "x", "y"]
