"""Capturing and restoring derived types, beside a plain write and a plain read."""

import json
import os
import shutil

from harness import FORTAP, HERE, REPEATS, build_captured, report, seconds, sh

WORK = [
    ("fields", "60 allocatable components of 16 MiB", 60 << 24, 0.8, 0.7),
    ("particles", "An array of 1,000,000 structures of 64 bytes", 64_000_000, 0.8, 0.7),
    ("cells", "1,000,000 structures with an allocatable of 64 bytes each", 64_000_000, None, None),
]


def write(work, how):
    times = []
    for _ in range(REPEATS):
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        times.append(float(sh("./state", work, how)))
    return min(times)


def plain_read(size):
    """Into memory that is mapped already, as in every restore but the first."""
    memory = bytearray(size)
    with open("out/run-1/rank-0.data", "rb", buffering=0) as file:
        return seconds(lambda: os.preadv(file.fileno(), [memory], 0))


def run(_):
    build_captured("state.f90", "--routine offer --all-components --store out", "state")
    for work, title, size, write_target, restore_target in WORK:
        print(title)
        plain = write(work, "plain")
        ours = write(work, "tapped")
        read = plain_read(size)
        command = [FORTAP, "replay", "out", "--json", "--", "./state"]
        whole = seconds(lambda command=command: sh(*command), 1)
        (call,) = json.loads(sh(*command[:3], "--repeat", REPEATS, *command[3:]))["calls"]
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
