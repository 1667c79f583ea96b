"""From a pair of directives to a region of the plan."""

import bisect
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from fortap.capture.frontends.stencil.directives import (
    Directive,
    Item,
    error_at,
    read_directives,
    stencil_pairs,
)
from fortap.capture.frontends.stencil.programs import Programs
from fortap.capture.frontends.stencil.values import Values, variables_in
from fortap.capture.plan import Expression, Guard, LeftOut, Region, Savepoint, Test, Value, leaves
from fortap.capture.plan import Item as PlanItem
from fortap.errors import FortapError, suggestion
from fortap.model.expressions import names_in
from fortap.model.routine import Routine
from fortap.model.scope import Scope
from fortap.model.symbols import INTRINSIC_TYPES
from fortap.model.types import Types
from fortap.rewrite.spans import Span, Surroundings
from fortap.settings import Scoped, Settings, names_routine
from fortap.signatures import Parameter
from fortap.source.file import SourceFile
from fortap.source.search import may_have_stencils
from fortap.source.spelling import NAME
from fortap.source.text import as_source, read_text

_FOR_INTEGRATION = ("name", "accpresent", "mergecopy", "copies", "optional_module")
_METADATA = re.compile(r"(?:horizontal|vertical)_(?:lower|upper)$|(.+)_(?:abs|rel)_tol$")
_DOMAIN = re.compile(r"(?:horizontal|vertical)_(?:start|end)$")
_START = re.compile(
    r"\$dsl\s+start\s+(?:fused\s+)?stencil\s*\((?:[^\n]*?|[^\n]*&\s*!\$dsl[^\n]*?)\bname\s*=\s*(\w+)"
)
_CHANGES = re.compile(rf"(?:^|\)|\bdo\s+\d*)\s*({NAME})\s*(?:[(%].*)?=(?!=)")
_PLAIN = re.compile(
    rf"(?:{NAME}|\d+)(?:%{NAME}|\((?:(?:{NAME}|\d+|:),)*(?:{NAME}|\d+|:)\))*$", re.I
)


class Stencil(NamedTuple):
    name: str  # as the directive gives it
    scope: Scope
    region: Region
    span: Span
    dims: str  # "field:Cell/h:K/v,..." from its GT4Py program


def applies(entry: Scoped, stencil: str, scope: Scope) -> bool:
    return entry.routine in ("", stencil.lower()) or names_routine(entry.routine, scope.name)


def stencil_warnings(stencils: Sequence[Stencil]) -> list[str]:
    return [
        f"warning: {stencil.name} ({stencil.region.where}): {note}"
        for stencil in stencils
        for left_out in [
            dict.fromkeys(
                i
                for i, _ in leaves(stencil.region.start.contents + stencil.region.end.contents)
                if isinstance(i, LeftOut)
            )
        ]
        for note in (
            *(f"{item.name} is left out ({item.reason})" for item in left_out),
            *stencil.region.notes,
        )
    ]


def all_stencils(types: Types, settings: Settings) -> list[Stencil]:
    planner, program = Planner(types, settings), types.program
    paths = (s.path for s in program.index if may_have_stencils(s.path, program.flags))
    stencils = [stencil for path in paths for stencil in planner.stencils_in(path)]
    if not stencils and not settings.names_routines:
        raise FortapError(
            "no source has a !$DSL START STENCIL", "Add one; under #if, give the -D options."
        )
    return stencils


class Planner:
    def __init__(self, types: Types, settings: Settings) -> None:
        self.types, self.settings = types, settings
        self.programs = Programs(settings.stencil_package) if settings.stencil_package else None

    @cached_property
    def _places(self) -> dict[str, list[tuple[str, int]]]:
        """Where each name starts, in every file and under any defines: numbers must be stable."""
        places: dict[str, list[tuple[str, int]]] = {}
        for path in self.types.program.list_paths():
            text, line, at = read_text(path).lower(), 1, 0
            for found in _START.finditer(text):
                line, at = line + text.count("\n", at, found.start()), found.start()
                if text[text.rfind("\n", 0, at) + 1 : at].strip() in ("!", "c", "*"):
                    places.setdefault(found[1], []).append((os.path.realpath(path), line))
        return {name: sorted(found) for name, found in places.items()}

    def _label(self, source: SourceFile, start: Directive, taken: set[str]) -> str:
        """The second place that a name stands in is `name_2`."""
        name, where = start.name.lower(), source.listing.location(start.first)
        places = self._places.get(name, [])
        place = (os.path.realpath(where.path) if len(places) > 1 else "", where.line)
        number = min(bisect.bisect_left(places, place), max(len(places) - 1, 0)) + 1
        label = name if number == 1 else f"{name}_{number}"
        while label in taken or (label != name and label in self._places):
            label += "_2"
        taken.add(label)
        return label

    def stencils_in(self, path: str) -> list[Stencil]:
        source, taken = self.types.program.source(path), set[str]()
        scopes = [s for s in self.types.program.scopes_in(path) if not s.unit.is_module]
        ends = sorted(((s.unit.contains or s.unit.last).line, n) for n, s in enumerate(scopes))
        units: dict[Scope, _Unit] = {}
        stencils = []
        for start, end in stencil_pairs(source):
            at = bisect.bisect_left(ends, (start.first, 0))
            scope = scopes[ends[at][1]] if at < len(ends) else None
            if not scope or not _is_among_code(scope, start.first):
                remedy = "Move it after the declarations of a routine or a main program."
                raise error_at(
                    source,
                    start.first,
                    f"{start.name} does not stand among executable code",
                    remedy,
                )
            if end.first > ends[at][0]:
                raise error_at(
                    source,
                    start.first,
                    f"{start.name} has no END in {scope.unit.name}",
                    "End it in the same routine.",
                )
            unit = units.get(scope) or units.setdefault(scope, _Unit(self, scope))
            stencils.append(unit.stencil(start, end, self._label(source, start, taken)))
        return stencils


