"""Which fields of a captured call are its outputs, and which it does not read."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from fortap.compare.fields import FORMER, is_through
from fortap.compare.report import Difference
from fortap.compare.survey import Place, survey_of
from fortap.store.contents import NO_STORAGE, STEP
from fortap.store.index import decoded
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.values import Array
from fortap.store.writes import dummies_with, knows_writes, may_write
from fortap.testing.fields import AXES, Field, is_changed, window_of

_PLACE = ("address", "strides", "shape", "type", "crc")


def path_to(name: str) -> list[str]:
    """The objects that hold a field, and the field itself."""
    return [*(name[: step.start()] for step in STEP.finditer(name)), name]


def _results(start: Savepoint, end: Savepoint) -> dict[str, Record]:
    """Without the modes that the call changed, such as rounding, and pointers' former targets."""
    records = (each for each in end.contents.records.items() if FORMER not in each[0])
    records = (each for each in records if each[0] not in dummies_with(start.site, "value"))
    return {n: record for n, record in records if not n.endswith("@exit") or n == "return@exit"}


def _changed(start: Savepoint, end: Savepoint) -> set[str]:
    before = start.contents.hidden | start.contents.records
    return {name for name, now in _results(start, end).items() if is_changed(before.get(name), now)}


def _entries(point: Savepoint) -> dict[str, dict[str, Any]]:
    """As stored. An archive that fortap did not write has nothing but records."""
    entries = (entry for line in point.entries for entry in line)
    stored = {point.contents.shown(decoded(e["name"]).lstrip(":")): e for e in entries}
    return stored | {name: {"name": name} for name in point if name not in stored}


