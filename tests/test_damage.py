"""Each way of reading checks what it reads, and damage spoils only what it hits."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import xarray as xr
from conftest import Project
from hypothesis import given
from hypothesis import strategies as st
from stores import field, flip, rewrite_index, write_store
from trials import command

import fortap
from fortap.store.opening import reopened

BLOCK = 64 << 10
U = np.arange(40 * 100 * 100.0).reshape((40, 100, 100), order="F")  # 49 blocks

# Each of the runtime's ways to write: through the buffer, whole in it, side by side, and not again.
WRITER = """
    module m
      type pair
        real(8) :: a, b
      end type
    contains
      subroutine s(large, small, again, pairs)
        real(8), intent(in) :: large(:), small(:), again(:)
        type(pair), intent(in) :: pairs(:)
        if (pairs(1)%a + pairs(1)%b < -9) stop
      end subroutine
    end
    use m
    real(8), allocatable :: x(:)
    type(pair), allocatable :: pairs(:)
    allocate(x(600002), pairs(140000))
    do i = 1, size(x)
      x(i) = i
    end do
    pairs%a = x(:140000) + 0.5; pairs%b = -x(:140000)
    call s(x(::2), x(:3*8192), x(::2), pairs)
    end
"""
WRITTEN = {
    "large": np.arange(1, 600002, 2),
    "small": np.arange(1, 3 * 8192 + 1),
    "again": np.arange(1, 600002, 2),
    "pairs%a": np.arange(1, 140001) + 0.5,
    "pairs%b": -np.arange(1, 140001),
}


def stored(folder, form, u=U):
    """The capture's path, the file that holds `u`, and where."""
    path = write_store(folder / "old", [("s", {"call": 1}, [field("n", 1), field("u", u)])])
    if form != "old":
        assert not command("convert", path, folder / form, "--to", form)
    path = folder / form
    (file,) = (f for f in path.rglob("*") if f.is_file() and f.stat().st_size >= u.nbytes)
    return path, file, file.read_bytes().index(u.tobytes("F")[:4096])


def test_the_runtime_gives_each_block_a_checksum(project):
    point = project.capture(WRITER, "--routine s").savepoint("s_in")
    data = project.path / "capture/run-1/rank-0.data"
    for name, values in WRITTEN.items():
        record = point.record(name)
        assert np.array_equal(point[name], values)
        for at in (BLOCK + 5, record.nbytes + 1):  # in the second block; in the sum before that
            flip(data, record.offset + at)
            lazy = point.to_xarray()[name]
            assert np.array_equal(lazy[2 * 8192 :], values[2 * 8192 :])
            for read in (lazy[8192].load, record.read, record.check):
                with pytest.raises(fortap.FortapError, match="checksum"):
                    read()
            flip(data, record.offset + at)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return fortap.open(stored(tmp_path_factory.mktemp("sound"), "native")[0])


@given(st.tuples(*(st.integers(-n, n - 1) | st.slices(n) for n in U.shape)))
def test_any_slice_of_a_large_field_is_right(sound, key):
    assert np.array_equal(sound.savepoints[0].to_xarray()["u"][key].values, U[key])


@pytest.mark.parametrize("form", ["old", "native", "serialbox", "netcdf"])
def test_slices_and_dask_chunks_are_checked(tmp_path, form):
    path, file, start = stored(tmp_path, form)
    before = fortap.open(path).field("s", "u")
    assert before[0, 1, 2, 3] == U[1, 2, 3]
    flip(file, start + 8 * int(U[1, 2, 3]))
    chunked = xr.open_dataset(path, engine="fortap", savepoint="s", chunks={"k": 50})["u"]
    after = fortap.open(path).field("s", "u")
    for lazy in (before[0, 1, 2, 3], after[0, 1, 2, 3], after[0, 1], after[0, [0, 1]], chunked):
        with pytest.raises(fortap.FortapError, match="checksum"):
            lazy.load()
    assert "checksum" in command("show", path, "s", "u").cause
    if form != "netcdf":  # it reads only its own blocks
        assert np.array_equal(before[0, :, :, 50:], U[:, :, 50:])


@pytest.mark.parametrize("form", ["old", "native", "serialbox"])
def test_arrays_outlive_their_file_and_later_reads_fail(tmp_path, form):
    path, file, _ = stored(tmp_path / "a", form)
    point = fortap.open(path).savepoints[0]
    whole, lazy = point["u"], point.to_xarray()["u"]
    part = lazy[:, :, 10:90].values
    shutil.copyfile(stored(tmp_path / "b", form, U + 1)[1], file)
    for cause in ("checksum", "cut off"):
        assert np.array_equal(whole, U) and np.array_equal(part, U[:, :, 10:90])
        with pytest.raises(fortap.FortapError, match=cause):
            lazy[:, :, 50].load()
        os.truncate(file, 0)


