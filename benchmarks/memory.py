"""Memory profiles, beside the plain program, heaptrack and Valgrind's DHAT."""

import os
import shlex
from pathlib import Path

from harness import FC, FORTAP, HERE, best_times, report, scaled, seconds, sh

import fortap

CALLS, LOOKUPS = 10**8, 10**6


def edge():
    return round(scaled(160**3) ** (1 / 3))


def sizes():
    return f"-DEDGE={edge()}", f"-DLIVE={scaled(100_000)}"


def build(mode, *flags):
    accesses = ["--memory-accesses", mode] if mode != "layout" else []
    sh(
        FORTAP,
        "instrument",
        HERE / "profiled.F90",
        "--memory",
        *accesses,
        *flags,
        *sizes(),
        "-o",
        "described",
    )
    runtime = shlex.split(sh(FORTAP, "config", "--fflags", "--libs", *accesses))
    sh(FC, "-O2", *flags, *sizes(), "described/profiled.F90", *runtime, "-o", mode + "".join(flags))


def shares(store):
    arrays = fortap.memory_report(store)["accesses"]["arrays"]
    return {(array["scope"], array["name"]): array["share"] for array in arrays}


def peak_resident(*command):
    sh(*command, FORTAP_STORE="resident")
    return fortap.memory_report("resident")["peak"]["resident"] // 1024


def tiny_calls(modes):
    print(f"{CALLS:,} calls of a tiny routine with one local array")
    times = best_times({mode: [f"./{mode}", "calls", CALLS] for mode in ("plain", *modes)}, 1)
    for mode in modes:
        report(f"added to a call, {mode}", (times[mode] - times["plain"]) / CALLS * 1e9, "ns")
    file = max(Path("exact-out/memory").glob("*/*.profile"), key=os.path.getmtime)
    report("the profile", file.stat().st_size / 1024, "KiB", at_most=64)
    growth = peak_resident("./layout", "calls", CALLS) - peak_resident("./layout", "calls", 100)
    report("more memory than for 100 calls", max(growth, 0), "KiB", at_most=512)


def run(_):
    modes = ("layout", "sampled", "exact")
    steps = max(400 // scaled(1), 100)
    sh(FC, "-O2", *sizes(), HERE / "profiled.F90", "-o", "plain")
    for mode in modes:
        build(mode)
    print(f"A {edge()}^3 stencil, {steps} steps, against the plain program")
    commands = {mode: [f"./{mode}", "stencil", steps] for mode in ("plain", *modes)}
    commands["heaptrack"] = ["heaptrack", "-o", "heap", *commands["plain"]]
    times = best_times(commands)
    report("layout and lifetimes", times["layout"] / times["plain"], "x", at_most=1.02)
    report("heaptrack", times["heaptrack"] / times["plain"], "x")
    report("exact accesses", times["exact"] / times["plain"], "x", at_most=8)
    short = ["./plain", "stencil", 40 // scaled(1)]
    dhat = seconds(lambda: sh("valgrind", "--tool=dhat", "--dhat-out-file=dhat", *short), 1)
    report("DHAT, on fewer steps", dhat / seconds(lambda: sh(*short)), "x")
    report("sampled accesses", times["sampled"] / times["plain"], "x", at_most=1.1)
    exact, sampled = shares("exact-out"), shares("sampled-out")
    worst = max(abs(share - sampled.get(key, 0)) for key, share in exact.items())
    report("worst sampled share", 100 * worst, "points", at_most=5)

    if scaled(1) == 1:
        tiny_calls(modes)

    print(f"{scaled(100_000):,} live arrays")
    build("layout", "-DLOOKUPS")
    none, many = (seconds(lambda n=n: sh("./layout-DLOOKUPS", "lookups", n)) for n in (0, LOOKUPS))
    plain = seconds(lambda: sh("./plain", "lookups", 0))
    report("added to an ALLOCATE", (none - plain) * 10 / scaled(1), "us")
    report("fortap_locate", (many - none) / LOOKUPS * 1e6, "us", at_most=2)
    report(
        "fortap report --html",
        seconds(lambda: sh(FORTAP, "report", "exact-out", "--html", "p")) * 1e3,
        "ms",
    )
    report("fortap.memory_report", seconds(lambda: fortap.memory_report("exact-out")) * 1e3, "ms")
