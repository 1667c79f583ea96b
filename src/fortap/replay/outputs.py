"""Compares what a replay gave with the end of the captured call."""

from collections.abc import Collection, Iterator

from fortap.compare.diff import Comparer, Difference
from fortap.store.contents import STEP, UNKNOWN_TYPE, Found, Structure
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

POINTS = " =>"  # after the name of a pointer that is itself never set
_OF_POINTERS = ("missing", "aliasing")


def _is_unchanged(before: Found, after: Found) -> bool:
    if isinstance(before, Record) and isinstance(after, Record):
        if (before.bounds, before.crc) != (after.bounds, after.crc):
            return False
        return before.offset == after.offset or before.read() == after.read()
    return before == after or isinstance(after, Structure)


def _never_set_pointers(start: Savepoint, replayed: Savepoint) -> set[str]:
    """In new memory that was filled, they point nowhere."""
    missing = replayed.missing.items()
    return {name for name, why in missing if why == "unreadable" != start.contents.find(name)}


def is_through(name: str, pointers: Collection[str]) -> bool:
    return bool(pointers) and (
        name in pointers or any(name[: step.start()] in pointers for step in STEP.finditer(name))
    )


def differences(
    comparer: Comparer,
    start: Savepoint,
    end: Savepoint,
    replayed: Savepoint,
    fill: int | None = None,
) -> Iterator[Difference]:
    """An edit may change which fields the routine uses. One that it ignores keeps its value."""
    comparer.report.savepoints += 1
    wild = _never_set_pointers(start, replayed) if fill is not None else set()
    for name in dict.fromkeys([*end.contents.full_names, *replayed.contents.full_names]):
        expected, got = end.contents.find(name), replayed.contents.find(name)
        shown = (replayed if expected is None else end).contents.shown(name)
        if is_through(shown, wild):
            comparer.report.discounted += shown in wild
            comparer.report.unset_bytes |= {shown + POINTS: 1} if shown in wild else {}
            continue
        if expected is None or got is None:
            before = start.contents.find(name) or start.contents.hidden.get(
                start.contents.shown(name)
            )
            if got is None and _is_unchanged(before, expected):
                continue
            expected, got = before if expected is None else expected, before if got is None else got
        is_wild = expected == UNKNOWN_TYPE and isinstance(got, str)
        if (
            is_wild
            or expected == "unreadable"
            or (isinstance(expected, str) and got == "unreadable")
        ):
            got = expected  # a pointer that was never set has no state to restore
        yield from comparer.fields(end, shown, expected, got, discount=fill is not None, fill=fill)


def _partners(savepoint: Savepoint, names: set[str]) -> dict[str, list[str]]:
    """For each pointer, all that starts at the same place."""
    places: dict[tuple[object, ...], list[str]] = {}
    partners = {}
    for entry in savepoint.entries[0]:
        name = entry["name"].lstrip(":")
        if name in names and entry.get("size") and all(entry["shape"]) and "apart" not in entry:
            together = places.setdefault(
                (entry["address"], entry.get("type") or entry["object"]), []
            )
            together.append(name)
            if entry.get("role") == "pointer":
                partners[name] = together
    return partners


def aliasing(start: Savepoint, end: Savepoint, replayed: Savepoint) -> Iterator[Difference]:
    """Equal values can hide a pointer that now points elsewhere."""
    names = set(end.contents.full_names) & set(replayed.contents.full_names)
    expected, got = _partners(end, names), _partners(replayed, names)
    compared = set()
    for name in (name for name in expected if name in got):
        if (pair := (id(expected[name]), id(got[name]))) not in compared:
            compared.add(pair)
            a, b = (sorted(set(side[name]) - {name}) for side in (expected, got))
            if a != b:
                first, second = (
                    ", ".join(map(end.contents.shown, n[:3])) or "nothing" for n in (a, b)
                )
                detail = f"points at the same as {first}, against {second}"
                yield Difference(end, end.contents.shown(name), "aliasing", detail)
    unused = [
        e
        for e in end.entries[0]
        if e.get("role") == "pointer" and replayed.contents.find(e["name"].lstrip(":")) is None
    ]
    before = {e["name"]: e.get("address") for line in start.entries for e in line} if unused else {}
    for entry in unused:
        if before.get(entry["name"]) not in (None, entry["address"]):
            shown = end.contents.shown(entry["name"].lstrip(":"))
            yield Difference(end, shown, "aliasing", "the routine no longer points it elsewhere")


def may_be_unset(start: Savepoint, end: Savepoint, found: list[Difference]) -> bool:
    """Whether any difference is in memory that the routine obtained itself."""
    before = {entry["name"]: entry.get("address") for line in start.entries for entry in line}
    fresh = {
        end.contents.shown(entry["name"].lstrip(":"))
        for entry in end.entries[0]
        if before.get(entry["name"]) != entry.get("address")
    }
    return any(
        each.field in fresh if each.kind == "values" else each.kind in _OF_POINTERS
        for each in found
    )
