"""Compares two captures: pairs their savepoints, then their fields."""

import fnmatch
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fortap.errors import FortapError, suggestion
from fortap.store.capture import Store
from fortap.store.compare import Tolerance, compare
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint


@dataclass(frozen=True)
class Difference:
    savepoint: Savepoint
    field: str | None
    kind: str  # "savepoint", "meta", "missing", "type", "shape", "bounds" or "values"
    detail: str = ""
    count: int = 0
    total: int = 0
    unset: int = 0  # of `count`, those that may never have been set
    index: tuple[int, ...] = ()
    values: tuple[Any, Any] = (None, None)
    error: Any = None


@dataclass
class Report:
    differences: list[Difference] = field(default_factory=list)
    savepoints: int = 0  # that both have
    fields: int = 0  # whose data was compared
    discounted: int = 0  # elements that neither run set
    uncompared: dict[str, str] = field(default_factory=dict)  # left out of both, and why

    @property
    def equal(self) -> bool:
        return not self.differences and self.fields > 0


@dataclass(frozen=True)
class Options:
    #: For "atol", "rtol" and "ulp": the value for each field or pattern; "" is for all reals.
    tolerances: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    pair_by: Sequence[str] = ()
    ignore_unset: bool = False

    def tolerance(self, record: Record) -> Tolerance:
        limits: dict[str, Any] = {}
        for kind, values in self.tolerances.items():
            if "" in values and record.type.startswith(("real", "complex")):
                limits[kind] = values[""]
            for pattern, value in values.items():
                if fnmatch.fnmatchcase(record.name.lower(), pattern):
                    limits[kind] = value
        return Tolerance(**limits)


def _pairs(
    a: Store, b: Store, keys: Sequence[str]
) -> Iterator[tuple[Savepoint | None, Savepoint | None]]:
    def identity(savepoint: Savepoint) -> tuple[object, ...]:
        meta = (repr(savepoint.meta.get(key)) for key in keys or ("call", "jg"))
        return (savepoint.rank, savepoint.name, *meta)

    waiting: dict[tuple[object, ...], list[int]] = {}
    for position in reversed(range(len(b.savepoints))):
        waiting.setdefault(identity(b.savepoints[position]), []).append(position)
    for savepoint in a.savepoints:
        partners = waiting.get(identity(savepoint))
        yield savepoint, b.savepoints[partners.pop()] if partners else None
    for position in sorted(position for rest in waiting.values() for position in rest):
        yield None, b.savepoints[position]


class _Comparer:
    def __init__(self, options: Options) -> None:
        self.options, self.report = options, Report()
        self.entries: dict[tuple[int, int], tuple[Savepoint, Savepoint]] = {}
        self.calls_seen: Counter[tuple[object, ...]] = Counter()
        self.names: set[str] = set()

    def savepoints(self, a: Savepoint, b: Savepoint) -> Iterator[Difference]:
        self.report.savepoints += 1
        for key in {**a.meta, **b.meta}:
            x, y = (repr(side.meta[key]) if key in side.meta else "nothing" for side in (a, b))
            if x != y and not (key == "call" and self.options.pair_by):
                yield Difference(a, None, "meta", f"metadata {key} is {x} against {y}")
        entry = self.entries.pop((a.rank, a.pair), None)
        if entry and entry[1].pair != b.pair:
            entry = None
        if not entry and a.contents.hidden:
            self.entries[a.rank, a.pair] = a, b
        # An element that keeps its entry value may have been set to it again. If an earlier
        # call left it there, that call's savepoint shows any difference, provided we have it.
        self.calls_seen[series := (a.rank, a.name, a.meta.get("jg"))] += 1
        call = max(int(side.meta.get("call", 0)) for side in (a, b))
        discount = self.options.ignore_unset or call <= self.calls_seen[series]
        for name in dict.fromkeys([*a, *a.missing, *b, *b.missing]):
            self.names.add(name.lower())
            if name in a and name in b:
                yield from self.fields(a, b, name, entry, discount)
                continue
            x, y = ("data" if name in s else s.missing.get(name, "no such field") for s in (a, b))
            if x != y:
                yield Difference(a, name, "missing", f"{x} against {y}")
            elif x not in ("absent", "unallocated", "unassociated"):
                self.report.uncompared[name] = x

    def fields(
        self,
        a: Savepoint,
        b: Savepoint,
        name: str,
        entry: tuple[Savepoint, Savepoint] | None,
        discount: bool,
    ) -> Iterator[Difference]:
        x, y = a.record(name), b.record(name)
        self.report.fields += 1
        if x.type_name != y.type_name:
            yield Difference(a, name, "type", f"{x.type_name} against {y.type_name}")
            return
        if x.bounds != y.bounds:
            kind = "shape" if x.shape != y.shape else "bounds"
            first, second = (record.bounds_text or "scalar" for record in (x, y))
            yield Difference(a, name, kind, f"{kind} {first} against {second}")
        if x.shape != y.shape:
            return
        hidden = [side.contents.hidden.get(name) for side in entry or ()]
        fitting = [r for r in hidden if r and (r.shape, r.size) == (x.shape, x.size)]
        on_entry = (fitting[0], fitting[1]) if len(fitting) == 2 else None
        found = compare((x, y), self.options.tolerance(x), on_entry, discount)
        self.report.discounted += found.unset if discount else 0
        if found.differing:
            yield Difference(
                a,
                name,
                "values",
                count=found.differing,
                total=math.prod(x.shape),
                unset=0 if discount else found.unset,
                index=x.fortran_index(found.worst),
                values=found.values,
                error=found.error if x.type.startswith(("real", "complex", "integer")) else None,
            )


def diff(a: Store, b: Store, options: Options) -> Report:
    """Differences come in the order in which `a` was written."""
    for key in options.pair_by:
        if not any(key in savepoint.meta for savepoint in a.savepoints):
            known = {key for savepoint in a.savepoints for key in savepoint.meta}
            raise FortapError(f"no savepoint has the metadata {key}", suggestion(key, known, 0))
    comparer = _Comparer(options)
    differences = comparer.report.differences
    for first, second in _pairs(a, b, options.pair_by):
        if first and second:
            differences += comparer.savepoints(first, second)
        elif only := first or second:
            where = a.path if first else b.path
            differences.append(Difference(only, None, "savepoint", f"only in {where}"))
    for pattern in {pattern for values in options.tolerances.values() for pattern in values}:
        if pattern and comparer.names and not fnmatch.filter(comparer.names, pattern):
            cause = f"a tolerance is for {pattern}, but no field has that name"
            raise FortapError(cause, suggestion(pattern, comparer.names, 0))
    return comparer.report
