"""Compares two captures: pairs their savepoints, then their fields."""

import fnmatch
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fortap.compare.values import Tolerance, compare
from fortap.errors import FortapError, suggestion
from fortap.progress import Advance
from fortap.store.capture import Store
from fortap.store.contents import NO_STORAGE, Found, Structure
from fortap.store.forms import for_serialbox
from fortap.store.record import Record, spelled
from fortap.store.savepoint import Savepoint

_GROUPS = 32  # that a long series is shared out in


@dataclass(frozen=True)
class Difference:
    savepoint: Savepoint
    field: str | None
    kind: str  # "savepoint", "meta", "missing", "type", "shape", "bounds", "values", "aliasing"
    detail: str = ""
    count: int = 0
    total: int = 0
    unset: int = 0  # of `count`, those that may never have been set
    index: tuple[int, ...] = ()
    values: tuple[Any, Any] = (None, None)
    error: Any = None
    partner: Savepoint | None = None  # in the second capture

    @property
    def message(self) -> str:
        if self.kind != "values":
            return f"{self.field}: {self.detail}" if self.field else self.detail
        a, b = (
            repr(v.tolist().rstrip())
            if getattr(v, "dtype", "") and v.dtype.kind in "SU"
            else str(v)
            for v in self.values
        )
        values = f"{a} against {b}" + ("" if self.error is None else f" (off by {self.error:.3g})")
        if not self.index:
            return f"{self.field}: {values}"
        element = f"{self.field}({','.join(map(str, self.index))})"
        return f"{self.field}: {self.count} of {self.total} differ; worst {element}: {values}"


@dataclass
class Report:
    differences: list[Difference] = field(default_factory=list)
    savepoints: int = 0  # that both have
    fields: int = 0  # whose data was compared
    discounted: int = 0  # elements that neither run set
    unset_bytes: dict[str, int] = field(default_factory=dict)  # the same, by field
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
    ignore: Sequence[str] = ()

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

    def whole_identity(savepoint: Savepoint) -> tuple[object, ...]:
        return savepoint.rank, savepoint.name, *sorted(map(repr, savepoint.meta.items()))

    # A program's own savepoints have no call to go by. Those with equal metadata pair first.
    by_calls = keys or any(index.routines for index in (*a.indexes, *b.indexes))
    partners: dict[int, int] = {}
    unpaired = set(range(len(b.savepoints)))
    for key in [identity] if by_calls else [whole_identity, identity]:
        waiting: dict[tuple[object, ...], list[int]] = {}
        for position in sorted(unpaired, reverse=True):
            waiting.setdefault(key(b.savepoints[position]), []).append(position)
        for position in range(len(a.savepoints)) if waiting else ():
            if position not in partners and (found := waiting.get(key(a.savepoints[position]))):
                partners[position] = found.pop()
                unpaired.remove(partners[position])
    for position, savepoint in enumerate(a.savepoints):
        yield savepoint, b.savepoints[partners[position]] if position in partners else None
    for position in sorted(unpaired):
        yield None, b.savepoints[position]


class Comparer:
    def __init__(self, options: Options) -> None:
        self.options, self.report = options, Report()
        self.entries: dict[tuple[int, int], tuple[Savepoint, Savepoint]] = {}
        self.calls_seen: Counter[tuple[object, ...]] = Counter()
        self.names: set[str] = set()
        self.written: set[tuple[int, str, str]] = set()

    def savepoints(self, a: Savepoint, b: Savepoint) -> Iterator[Difference]:
        self.report.savepoints += 1
        for key in {**a.meta, **b.meta}:
            one, other = (repr(s.meta[key]) if key in s.meta else "nothing" for s in (a, b))
            if one != other and not (key == "call" and self.options.pair_by):
                yield Difference(a, None, "meta", f"metadata {key} is {one} against {other}")
        entry = self.entries.pop((a.rank, a.pair), None)
        if entry and entry[1].pair != b.pair:
            entry = None
        if not entry and a.contents.hidden:
            self.entries[a.rank, a.pair] = a, b
        # An element that keeps its entry value may have been set to it again. If an earlier
        # call left it there, that call's savepoint shows any difference, provided we have it.
        self.calls_seen[series := (a.rank, a.name, a.meta.get("jg"))] += 1
        call = max(n if isinstance(n := side.meta.get("call"), int) else 0 for side in (a, b))
        discount = self.options.ignore_unset or call <= self.calls_seen[series]
        for name in dict.fromkeys([*a.contents.full_names, *b.contents.full_names]):
            x, y = a.contents.find(name), b.contents.find(name)
            on_entry = _on_entry(entry, x, y)
            shown = (a if x else b).contents.shown(name)
            yield from (
                replace(d, partner=b) for d in self.fields(a, shown, x, y, on_entry, discount)
            )

    def fields(
        self,
        at: Savepoint,
        name: str,
        x: Found,
        y: Found,
        on_entry: tuple[Record, Record] | None = None,
        discount: bool = False,
        fill: int | None = None,
    ) -> Iterator[Difference]:
        self.names.add(name.lower())
        if any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in self.options.ignore):
            self.report.uncompared[name] = "ignored"
            return
        if not isinstance(x, Record | Structure) or not isinstance(y, Record | Structure):
            first, second = (_status(found) for found in (x, y))
            if first != second:
                yield Difference(at, name, "missing", f"{first} against {second}")
            elif first not in NO_STORAGE:
                self.report.uncompared[name] = first
            return
        self.report.fields += isinstance(x, Record)
        if isinstance(x, Record) and isinstance(y, Record) and x.file.is_plain != y.file.is_plain:
            x, y = (side if side.file.is_plain else for_serialbox(side) for side in (x, y))
        is_empty = isinstance(x, Structure) and any(low > high for low, high in x.bounds)
        if x.type_name != y.type_name and not is_empty:
            yield Difference(at, name, "type", f"{x.type_name} against {y.type_name}")
            return
        if x.bounds != y.bounds:
            kind = "shape" if x.shape != y.shape else "bounds"
            first, second = (spelled(found.bounds) or "scalar" for found in (x, y))
            yield Difference(at, name, kind, f"{kind} {first} against {second}")
        if x.shape != y.shape or not isinstance(x, Record) or not isinstance(y, Record):
            return
        limit = self.options.tolerance(x)
        found = compare((x, y), limit, on_entry, discount, fill)
        if all(found.changed):
            self.written.add((at.rank, at.name, name))
        if on_entry and discount and found.unset and (at.rank, at.name, name) not in self.written:
            # Until both runs are seen to change it, either may have set what was there already.
            discount = self.options.ignore_unset
            found = found if discount else compare((x, y), limit, on_entry)
        if discount and found.unset:
            self.report.discounted += found.unset
            self.report.unset_bytes[name] = found.unset * x.size
        if found.differing:
            yield Difference(
                at,
                name,
                "values",
                count=found.differing,
                total=math.prod(x.shape),
                unset=0 if discount else found.unset,
                index=x.fortran_index(found.worst),
                values=found.values,
                error=found.error if x.type.startswith(("real", "complex", "integer")) else None,
            )

    def check_patterns_were_used(self) -> None:
        tolerated = (p for values in self.options.tolerances.values() for p in values)
        for pattern in (*tolerated, *self.options.ignore):
            if pattern and self.names and not fnmatch.filter(self.names, pattern):
                cause = f"an option is for {pattern}, but no field has that name"
                raise FortapError(cause, suggestion(pattern, self.names, 0))


