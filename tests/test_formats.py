"""Reading Serialbox's archives and NetCDF files, sound or not, and converting between formats."""

import gc
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import serialbox
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from stores import field, write_store
from trials import capped, damaged, replaced, trials

import fortap
from fortap.store.convert import convert
from fortap.store.opening import load_store

U = np.arange(24.0).reshape(2, 3, 4)


def write_archive(folder, prefix="old", scale=1):
    archive = serialbox.Serializer(serialbox.OpenModeKind.Write, str(folder), prefix)
    archive.global_metainfo.insert("levels", [1.5, 2.5])
    archive.global_metainfo.insert("title", "a sea")
    for step in (1, 2):
        point = serialbox.Savepoint("Step-In", {"step": step, "date": "2001-01-01", "dt": 0.1})
        archive.write("U", point, U * step * scale)
        archive.write("mask", point, np.array([True, False]))
        archive.write("six", point, np.ones((1, 2, 1, 2, 1, 2), np.int64))
    return folder


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_an_archive_opens_like_a_capture(project):
    write_archive(project.path / "a")
    store = project.open("a")
    assert np.array_equal(store.savepoint("Step-In", step=2, date="2001-01-01")["U"], 2 * U)
    assert store.meta == {"levels": (1.5, 2.5), "title": "a sea"}
    assert store.savepoints[0]["mask"].dtype == bool and store.savepoints[0].meta["dt"] == 0.1
    assert "real(8)     (1:2, 1:3, 1:4)" in project.fortap("ls a").stdout
    assert project.json("show a Step-In U --meta step=1")["max"] == 23
    write_archive(project.path / "b", "other", scale=2)
    shutil.copytree(project.path / "b", project.path / "a", dirs_exist_ok=True)
    assert "U(2,3,4)" in project.fortap("diff a a --prefix old --prefix other", 1).stdout
    project.fortap("diff a/MetaData-other.json b")
    assert "old, other" in project.error("ls a") and "old, other" in project.error(
        "ls a --prefix o"
    )


def test_ranks_and_prefixes_survive_every_format_exactly(project):
    for prefix in ("sea_rank0", "sea_rank10", "air"):
        write_archive(project.path / "a", prefix)
    for source, target in [("a", "native"), ("native", "netcdf"), ("netcdf", "serialbox")]:
        project.fortap(f"convert {source} {target} --to {target}")
        project.fortap(f"diff a {target} --prefix sea")
        assert project.open(target, prefix="sea").ranks == [0, 10]
    names = sorted(os.listdir(project.path / "a"))
    assert sorted(n for n in os.listdir(project.path / "serialbox") if "fortap" not in n) == names
    for name in names:
        old, new = ((project.path / folder / name).read_bytes() for folder in ("a", "serialbox"))
        if name.startswith("MetaData"):
            assert json.loads(old) | {"serialbox_version": 200} == json.loads(new)
        elif name.endswith("U.dat"):
            assert old == new
    ours = project.archive("serialbox", "air")
    assert np.array_equal(
        ours.read("U", ours.savepoint["Step-In"].step[2].date["2001-01-01"].dt[0.1].as_savepoint()),
        2 * U,
    )


def test_empty_and_repeated_savepoints_hide_nothing_from_serialbox(project):
    points = [
        ("empty", {"call": 1}, []),
        *[("twice", {"call": 2}, [field("a/../b", [n])]) for n in (1, 2)],
    ]
    write_store(project.path / "capture", points)
    project.fortap("convert capture b --to serialbox --prefix named")
    archive = project.archive("b", "named")
    assert [archive.read("a_.._b", point)[0] for point in archive.savepoint_list()[:2]] == [1, 2]
    project.fortap("diff capture b")


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("old_U.dat", lambda path: os.truncate(path, 200)),
        ("old_U.dat", os.remove),
        ("MetaData-old.json", lambda path: os.truncate(path, 200)),
        ("MetaData-old.json", lambda path: path.write_text("[]")),
        ("MetaData-old.json", lambda path: edit(path, lambda m: m["field_map"].pop("U"))),
        (
            "MetaData-old.json",
            lambda path: edit(path, lambda m: m["field_map"]["U"].update(dims=[-1])),
        ),
        (
            "MetaData-old.json",
            lambda path: edit(path, lambda m: m["field_map"]["U"].update(dims=[2, 3])),
        ),
        (
            "MetaData-old.json",
            lambda path: edit(path, lambda m: m["savepoint_vector"]["savepoints"].pop()),
        ),
        (
            "MetaData-old.json",
            lambda path: path.write_text(path.read_text().replace('"U"', '"/../../U"')),
        ),
        ("ArchiveMetaData-old.json", os.remove),
        (
            "ArchiveMetaData-old.json",
            lambda path: edit(path, lambda m: m["fields_table"]["U"].pop()),
        ),
    ],
)
def test_a_damaged_archive_is_an_error_that_names_the_file(project, file, damage):
    damage(write_archive(project.path / "a") / file)
    for command in ("show a Step-In U --meta step=2", "convert a b --to netcdf"):
        assert file in project.error(command).splitlines()[-2]
    assert not (project.path / "b").exists() or "converted" in project.error("ls b")


