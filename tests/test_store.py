"""The store under faults, and the Python interface to it."""

import os
import random
import shutil
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
from conftest import ROOT, Project, calls

import fortap

WRITER = """
    subroutine s(k, a, constant)
      integer, intent(in) :: k
      real(8), intent(in) :: a(2000), constant(300)
    end
    real(8) a(2000), constant(300)
    character(20) word
    call get_command_argument(1, word); read (word, *) n
    constant = 7
    do k = 1, n
      a = [(k + i/4096d0, i=1, 2000)]
      call s(k, a, constant)
      if (mod(k, 50) == 0) then; print *, k; flush (6); end if
    end do
    end
"""


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    built = Project(tmp_path_factory.mktemp("writer"))
    built.build(WRITER, "--routine s --calls all")
    return str(built.path / "program")


def check_values(store):
    """Returns how many inputs there are. All must be right."""
    inputs = store.select("s_in")
    for savepoint in inputs:
        k = savepoint.meta["call"]
        assert savepoint["k"] == k and (savepoint["constant"] == 7).all()
        assert (savepoint["a"] == k + np.arange(1, 2001) / 4096).all()
    return len(inputs)


def test_equal_data_is_stored_once_in_two_files(project, writer):
    project.sh([writer, "20"])
    files = {path.name: path.stat().st_size for path in project.path.glob("capture/*/*")}
    assert set(files) == {"rank-0.index", "rank-0.data"}
    assert files["rank-0.data"] <= 20 * (16000 + 16) + 2400
    assert check_values(project.open()) == 20


def test_large_fields_are_shared_only_if_every_byte_is_equal(project):
    text = """
        module m
        contains
          subroutine s(a)
            real(8), intent(in) :: a(:)
          end subroutine
        end
        use m
        real(8), allocatable :: a(:)
        allocate(a(600000)); a = 1
        call s(a(:300000)); call s(a(::2)); a(1001) = 2
        call s(a(:300000)); call s(a(300001:)); call s(a(:300000))
        end
    """
    store = project.capture(text, "--routine s --calls all")
    assert [s["a"].sum() - 300000 for s in store.select("s_in")] == [0, 0, 1, 0, 1]
    assert (project.path / "capture/run-1/rank-0.data").stat().st_size == 2 * (2400000 + 36 * 4)


def test_a_second_run_keeps_the_first(project, writer):
    project.sh([writer, "3"])
    project.sh([writer, "2"])
    assert check_values(project.open()) == 2
    assert check_values(project.open(run=1)) == check_values(project.open("capture/run-1")) == 3
    with pytest.raises(fortap.FortapError, match=r"\[1, 2\]"):
        project.open(run=3)


def test_runs_at_the_same_time_do_not_mix(project, writer):
    running = [subprocess.Popen([writer, str(n)], cwd=project.path) for n in range(1, 9)]
    assert [process.wait() for process in running] == [0] * 8
    assert sorted(check_values(project.open(run=n)) for n in range(1, 9)) == list(range(1, 9))


def test_sigkill_loses_nothing_that_was_written(project, writer):
    choose = random.Random(1)
    for _ in range(5):
        with subprocess.Popen([writer, "20000"], cwd=project.path, stdout=subprocess.PIPE) as run:
            done = [int(run.stdout.readline()) for _ in range(choose.randint(1, 4))][-1]
            run.send_signal(signal.SIGKILL)
        with pytest.warns(fortap.IncompleteCaptureWarning, match="killed"):
            assert check_values(project.open()) >= done
    assert "incomplete" in project.fortap("ls capture -s").stderr
    assert "incomplete" in project.error("diff capture capture")


def test_a_full_disk_warns_once_and_the_program_goes_on(project, writer):
    result = project.sh(["sh", "-c", f"ulimit -f 400; exec {writer} 100"])
    assert result.stdout.split() == ["50", "100"]
    assert result.stderr.count("warning") == 1
    with pytest.warns(fortap.IncompleteCaptureWarning, match="too large"):
        assert 10 < check_values(project.open()) < 30


def test_a_store_that_cannot_be_made_does_not_stop_the_program(project, writer):
    project.write("file", "")
    result = project.sh([writer, "50"], FORTAP_STORE="file/capture")
    assert result.stdout.split() == ["50"] and result.stderr.count("warning") == 1


def test_damage_is_never_read_as_good_data(project, writer):
    project.sh([writer, "3"])
    choose = random.Random(2)
    for path in sorted(project.path.glob("capture/*/*")):
        whole = path.read_bytes()
        for trial in range(150):
            at = choose.randrange(len(whole))
            flipped = whole[:at] + bytes([whole[at] ^ 1 << trial % 8]) + whole[at + 1 :]
            path.write_bytes(flipped if trial % 3 else whole[:at])
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                try:
                    store = project.open()
                    assert (check_values(store), len(store.savepoints)) == (3, 6) or caught
                except fortap.FortapError as error:
                    assert "rank-0" in str(error)
        path.write_bytes(whole)


