"""Kills, full disks, damage and rivals: nothing completed is lost, and nothing wrong is read."""

import contextlib
import ctypes
import io
import itertools
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
import traceback

import numpy as np
import pytest
from conftest import FC, ROOT, SERIALBOX, Project
from trials import SCALE, capped, command, damaged, files_in, replaced, trials

import fortap
from fortap.__main__ import main
from fortap.store.opening import load_store

# program FIRST LAST [MODE]. It prints each call's number once that has returned.
WRITER = """
    module m
      !$ser verbatim use m_serialize
      !$ser verbatim type(t_serializer) :: serializer
      !$ser verbatim type(t_savepoint) :: point
    contains
      subroutine s(k, a, constant)
        integer, intent(in) :: k
        real(8), intent(in) :: a(:), constant(300)
        !$ser verbatim call fs_create_savepoint('s_in', point)
        !$ser verbatim call fs_add_savepoint_metainfo(point, 'k', k)
        !$ser verbatim call fs_write_field(serializer, point, 'k', k)
        !$ser verbatim call fs_write_field(serializer, point, 'a', a)
        !$ser verbatim call fs_write_field(serializer, point, 'constant', constant)
      end subroutine
    end module
    program writer
    use m
    real(8), allocatable :: a(:)
    real(8) :: constant(300) = 7
    character(20) word
    call get_command_argument(1, word); read (word, *) n1
    call get_command_argument(2, word); read (word, *) n2
    call get_command_argument(3, word)
    print *, 0; flush (6)
    !$ser verbatim call fs_create_serializer('capture', 'p', merge('w', 'a', word == ''), serializer)
    do k = n1, n2
      allocate (a(merge(300000, 500*mod(k, 3) + 5, mod(k, 25) == 0)))
      do i = 1, size(a)
        a(i) = k + i/4096d0
      end do
      call s(k, a, constant)
      deallocate (a)
      print *, k; flush (6)
    end do
    end
"""
CAPTURE = "--routine s --calls all"
BUILDS = {
    "native": CAPTURE,
    "ser": "--ser",
    "serialbox": f"{CAPTURE} --backend serialbox",
    "netcdf": f"{CAPTURE} --backend netcdf",
    "memory": "--memory",
}
LIBRARIES = [pytest.param(name, marks=pytest.mark.gfortran) for name in ("serialbox", "netcdf")]
each_capture = pytest.mark.parametrize("kind", ["native", "ser", *LIBRARIES])


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    built = Project(tmp_path_factory.mktemp("writers"))
    built.write("p.F90", WRITER)

    def build(kind):
        if not (built.path / kind).exists():
            out = built.path / f"{kind}.out"
            assert not command("instrument", built.path / "p.F90", *BUILDS[kind].split(), "-o", out)
            config = built.fortap(
                "config --fflags --libs" + " --backend netcdf" * (kind == "netcdf")
            )
            more = {"serialbox": SERIALBOX, "ser": "-DSERIALIZE"}.get(kind, "")
            quiet = "-fno-backtrace" * ("gfortran" in FC)  # its handler would die of SIGXFSZ
            built.sh(f"{FC} {quiet} {out}/p.F90 {config.stdout} {more} -o {kind}")
        return str(built.path / kind)

    return build


