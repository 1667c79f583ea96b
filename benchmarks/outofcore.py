"""Out-of-core arrays under a memory limit and with a cold cache, beside four peers."""

import contextlib
import glob
import itertools
import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import FC, FORTAP, HERE, report, rounds, scaled, seconds, sh

import fortap

MIB = 1 << 20
SMALL_N, SMALL_LIMIT = 5120, 25 * MIB
PEER_HEADROOM = 160 * MIB  # for Python and its imports
LAYOUTS = ("sections", "per_processor")
PYTHON = [sys.executable, HERE / "array_peers.py"]


class Run(NamedTuple):
    seconds: float
    read: int
    written: int
    resident: int


def sizes():
    """The edge of an array in whole slabs, and a limit on memory of an eighth of that array."""
    return round(13824 * math.sqrt(scaled(1)) / 64) * 64, scaled(182 * MIB)


@contextlib.contextmanager
def limited(size):
    """Gives the words that start a command in a control group below this process's own."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" not in groups:
        yield ["systemd-run", "--user", "--scope", "-q", "-p", f"MemoryMax={size}"]
        return
    group = Path(f"/sys/fs/cgroup/memory{groups['memory']}/fortap-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(size))
        yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "-"]
    finally:
        group.rmdir()


def cool():
    os.sync()
    for path in glob.glob("[A-Z]*") + glob.glob("*.zarr/**", recursive=True):
        if os.path.isfile(path):
            with open(path) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def once(command, limit, **env):
    cool()
    with limited(limit) as prefix:
        words = [*prefix, "/usr/bin/time", "-f", "%I %O %M", *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | env)
    if done.returncode:
        print(f"  {shlex.join(map(str, command))} failed: {done.stderr[-200:]}")
        return Run(math.inf, 0, 0, 0)
    read, written, resident = map(int, done.stderr.split()[-3:])
    return Run(float(done.stdout.split()[0]), read * 512, written * 512, resident * 1024)


def best(commands, repeats=3):
    """In turns, so that a change in the disk's speed meets all alike."""
    runs = [{name: once(*given) for name, given in commands.items()} for _ in rounds(repeats)]
    return {name: min(each[name] for each in runs) for name in commands}


def remove_arrays():
    for path in glob.glob("[A-Z]*"):
        shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)


def make_arrays(n):
    remove_arrays()
    for name in "ABC":
        fortap.create_array(name, np.broadcast_to(1.0, (n, n)))


def against_peers():
    n, limit = sizes()
    size, works = 8 * n * n, {"sum": 1, "triad": 3, "stencil": 2, "transpose": 2}
    dask = {}
    for work in works:  # first, as the disk may not hold its arrays beside ours
        remove_arrays()
        sh(*PYTHON, "dask", work, n, "prepare")
        dask[work] = best({"Dask on Zarr": ([*PYTHON, "dask", work, n], limit + PEER_HEADROOM)})
    make_arrays(n)
    for work, inputs in works.items():
        print(f"{work}, on arrays of {size // MIB:,} MiB with {limit // MIB} MiB of memory")
        commands = {
            "fortap": (["./ours", work, n], limit),
            "a plain mmap": (["./mapped", work, n], limit),
            "slab I/O": (["./slabs", work, n if work != "transpose" else n // 1024 * 1024], limit),
            "numpy.memmap": ([*PYTHON, "memmap", work, n], limit + 32 * MIB),
        }
        if work == "transpose":
            del commands["a plain mmap"]  # it would read terabytes
        if work == "transpose" and scaled(1) > 1:
            del commands["numpy.memmap"]  # it would take a quarter of an hour
        runs = best(commands, 1 if work == "transpose" else 3) | dask[work]
        ours = runs.pop("fortap")
        report("fortap", ours.seconds, "s")
        for name, run in runs.items():
            target = {"numpy.memmap": 1.5, "Dask on Zarr": 2}.get(name, 1)
            report(
                f"as fast as {name}",
                run.seconds / ours.seconds,
                "x",
                at_least=2 if work == "transpose" else target,
            )
        if work == "transpose":
            report("I/O against the least", (ours.read + ours.written) / (2 * size), "x", at_most=3)
        else:
            report("times that each byte is read", ours.read / (inputs * size), "x", at_most=1.02)
        report("resident, of the budget", ours.resident / (limit // 2), "x", at_most=1)


def layouts():
    print("Four processors against the global layout, from OPEN to CLOSE")
    (n, limit), times = sizes(), {}
    cases = [("global", "1x4"), *itertools.product(LAYOUTS, ("1x4", "2x2"))]
    for layout, grid in (case for _ in rounds(2, 60) for case in cases):
        remove_arrays()
        for work in ("new", "update"):
            found = once(["./ours", work, n, layout], limit, FORTAP_PROCESSORS=grid).seconds
            times[layout, grid, work] = min(found, times.get((layout, grid, work), math.inf))
    for (layout, grid, work), found in times.items():
        if layout != "global":
            report(
                f"{layout}, {grid}, {work}", found / times["global", "1x4", work], "x", at_most=2
            )
    print("That array in Python and on the command line, with no limit")
    array, size = fortap.open_array("A"), 8 * n * n / 1e6
    report("sum through Dask", size / seconds(lambda: array.to_dask().sum().compute(), 2), "MB/s")
    report("100 by 100 elements", 1e3 * seconds(lambda: array[6900:7000, 6900:7000]), "ms")
    report(
        "convert",
        size / seconds(lambda: sh(FORTAP, "convert", "A", "B", "--to", "global"), 1),
        "MB/s",
    )
    report("ls", 1e3 * seconds(lambda: sh(FORTAP, "ls", "A")), "ms")


def in_memory_and_matmul():
    make_arrays(SMALL_N)
    size, budget = 8 * SMALL_N**2, SMALL_LIMIT * 3 // 4
    print(f"Arrays of {size // MIB} MiB")
    runs = [
        [float(sh(f"./{x}", "touched", SMALL_N).split()[0]) for x in ("ours", "plain")]
        for _ in range(5)
    ]
    ours, plain = map(min, zip(*runs, strict=True))
    report("in memory, once touched, against plain arrays", ours / plain, "x", at_most=1.05)
    run = once(["./ours", "matmul", SMALL_N], SMALL_LIMIT, FORTAP_MEMORY=str(budget))
    least = 8 * (2 * SMALL_N**3 / math.sqrt(budget / 8) + SMALL_N**2)
    report(f"MATMUL with {SMALL_LIMIT // MIB} MiB of memory", run.seconds, "s")
    report(
        "its time against plain arrays",
        run.seconds / float(sh("./plain", "matmul", SMALL_N).split()[0]),
        "x",
    )
    report(
        "its I/O against the least for that memory",
        (run.read + run.written) / least,
        "x",
        at_most=3,
    )


def run(_):
    source = HERE / "outofcore.F90"
    sh(FC, "-O2", "-DIN_CORE", source, "-o", "plain")
    sh(FC, "-O2", "-DMAPPED", source, "-o", "mapped")
    sh(FC, "-O2", HERE / "slabs.f90", "-o", "slabs")
    sh(FORTAP, "instrument", source, "-o", "rewritten")
    runtime = shlex.split(sh(FORTAP, "config", "--fflags", "--libs"))
    sh(FC, "-O2", "rewritten/outofcore.F90", *runtime, "-o", "ours")
    against_peers()
    layouts()
    if scaled(1) == 1:  # MATMUL would take 30 times as long
        in_memory_and_matmul()
