"""Instrumenting many stencils, and reading a slice of a large capture through xarray."""

import os
import shutil
from pathlib import Path

import numpy as np
from capture import LARGE, write
from harness import FORTAP, build_captured, report, scaled, seconds, sh

import fortap

STENCIL = """!$DSL START STENCIL(name=stencil_{n}; vn=p%vn(:,:,{n}); area=p%area(:,1); &
!$DSL   z=z(:,:,{n}); vn_abs_tol=1e-20_8; vertical_lower=1; vertical_upper=nlev; &
!$DSL   horizontal_lower=1; horizontal_upper=n)
do k = 1, nlev
  p%vn(:n, k, {n}) = p%vn(:n, k, {n}) + z(:n, k, {n})*p%area(:n, 1)
end do
!$DSL END STENCIL(name=stencil_{n})
"""


def instrumenting(count):
    lines = [
        "module m",
        "type t",
        "real(8), pointer :: vn(:,:,:), area(:,:)",
        "end type",
        "contains",
    ]
    for first in range(0, count, 100):
        lines += [f"subroutine s{first}(p, z, n, nlev)", "type(t) :: p", "real(8) :: z(:,:,:)"]
        lines += [*(STENCIL.format(n=first + n + 1) for n in range(100)), "end subroutine"]
    Path("many.f90").write_text("\n".join([*lines, "end module\n"]))
    return seconds(lambda: sh(FORTAP, "instrument", "many.f90", "--stencils", "-o", "many"), 3)


def bytes_from_disk():
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def run(_):
    print("Stencils in one file")
    report(f"instrument {scaled(1000):,}", instrumenting(scaled(1000)), "s", at_most=scaled(1))
    print(f"100 elements from each of {scaled(15)} fields of 16 MiB")
    build_captured("write.F90", "--routine offer --calls all --store out", "tapped")
    write("tapped", scaled(60), LARGE, repeats=1)
    series = fortap.open("out").field("offer_in", "a")
    with open("out/run-1/rank-0.data") as data:
        os.fsync(data.fileno())
        os.posix_fadvise(data.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = bytes_from_disk()
    np.asarray(series[:, 5000:5100])
    report(
        "read from the disk", (bytes_from_disk() - before) / 1024, "KiB", at_most=scaled(15 * 140)
    )
    report(
        "time, from the page cache", seconds(lambda: np.asarray(series[:, 5000:5100])) * 1e3, "ms"
    )
    shutil.rmtree("out")
