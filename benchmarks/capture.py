"""Writing from Fortran and reading in Python, beside Serialbox and plain files."""

import os
import shutil

import numpy as np
import peer
import serialbox
from harness import FC, FORTAP, HERE, REPEATS, build_captured, report, seconds, sh

import fortap

LARGE, SMALL = 16 << 20, 4 << 10


def write(program, count, size, stride=1, times=1, repeats=REPEATS):
    """The best time, and the extra memory in MiB. The last run's files stay in ./out."""
    best = []
    for _ in range(repeats):
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        best.append(tuple(map(float, sh(f"./{program}", count, size, stride, times).split())))
    return min(best)


def build():
    sh(FC, "-O2", "-DPLAIN", HERE / "write.F90", "-o", "plain")
    sh(FC, "-O2", "-DSERIALBOX", HERE / "write.F90", *peer.FLAGS, "-o", "peer")
    build_captured("write.F90", "--routine offer --calls all --store out", "tapped")


def read_peer():
    archive = serialbox.Serializer(serialbox.OpenModeKind.Read, "out", "field")
    return sum(archive.read(n, point).sum() for point in archive.savepoint_list() for n in "abcd")


def read_ours():
    return sum(point[n].sum() for point in fortap.open("out").select("offer_in") for n in "abcd")


def large_fields():
    print("60 fields of 16 MiB")
    megabytes = 60 * LARGE / 1e6
    theirs, _ = write("peer", 60, LARGE, repeats=1)
    read_theirs = seconds(read_peer, 2)
    plain, _ = write("plain", 60, LARGE)
    read_plain = seconds(lambda: np.memmap("out/plain", "f8", "r").sum())
    twice, _ = write("tapped", 60, LARGE, times=2)
    ours, memory = write("tapped", 60, LARGE)
    read = seconds(read_ours)
    shutil.copytree("out", "copy")
    compared = seconds(lambda: sh(FORTAP, "diff", "out", "copy"))
    cmp = seconds(lambda: sh("cmp", *(f"{name}/run-1/rank-0.data" for name in ("out", "copy"))))
    shutil.rmtree("copy")
    strided, strided_memory = write("tapped", 60, LARGE, stride=2)
    plain_strided, _ = write("plain", 60, LARGE, stride=2, repeats=1)
    for name, time in [("Serialbox", theirs), ("a plain stream", plain), ("fortap", ours)]:
        report(f"write: {name}", megabytes / time, "MB/s")
    report("write against Serialbox", theirs / ours, "x", at_least=10)
    report("write against a plain stream", plain / ours, "x", at_least=0.8)
    report("extra memory", memory, "MiB", at_most=32)
    report("stride 2: a plain stream", megabytes / plain_strided, "MB/s")
    report("stride 2: fortap", megabytes / strided, "MB/s")
    report("stride 2: extra memory", strided_memory, "MiB", at_most=32)
    report("each offered twice, against once", ours / twice, "x", at_least=0.7)
    for name, time in [("Serialbox", read_theirs), ("numpy.memmap", read_plain), ("fortap", read)]:
        report(f"read and sum: {name}", megabytes / time, "MB/s")
    report("read against Serialbox", read_theirs / read, "x", at_least=8)
    report("time of diff against cmp", compared / cmp, "x")


def small_fields():
    print("Fields of 4 KiB, four to a savepoint")
    theirs = write("peer", 4000, SMALL, repeats=1)[0] / 4000
    plain, ours = (write(program, 4000, SMALL)[0] / 4000 for program in ("plain", "tapped"))
    for name, time in [("Serialbox", theirs), ("a plain stream", plain), ("fortap", ours)]:
        report(f"each of 4,000: {name}", time * 1e6, "us")
    report("against Serialbox", theirs / ours, "x", at_least=1000)
    plain_many = write("plain", 1_000_000, SMALL, repeats=3)[0] / 1e6
    report("each of 1,000,000: a plain stream", plain_many * 1e6, "us")
    many = write("tapped", 1_000_000, SMALL)[0] / 1e6
    report("each of 1,000,000, against each of 4,000", many / ours, "x", at_most=1.25)
    opened = seconds(lambda: fortap.open("out").savepoint("offer_in", call=200_000)["c"])
    report("open 1,000,000 records and read one", opened, "s", at_most=1)
    shown = seconds(lambda: sh(FORTAP, "show", "out", "offer_in", "c", "--call", "200000"))
    report("the same with `fortap show`", shown, "s", at_most=1)
    write("tapped", 4, SMALL, repeats=1)
    report("`fortap ls` of a small store", seconds(lambda: sh(FORTAP, "ls", "out")) * 1e3, "ms")


def uncaptured_calls():
    print("A call that is not captured")
    sh(FC, "-O2", "-fopenmp", HERE / "hot.f90", HERE / "hot_loop.f90", "-o", "cold")

    def each(program, threads):
        return min(float(sh(f"./{program}", OMP_NUM_THREADS=str(threads))) for _ in range(3))

    for name, options, threads in [
        ("after the last selected call", "", 1),
        ("after the last selected call, 2 threads", "", 2),
        ("while a condition is false", "--when 'x(9) > 0'", 1),
        ("between selected calls", "--calls 1-:10000000", 1),
        ("between selected calls, 2 threads", "--calls 1-:10000000", 2),
    ]:
        more = ["-fopenmp", HERE / "hot_loop.f90"]
        build_captured("hot.f90", f"--routine hot {options}", "hot", *more)
        report(f"added {name}", each("hot", threads) - each("cold", threads), "ns", at_most=10)


def run(_):
    build()
    large_fields()
    small_fields()
    uncaptured_calls()
    shutil.rmtree("out")
