"""Equal values can hide a pointer that now points elsewhere."""

from collections.abc import Iterator
from typing import Any

from fortap.store.savepoint import Savepoint


def start_of(entry: dict[str, Any]) -> tuple[object, ...] | None:
    """Equal for fields that start at one place. None if a replay cannot make it share memory."""
    if (
        not entry.get("size")
        or not all(entry["shape"])
        or "apart" in entry
        or "address" not in entry
    ):
        return None
    return entry["address"], entry.get("type") or entry["object"]


def _partners(savepoint: Savepoint) -> dict[str, set[str]]:
    """For each pointer, all that starts at the same place."""
    places: dict[tuple[object, ...], set[str]] = {}
    partners = {}
    for entry in savepoint.entries[0]:
        if place := start_of(entry):
            places.setdefault(place, set()).add(name := entry["name"].lstrip(":"))
            if entry.get("role") == "pointer":
                partners[name] = places[place]
    return partners


def aliasing(start: Savepoint, end: Savepoint, other: Savepoint) -> Iterator[tuple[str, str]]:
    """The names of the pointers that point elsewhere in `other`, and what to say of each."""
    if not (expected := _partners(end)):
        return
    got, shown = _partners(other), end.contents.shown
    names = set(end.contents.full_names) & set(other.contents.full_names)
    before = {e["name"].lstrip(":"): e.get("address") for line in start.entries for e in line}
    reachable, compared = {None, *map(before.get, names)}, set()
    for name, partners in expected.items():
        if name not in got:
            now = end.contents.entries[shown(name)]["address"]
            if other.contents.find(name) is None and before.get(name) not in (None, now):
                yield shown(name), "the routine no longer points it elsewhere"
        elif (pair := (id(partners), id(got[name]))) not in compared:
            compared.add(pair)
            # The other code cannot point at data that it has no name for.
            lost = {each for each in partners - names if before.get(each) not in reachable}
            a, b = sorted((partners & names | lost) - {name}), sorted((got[name] & names) - {name})
            if a != b:
                first, second = (", ".join(map(shown, n[:3])) or "nothing" for n in (a, b))
                yield shown(name), f"points at the same as {first}, against {second}"
