"""Checks a Python port against the captured calls of a stencil or a routine."""

import os
from collections.abc import Callable
from typing import Any

from fortap.errors import Location, suggestion
from fortap.store.capture import Store
from fortap.store.meta import MetaValue
from fortap.store.opening import load_store
from fortap.store.savepoint import Savepoint
from fortap.testing.call import Call, NothingChanged
from fortap.testing.effects import Series
from fortap.testing.failures import CannotTell, Mismatch

__all__ = ["Call", "CannotTell", "Mismatch", "calls", "check", "parametrize"]

Capture = Store | str | os.PathLike[str]
_ENDS = {"start": "end", "in": "out"}


def calls(
    capture: Capture, name: str, /, *, incomplete: bool = False, **meta: MetaValue
) -> list[Call]:
    """Every captured call whose metadata fits; of a stencil, from every place that it stands in.

    With `incomplete`, the capture may lack calls, and those that have no end are left out.
    """
    store = capture if isinstance(capture, Store) else load_store(os.fspath(capture))
    if store.problems and not incomplete:
        cause = f"the capture is incomplete: {'; '.join(store.problems)}"
        raise CannotTell(cause, "Capture again, or give incomplete=True to check what is left.")
    every: list[Call] = []
    waiting: dict[tuple[object, ...], int] = {}
    known, series = set(), Series()
    for point in store.savepoints:
        label, _, side = point.name.rpartition("_")
        key = point.index, label, point.pair if point.index.routines else 0
        if side in _ENDS:
            known |= (names := {label.lower(), point.site.get("stencil", label).lower()})
            if name.lower() in names:
                waiting[key] = len(every)
                every.append(Call(point, None, series))
        elif side in _ENDS.values() and key in waiting:
            at = waiting.pop(key)
            every[at] = Call(every[at].start, point, series)
            series.pairs.append((every[at].start, point))
    found = [call for call in every if _fits(call.start, meta) and (call.end or not incomplete)]
    if not found:  # no cases at all would pass
        remedy = (
            "`fortap ls --short` lists the calls."
            if name.lower() in known
            else suggestion(name, known, 0)
        )
        raise CannotTell(f"no captured call of {name} fits", remedy, Location(store.path))
    return found


def _fits(point: Savepoint, meta: dict[str, MetaValue]) -> bool:
    known = {"rank": point.rank, **point.meta}
    return all(known.get(key) == value for key, value in meta.items())


def parametrize(
    capture: Capture, name: str, /, *, incomplete: bool = False, **meta: MetaValue
) -> Any:
    """A decorator that makes a pytest case, with the argument `call`, of each call."""
    import pytest

    found = calls(capture, name, incomplete=incomplete, **meta)
    return pytest.mark.parametrize("call", found, ids=str)


def check(
    capture: Capture,
    name: str,
    port: Callable[..., Any],
    /,
    *,
    incomplete: bool = False,
    **options: Any,
) -> int:
    """`Call.check` for every call; a Mismatch in any comes first. Returns how many there were."""
    __tracebackhide__ = True
    found = calls(capture, name, incomplete=incomplete)
    doubt: CannotTell | None = None
    for call in found:
        try:
            call.check(port, **options)
        except NothingChanged as error:
            if call.series.changed.isdisjoint(error.fields):
                doubt = doubt or error
        except CannotTell as error:
            doubt = doubt or error
    if doubt:
        raise doubt
    return len(found)
