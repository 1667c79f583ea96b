"""Runs the benchmarks beside their peers and limits. Exits with 1 if a target is missed."""

import argparse
import contextlib
import importlib
import os
import sys
import tempfile
import time

import harness

SUITES = ["capture", "formats", "memory", "mutation", "outofcore", "replay", "sources", "stencils"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
parser.add_argument("--scale", type=int, action="append", help="of the sizes; default: 1, then 10")
parser.add_argument("--dir", help="a directory on the disk to measure; needs 16 GB, or 50 at 10")
parser.add_argument("--tree", type=os.path.abspath, help="sources to index and expand")
parser.add_argument("--routine", help="a routine in --tree")
parser.add_argument("--fflags", default="", help="the -D and -I options of --tree")
options = parser.parse_args()

for harness.scale in options.scale or (1, 10):
    for suite in options.suites or SUITES:
        print(f"== {suite}, at {harness.scale} times the usual size", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(dir=options.dir) as scratch, contextlib.chdir(scratch):
            importlib.import_module(suite).run(options)
        print(f"({time.monotonic() - start:,.0f} s)", flush=True)
sys.exit(bool(harness.missed))