def test_a_worker_does_not_read_a_newer_capture_for_the_one_that_was_opened(tmp_path):
    def capture(folder, value):
        """As from m_serialize, with `u` on a line of its own."""
        points = [("s", {"call": 1}, [field("n", 1)]), ("", {"call": 1}, [field("u", [value])])]

        def as_addition(line):
            if line.get("savepoint") == "":
                fields = line["fields"]
                line.clear()
                line.update(more=1, fields=fields)

        rewrite_index(write_store(folder, points) / "rank-0.index", as_addition)
        return folder

    lazy = fortap.open(capture(tmp_path / "a", 1.0)).field("s", "u").chunk()
    task = pickle.dumps(lazy)
    assert pickle.loads(task).sum() == 1
    shutil.copytree(capture(tmp_path / "b", 2.0), tmp_path / "a", dirs_exist_ok=True)
    reopened.cache_clear()
    with pytest.raises(fortap.FortapError, match="checksum"):
        pickle.loads(task).load()
    newer = fortap.open(tmp_path / "a").field("s", "u").chunk()
    assert newer.sum() == 2 and newer.data.name != lazy.data.name


def test_an_archive_that_was_converted_from_a_foreign_one_is_checked(tmp_path):
    path, _, _ = stored(tmp_path, "serialbox")
    (path / "fortap-capture.index").unlink()
    assert not command("convert", path, tmp_path / "copy", "--to", "serialbox")
    flip(tmp_path / "copy/capture_u.dat", 5)
    assert "checksum" in command("show", tmp_path / "copy", "s", "u").cause


def test_an_archive_in_a_backends_run_is_checked(tmp_path):
    path, file, _ = stored(tmp_path, "serialbox")
    (path / "fortap-capture.index").rename(path / "rank-0.index")
    flip(file, 5)
    assert "checksum" in command("show", path / "MetaData-capture.json", "s", "u").cause


def three_calls(folder, change):
    points = [("s", {"call": n}, [field("u", [n, n]), field("v", -n)]) for n in (1, 2, 3)]
    index = write_store(folder, points) / "rank-0.index"
    rewrite_index(index, lambda line: line.get("pair") == 2 and change(line))
    return index


@pytest.mark.parametrize(
    ("change", "named", "left"),
    [
        (lambda line: line["fields"][0].update(shape=[2**62, 2**62]), "u in s call=2", [-2]),
        (lambda line: line["fields"][0].pop("name"), "field 1 in s call=2", [-2]),
        (lambda line: line["fields"][0].update(hidden=True, size=3), "u@entry in s call=2", [-2]),
        (lambda line: line["meta"].update(dt={"real": "00"}), "the savepoint s call=2", []),
    ],
)
def test_a_rejected_entry_spoils_only_itself(tmp_path, change, named, left):
    project = Project(tmp_path)
    three_calls(tmp_path / "a", change)
    points = project.open("a").savepoints
    assert [len(point.problems) for point in points] == [0, 1, 0] and points[2]["v"] == -3
    for use in (dict, lambda point: point.contents, lambda point: point["u"]):
        with pytest.raises(fortap.FortapError, match="cannot read"):
            use(points[1])
    listed = project.fortap("ls a --json", 2)
    assert f"cannot read {named}" in listed.stderr
    assert [len(p["fields"]) for p in json.loads(listed.stdout)["savepoints"]] == [2, len(left), 2]
    for to in ("native", "serialbox", "netcdf"):
        assert "the rest" in command("convert", tmp_path / "a", tmp_path / to, "--to", to).cause
        with pytest.warns(fortap.IncompleteCaptureWarning, match=named):
            assert [point["v"] for point in project.open(to).savepoints] == [-1, *left, -3]


def test_convert_leaves_out_damaged_data_and_the_copy_says_so(project):
    index = three_calls(project.path / "a", lambda line: None)
    flip(index.with_suffix(".data"), 24)
    assert "cannot read u in s call=2" in project.error("convert a b.nc --to netcdf")
    listed = project.fortap("ls b.nc", 2)
    assert listed.stdout.count("damaged") == 1 and listed.stdout.count("integer") == 5
    assert "checksum" in command("show", project.path / "b.nc", "s", "u", "--call", 2).cause
    flip(index, index.read_bytes().index(b'"call":2'))
    assert "1 part of the capture" in command("ls", index.parent).cause


def test_unknown_keys_are_kept(tmp_path):
    def add(line):
        for each in (line, *line.get("fields", ())):
            each["new"] = [7]

    rewrite_index(three_calls(tmp_path / "a", add), add)
    assert not command("convert", tmp_path / "a", tmp_path / "b", "--to", "native")
    for point in (fortap.open(tmp_path / name).savepoints[0] for name in "ab"):
        holders = (point.index.header, point.stored[0], point.contents.entries["u"])
        assert [each["new"] for each in holders] == [[7]] * 3
