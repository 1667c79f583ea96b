"""Compares two savepoints: their metadata, and the fields that they have."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from fortap.compare.fields import (
    WILD,
    Comparer,
    Options,
    is_through,
)
from fortap.compare.report import Report
from fortap.compare.survey import survey_of
from fortap.store.contents import Found, Structure
from fortap.store.index import DamagedStoreError
from fortap.store.origin import have_same_code
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

Pair = tuple[Savepoint, Savepoint]
#: For a field that one savepoint lacks: what to compare, if anything.
Finder = Callable[[str, Found, Found], tuple[Found, Found] | None]


@contextlib.contextmanager
def despite_damage(comparer: Comparer, name: str | None = None) -> Iterator[None]:
    """Damage spoils only the field or the savepoint that it is in."""
    try:
        yield
    except DamagedStoreError as error:
        comparer.add(name, "damaged", error.cause, "restore the file, or capture again")
        comparer.report.damage.append(error)


def comparer_for(pair: Pair, options: Options) -> Comparer:
    a, b = pair
    comparer = Comparer(options, a, b, Report(savepoints=1))
    for key in () if a.problems or b.problems else {**a.meta, **b.meta}:
        one, other = (repr(s.meta[key]) if key in s.meta else "nothing" for s in pair)
        if one != other and not (key == "call" and options.pair_by):
            comparer.add(None, "meta", f"metadata {key} is {one} against {other}")
    return comparer


def paired_records(
    comparer: Comparer, pair: Pair, find: Finder | None = None
) -> Iterator[tuple[str, tuple[Record, Record]]]:
    """Compares all but the values, and gives the fields whose elements can be paired."""
    with despite_damage(comparer):
        a, b = (side.contents for side in pair)
        wild = {name for side in (a, b) for name, why in side.missing.items() if why == WILD}
        known_set = functools.cache(lambda: _known_set(pair, wild))
        for full_name in dict.fromkeys([*a.full_names, *b.full_names]):
            x, y = a.find(full_name), b.find(full_name)
            name = (a if x else b).shown(full_name)
            if not comparer.wants(name):
                continue
            if find and (x is None or y is None):
                if not (found := find(full_name, x, y)):
                    comparer.report.uncompared[name] = "only one version of the code uses it"
                    continue
                x, y = found
            reason = "a pointer that was never set may hold anything"
            if name in wild:
                is_certain = y == WILD and x != WILD and not comparer.at.is_start
                is_empty = not any(isinstance(side, Record) and side.nbytes for side in (x, y))
                if is_certain or not (is_empty or comparer.options.ignore_unset):
                    is_certain = is_certain and name in known_set()
                    comparer.layouts(name, x, y, "" if is_certain else reason)
            elif a.entries.get(name, {}).get("role") == "pointer" and _are_empty(x, y):
                comparer.layouts(name, x, y, reason)
            elif not is_through(name, wild) and (records := comparer.layouts(name, x, y)):
                yield name, records


def _are_empty(*sides: Found) -> bool:
    return all(isinstance(side, Record | Structure) and 0 in side.shape for side in sides)


def _known_set(ends: Pair, pointers: set[str]) -> set[str]:
    """Those that the first run sets, if the second has other code."""
    survey = None if have_same_code(*(side.index for side in ends)) else survey_of(ends[0])
    return pointers - survey.wild if survey else set()


def compare_pair(pair: Pair, options: Options, reason: str = "") -> Report:
    """Every value counts, as in savepoints that the program wrote itself."""
    comparer = comparer_for(pair, options)
    for name, records in paired_records(comparer, pair):
        with despite_damage(comparer, name):
            comparer.values(name, records, reason=reason)
    return comparer.report
