"""The stencils of mo_diffusion.f90, ported to GT4Py."""

import gt4py.next as gtx
from gt4py.next import neighbor_sum

Cell, Edge = gtx.Dimension("Cell"), gtx.Dimension("Edge")
K = gtx.Dimension("K", gtx.DimensionKind.VERTICAL)
E2CDim = gtx.Dimension("E2C", gtx.DimensionKind.LOCAL)
C2EDim = gtx.Dimension("C2E", gtx.DimensionKind.LOCAL)
E2C = gtx.FieldOffset("E2C", source=Cell, target=(Edge, E2CDim))
C2E = gtx.FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))

CellK = gtx.Field[gtx.Dims[Cell, K], float]
EdgeK = gtx.Field[gtx.Dims[Edge, K], float]
EdgeField = gtx.Field[gtx.Dims[Edge], float]
KField = gtx.Field[gtx.Dims[K], float]
PerEdgeOfCell = gtx.Field[gtx.Dims[Cell, C2EDim], float]


@gtx.field_operator
def _flux(theta: CellK, kh: KField, inv_dual_edge_length: EdgeField) -> EdgeK:
    return kh * inv_dual_edge_length * (theta(E2C[1]) - theta(E2C[0]))


@gtx.program
def compute_flux(
    theta: CellK,
    kh: KField,
    inv_dual_edge_length: EdgeField,
    z_flux: EdgeK,
    horizontal_start: gtx.int32,
    horizontal_end: gtx.int32,
    vertical_start: gtx.int32,
    vertical_end: gtx.int32,
):
    _flux(
        theta,
        kh,
        inv_dual_edge_length,
        out=z_flux,
        domain={Edge: (horizontal_start, horizontal_end), K: (vertical_start, vertical_end)},
    )


@gtx.field_operator
def _applied(z_flux: EdgeK, geofac_div: PerEdgeOfCell, dtime: float, theta: CellK) -> CellK:
    return theta + dtime * neighbor_sum(geofac_div * z_flux(C2E), axis=C2EDim)


@gtx.program
def apply_flux(
    z_flux: EdgeK,
    geofac_div: PerEdgeOfCell,
    dtime: float,
    theta: CellK,
    horizontal_start: gtx.int32,
    horizontal_end: gtx.int32,
    vertical_start: gtx.int32,
    vertical_end: gtx.int32,
):
    _applied(
        z_flux,
        geofac_div,
        dtime,
        theta,
        out=theta,
        domain={Cell: (horizontal_start, horizontal_end), K: (vertical_start, vertical_end)},
    )
