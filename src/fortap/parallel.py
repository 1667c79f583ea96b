"""Long work over many files, on all cores."""

import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

from fortap.progress import with_progress

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_WORKERS = 16  # login nodes are shared


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


def process_map(work: Callable[[Job], Result], jobs: Sequence[Job], title: str) -> list[Result]:
    ignore_interrupt = (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(worker_count(), get_context("fork"), signal.signal, ignore_interrupt)
    try:
        return list(with_progress(pool.map(work, jobs, chunksize=4), len(jobs), title))
    finally:
        pool.shutdown(cancel_futures=True)
