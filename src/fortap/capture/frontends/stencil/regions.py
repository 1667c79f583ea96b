"""From a pair of directives to a region of the plan."""

import bisect
import re
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from fortap.capture.frontends.stencil.directives import Directive, Item, error_at, read_directives
from fortap.capture.frontends.stencil.programs import Programs
from fortap.capture.frontends.stencil.values import Values, variables_in
from fortap.capture.plan import Expression, Guard, LeftOut, Region, Savepoint, Test, Value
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
from fortap.source.spelling import NAME
from fortap.source.statements import Statement
from fortap.source.text import as_source

_FOR_INTEGRATION = ("name", "accpresent", "mergecopy", "copies", "optional_module")
_METADATA = re.compile(r"(?:horizontal|vertical)_(?:lower|upper)$|(.+)(_(?:abs|rel)_tol)$")
_DOMAIN = re.compile(r"(?:horizontal|vertical)_(?:start|end)$")
_ASSIGNED = re.compile(rf"(?:^|\)|\bdo\s+\d*)\s*({NAME})\s*(?:[(%].*)?=(?!=)")
_PASSED = re.compile(rf"[(,=]\s*({NAME})\s*(?=[,)])")
_SUBSCRIPT = rf"(?:{NAME}|\d+|:)"
_PLAIN = re.compile(rf"(?:{NAME}|\d+)(?:%{NAME}|\((?:{_SUBSCRIPT},)*{_SUBSCRIPT}\))*$", re.I)
_ALL_OF_BOTH = Parameter((), "", is_input=True, is_output=True)


class Stencil(NamedTuple):
    name: str  # as the directive gives it
    scope: Scope
    region: Region
    span: Span
    dims: str  # "field:Cell/h:K/v,..." from its GT4Py program

    def is_named_by(self, entry: Scoped) -> bool:
        return _applies(entry, self.name, self.region.name.removeprefix("stencil "), self.scope)


def _applies(entry: Scoped, name: str, label: str, scope: Scope) -> bool:
    return entry.routine in ("", name.lower(), label) or names_routine(entry.routine, scope.name)


class _Changes(NamedTuple):
    assigned: set[str]
    passed: set[str]  # to a subroutine, which may or may not change them


def _changes(statements: list[Statement]) -> _Changes:
    changes = _Changes(set(), set())
    for statement in statements:
        if "call" in statement.code and (call := re.search(r"\bcall\b.*", statement.code)):
            changes.passed.update(_PASSED.findall(call[0]))
        elif assigned := _ASSIGNED.search(statement.code):
            changes.assigned.add(assigned[1])
    return changes


