"""What the benchmarks share: commands, best-of timing and the table of results."""

import itertools
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent.absolute()
FORTAP = str(Path(sys.executable).parent / "fortap")
FC = os.environ.get("FC", "gfortran")

scale = 1
missed = []


def scaled(size):
    return size * scale


def rounds(most=5, seconds=20):
    """Long runs vary less, and need fewer: none starts after so many seconds."""
    deadline = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < deadline, range(most))


def sh(*words, **env):
    command = [str(word) for word in words]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def seconds(work, repeats=5):
    times = []
    for _ in rounds(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def best_times(commands, repeats=5):
    """In turns, so that a change in the machine's speed meets all alike."""
    times = {name: [] for name in commands}
    for _ in rounds(repeats):
        for name, command in commands.items():
            times[name].append(
                seconds(
                    lambda command=command, name=name: sh(*command, FORTAP_STORE=name + "-out"), 1
                )
            )
    return {name: min(found) for name, found in times.items()}


def build_captured(source, options, output, *more, backend="native", libraries=()):
    sh(FORTAP, "instrument", HERE / source, *shlex.split(options), "-o", "instrumented")
    runtime = shlex.split(sh(FORTAP, "config", "--fflags", "--libs", "--backend", backend))
    sh(FC, "-O2", *more, f"instrumented/{source}", *runtime, *libraries, "-o", output)


def report(name, value, unit="", at_least=None, at_most=None):
    verdict = ""
    if at_least is not None or at_most is not None:
        met = value >= at_least if at_most is None else value <= at_most
        target = f">= {at_least:g}" if at_most is None else f"<= {at_most:g}"
        verdict = f"target {target}: {'met' if met else 'MISSED'}"
        missed.extend([] if met else [name])
    figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(f"  {name:<52}{figure:>9} {unit:<5} {verdict}".rstrip(), flush=True)
