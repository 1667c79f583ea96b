"""Checks a NumPy port of `advance` against each captured call, and draws the last one."""

import sys

import numpy as np

import fortap

GRAVITY = 9.81
INTERIOR = np.s_[1:-1, 1:-1]


def advance(dt, dx, h, u, v):
    u = u - GRAVITY * dt / dx * (np.roll(h, -1, 0) - h)
    v = v - GRAVITY * dt / dx * (np.roll(h, -1, 1) - h)
    east = u * 0.5 * (h + np.roll(h, -1, 0))
    north = v * 0.5 * (h + np.roll(h, -1, 1))
    return h - dt / dx * ((east - np.roll(east, 1, 0)) + (north - np.roll(north, 1, 1)))


store = fortap.open(sys.argv[1])
for before in store.select("advance_in"):
    after = store.savepoint("advance_out", call=before.meta["call"])
    ported = advance(before["dt"], before["dx"], *(before[name][INTERIOR] for name in "huv"))
    depth = after["h"][INTERIOR]
    np.testing.assert_allclose(ported, depth, rtol=1e-14)
    print(f"call {before.meta['call']:2}: the port is within {abs(ported - depth).max():.1e} m")

shades = np.array(list(" .:-=+*#%@"))
for row in shades[(9.99 * (depth - depth.min()) / np.ptp(depth)).astype(int)].T[1::3]:
    print("".join(row))