class Series:
    """All captured calls of one routine or stencil."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Savepoint, Savepoint]] = []

    @cached_property
    def changed(self) -> set[str]:
        """The fields that any of them changed."""
        return {name for pair in self.pairs for name in _changed(*pair)}


class Effects:
    def __init__(self, start: Savepoint, end: Savepoint, series: Series) -> None:
        self.start, self.end, self.series = start, end, series
        self.meta: dict[str, Any] = start.meta | end.meta
        self.site = start.site
        self.is_stencil = "stencil" in self.site
        self.before = start.contents.hidden | start.contents.records
        self.after = _results(start, end)
        self.changed = _changed(start, end)
        self.survey = survey_of(end)
        self.can_be_surveyed = not self.survey and not self.is_stencil
        self._at_start, self._at_end = _entries(start), _entries(end)
        self.names = {*self._at_start, *self._at_end}

    def _is_pure(self, name: str) -> bool:
        """Whether a field of the end is intent(out), a result, or no input of a GT4Py program."""
        is_input = name in self.start.contents.records
        return not is_input and self.start.missing.keys().isdisjoint(path_to(name))

    def _is_output(self, name: str) -> bool:
        if name in self.changed or self._is_pure(name) or may_write(self.site, name):
            return True
        return name in self.series.changed  # through another name

    def _is_dynamic(self, name: str) -> bool:
        roles = (self._at_end.get(each, {}).get("role") for each in path_to(name))
        return any(role in ("allocatable", "pointer") for role in roles)

    def _kinds(self, record: Record) -> list[str]:
        if record.name in self.after and (named := self.end.dims(record.name)):
            return [kind for _, kind in named]
        has_horizontal = any(key.startswith("horizontal_") for key in self.meta)
        return ["h", "v"] if has_horizontal or len(record.shape) > 1 else ["v"]

    def fields(self, kinds: Mapping[str, list[str]]) -> dict[str, Field]:
        """Those with data after the call. `kinds` has the axes that a GT4Py program gives them."""
        inputs = {n: r for n, r in self.start.contents.records.items() if self._stays(n)}
        survey, fields = self.survey, {}
        places = {name: self._places(record) for name, record in self.after.items()}
        # Some code does read what its intent(out) data held. Then the port may, too.
        reads_entry = any(each is not None and Place.FROM_ENTRY in each for each in places.values())
        for name, after in (inputs | self.after).items():
            if survey and is_through(name, survey.wild):
                continue
            is_pure = name in self.after and self._is_pure(name)
            axes = kinds.get(name, [])
            axes = axes if len(axes) == len(after.shape) else self._kinds(after)
            fields[name] = Field(
                self.before.get(name),
                after,
                is_output=name in self.after and self._is_output(name),
                is_pure=is_pure,
                is_unread=is_pure or (survey is not None and name in survey.overwritten),
                is_undefined=is_pure and not self.is_stencil and not reads_entry,
                is_dynamic=self._is_dynamic(name),
                window=window_of(after, axes, self.meta),
                places=places.get(name),
            )
        return fields

    def _places(self, record: Record) -> Array | None:
        survey, name = self.survey, record.name
        if not survey or name in survey.erratic:
            return None
        if name in self.start.contents.hidden and name not in survey.filled:
            return None
        return survey.places_in(record).reshape(record.shape, order="F")

    def _stays(self, name: str) -> bool:
        """Whether an input that the end does not show is still there, being intent(in)."""
        return not any(
            each in self.end.missing or (each in self._at_end and self._is_dynamic(each))
            for each in path_to(name)
        )

    def arguments(self, fields: Mapping[str, Field]) -> dict[str, Any]:
        """Fresh values for a port. What has no storage is None, unless it is a pure output."""
        values = {name: f.argument() for name, f in fields.items() if f.before or f.is_unread}
        values |= {name: self.start[name] for name in self.start if name not in values}
        for first, *others in self.sharing:
            values |= dict.fromkeys(others, values[first])
        filled = {each for name in values for each in path_to(name)}
        entries = {n: e for n, e in self._at_end.items() if self._is_pure(n)} | self._at_start
        empty = (name for name, entry in entries.items() if entry.get("missing") in NO_STORAGE)
        return values | {name: None for name in empty if name not in filled}

    @cached_property
    def sharing(self) -> list[list[str]]:
        """Groups of names for one piece of memory that the call changed."""
        groups: dict[str, list[str]] = {}
        for name in (name for name in self.start if name in self.changed):
            sides = self._at_start[name], self._at_end[name]
            if sides[0].get("address"):
                place = repr([side.get(key) for side in sides for key in _PLACE])
                groups.setdefault(place, []).append(name)
        return [names for names in groups.values() if len(names) > 1]

    @cached_property
    def orders(self) -> list[list[str]]:
        """The lists of outputs that a port may return in order; the first is the usual one."""
        listed = [
            n for n, e in self._at_end.items() if n in self.after or e.get("missing") == "absent"
        ]
        arguments = {name for name in listed if "::" not in self._at_end[name]["name"].lstrip(":")}
        certain = self.changed | set(filter(self._is_pure, listed))
        seen = certain | self.series.changed
        if knows_writes(self.site):
            usual = set(filter(self._is_output, listed))
        else:
            usual = seen if self.is_stencil and "dims" not in self.site else seen | arguments
        choices = (usual, seen, certain, certain | arguments, usual | arguments, set(listed))
        return [
            [name for name in names if name in chosen]
            for chosen in choices
            for names in (self.after, listed)
        ]

    def origins(self) -> dict[str, int]:
        """The Fortran index of position 0 along each axis, in the first output that has it."""
        records = (self.after[name] for name in reversed(self.orders[0] or list(self.after)))
        return {
            kind: low for r in records for kind, low in zip(self._kinds(r), r.lower, strict=False)
        }

    def without_storage(self) -> dict[str, str]:
        """What is not allocated or associated at the end, and which of the two."""
        wild = self.survey.wild if self.survey else ()
        missing = ((n, why) for n, why in self.end.missing.items() if n not in wild)
        return {name: why for name, why in missing if why in NO_STORAGE and why != "absent"}

    def idle_outputs(self) -> list[list[str]]:
        """Groups of unchanged fields. In each, the Fortran may have set the same values again."""
        if self.survey or any(
            self.meta.get(f"{axis}_lower", -math.inf) > self.meta.get(f"{axis}_upper", math.inf)
            for axis in AXES.values()
        ):
            return []
        idle = [name for name, r in self.after.items() if r.nbytes and name not in self.changed]
        idle = [name for name in idle if self._is_output(name) and not self._is_pure(name)]
        if knows_writes(self.site):
            return [[name] for name in idle]
        if outputs := [[name] for name in idle if name in self.series.changed]:
            return outputs
        shows_work = self.changed or any(map(self._is_pure, self.after))
        return [idle] if idle and not shows_work else []

    def unexpected_outputs(self) -> Iterator[Difference]:
        """An input of a GT4Py program may change only by being an output under another name."""
        places = {name: entry.get("address") or 0 for name, entry in self._at_end.items()}
        outputs = [(places[name], record.nbytes) for name, record in self.after.items()]
        for name, after in self.end.contents.hidden.items():
            start = places[name]
            is_shared = any(at < start + after.nbytes and start < at + size for at, size in outputs)
            if name in self.start and not is_shared and self.start.raw(name) != after.read():
                detail = "the Fortran changes it, but it is no output of the GT4Py program"
                yield Difference(self.end, name, "missing", detail)
