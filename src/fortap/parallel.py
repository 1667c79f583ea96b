"""Long work over many files: on all cores, with a counter if someone is watching."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_WORKERS = 16  # login nodes are shared


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


def with_progress(items: Iterable[Result], total: int, title: str) -> Iterator[Result]:
    if not sys.stderr.isatty():
        yield from items
        return
    try:
        for done, item in enumerate(items, 1):
            print(f"fortap: {title} {done}/{total}\r", end="", file=sys.stderr, flush=True)
            yield item
    finally:
        print("\x1b[K", end="", file=sys.stderr, flush=True)


def process_map(work: Callable[[Job], Result], jobs: Sequence[Job], title: str) -> list[Result]:
    ignore_interrupt = (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(worker_count(), get_context("fork"), signal.signal, ignore_interrupt)
    try:
        return list(with_progress(pool.map(work, jobs, chunksize=4), len(jobs), title))
    finally:
        pool.shutdown(cancel_futures=True)
