"""array_peers.py memmap|dask WORK N [prepare]: outofcore.F90 in Python. Prints its seconds."""

import os
import sys
import time

import numpy as np

peer, work, n = sys.argv[1], sys.argv[2], int(sys.argv[3])
m, slab, tile = int((n * n) ** (1 / 3) + 1e-6), 64, 1024


def average(u):
    inner = slice(1, -1)
    total = u[:-2, inner, inner] + u[2:, inner, inner]
    for part in (
        u[inner, :-2, inner],
        u[inner, 2:, inner],
        u[inner, inner, :-2],
        u[inner, inner, 2:],
    ):
        total += part
    return total / 6


def with_memmap():
    """In slabs, as a whole-array expression would need a full temporary."""
    a, b, c = (np.memmap(name, "f8", "r+", shape=(n, n)) for name in "ABC")
    if work == "sum":
        a.sum()
    for j in range(0, n, slab) if work == "triad" else ():
        np.add(a[j : j + slab], 3 * b[j : j + slab], out=c[j : j + slab])
    u, v = (each.reshape(-1)[: m**3].reshape(m, m, m) for each in (a, c))
    for k in range(1, m - 1) if work == "stencil" else ():
        v[k : k + 1, 1:-1, 1:-1] = average(u[k - 1 : k + 2])
    for j in range(0, n, tile) if work == "transpose" else ():
        for i in range(0, n, tile):
            c[j : j + tile, i : i + tile] = a[i : i + tile, j : j + tile].T
    c.flush()


def with_dask():
    a = da.from_zarr("A.zarr")
    if work == "sum":
        a.sum().compute()
        return
    if work == "stencil":
        result = a.map_overlap(
            lambda u: np.pad(average(u), 1), depth=(1, 0, 0), boundary=0, dtype="f8"
        )
    else:
        result = a + 3 * da.from_zarr("B.zarr") if work == "triad" else a.T
    da.store(result, zarr.open_array("C.zarr"), lock=False)
    os.sync()


if peer == "dask":
    import dask.array as da
    import zarr

if sys.argv[4:] == ["prepare"]:
    shape, chunks = ((m, m, m), (2, m, m)) if work == "stencil" else ((n, n), (tile, tile // 2))
    for name in {"sum": "A", "triad": "ABC"}.get(work, "AC"):
        stored = zarr.create_array(
            f"{name}.zarr", shape=shape, chunks=chunks, dtype="f8", compressors=None
        )
        da.store(da.ones(shape, chunks=chunks), stored, lock=False)
else:
    start = time.perf_counter()
    with_dask() if peer == "dask" else with_memmap()
    print(time.perf_counter() - start, 0)
