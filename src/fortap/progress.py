"""A counter for long work, if someone is watching."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_INTERVAL = 0.1  # seconds; work that is done sooner shows nothing


def with_progress(items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    if not sys.stderr.isatty():
        yield from items
        return
    started = shown = time.monotonic()
    try:
        for done, item in enumerate(items, 1):
            if (now := time.monotonic()) - shown > _INTERVAL:
                print(f"fortap: {title} {done}/{total}\r", end="", file=sys.stderr, flush=True)
                shown = now
            yield item
    finally:
        if shown != started:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
