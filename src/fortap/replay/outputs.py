"""Pairs what a replay gave with the end of the captured call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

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


def start_of(entry: dict[str, Any]) -> tuple[object, ...] | None:
    """Equal for fields that start at one place. None if a replay cannot make it share memory."""
    if not entry.get("size") or not all(entry["shape"]) or "apart" in entry:
        return None
    return entry["address"], entry.get("type") or entry["object"]


def _partners(savepoint: Savepoint, names: set[str]) -> dict[str, list[str]]:
    """For each pointer, all that starts at the same place."""
    places: dict[tuple[object, ...], list[str]] = {}
    partners = {}
    for entry in savepoint.entries[0]:
        name = entry["name"].lstrip(":")
        if name in names and (place := start_of(entry)):
            together = places.setdefault(place, [])
            together.append(name)
            if entry.get("role") == "pointer":
                partners[name] = together
    return partners


def aliasing(start: Savepoint, end: Savepoint, replayed: Savepoint) -> Iterator[tuple[str, str]]:
    """Equal values can hide a pointer that now points elsewhere. Gives names and details."""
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
                yield end.contents.shown(name), detail
    unused = [
        e
        for e in end.entries[0]
        if e.get("role") == "pointer" and replayed.contents.find(e["name"].lstrip(":")) is None
    ]
    before = {e["name"]: e.get("address") for line in start.entries for e in line} if unused else {}
    for entry in unused:
        if before.get(entry["name"]) not in (None, entry["address"]):
            shown = end.contents.shown(entry["name"].lstrip(":"))
            yield shown, "the routine no longer points it elsewhere"