def start(project, *words, **options):
    return subprocess.Popen(
        list(map(str, words)),
        cwd=project.path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def whole_calls(store):
    """The numbers of the calls that have all their fields. Each field that is there is right."""
    numbers = []
    for point in store.select("s_in"):
        k = int(point["k"])
        size = 300000 if k % 25 == 0 else 500 * (k % 3) + 5
        wanted = {"k": k, "a": k + np.arange(1, size + 1) / 4096, "constant": np.full(300, 7)}
        assert all(np.array_equal(point[name], wanted[name]) for name in point)
        numbers += [k] * (len(point) == 3)
    return numbers


def killed(project, program, choose):
    """Gives the last call that returned."""
    with start(project, program, 1, 10**6) as run:
        lines = [run.stdout.readline() for _ in range(choose.choice([1, choose.randint(1, 70)]))]
        time.sleep(choose.random() * 0.002)
        run.kill()
        return int([*lines, *run.stdout][-1])


def emptied(project):
    subprocess.run(["rm", "-rf", *project.path.iterdir()], check=True)
    return project.path / "capture"


@each_capture
def test_a_kill_at_any_moment_loses_no_call_that_returned(project, writer, kind):
    for choose in trials(10):
        capture = emptied(project)
        done = killed(project, writer(kind), choose)
        try:
            store = load_store(str(capture))
        except fortap.FortapError:
            assert not done
        else:
            assert store.problems and whole_calls(store)[:done] == list(range(1, done + 1))


def no_room(size):
    """A limit on each file, which the runtime foresees. For writes that do fail, see `failing`."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


def no_privileges():
    ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE; for root


def finished(project, *words, **options):
    """Gives its messages, once it has run to its end."""
    with start(project, *words, **options) as run:
        printed, messages = run.communicate(timeout=60)
    assert run.returncode == 0 and printed.split()[-1] == str(words[2]), messages
    return messages


def check_what_fitted(capture, messages):
    assert messages.count("warning") == 1
    try:
        store = load_store(str(capture))
    except fortap.FortapError as error:
        assert (
            "no capture here" in error.cause
            or "ended before" in error.cause
            or "No such file" in error.cause
        )
        return
    numbers = whole_calls(store)
    assert store.problems and numbers == list(range(1, len(numbers) + 1))
    kept = re.search(r"kept: (\d+)", messages)
    assert not kept or int(kept[1]) == len(store.savepoints)


@each_capture
def test_a_full_disk_keeps_what_fitted_and_the_program_goes_on(project, writer, kind):
    for choose in trials(4):
        capture, size = (
            emptied(project),
            int(2 ** choose.uniform(*choose.choice([(4, 18), (20, 21)]))),
        )
        messages = finished(project, writer(kind), 1, 26, preexec_fn=no_room(size))
        assert "too large" in messages
        check_what_fitted(capture, messages)


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """Gives the environment for one of the faults of failing_writes.c."""
    library = tmp_path_factory.mktemp("failing") / "failing.so"
    source = ROOT / "tests/failing_writes.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return lambda fault: os.environ | {"LD_PRELOAD": str(library), "FAULT": fault}


def after_each_failed_write(project, failing, *words, step=1):
    """Fails each write in turn, and gives what is left. Space that comes back must hide nothing."""
    files = set()
    for number in itertools.count(0, step):
        for fault in ("once", "full"):
            shutil.rmtree(project.path / "capture", ignore_errors=True)
            messages = finished(project, *words, env=failing(f"{fault} {number}"))
            if "fault in" not in messages:
                assert ".index" in files and len(files) > 1 and "warning" not in messages
                return
            files.update(re.findall(r"fault in (\S+)", messages))
            assert messages.count("warning") == 1 and "No space left" in messages
            store = load_store(str(project.path / "capture"))
            kept = re.search(r"kept: (\d+)", messages)
            assert store.problems and (not kept or int(kept[1]) == len(store.savepoints))
            yield store


@each_capture
def test_no_write_fails_unnoticed_and_a_short_one_is_no_failure(project, writer, failing, kind):
    step = 1 if kind in ("native", "ser") or SCALE > 1 else 11  # the libraries write far more often
    stores = after_each_failed_write(project, failing, writer(kind), 24, 26, step=step)
    kept = {tuple(whole_calls(store)) for store in stores}
    assert len(kept) > 2 and kept <= {(), (24,), (24, 25), (24, 25, 26)}
    assert "warning" not in finished(project, writer(kind), 24, 26, env=failing("short"))
    assert whole_calls(project.open()) == [24, 25, 26]


SIDE_BY_SIDE = """
    module m
      type pair
        integer :: up, down
      end type
    contains
      subroutine s(first, pairs)
        integer, intent(in) :: first
        type(pair), intent(in) :: pairs(:)
        print *, first + pairs(1)%up + pairs(1)%down
      end subroutine
    end module
    use m
    type(pair), save :: pairs(2**18)
    do i = 1, size(pairs)
      pairs(i) = pair(i, -i)
    end do
    call s(1, pairs)
    end
"""


def test_no_write_fails_unnoticed_for_components_that_go_side_by_side(project, failing):
    project.build(SIDE_BY_SIDE, "--routine s")
    counts, up = set(), np.arange(1, 2**18 + 1)
    for store in after_each_failed_write(project, failing, "./program", 1, 1):
        counts.add(len(store.savepoints))
        for point in store.select("s_in"):
            assert point["first"] == 1 and (point["pairs%up"] == up).all()
            assert (point["pairs%down"] == -up).all()
    assert counts == {0, 1, 2}


@pytest.mark.parametrize("kind", ["native", "ser", "memory", *LIBRARIES])
def test_a_read_only_store_warns_once_and_stays_as_it_was(project, writer, kind):
    finished(project, writer(kind), 1, 2)
    before = {path: path.read_bytes() for path in files_in(project.path)}
    project.sh("chmod -R a-w capture")
    messages = finished(project, writer(kind), 3, 4, "append", preexec_fn=no_privileges)
    project.sh("chmod -R u+w capture")
    assert messages.count("warning") == 1 and "Permission denied" in messages
    assert before == {path: path.read_bytes() for path in files_in(project.path)}


@each_capture
def test_rivals_in_one_store_lose_nothing(project, writer, kind):
    """With `!$ser`, all would append to the first one's run."""
    for choose in trials(1):
        capture, count = emptied(project), choose.randint(10, 24)
        finished(project, writer(kind), 1, count)
        rivals = [
            start(project, writer(kind), n * count + 1, (n + 1) * count, "a") for n in (1, 2, 3)
        ]
        assert [run.communicate() and run.returncode for run in rivals] == [0] * 3
        runs = [load_store(str(capture), run=run) for run in load_store(str(capture)).runs]
        assert not any(store.problems for store in runs)
        assert sorted(k for store in runs for k in whole_calls(store)) == [*range(1, 4 * count + 1)]


def test_a_serializer_does_not_append_to_a_run_that_is_being_written(project, writer):
    with start(project, writer("ser"), 1, 10**6) as first:
        assert [int(first.stdout.readline()) for _ in range(2)] == [0, 1]
        first.send_signal(signal.SIGSTOP)
        messages = finished(project, writer("ser"), 7, 8, "append")
        first.kill()
    assert "starts a new run" in messages and whole_calls(project.open()) == [7, 8]


def test_appending_does_not_hide_an_earlier_fault(project, writer):
    finished(project, writer("ser"), 1, 9, preexec_fn=no_room(10000))
    finished(project, writer("ser"), 10, 10, "append")
    with pytest.warns(fortap.IncompleteCaptureWarning, match="too large"):
        assert whole_calls(project.open()) == [1, 10]
    (index,) = project.path.rglob("*.index")
    index.write_bytes(b"")  # as a kill before the first line leaves it
    finished(project, writer("ser"), 11, 11, "append")
    assert whole_calls(project.open()) == [11]


@pytest.mark.parametrize("kind", ["ser", *LIBRARIES])
def test_damage_to_any_file_is_never_read_as_right(project, writer, kind):
    finished(project, writer(kind), 1, 4)
    paths = [path for path in files_in(project.path) if path.stat().st_size]
    assert whole_calls(project.open()) == [1, 2, 3, 4]
    outcomes = set()
    for choose in trials(100):
        path = choose.choice(paths)
        with replaced(path, damaged(path.read_bytes(), choose)), capped():
            try:
                store = load_store(str(project.path / "capture"))
                assert whole_calls(store) == [1, 2, 3, 4] or store.problems
                outcomes.add("read")
            except fortap.FortapError as error:
                assert error.where or "has no field 'k'" in error.cause
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_profile_survives_kills_a_full_disk_and_rivals(project, writer):
    from fortap.memory.report.summary import memory_report

    def allocations(run=None):
        report = memory_report(project.path / "capture", run=run)
        return report["problems"], sum(row["count"] for row in report["churn"])

    for choose in trials(5):
        emptied(project)
        if (done := killed(project, writer("memory"), choose)) > 1:
            problems, count = allocations()
            assert problems and done <= count <= done + 1
    emptied(project)
    rivals = [start(project, writer("memory"), 1, count) for count in (5, 6, 7)]
    assert [run.communicate() and run.returncode for run in rivals] == [0] * 3
    assert sorted(allocations(run) for run in (1, 2, 3)) == [([], 5), ([], 6), ([], 7)]
    path = project.path / "capture/memory/run-3/rank-0.profile"
    for choose in trials(30):
        with replaced(path, damaged(path.read_bytes(), choose)):
            assert command("report", project.path / "capture").where.path == str(path)
    result = project.sh(["sh", "-c", f"ulimit -f 8; exec {writer('memory')} 1 2"])
    assert result.stderr.count("warning") == 1 and "too large" in result.stderr


def started_command(project, words, prepare=lambda: None):
    """A fork starts at once, so a signal meets the command's work and not Python's start."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # or it could reach pytest
    if child := os.fork():
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return child
    status = 1
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.chdir(project.path)
        sys.argv, sys.stderr = ["fortap", *words.split()], io.StringIO()
        prepare()
        main()
    except SystemExit as end:
        status = end.code
    except KeyboardInterrupt:  # just before or after main
        status = 130
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(status)


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


VALUES = np.arange(2.0**18).reshape(512, 512)
CONVERSIONS = {
    "native": "convert capture out/b --to native",
    "serialbox": "convert capture out/b --to serialbox",
    "netcdf": "convert capture out/b.nc --to netcdf",
    "array": "convert A out/b --to per_processor --processors 16",
    "npy": "convert A out/b.npy --to npy",
}


@pytest.fixture(params=CONVERSIONS)
def conversion(request, project, writer):
    """Its words, how long it takes, and what gives the names of a whole result or of none."""
    words, out = CONVERSIONS[request.param], project.path / "out"
    finished(project, writer("native"), 20, 26)
    fortap.create_array(project.path / "A", VALUES)

    def result(may_leave_drafts=False):
        names = [name for name in os.listdir(out) if not (may_leave_drafts and name[0] == ".")]
        if names and request.param == "npy":
            assert (np.load(out / "b.npy") == VALUES).all()
        elif names and request.param == "array":
            if not may_leave_drafts or not command("convert", out / "b", out / "c", "--to", "npy"):
                assert (fortap.open_array(out / "b")[...] == VALUES).all()
        elif names:
            assert whole_calls(fortap.open(project.path / words.split()[2])) == [*range(20, 27)]
        assert len(names) in (0, 1) or request.param == "array"
        shutil.rmtree(out)
        out.mkdir()
        return names

    out.mkdir()
    with contextlib.chdir(project.path):
        assert not command(*words.split()) and result()  # which imports all that it needs
    started = time.monotonic()
    assert status_of(started_command(project, words)) == 0
    seconds = time.monotonic() - started
    assert result()
    return words, seconds, result


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_conversion_is_whole_or_absent(project, conversion):
    words, seconds, result = conversion
    for choose in trials(3):
        sent = choose.choice([signal.SIGINT, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
        child = started_command(project, words)
        time.sleep(choose.random() * seconds)
        os.kill(child, sent)
        status = status_of(child)
        assert status in (0, 130, -sent) and (result(sent == signal.SIGKILL) or status)
    for choose in trials(1):
        limit = no_room(int(2 ** choose.uniform(8, 17)))
        assert status_of(started_command(project, words, limit)) == 2 and not result()
        rivals = [started_command(project, words) for _ in range(2)]
        assert sorted(map(status_of, rivals)) == [0, 2] and result()


def test_ctrl_c_leaves_all_rewritten_sources_or_none(project, monkeypatch):
    for name in "abc":
        project.write(f"src/{name}.f90", f"subroutine {name}(x)\nend\n")
    out, replace = project.path / "out", os.replace

    def interrupted(source, target):
        replace(source, target)
        if str(target).endswith(".f90"):
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(os, "replace", interrupted)
    for wanted in (["src"], ["out", "src"]):
        with pytest.raises(KeyboardInterrupt):
            command("instrument", project.path / "src", "--routine", "a", "-o", out)
        assert sorted(os.listdir(project.path)) == wanted
        out.mkdir(exist_ok=True)
    assert sorted(os.listdir(out)) == ["a.f90", "b.f90", "c.f90"]


def test_a_flipped_bit_in_an_arrays_metadata_never_moves_an_element(project):
    values = VALUES[:7, :10]
    options = {"layout": "sections", "distribution": "CYCLIC(2),BLOCK", "processors": (2, 3)}
    fortap.create_array(project.path / "A", values, **options)
    path = project.path / "A.metadata"
    assert np.array_equal(fortap.open_array(project.path / "A"), values)
    for choose in trials(200):
        with replaced(path, damaged(path.read_bytes(), choose)), capped():
            try:
                array = fortap.open_array(project.path / "A")
                assert np.array_equal(array, values) and array.bounds == ((1, 7), (1, 10))
            except fortap.FortapError as error:
                assert error.where
