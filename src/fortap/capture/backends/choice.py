"""What each backend adds to a routine's plan. All of them walk the data with the native code."""

from collections.abc import Sequence
from typing import NamedTuple

from fortap.capture.backends.native.writer import Writer
from fortap.capture.backends.serialbox import calls_procedure, calls_symbol
from fortap.capture.plan import Region
from fortap.rewrite.speller import indented


class Backend(NamedTuple):
    declarations: list[str]  # for the plan's procedure
    statements: list[str]
    external: list[str]


def backend_code(writer: Writer, regions: Sequence[Region], backend: str) -> Backend:
    if backend in ("native", "netcdf"):
        return Backend([], [writer.call("use_netcdf")] if backend == "netcdf" else [], [])
    symbol = calls_symbol(regions[0])
    interface = [
        f"subroutine {symbol}(request) bind(c)",
        "  use fortap_serialbox_1, only: fortap_request",
        "  type(fortap_request) :: request",
        "end subroutine",
    ]
    return Backend(
        [
            f"use, intrinsic :: iso_c_binding, only: {writer.prefix}address_of => c_funloc",
            "interface",
            *indented(interface),
            "end interface",
        ],
        [writer.call("use_serialbox", f"{writer.prefix}address_of({symbol})")],
        calls_procedure(regions, directives=backend == "pp_ser"),
    )
