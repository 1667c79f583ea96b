"""`fortap.testing`, and stencils that have a GT4Py program."""

import re
import shutil
import sys

import numpy as np
import pytest
from conftest import ROOT, Project

from fortap import FortapError, testing

pytestmark = pytest.mark.surveyed

MODEL = """
module m
  type grid_type
    real(8) :: width
  end type
contains
  subroutine smooth(grid, u, v, total)
    type(grid_type), intent(in) :: grid
    real(8), intent(in) :: u(0:5, 3)
    real(8), intent(inout) :: v(0:5, 3)
    integer, intent(out) :: total
    !$DSL START STENCIL(name=mean; u=u(:,:); v=v(:,:); width=grid%width; v_abs_tol=1d-9; &
    !$DSL   horizontal_lower=1; horizontal_upper=4; vertical_lower=2; vertical_upper=3)
    v(1:4, 2:) = (u(0:3, 2:) + u(2:5, 2:))/grid%width
    !$DSL END STENCIL(name=mean)
    total = 7
  end subroutine
end module
use m
real(8) :: u(6, 3), v(6, 3) = -1
u = reshape([(i**2, i=1, 18)], shape(u))
do i = 1, 2
  call smooth(grid_type(2*i), u, v, n)
end do
end
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("ports")).capture(
        MODEL, "--stencils --routine smooth --calls all"
    )


def in_place(u, v, width, horizontal_start, horizontal_end, vertical_start, vertical_end):
    i, j, k = horizontal_start, horizontal_end, slice(vertical_start, vertical_end)
    v[i:j, k] = (u[i - 1 : j - 1, k] + u[i + 1 : j + 1, k]) / width


def everywhere(u, width, noise=0):
    return (np.roll(u, 1, 0) + np.roll(u, -1, 0)) / width + noise


def inside(u, width, noise=0):
    return everywhere(u, width, noise)[1:5, 1:]


def test_functions_of_any_style_pass_within_the_domain_and_tolerance(store):
    for port in (in_place, inside, lambda **all: {"v": inside(all["u"], all["width"])}):
        assert testing.check(store, "mean", port) == 2
    testing.check(store, "mean", inside, noise=1e-10)
    testing.check(store, "mean", inside, noise=1e-3, atol={"v": 2e-3})
    for options in ({"noise": 1e-8}, {"noise": 1e-10, "atol": 0}, {"noise": np.nan}):
        with pytest.raises(testing.Mismatch, match="8 of 8 differ"):
            testing.check(store, "mean", inside, **options)


def test_a_failure_names_the_field_the_fortran_index_and_both_values(store):
    def wrong(u, width):
        result = everywhere(u, width)
        result[4, 2] += 5
        result[1, 1] += 1
        return result[1:5, 1:]

    (call,) = testing.calls(store, "MEAN", call=1)
    with pytest.raises(
        AssertionError, match=re.escape("v: 2 of 8 differ; worst v(4,3): 290.0 against 295.0")
    ):
        call.check(wrong)
    for port, message in [
        (lambda u: None, "8 of 8"),
        (lambda u: u[1:], "shape"),
        (lambda u: {"u": u + 1}, "u: 18 of 18"),
    ]:
        with pytest.raises(testing.Mismatch, match=message):
            call.check(port)


def test_bounds_hide_no_change_and_a_write_beyond_them_fails(store, project):
    def overrun(u, v, width):
        v[1:5] = everywhere(u, width)[1:5]

    def nudge(u, v, width):
        v[1:5, 1:] = inside(u, width)
        v[0, 0] += 1e-12  # within the tolerance of the domain

    with pytest.raises(testing.Mismatch, match=r"4 of 18 differ; worst v\(4,1\).*\n.*outside"):
        testing.check(store, "mean", overrun)
    for port in (overrun, everywhere, nudge):
        with pytest.raises(testing.Mismatch, match="outside the domain"):
            testing.check(store, "mean", port)
        testing.check(store, "mean", port, whole=False)
    empty = project.capture(MODEL.replace("vertical_lower=2", "vertical_lower=9"), "--stencils")
    with pytest.raises(testing.Mismatch, match="8 of 8"):
        testing.check(empty, "mean", lambda: None)


def test_a_routine_is_checked_whole(store):
    def port(grid, u, v):
        v[1:5, 1:] = everywhere(u, grid.width)[1:5, 1:]
        return {"total": 7}

    assert [str(call) for call in testing.calls(store, "smooth")] == [
        "smooth-call1",
        "smooth-call2",
    ]
    testing.check(store, "smooth", port)
    with pytest.raises(testing.Mismatch, match=r"total: 7\.0 against 7\.5"):
        testing.check(store, "smooth", lambda grid, u, v: port(grid, u, v) | {"total": 7.5})


def test_nothing_to_check_is_an_error(store):
    for name, meta, port, message in [
        ("meen", {}, None, "Nearest: mean"),
        ("mean", {"call": 9}, None, "no captured call"),
        ("mean", {}, lambda height: None, "takes height"),
        ("mean", {}, lambda u: {"w": u}, "returns w"),
        ("mean", {}, lambda u: (u, u), "returns 2 values"),
    ]:
        with pytest.raises(FortapError, match=message):
            testing.calls(store, name, **meta)[0].check(port)


@pytest.fixture
def example(project):
    shutil.copytree(
        ROOT / "examples/diffusion",
        project.path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("capture"),
    )
    return project


def edit(project, name, old, new):
    project.write(name, (project.path / name).read_text().replace(old, new, 1).encode())


def test_the_walk_through(example):
    example.fortap("run")
    start, end = (
        example.open().savepoint(f"compute_flux_{side}", step=1) for side in ("start", "end")
    )
    assert (list(start), list(end)) == (["theta", "kh", "inv_dual_edge_length"], ["z_flux"])
    assert end.to_xarray()["z_flux"].dims == ("Edge", "K") and start.to_xarray()["kh"].dims == (
        "K",
    )
    assert "6 passed" in example.sh([sys.executable, "-m", "pytest", "-q"]).stdout
    edit(example, "stencils.py", "K: (vertical_start,", "K: (vertical_start + 1,")
    failed = example.sh([sys.executable, "-m", "pytest", "-q"], 1).stdout
    assert "3 failed, 3 passed" in failed and re.search(
        r"worst z_flux\(\d+,2\): \S+ against nan", failed
    )
    edit(
        example,
        "mo_diffusion.f90",
        "    !$DSL END STENCIL(name=compute_flux)",
        "theta = 0\n!$DSL END STENCIL(name=compute_flux)",
    )
    example.fortap("run")
    with pytest.raises(testing.Mismatch, match="theta: the Fortran changes it"):
        testing.check(example.open(), "compute_flux", lambda: None)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("compute_flux", "compute_flow", 27, "unknown stencil compute_flow"),
        ("z_flux=z_flux(:,:); &", "flux=z_flux(:,:); &", 28, "has no parameter flux"),
        ("kh=kh(:)", "kh=kh(1)", 27, "kh has rank 0 here, but 1"),
    ],
)
def test_a_stencil_that_does_not_match_its_program(example, old, new, line, cause):
    example.write(
        "mo_diffusion.f90",
        (example.path / "mo_diffusion.f90").read_text().replace(old, new).encode(),
    )
    (example.path / "package/deep").mkdir(parents=True)
    (example.path / "stencils.py").rename(example.path / "package/deep/flux.py")
    example.write("package/broken.py", "raise ValueError")
    message = example.error("plan . --stencil-package package")
    assert message.startswith(f"mo_diffusion.f90:{line}: error: ") and cause in message


def test_gt4py_is_imported_only_when_asked_for(example):
    assert "gt4py" not in example.fortap("plan . --stencils", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "cannot import absent" in example.error("plan . --stencil-package absent")