class Regions:
    """Plans the stencils of one routine."""

    def __init__(
        self, scope: Scope, types: Types, settings: Settings, programs: Programs | None
    ) -> None:
        self.scope, self.settings, self.programs = scope, settings, programs
        self.values, self.around = Values(scope, types), Surroundings(scope.source, scope.unit)
        self._lines = [statement.line for statement in scope.unit.statements]
        self._checked: dict[str, str] = {}
        self._is_for_device = bool(scope.unit.headers and Routine(scope).device_kind)

    def _error(self, line: int, cause: str, remedy: str) -> FortapError:
        return error_at(self.scope.source, line, cause, remedy)

    def stencil(self, start: Directive, end: Directive, label: str) -> Stencil:
        span = self.around.span(start.first, end.first)
        if obstacle := "in a device routine" if self._is_for_device else span.obstacle:
            raise self._error(
                start.first, f"{start.name} stands {obstacle}", "Put START and END outside that."
            )
        first, last = (bisect.bisect_left(self._lines, line) for line in (span.start, span.end))
        changes, notes = _changes(self.scope.unit.statements[first:last]), list(span.doubts)
        items = {k: item for k, item in start.items.items() if k.lower() not in _FOR_INTEGRATION}
        fields = {key: item for key, item in items.items() if not _METADATA.match(key.lower())}
        meta, end_meta = self._metadata(items, fields, changes, span, notes)
        for entry in self._given(self.settings.meta, start, label):
            end_meta.pop(entry.key, None)
            meta[entry.key] = self._option(start, "meta", entry.expression)
        parameters = self._parameters(start, fields, notes)
        before, after = self._fields(start, fields, parameters)
        for key, item in fields.items():
            if moving := "(" in item.value and changes.assigned.intersection(
                variables_in(item.value)[1:]
            ):
                notes.append(
                    f"it changes {min(moving)}, so {key} may be other data at END than at START"
                )
        rank = self.settings.rank_from
        region = Region(
            f"stencil {label}",
            self.scope.source.listing.location(start.first),
            Savepoint(f"{label}_start", tuple(before)),
            Savepoint(f"{label}_end", tuple(after)),
            tuple(meta.items()),
            when=self._condition(start, label),
            rank=self._option(start, "rank-from", rank) if rank else None,
            notes=tuple(notes),
            end_meta=tuple(end_meta.items()),
        )
        named = ((key, parameters[key].dims) for key in fields) if parameters else ()
        dims = (
            ":".join([key, *(f"{d.value}/{d.kind.value[0]}" for d in each)]) for key, each in named
        )
        return Stencil(start.name, self.scope, region, span, ",".join(dims))

    def _given(self, entries: tuple[Scoped, ...], start: Directive, label: str) -> list[Scoped]:
        found = (entry for entry in entries if _applies(entry, start.name, label, self.scope))
        return sorted(found, key=lambda entry: bool(entry.routine))

    def _condition(self, start: Directive, label: str) -> Expression | None:
        given = self._given(self.settings.when, start, label)
        parts = [self._option(start, "when", entry.expression) for entry in given]
        tests = tuple(test for part in parts for test in part.tests)
        return Expression(" .and. ".join(f"({p.code})" for p in parts), tests) if parts else None

    @cached_property
    def _from_integration(self) -> set[str]:
        texts = (d.text.lower() for d in read_directives(self.scope.source) if d.kind == "INSERT")
        return {name for text in texts for name in re.findall(NAME, text)}

    def _why_not(self, code: str, line: int, what: str, remedy: str = "") -> str:
        """Why the expression has no value in this build; empty if it has."""
        if code not in self._checked:
            if not _PLAIN.match(code) and names_in(code) is None:
                raise self._error(
                    line, f"{what} is not a Fortran expression", "Check its operators."
                )
            self._checked[code] = ""
            for name in filter(self.values.is_undeclared, variables_in(code)):
                if name in self._from_integration:
                    self._checked[code] = f"{name} comes from an INSERT, which is for integration"
                elif not self.scope.implicit_type(name):
                    remedy = f"{suggestion(name, self.scope.declarations.symbols)} {remedy}".strip()
                    raise self._error(line, f"{what}: {name} is not in scope", remedy)
        return self._checked[code]

    def _option(self, start: Directive, option: str, text: str) -> Expression:
        code, what = as_source(text), f"--{option} {text!r}"
        remedy = "To limit it to a routine or stencil, prefix NAME:." * (option != "rank-from")
        if reason := self._why_not(code, start.first, what, remedy):
            raise self._error(start.first, f"{what}: {reason}", remedy)
        return self._scalar(code, start.first, what, ("integer", "real", "logical", "character"))

    def _scalar(self, code: str, line: int, what: str, types: tuple[str, ...]) -> Expression:
        value, tests = self.values.of("", code)
        if value.rank or value.type not in ("", *types):
            raise self._error(line, f"{what} is not a scalar {' or '.join(types)}", "Give one.")
        return Expression(code, tests)

    @cached_property
    def _assigned_anywhere(self) -> set[str]:
        return _changes(self.scope.unit.statements).assigned

    def _is_set_by_calls(self, name: str) -> bool:
        symbol = self.scope.declarations.symbols.get(name)
        has_value = symbol and (symbol.has("dummy", "parameter", "common") or symbol.initialised_in)
        is_own = symbol is not None or self.values.is_undeclared(name)
        return is_own and not has_value and name not in self._assigned_anywhere

    def _metadata(
        self,
        items: dict[str, Item],
        fields: dict[str, Item],
        changes: _Changes,
        span: Span,
        notes: list[str],
    ) -> tuple[dict[str, Expression], dict[str, Expression]]:
        """What is known at START, and what the stencil's own code may set before END."""
        meta, end_meta = {}, {}
        spellings = {name.lower(): name for name in fields}
        for written, (code, line) in items.items():
            if not (found := _METADATA.match(written.lower())):
                continue
            if found[1] and found[1] not in spellings:
                cause = f"{written} is for a field that the stencil does not have"
                raise self._error(line, cause, suggestion(found[1], fields, 0))
            key = spellings[found[1]] + found[2] if found[1] else found[0]
            if reason := self._why_not(code, line, key):
                notes.append(f"{key} is left out ({reason})")
                continue
            value = self._scalar(code, line, key, ("real", "integer") if found[1] else ("integer",))
            passed = changes.passed.intersection(names := variables_in(code))
            if changes.assigned.isdisjoint(names) and not any(map(self._is_set_by_calls, passed)):
                meta[key] = value
            elif span.as_team and self.scope.source.flags.openmp:
                notes.append(f"{key} is left out (each thread sets its own)")
                continue
            if passed or key not in meta:
                end_meta[key] = value
        return meta, end_meta

    def _parameters(
        self, start: Directive, fields: dict[str, Item], notes: list[str]
    ) -> dict[str, Parameter] | None:
        if not self.programs:
            return None
        if (found := self.programs.parameters(start.name)) is None:
            packages = ", ".join(self.settings.stencil_package)
            cause = f"unknown stencil {start.name}: {packages} has no such GT4Py program"
            remedy = (
                suggestion(start.name, self.programs.homes) or "Check the name and the package."
            )
            raise self._error(start.items["name"].line, cause, remedy)
        for key in (key for key in fields if key not in found):
            cause = f"the GT4Py program {start.name} has no parameter {key}"
            raise self._error(fields[key].line, cause, suggestion(key, found, 0))
        if lacking := [name for name in found if name not in fields and not _DOMAIN.match(name)]:
            notes.append(f"its GT4Py program also takes {', '.join(lacking)}")
        return found

    def _fields(
        self, start: Directive, fields: dict[str, Item], parameters: dict[str, Parameter] | None
    ) -> tuple[list[PlanItem], list[PlanItem]]:
        """What is not an input, or not an output, is kept hidden, to tell whether it changes."""
        before, after = list[PlanItem](), list[PlanItem]()
        for key, (code, line) in fields.items():
            if reason := self._why_not(code, line, key):
                before.append(LeftOut(key, reason))
                after.append(before[-1])
                continue
            value, tests = self.values.of(key, code)
            parameter = parameters[key] if parameters else _ALL_OF_BOTH
            if value.type not in ("", *INTRINSIC_TYPES):
                raise self._error(line, f"{key} is of derived type", f"Name a component: {code}%x.")
            if parameters and (cause := _mismatch(value, parameter)):
                raise self._error(
                    line, f"{key} {cause} in the GT4Py program {start.name}", "Make the two agree."
                )
            for items, is_shown in ((before, parameter.is_input), (after, parameter.is_output)):
                if is_shown or parameter.dims:
                    items.append(
                        _guarded(value if is_shown else replace(value, hidden=True), tests)
                    )
        return before, after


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