def test_a_damaged_line_costs_only_its_savepoint(project, writer):
    project.sh([writer, "3"])
    index = project.path / "capture/run-1/rank-0.index"
    lines = index.read_bytes().splitlines(keepends=True)
    for third, problem in [(lines[4].replace(b"2", b"9"), "line 5"), (b"", "lost")]:
        index.write_bytes(b"".join([*lines[:4], third, *lines[5:]]))
        with pytest.warns(fortap.IncompleteCaptureWarning, match=problem):
            assert calls(project.open(), "s_in") == [1, 3]


def test_lookups(project, writer):
    project.sh([writer, "12"])
    store = project.open()
    assert [store.savepoint("s_in", call=k)["k"] for k in range(1, 13)] == list(range(1, 13))
    assert store.savepoints[-2:] == [store.savepoint(name, call=12) for name in ("s_in", "s_out")]
    with pytest.raises(LookupError, match=r"(?s)12 savepoints match.*s_in call=12"):
        store.savepoint("s_in")
    with pytest.raises(LookupError, match="Nearest: s_in"):
        store.savepoint("sin")
    with pytest.raises(KeyError, match="constant"):
        store.savepoints[0]["konstant"]
    store.savepoints[0]["constant"][:] = 0
    assert check_values(store) == 12


def test_ls_and_show(project, writer):
    project.sh([writer, "2"])
    assert "a         real(8)     (1:2000)" in project.fortap("ls capture").stdout
    listed = project.json("ls capture")["savepoints"][2]
    assert (listed["meta"], listed["fields"][1]["bounds"]) == ({"call": 2}, [[1, 2000]])
    assert "min 7.0  max 7.0" in project.fortap("show capture s_in constant --call 1").stdout
    assert project.json("show capture s_in a --meta call=2")["values"][0] == 2 + 1 / 4096
    assert "call=2" in project.error("show capture s_in a")
    assert "nowhere" in project.error("ls nowhere")


def test_reading_imports_no_parser(project, writer):
    project.sh([writer, "1"])
    code = "import fortap, sys; fortap.open('capture').savepoints[0]['a']; print(*sys.modules)"
    assert "tree_sitter" not in project.sh([sys.executable, "-c", code]).stdout


def test_format_version_1_stays_readable():
    store = fortap.open(ROOT / "tests/samples/version-1")
    before, after = store.savepoints
    assert before.meta == after.meta == {"call": 1, "jg": 2, "dt": 0.5, "label": "größe"}
    assert before.missing == {"extra": "absent"} and list(before.contents.hidden) == ["z"]
    assert before["u"].tolist() == [[1, 3, 5], [2, 4, 6]] and before.bounds("u") == (
        (0, 1),
        (-1, 1),
    )
    assert (after["z"], after["flags"].tolist(), before["name"]) == (1 - 2j, [True, False], "größe")


def test_format_version_2_stays_readable_and_replays(project):
    shutil.copytree(ROOT / "tests/samples/version-2", project.path / "capture")
    before, after = project.open().savepoints
    assert before["list%next%next%weight"].tolist() == before["list%weight"].tolist() == [1, 2]
    assert (before["calls"], after["sample::step::calls"], after["total"]) == (0, 1, 4.5)
    assert before.type_name("list%next") == "sample::node" and after["view"].tolist() == [4.5]
    project.fortap("replay capture capture/sample.f90")


def test_format_version_4_stays_readable():
    before, after = fortap.open(ROOT / "tests/samples/version-4").savepoints
    assert before["u"].tolist() == list(range(1, 16401)) and (before["n"], after["n"]) == (0, 16400)
    u = before.to_xarray()["u"]
    assert (u[:2].values.tolist(), u[-1].item()) == ([1, 2], 16400)
    assert not before.index.block_sums  # which it would have if it had read the whole field


def test_a_later_format_is_refused_with_both_versions(project):
    from fastcrc import crc32

    shutil.copytree(ROOT / "tests/samples/version-1", project.path / "capture")
    line = b'{"format":"fortap","version":99}'
    project.write("capture/run-1/rank-0.index", b"%s %08x\n" % (line, crc32.iscsi(line)))
    message = project.error("ls capture")
    assert "version 99" in message and "version 4" in message


def test_the_store_stays_where_the_program_started(project):
    os.mkdir(project.path / "elsewhere")
    text = "subroutine s(x)\nend\ncall chdir('elsewhere')\ncall s(1.)\nend\n"
    assert project.capture(text, "--routine s").savepoint("s_in")["x"] == 1