def _is_among_code(scope: Scope, line: int) -> bool:
    first = scope.first_executable
    return scope.source.statements[first.index - 1].line < line if first.index else True


class _Unit:
    """Plans the stencils of one routine."""

    def __init__(self, planner: Planner, scope: Scope) -> None:
        self.settings, self.programs = planner.settings, planner.programs
        self.scope, self.source = scope, scope.source
        self.values, self.around = (
            Values(scope, planner.types),
            Surroundings(scope.source, scope.unit),
        )
        self._lines = [statement.line for statement in scope.unit.statements]
        self._checked: dict[str, str] = {}

    def stencil(self, start: Directive, end: Directive, label: str) -> Stencil:
        span = self.around.span(start.first, end.first)
        is_device_routine = self.scope.unit.headers and Routine(self.scope).device_kind
        if (
            is_device_routine
            or self.around.is_on_device(span.start)
            or self.around.is_on_device(span.end)
        ):
            remedy = "Put START and END outside the compute region."
            raise error_at(
                self.source,
                start.first,
                f"{start.name} stands in code that runs on the device",
                remedy,
            )
        items = {
            key: item for key, item in start.items.items() if key.lower() not in _FOR_INTEGRATION
        }
        fields = {key: item for key, item in items.items() if not _METADATA.match(key)}
        meta, end_meta, notes = self._metadata(
            start, span, {k: items[k] for k in items if k not in fields}, fields
        )
        parameters = self._parameters(start)
        before, after = list[PlanItem](), list[PlanItem]()
        for key, item in fields.items():
            for is_end, planned in self._field(start, key, item, parameters):
                (after if is_end else before).append(planned)
        lacking = [
            name for name in parameters or () if name not in fields and not _DOMAIN.match(name)
        ]
        notes += [f"its GT4Py program also takes {', '.join(lacking)}"] if lacking else []
        conditions = [
            self._option(start, "when", w.expression)
            for w in self._given(start, self.settings.when)
        ]
        region = Region(
            f"stencil {label}",
            self.source.listing.location(start.first),
            Savepoint(f"{label}_start", tuple(before)),
            Savepoint(f"{label}_end", tuple(after)),
            tuple(meta.items()),
            when=Expression(
                " .and. ".join(f"({c.code})" for c in conditions),
                tuple(t for c in conditions for t in c.tests),
            )
            if conditions
            else None,
            rank=self._option(start, "rank-from", self.settings.rank_from)
            if self.settings.rank_from
            else None,
            notes=tuple(notes),
            end_meta=tuple(end_meta.items()),
        )
        dims = (
            ":".join([key, *(f"{d.value}/{d.kind.value[0]}" for d in p.dims)])
            for key, p in (parameters or {}).items()
            if p.dims and key in fields
        )
        return Stencil(start.name, self.scope, region, span, ",".join(dims))

    def _given(self, start: Directive, entries: tuple[Scoped, ...]) -> list[Scoped]:
        found = (entry for entry in entries if applies(entry, start.name, self.scope))
        return sorted(found, key=lambda entry: bool(entry.routine))

    @cached_property
    def _from_integration(self) -> set[str]:
        texts = (d.text.lower() for d in read_directives(self.source) if d.kind == "INSERT")
        return {name for text in texts for name in re.findall(NAME, text)}

    def _why_not(self, code: str, line: int, what: str, remedy: str) -> str:
        """Why the expression has no value in this build; empty if it has."""
        if code not in self._checked:
            if not _PLAIN.match(code) and names_in(code) is None:
                raise error_at(
                    self.source,
                    line,
                    f"{what} is not a Fortran expression",
                    "Check its brackets and operators.",
                )
            self._checked[code] = ""
            for name in filter(self.values.is_undeclared, variables_in(code)):
                if name in self._from_integration:
                    self._checked[code] = (
                        f"{name} comes from a !$DSL INSERT, which only integration applies"
                    )
                elif not self.scope.implicit_type(name):
                    remedy = f"{suggestion(name, self.scope.declarations.symbols)} {remedy}".strip()
                    raise error_at(self.source, line, f"{what}: {name} is not in scope", remedy)
        return self._checked[code]

    def _option(self, start: Directive, option: str, text: str) -> Expression:
        code, what = as_source(text), f"--{option} {text!r}"
        remedy = (
            "To limit it to one routine or stencil, prefix NAME:." if option != "rank-from" else ""
        )
        if reason := self._why_not(code, start.first, what, remedy):
            raise error_at(self.source, start.first, f"{what}: {reason}", remedy)
        return self._scalar(code, start.first, what)

    def _scalar(self, code: str, line: int, what: str) -> Expression:
        value, tests = self.values.of("", code)
        if value.rank or value.type not in ("", "integer", "real", "logical", "character"):
            raise error_at(
                self.source, line, f"{what} is not a scalar number, logical or string", "Give one."
            )
        return Expression(code, tests)

    def _changed_in(self, span: Span) -> set[str]:
        first, end = (bisect.bisect_left(self._lines, line) for line in (span.start, span.end))
        names: set[str] = set()
        for statement in self.scope.unit.statements[first:end]:
            if call := re.search(r"\bcall\b.*", statement.code):
                names.update(re.findall(rf"[(,=]\s*({NAME})\s*(?=[,)])", call[0]))
            elif changed := _CHANGES.search(statement.code):
                names.add(changed[1])
        return names

    def _metadata(
        self, start: Directive, span: Span, items: dict[str, Item], fields: dict[str, Item]
    ) -> tuple[dict[str, Expression], dict[str, Expression], list[str]]:
        """A bound that the stencil's own code sets has its value only at the end."""
        meta, end_meta, notes, changed = {}, {}, [], self._changed_in(span)
        for key, (code, line) in items.items():
            found = _METADATA.match(key)
            if found and found[1] and found[1] not in fields:
                raise error_at(
                    self.source,
                    line,
                    f"{key} is for a field that {start.name} does not have",
                    suggestion(found[1], fields, 0),
                )
            if reason := self._why_not(code, line, key, ""):
                notes.append(f"{key} is left out ({reason})")
            elif changed.isdisjoint(variables_in(code)):
                meta[key] = self._scalar(code, line, key)
            else:
                end_meta[key] = self._scalar(code, line, key)
        for entry in self._given(start, self.settings.meta):
            end_meta.pop(entry.key, None)
            meta[entry.key] = self._option(start, "meta", entry.expression)
        return meta, end_meta, notes

    def _parameters(self, start: Directive) -> dict[str, Parameter] | None:
        found = self.programs.parameters(start.name) if self.programs else None
        if self.programs and found is None:
            packages = ", ".join(self.settings.stencil_package)
            cause = f"unknown stencil {start.name}: {packages} has no such GT4Py program"
            raise error_at(
                self.source,
                start.items["name"].line,
                cause,
                suggestion(start.name, self.programs.homes) or "Check the name and the package.",
            )
        return found

    def _field(
        self, start: Directive, key: str, item: Item, parameters: dict[str, Parameter] | None
    ) -> Iterator[tuple[bool, PlanItem]]:
        """Its place in the plan: at the start, at the end, or both."""
        if parameters is not None and key not in parameters:
            raise error_at(
                self.source,
                item.line,
                f"the GT4Py program {start.name} has no parameter {key}",
                suggestion(key, parameters, 0),
            )
        parameter = parameters[key] if parameters else Parameter((), "", True, True)
        if reason := self._why_not(item.value, item.line, key, ""):
            yield from ((is_end, LeftOut(key, reason)) for is_end in (False, True))
            return
        value, tests = self.values.of(key, item.value)
        if value.type not in ("", *INTRINSIC_TYPES):
            raise error_at(
                self.source,
                item.line,
                f"{key} is of derived type",
                f"Name a component, as in {item.value}%x.",
            )
        if parameters and (cause := _mismatch(value, parameter)):
            raise error_at(
                self.source,
                item.line,
                f"{key} {cause} in the GT4Py program {start.name}",
                "Make the two agree.",
            )
        yield False, _guarded(value if parameter.is_input else replace(value, hidden=True), tests)
        if parameter.is_output:
            yield True, _guarded(value, tests)


def _guarded(value: Value, tests: tuple[Test, ...]) -> PlanItem:
    item: PlanItem = value
    for test in reversed(tests):
        item = Guard(value.name, test, (item,), value.hidden)
    return item


def _mismatch(value: Value, parameter: Parameter) -> str:
    # icon4py keeps a table over cells and their neighbours as one long dimension.
    is_flattened = value.rank == 2 and [d.kind.value for d in parameter.dims] == ["horizontal"]
    if value.rank not in (None, len(parameter.dims)) and not is_flattened:
        return f"has rank {value.rank} here, but {len(parameter.dims)}"
    if (
        value.type
        and parameter.scalar_kind
        and (value.type == "real") != parameter.scalar_kind.startswith("float")
    ):
        return f"is {value.type} here, but {parameter.scalar_kind}"
    return ""