def _status(found: Found) -> str:
    return found if isinstance(found, str) else "no such field" if found is None else "data"


def _on_entry(
    entry: tuple[Savepoint, Savepoint] | None, x: Found, y: Found
) -> tuple[Record, Record] | None:
    if not entry or not isinstance(x, Record) or not isinstance(y, Record):
        return None
    hidden = [side.contents.hidden.get(now.name) for side, now in zip(entry, (x, y), strict=True)]
    fitting = [r for r in hidden if r and (r.shape, r.size) == (x.shape, x.size)]
    return (fitting[0], fitting[1]) if len(fitting) == 2 else None


Pair = tuple[Savepoint, Savepoint]


class Part(NamedTuple):
    """The result of comparing some pairs."""

    differences: list[list[Difference]]  # of each
    report: Report
    names: set[str]


def compare_pairs(pairs: Sequence[Pair], options: Options) -> Part:
    comparer = Comparer(options)
    return Part(
        [list(comparer.savepoints(*pair)) for pair in pairs], comparer.report, comparer.names
    )


def _independent(pairs: Sequence[Pair]) -> list[list[int]]:
    """Groups of positions. Only what a routine left unset ties its calls on one rank together."""
    series: dict[tuple[int, str], list[int]] = {}
    for position, (savepoint, _) in enumerate(pairs):
        series.setdefault((savepoint.rank, savepoint.name.rpartition("_")[0]), []).append(position)
    groups = []
    for positions in series.values():
        is_tied = any(pairs[position][0].has_hidden for position in positions)
        step = len(positions) if is_tied else max(len(positions) // _GROUPS, 1)
        groups += [positions[at : at + step] for at in range(0, len(positions), step)]
    return groups


def diff(
    a: Store,
    b: Store,
    options: Options,
    spread: Callable[[list[list[Pair]], Options], list[Part]] | None = None,
    advance: Advance = lambda savepoints: None,
) -> Report:
    """Differences come in the order of `a`. `spread` compares groups of pairs elsewhere."""
    for key in options.pair_by:
        if not any(key in savepoint.meta for savepoint in a.savepoints):
            known = {key for savepoint in a.savepoints for key in savepoint.meta}
            raise FortapError(f"no savepoint has the metadata {key}", suggestion(key, known, 0))
    whole, everything = Comparer(options), _pairs(a, b, options.pair_by)
    found: dict[int, list[Difference]] = {}
    if spread:
        everything = iter(listed := list(everything))
        found = _spread([(x, y) for x, y in listed if x and y], spread, whole)
    numbers = itertools.count()
    for first, second in everything:
        advance(bool(first))
        if first and second:
            whole.report.differences += (
                found[next(numbers)] if spread else whole.savepoints(first, second)
            )
        elif only := first or second:
            where = a.path if first else b.path
            whole.report.differences.append(Difference(only, None, "savepoint", f"only in {where}"))
    whole.check_patterns_were_used()
    return whole.report


def _spread(
    pairs: list[Pair], spread: Callable[[list[list[Pair]], Options], list[Part]], whole: Comparer
) -> dict[int, list[Difference]]:
    groups, found, total = _independent(pairs), dict[int, list[Difference]](), whole.report
    parts = spread([[pairs[at] for at in group] for group in groups], whole.options)
    for group, (differences, report, names) in zip(groups, parts, strict=True):
        found |= dict(zip(group, differences, strict=True))
        whole.names |= names
        total.savepoints += report.savepoints
        total.fields += report.fields
        total.discounted += report.discounted
        total.uncompared |= report.uncompared
    return found
