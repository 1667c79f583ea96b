"""Pairs what a replay gave with the end of the captured call."""

from collections.abc import Iterator
from typing import NamedTuple

from fortap.compare.fields import WILD, on_entry
from fortap.store.contents import UNKNOWN_TYPE, Found, Structure
from fortap.store.savepoint import Savepoint


class Paired(NamedTuple):
    name: str  # as it is shown
    full_name: str
    expected: Found
    got: Found
    is_unused: bool  # by the code that was replayed, so it keeps its value


def paired(start: Savepoint, end: Savepoint, replayed: Savepoint) -> Iterator[Paired]:
    """An edit may change which fields the routine uses. One that it ignores keeps its value."""
    for name in dict.fromkeys([*end.contents.full_names, *replayed.contents.full_names]):
        expected, got = end.contents.find(name), replayed.contents.find(name)
        shown, is_unused = (replayed if expected is None else end).contents.shown(name), got is None
        if expected is None or got is None:
            before = on_entry(start, name)
            expected, got = before if expected is None else expected, before if got is None else got
            got = expected if is_unused and isinstance(expected, Structure) else got
        if expected == WILD or (expected == UNKNOWN_TYPE and isinstance(got, str)):
            got = expected  # a pointer that was never set has no state to restore
        yield Paired(shown, name, expected, got, is_unused)
