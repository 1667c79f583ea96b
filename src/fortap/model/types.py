"""Derived types: their components, parents, extensions and bound procedures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fortap.errors import FortapError
from fortap.model.declarations import Declarations
from fortap.model.program import Program
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol, TypeSpec
from fortap.source.outline import Unit, extended_name
from fortap.source.spelling import flatten, split_commas, squeeze

_BINDING = re.compile(r"(procedure|generic|final)(?:\(_*\))?(?:(?:,[^:]*)?::)?")


@dataclass(eq=False)
class DerivedType:
    scope: Scope
    unit: Unit
    types: "Types"

    @property
    def name(self) -> str:
        return f"{self.scope.name}::{self.unit.name}"

    @property
    def is_abstract(self) -> bool:
        return ",abstract" in squeeze(self.unit.first.code)

    @property
    def has_parameters(self) -> bool:
        return squeeze(self.unit.first.code)[-1] == ")"

    @cached_property
    def parent(self) -> "DerivedType | None":
        name = extended_name(self.unit)
        return self.types.named(self.scope, name) if name else None

    @cached_property
    def lineage(self) -> list["DerivedType"]:
        """Itself, then its ancestors."""
        found = [self]
        while (parent := found[-1].parent) and parent not in found:
            found.append(parent)
        return found

    @cached_property
    def _body(self) -> tuple[dict[str, Symbol], str]:
        declarations, end = Declarations(), self.unit.contains or self.unit.last
        problem = "it has type parameters" if self.has_parameters else ""
        if extended_name(self.unit) and not self.parent:
            problem = f"its parent type {extended_name(self.unit)} is not in the sources"
        for statement in self.unit.statements:
            if statement.index < end.index and statement.code not in ("sequence", "private"):
                if syntax := self.scope.syntax(statement):
                    declarations.read(statement, syntax)
                else:
                    problem = f"{self.scope.source.location(statement)} cannot be parsed"
        return declarations.symbols, problem

    @property
    def components(self) -> dict[str, Symbol]:
        """Its own, without those that it inherits."""
        return self._body[0]

    def nested_components(self, through_pointers: bool) -> Iterator[Symbol]:
        """At any depth, inherited ones first."""
        pending, seen = [self], {self}
        for owner in (owner for current in pending for owner in reversed(current.lineage)):
            for symbol in owner.components.values():
                yield symbol
                inner = owner.types.of(owner.scope, symbol.type)
                if inner and inner not in seen and (through_pointers or not symbol.has("pointer")):
                    seen.add(inner)
                    pending.append(inner)

    def is_accessible(self, component: str, scope: Scope) -> bool:
        symbol, end = self.components[component], (self.unit.contains or self.unit.last).index
        if self.scope.outermost is scope.outermost or symbol.has("public"):
            return True
        all_private = any(
            squeeze(s.code) == "private" for s in self.unit.statements if s.index < end
        )
        return not symbol.has("private") and not all_private

    @property
    def problem(self) -> str:
        """Why its objects cannot be taken apart."""
        return next((each._body[1] for each in self.lineage if each._body[1]), "")

    @cached_property
    def bindings(self) -> dict[str, list[tuple[str, str]]]:
        """For each binding's name, or "final": what it names, as "procedure" or "generic"."""
        found: dict[str, list[tuple[str, str]]] = {}
        for statement in self.unit.statements:
            code = squeeze(statement.code)
            start = _BINDING.match(flatten(code))
            if not start or not self.unit.contains or statement.index < self.unit.contains.index:
                continue
            rest = code[start.end() :]
            if start[1] == "generic":
                name, _, specifics = rest.rpartition("=>")
                found.setdefault(name, []).extend(("generic", s) for s in specifics.split(","))
            elif "deferred" not in start[0]:
                for name, _, target in (item.partition("=>") for item in split_commas(rest)):
                    key = "final" if start[1] == "final" else name
                    found.setdefault(key, []).append(("procedure", target or name))
        return found

    @cached_property
    def extensions(self) -> list["DerivedType"]:
        """All descendants that the sources define."""
        program, scopes = self.types.program, [self.scope]
        program.missed.add(self.unit.name)
        paths = program.files_defining("extension", self.unit.name)
        for path in (path for path in paths if path not in program.not_extending):
            source = program.source(path)
            scopes += [program.scope(source, unit) for unit in source.units]
        children = [
            child
            for scope in dict.fromkeys(scopes)
            for child in self.types.defined_in(scope)
            if child.parent is self and child not in self.lineage
        ]
        return [each for child in children for each in (child, *child.extensions)]

    def family(self, polymorphic: bool) -> list["DerivedType"]:
        """The types whose components an object declared with this one can have."""
        return [*reversed(self.lineage), *(self.extensions if polymorphic else ())]


@dataclass(eq=False)
class Types:
    program: Program
    _known: dict[Unit, DerivedType] = field(default_factory=dict)

    def defined_in(self, scope: Scope) -> Iterator[DerivedType]:
        for unit in scope.unit.children:
            if unit.kind == "type":
                yield self._known.get(unit) or self._known.setdefault(
                    unit, DerivedType(scope, unit, self)
                )

    def named(self, scope: Scope, name: str) -> DerivedType | None:
        try:
            symbol, home, _, _ = scope.lookup(name)
        except FortapError:
            return None
        if not symbol or not home:
            return None
        if not symbol.has("type") and home.host:  # a generic of the same name
            return self.named(home.host, name)
        return next((each for each in self.defined_in(home) if each.unit.name == symbol.name), None)

    def of(self, scope: Scope, declared: TypeSpec | None) -> DerivedType | None:
        is_named = declared and not declared.is_intrinsic and declared.name != "*"
        return self.named(scope, declared.name) if declared and is_named else None
