"""Writing from Fortran and reading in Python, beside Serialbox and plain files."""

import os
import shutil

import numpy as np
import peer
import serialbox
from harness import FC, FORTAP, HERE, build_captured, report, rounds, scaled, seconds, sh

import fortap

LARGE, SMALL = 16 << 20, 4 << 10


def write(program, count, size, stride=1, times=1, repeats=5):
    """The best time, and the extra memory in MiB. The last run's files stay in ./out."""
    best = []
    for _ in rounds(repeats):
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
    count = scaled(60)
    print(f"{count} fields of 16 MiB")
    megabytes = count * LARGE / 1e6
    theirs, _ = write("peer", count, LARGE, repeats=1)
    read_theirs = seconds(read_peer, 2)
    plain, _ = write("plain", count, LARGE)
    read_plain = seconds(lambda: np.memmap("out/plain", "f8", "r").sum())
    twice, _ = write("tapped", count, LARGE, times=2)
    ours, memory = write("tapped", count, LARGE)
    read = seconds(read_ours)
    shutil.copytree("out", "copy")
    compared = seconds(lambda: sh(FORTAP, "diff", "out", "copy"))
    cmp = seconds(lambda: sh("cmp", *(f"{name}/run-1/rank-0.data" for name in ("out", "copy"))))
    shutil.rmtree("copy")
    strided, strided_memory = write("tapped", count, LARGE, stride=2)
    plain_strided, _ = write("plain", count, LARGE, stride=2, repeats=1)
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
    report("read against Serialbox", read_theirs / read, "x", at_least=4)
    report("time of diff against cmp", compared / cmp, "x")


def each_small(program, count, repeats=5):
    return write(program, count, SMALL, repeats=repeats)[0] / count


def many_fields(program):
    """The more fields, the smaller, so that they stay in the page cache. They remain in ./out."""
    count, size = scaled(1_000_000), SMALL // scaled(8) * 8
    few, plain, many = (
        write(name, n, size, repeats=3)[0] / n
        for name, n in [(program, 4000), ("plain", count), (program, count)]
    )
    print(f"{count:,} fields of {size} bytes")
    report("each: a plain stream", plain * 1e6, "us")
    report("each, against each of 4,000", many / few, "x", at_most=1.25)
    opened = seconds(lambda: fortap.open("out").savepoint("offer_in", call=200_000)["c"])
    report("open them and read one", opened, "s", at_most=scaled(1))
    shown = seconds(lambda: sh(FORTAP, "show", "out", "offer_in", "c", "--call", "200000"))
    report("the same with `fortap show`", shown, "s", at_most=scaled(1))


def small_fields():
    count = scaled(4000)
    print(f"{count:,} fields of 4 KiB, four to a savepoint; Serialbox, being quadratic, gets 4,000")
    theirs = each_small("peer", 4000, repeats=1)
    plain, ours = (each_small(program, count) for program in ("plain", "tapped"))
    for name, time in [("Serialbox", theirs), ("a plain stream", plain), ("fortap", ours)]:
        report(f"each: {name}", time * 1e6, "us")
    report("against Serialbox", theirs / ours, "x", at_least=1000)
    many_fields("tapped")


def start_up():
    print("Start-up")
    write("tapped", 4, SMALL, repeats=1)
    for name, words in [("--help", ["--help"]), ("ls, on a small store", ["ls", "out"])]:
        time = seconds(lambda words=words: sh(FORTAP, *words), 10)
        report(f"fortap {name}", time * 1e3, "ms", at_most=150)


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
    if scaled(1) == 1:  # these have no size
        start_up()
        uncaptured_calls()
