"""Capturing and restoring derived types, beside a plain write and a plain read."""

import json
import os
import shutil

from harness import FORTAP, HERE, build_captured, report, rounds, scaled, seconds, sh

WORK = [
    ("fields", 60, "allocatable components of 16 MiB", 16 << 20, 0.8, 0.7),
    ("particles", 1_000_000, "structures of 64 bytes, in one array", 64, 0.8, 0.7),
    ("cells", 100_000, "structures with an allocatable of 64 bytes each", 64, None, None),
]


def write(work, how):
    times = []
    for _ in rounds():
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        times.append(float(sh("./state", work, how, scaled(1))))
    return min(times)


def plain_read(size):
    """Into memory that is mapped already, as in every restore but the first."""
    memory, step = memoryview(bytearray(size)), 1 << 30  # one call reads no more than 2 GiB
    with open("out/run-1/rank-0.data", "rb", buffering=0) as file:
        parts = [(file.fileno(), [memory[at : at + step]], at) for at in range(0, size, step)]
        return seconds(lambda: [os.preadv(*part) for part in parts])


def run(_):
    build_captured("state.f90", "--routine offer --all-components --store out", "state")
    for work, count, title, each, write_target, restore_target in WORK:
        print(f"{scaled(count):,} {title}")
        size = scaled(count) * each
        plain = write(work, "plain")
        ours = write(work, "tapped")
        read = plain_read(size)
        command = [FORTAP, "replay", "out", "--json", "--", "./state"]
        whole = seconds(lambda command=command: sh(*command), 1)
        (call,) = json.loads(sh(*command[:3], "--repeat", 3, *command[3:]))["calls"]
        restored = min(call["restore_seconds"])
        report("write", size / ours / 1e6, "MB/s")
        report("write against a plain stream", plain / ours, "x", at_least=write_target)
        report("restore", size / restored / 1e6, "MB/s")
        report("restore against a plain read", read / restored, "x", at_least=restore_target)
        report("the whole of `fortap replay`", whole, "s")
    shutil.rmtree("out")
    print("The example model")
    example = HERE.parent / "examples/shallow_water"
    sh(FORTAP, "run", example, "--routine", "advance", "-o", "small")
    report(
        "replay from sources, built before",
        seconds(lambda: sh(FORTAP, "replay", "small", example)),
        "s",
    )
