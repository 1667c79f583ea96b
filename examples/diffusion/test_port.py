"""Checks the port against the capture in the current directory."""

import gt4py.next as gtx
from stencils import C2EDim, Cell, E2CDim, Edge, apply_flux, compute_flux

import fortap
from fortap import testing

grid = fortap.open("capture").savepoint("diffusion_run_in", call=1)
offsets = {
    "E2C": gtx.as_connectivity([Edge, E2CDim], Cell, grid["p_patch%edge_cells"] - 1),
    "C2E": gtx.as_connectivity([Cell, C2EDim], Edge, grid["p_patch%cell_edges"] - 1),
}


@testing.parametrize("capture", "compute_flux")
def test_compute_flux(call):
    call.check(compute_flux, offset_provider=offsets)


@testing.parametrize("capture", "apply_flux")
def test_apply_flux(call):
    call.check(apply_flux, offset_provider=offsets)
