"""How far long work has come, if someone is watching."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[int], None]

_INTERVAL = 0.1  # seconds; work that is done sooner shows nothing


@contextlib.contextmanager
def progress(title: str, total: Callable[[], int]) -> Iterator[Advance]:
    """Gives a function to tell of each step's size. The total is asked for only if it is shown."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    done, whole, shown_at = 0, 0, time.monotonic()

    def advance(step: int) -> None:
        nonlocal done, whole, shown_at
        done += step
        if time.monotonic() - shown_at > _INTERVAL:
            whole = whole or max(total(), 1)
            share = min(100 * done // whole, 100)
            print(f"fortap: {title} {share}%\x1b[K\r", end="", file=sys.stderr, flush=True)
            shown_at = time.monotonic()

    try:
        yield advance
    finally:
        if whole:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def with_progress(items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    with progress(title, lambda: total) as advance:
        for item in items:
            advance(1)
            yield item