def test_a_damaged_or_foreign_netcdf_file_is_an_error(project):
    write_archive(project.path / "a")
    project.fortap("convert a b.nc --to netcdf")
    assert "exists already" in project.error("convert a b.nc --to netcdf")
    whole = (project.path / "b.nc").read_bytes()
    at = whole.index(U.tobytes("F"))
    for content in (whole[: len(whole) // 2], whole[:at] + b"x" + whole[at + 1 :], b"text"):
        project.write("c.nc", content)
        assert "c.nc: error" in project.error("diff a c.nc")


TYPES = st.sampled_from(["i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16", "?", "S1", "S3"])
FIELDS = arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, max_dims=6, min_side=0, max_side=3))


@settings(max_examples=40)
@given(st.lists(FIELDS, min_size=1, max_size=4), st.permutations(["serialbox", "netcdf", "native"]))
def test_any_series_of_one_field_survives_any_order_of_formats(values, formats):
    with tempfile.TemporaryDirectory() as scratch:
        points = [
            ("s", {"call": n}, [field("u", v, lower=[-n] * v.ndim)]) for n, v in enumerate(values)
        ]
        first = store = fortap.open(write_store(Path(scratch, "first"), points))
        for to in formats:
            convert([store], f"{scratch}/{to}", to, "", lambda _: None)
            store = fortap.open(f"{scratch}/{to}")
            for old, new in zip(first.savepoints, store.savepoints, strict=True):
                assert (old.raw("u"), old.bounds("u"), old.type_name("u")) == (
                    new.raw("u"),
                    new.bounds("u"),
                    new.type_name("u"),
                )


def test_an_archive_that_another_program_added_to_is_not_read_in_part(project):
    write_store(project.path / "capture", [("s", {"call": 1}, [field("u", [1.0])])])
    project.fortap("convert capture b --to serialbox")
    archive = serialbox.Serializer(
        serialbox.OpenModeKind.Append, str(project.path / "b"), "capture"
    )
    archive.write("u", serialbox.Savepoint("later"), np.array([2.0]))
    assert "remove this index" in project.error("diff capture b")
    (project.path / "b/fortap-capture.index").unlink()
    assert [point["u"][0] for point in project.open("b").savepoints] == [1, 2]


def test_format_version_3_stays_readable(project):
    shutil.copytree(ROOT / "tests/samples/version-3", project.path / "samples")
    for name in ("ser", "serialbox", "netcdf.nc"):
        store = project.open(f"samples/{name}")
        point = store.savepoint("step_in", big=5_000_000_000)
        assert point["z"].tolist() == [1 + 2j] * 2 and point["label"] == "sea" and point["on"]
    assert project.open("samples/ser").meta == {"model": "sample"}
    with pytest.warns(UserWarning, match="killed"):
        points = project.open("samples/killed.nc").savepoints
    assert [point["u"][-1] for point in points] == [0, 1, 1, 2] and points[2]["label"] == "ice"


@pytest.mark.parametrize("name", ["netcdf.nc", "killed.nc", "killed.nc.journal"])
def test_a_flipped_bit_in_netcdf_is_never_read_as_right_and_never_hangs(project, name):
    shutil.copytree(ROOT / "tests/samples/version-3", project.path / "samples")
    path = project.path / "samples" / name

    def content():
        points = load_store(str(path).removesuffix(".journal")).savepoints
        return {(p.name, p.pair, field, bytes(p.raw(field))) for p in points for field in p}

    whole = content()
    for choose in trials(60):
        with replaced(path, damaged(path.read_bytes(), choose)), capped():
            try:
                assert content() <= whole
            except fortap.FortapError as error:
                assert error.where


def test_netcdf_files_can_be_opened_again_and_again(project):
    write_archive(project.path / "a")
    for number in range(6):
        project.fortap(f"convert a {number}.nc --to netcdf")
    points = [project.open(f"{number % 6}.nc").savepoints[0] for number in range(30)]
    for number in range(30):
        assert project.open("0.nc").savepoints[1]["U"].max() == 2 * points[number]["U"].max()
        gc.collect()
