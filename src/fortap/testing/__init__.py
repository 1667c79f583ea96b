"""Checks a Python port against the captured calls of a stencil or a routine."""

import os
from collections.abc import Callable
from typing import Any

from fortap.errors import FortapError, Location, suggestion
from fortap.store.capture import Store
from fortap.store.meta import MetaValue
from fortap.store.opening import open_store
from fortap.store.savepoint import Savepoint
from fortap.testing.call import Call, Mismatch

__all__ = ["Call", "Mismatch", "calls", "check", "parametrize"]

Capture = Store | str | os.PathLike[str]
_ENDS = {"start": "end", "in": "out"}


def calls(capture: Capture, name: str, /, **meta: MetaValue) -> list[Call]:
    """Every captured call whose metadata fits; of a stencil, from every place that it stands in."""
    store = capture if isinstance(capture, Store) else open_store(capture)
    found: list[Call] = []
    waiting: dict[tuple[object, ...], int] = {}
    known = set()
    for point in store.savepoints:
        label, _, side = point.name.rpartition("_")
        key = point.index, label, point.pair if point.index.routines else 0
        if side in _ENDS:
            known |= (names := {label.lower(), point.site.get("stencil", label).lower()})
            if name.lower() in names and _fits(point, meta):
                waiting[key] = len(found)
                found.append(Call(point, None))
        elif side in _ENDS.values() and key in waiting:
            at = waiting.pop(key)
            found[at] = Call(found[at].start, point)
    if not found:  # no cases at all would pass
        remedy = (
            "`fortap ls --short` lists the calls."
            if name.lower() in known
            else suggestion(name, known, 0)
        )
        raise FortapError(f"no captured call of {name} fits", remedy, Location(store.path))
    return found


def _fits(point: Savepoint, meta: dict[str, MetaValue]) -> bool:
    known = {"rank": point.rank, **point.meta}
    return all(known.get(key) == value for key, value in meta.items())


def parametrize(capture: Capture, name: str, /, **meta: MetaValue) -> Any:
    """A decorator that makes a pytest case, with the argument `call`, of each call."""
    import pytest

    return pytest.mark.parametrize("call", calls(capture, name, **meta), ids=str)


def check(capture: Capture, name: str, port: Callable[..., Any], /, **options: Any) -> int:
    """`Call.check` for every call. Returns how many there were."""
    __tracebackhide__ = True
    found = calls(capture, name)
    for call in found:
        call.check(port, **options)
    return len(found)
