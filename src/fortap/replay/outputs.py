"""Compares what a replay gave with the end of the captured call."""

from collections.abc import Iterator

from fortap.store.contents import Found, Structure
from fortap.store.diff import Comparer, Difference
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint


def _is_unchanged(before: Found, after: Found) -> bool:
    if isinstance(before, Record) and isinstance(after, Record):
        if (before.bounds, before.crc) != (after.bounds, after.crc):
            return False
        return before.offset == after.offset or before.read() == after.read()
    return before == after or isinstance(after, Structure)


def differences(
    comparer: Comparer,
    start: Savepoint,
    end: Savepoint,
    replayed: Savepoint,
    fill: int | None = None,
) -> Iterator[Difference]:
    """An edit may change which fields the routine uses. One that it ignores keeps its value."""
    comparer.report.savepoints += 1
    for name in dict.fromkeys([*end.contents.full_names, *replayed.contents.full_names]):
        expected, got = end.contents.find(name), replayed.contents.find(name)
        shown = (replayed if expected is None else end).contents.shown(name)
        if expected is None or got is None:
            before = start.contents.find(name) or start.contents.hidden.get(
                start.contents.shown(name)
            )
            if got is None and _is_unchanged(before, expected):
                continue
            expected, got = before if expected is None else expected, before if got is None else got
        if expected == "unreadable" or (isinstance(expected, str) and got == "unreadable"):
            got = expected  # a pointer that was never set has no state to restore
        yield from comparer.fields(end, shown, expected, got, discount=fill is not None, fill=fill)


def may_be_unset(start: Savepoint, end: Savepoint, found: list[Difference]) -> bool:
    """Whether any difference is in memory that the routine obtained itself."""
    before = {entry["name"]: entry.get("address") for line in start.entries for entry in line}
    fresh = {
        end.contents.shown(entry["name"].lstrip(":"))
        for entry in end.entries[0]
        if before.get(entry["name"]) != entry.get("address")
    }
    return any(each.kind == "values" and each.field in fresh for each in found)
