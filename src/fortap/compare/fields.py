"""Compares the fields of two savepoints, one at a time."""

import fnmatch
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fortap.compare.report import Difference, Report
from fortap.compare.values import Tolerance, compare, differing, no_elements
from fortap.errors import FortapError, counted, suggestion
from fortap.store.contents import NO_STORAGE, STEP, Found, Structure
from fortap.store.forms import for_serialbox
from fortap.store.record import Record, spelled
from fortap.store.savepoint import Savepoint
from fortap.store.values import Array

WILD = "unreadable"  # why a pointer that was never set has no data
FORMER = "@former"  # after a pointer's name: its target on entry, once it points elsewhere


@dataclass(frozen=True)
class Options:
    #: For "atol", "rtol" and "ulp": the value for each field or pattern; "" is for all reals.
    tolerances: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    pair_by: Sequence[str] = ()
    ignore_unset: bool = False
    ignore: Sequence[str] = ()
    ignore_output: bool = False

    def ignores(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in self.ignore)

    def check_patterns(self, names: Collection[str]) -> None:
        tolerated = (pattern for values in self.tolerances.values() for pattern in values)
        for pattern in (*tolerated, *self.ignore):
            if pattern and names and not fnmatch.filter(names, pattern):
                cause = f"an option is for {pattern}, but no field has that name"
                raise FortapError(cause, suggestion(pattern, names, 0))

    def tolerance(self, record: Record) -> Tolerance:
        limits: dict[str, Any] = {}
        for kind, values in self.tolerances.items():
            if "" in values and record.type.startswith(("real", "complex")):
                limits[kind] = values[""]
            for pattern, value in values.items():
                if fnmatch.fnmatchcase(record.name.lower(), pattern):
                    limits[kind] = value
        return Tolerance(**limits)


def is_through(name: str, pointers: Collection[str]) -> bool:
    return bool(pointers) and (
        name in pointers or any(name[: step.start()] in pointers for step in STEP.finditer(name))
    )


def on_entry(start: Savepoint, name: str) -> Found:
    """What a field of a call's end held at its start, even if it is intent(out)."""
    contents, name = start.contents, name.replace(FORMER, "")
    return contents.hidden.get(contents.shown(name)) or contents.find(name)


def changed(before: Found, after: Record) -> Array:
    """Marks the elements that differ; all, if they cannot be paired."""
    if not isinstance(before, Record) or not are_alike(before, after):
        return ~no_elements(after)
    is_same = before.crc == after.crc is not None or not after.nbytes
    return no_elements(after) if is_same else differing(before, after)


def are_alike(a: Found, b: Found) -> bool:
    """Both have data, and their elements can be paired."""
    return (
        isinstance(a, Record)
        and isinstance(b, Record)
        and (a.type, a.size, a.shape) == (b.type, b.size, b.shape)
    )


def _status(found: Found) -> str:
    return found if isinstance(found, str) else "no such field" if found is None else "data"


@dataclass
class Comparer:
    """Adds what it finds to the report: as a doubt if it is given a reason for one."""

    options: Options
    at: Savepoint
    partner: Savepoint | None = None
    report: Report = field(default_factory=Report)
    by_value: Collection[str] = ()  # at the end of a call, its own copies of those arguments

    def add(self, name: str | None, kind: str, detail: str, reason: str = "", **more: Any) -> None:
        found = Difference(self.at, name, kind, detail, partner=self.partner, reason=reason, **more)
        (self.report.doubts if reason else self.report.differences).append(found)

    def wants(self, name: str) -> bool:
        self.report.names.add(name.lower())
        if is_ignored := self.options.ignores(name):
            self.report.uncompared[name] = "ignored"
        return not is_ignored and name not in self.by_value

    def layouts(
        self, name: str, x: Found, y: Found, reason: str = ""
    ) -> tuple[Record, Record] | None:
        """Compares all but the values. Gives the records, if their elements can be paired."""
        if not isinstance(x, Record | Structure) or not isinstance(y, Record | Structure):
            first, second = _status(x), _status(y)
            if first != second:
                self.add(name, "missing", f"{first} against {second}", reason)
            elif first in NO_STORAGE:
                self.report.states += 1
            else:
                self.report.uncompared[name] = first
            return None
        self.report.fields += isinstance(x, Record)
        if isinstance(x, Record) and isinstance(y, Record) and x.file.is_plain != y.file.is_plain:
            x, y = (side if side.file.is_plain else for_serialbox(side) for side in (x, y))
        is_empty = isinstance(x, Structure) and any(low > high for low, high in x.bounds)
        if x.type_name != y.type_name and not is_empty:
            self.add(name, "type", f"{x.type_name} against {y.type_name}", reason)
            return None
        self.report.states += isinstance(x, Structure) and bool(x.bounds)
        # The bounds of a plain dummy are the routine's own affair.
        is_dummy = self.at.contents.entries.get(name, {}).get("role") == "argument"
        if x.shape != y.shape if is_dummy else x.bounds != y.bounds:
            kind = "shape" if x.shape != y.shape else "bounds"
            first, second = (spelled(found.bounds) or "scalar" for found in (x, y))
            self.add(name, kind, f"{kind} {first} against {second}", reason)
        if x.shape != y.shape or not isinstance(x, Record) or not isinstance(y, Record):
            return None
        return x, y

    def values(
        self, name: str, pair: tuple[Record, Record], among: Array | None = None, reason: str = ""
    ) -> bool:
        """True if any of those elements differ."""
        if among is not None and not among.any():
            return False
        x = pair[0]
        found = compare(pair, self.options.tolerance(x), among)
        if found.differing:
            self.add(
                name,
                "values",
                "",
                reason,
                count=found.differing,
                total=math.prod(x.shape),
                index=x.fortran_index(found.worst),
                values=found.values,
                error=found.error if x.type.startswith(("real", "complex", "integer")) else None,
            )
        return bool(found.differing)

    def unset(self, name: str, record: Record, among: Array, what: str, reason: str = "") -> None:
        """For elements that are in question whatever values they happen to hold."""
        if count := int(np.count_nonzero(among)):
            index = record.fortran_index(int(np.argmax(among)))
            first = f", first {name}({','.join(map(str, index))})" * bool(index)
            detail = f"{what} ({counted(count, 'element')} of {len(among):,}{first})"
            self.add(
                name,
                "unset",
                detail if index else what,
                reason,
                count=count,
                total=len(among),
                index=index,
            )

    def discount(self, among: Array) -> None:
        self.report.discounted += int(np.count_nonzero(among))
