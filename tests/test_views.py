"""xarray, Dask, pictures and printing."""

import base64
import io
import os
import re

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from stores import field, write_store

import fortap

U = np.arange(60.0).reshape(3, 4, 5)


def write(folder, bump=0.0, name="u"):
    points = []
    for call in (1, 2, 3):
        u = U * call
        u[1, 2, 3] += bump * (call - 1)
        fields = [
            field(name, u, lower=[0, -1, 1]),
            field("v", [1, 2, 3]),
            field("i", call),
            field("grown", [True] * call),
        ]
        points.append(
            ("s_out", {"call": call, "tag": f"<t{call}>"}, [*fields, field("text", b"ab")])
        )
    return write_store(folder, points)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return fortap.open(write(tmp_path_factory.mktemp("views") / "capture"))


def test_a_savepoint_has_fortrans_indices_as_coordinates(store):
    data = store.savepoints[1].to_xarray()
    assert data["u"].dims == ("i_2", "j", "k") and data["v"].dims == ("i_3",) and data["i"] == 2
    assert data["u"].sel(i_2=0, j=-1, k=2) == 2 and data["j"].values.tolist() == [-1, 0, 1, 2]
    assert data.attrs["tag"] == "<t2>" and data["text"] == b"ab" and data["grown"].dtype == bool


def test_a_field_across_savepoints_and_the_engine(store):
    u = store.field("s_out", "u")
    assert u.dims == ("savepoint", "i", "j", "k") and u["call"].values.tolist() == [1, 2, 3]
    assert u.sel(i=2, j=2, k=5).values.tolist() == [59, 118, 177]
    with pytest.raises(KeyError, match=r"grown is logical\(1\)\(1:1\) in"):
        store.field("s_out", "grown")
    with pytest.warns(UserWarning, match="grown"):
        data = xr.open_dataset(store.path, engine="fortap", savepoint="s_out", chunks={})
    assert data["u"].chunks[0] == (1, 1, 1) and data["u"].sum().compute() == 6 * U.sum()
    assert xr.open_dataset(store.path, engine="fortap", meta={"call": 2})["s_out.grown"].shape == (
        1,
        2,
    )


def indexer(extent):
    position = st.integers(-extent, extent - 1)
    return position | st.slices(extent) | st.lists(position, min_size=1, max_size=3)


@given(st.tuples(*map(indexer, (3, 3, 4, 5))))
def test_any_lazy_selection_is_that_of_the_loaded_array(store, key):
    lazy = store.field("s_out", "u")
    loaded = xr.DataArray(np.stack([U, 2 * U, 3 * U]), dims=lazy.dims)
    assert np.array_equal(lazy[key].values, loaded[key].values)


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_reading_and_diff_on_a_cluster(project):
    from distributed import Client, LocalCluster

    write(project.path / "a")
    write(project.path / "b", bump=0.5)
    project.fortap("convert b b.nc --to netcdf")
    project.fortap("convert a archive --to serialbox")
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        for pair in ("a b", "archive b.nc"):
            assert project.json(
                f"diff {pair} --scheduler {cluster.scheduler_address}", 1
            ) == project.json(f"diff {pair}", 1)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        project.fortap(f"diff a b --atol u=1 --scheduler {cluster.scheduler_address}")
        u = project.open("archive").field("s_out", "u").chunk(savepoint=1)
        assert u.sum().compute() == 6 * U.sum()
        os.truncate(project.path / "b/rank-0.data", 100)
        assert "rank-0.data: error" in project.error(
            f"diff a b --scheduler {cluster.scheduler_address}"
        )
    assert "cannot compare on" in project.error("diff a a --scheduler nonsense://")


def pixels(png):
    from matplotlib.image import imread

    return imread(io.BytesIO(png))[..., :3]


def test_the_page_stands_alone_and_shows_one_bad_element_among_many(project):
    big = np.zeros((2000, 900))
    for name, bad in (("a", 0), ("b", np.nan)):
        big[1234, 567] = bad
        write_store(
            project.path / name,
            [("s<b>", {"call": 1}, [field("$x<i>$", big), field("line", [1, 2 + (name == "b")])])],
        )
    project.fortap("diff a b --html page.html", 1)
    page = (project.path / "page.html").read_text()
    assert "$x&lt;i&gt;$(1235,568): 0.0 against nan" in page and "<b>" not in page
    assert not re.search(r'(src|href)="(?!data:)|<script', page)
    _, maps, _ = (pixels(base64.b64decode(text)) for text in re.findall(r'base64,([^"]+)', page))
    magenta = (maps == [1, 0, 1]).all(axis=2)
    assert [third.any() for third in np.array_split(magenta, 3, axis=1)] == [False, True, True]
    project.fortap("diff a a --html page.html")
    assert "equal: 2 fields" in (project.path / "page.html").read_text()


def test_show_draws_a_field(project):
    write(project.path / "capture")
    project.fortap("show capture s_out u --call 2 --plot")
    assert pixels((project.path / "u.png").read_bytes()).std() > 0.1
    project.fortap("show capture s_out v --call 2 --plot line.svg")
    assert "nothing to draw" in project.error("show capture s_out i --call 2 --plot")
    assert "nowhere/u.png" in project.error("show capture s_out u --call 2 --plot nowhere/u.png")


def test_stores_and_savepoints_print_well(store):
    assert str(store).splitlines()[1].split() == ["s_out", "call=1", "tag='<t1>'", "5", "fields"]
    for html in (store._repr_html_(), store.savepoints[0]._repr_html_()):
        assert "&lt;t1&gt;" in html and "(0:2, -1:2, 1:5)" in html
