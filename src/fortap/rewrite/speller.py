"""Spells calls of the runtime in one scope, under names that are free there."""

import functools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from fortap.errors import FortapError
from fortap.model.scope import Scope
from fortap.rewrite.folding import literal
from fortap.source.file import SourceFile


def indented(lines: list[str]) -> list[str]:
    return [line if line[:1].isdigit() else f"  {line}" for line in lines]


def if_(condition: str, then: list[str], otherwise: list[str] | None = None) -> list[str]:
    if not then:
        return []
    if len(then) == 1 and not otherwise and not then[0].startswith("if "):
        return [f"if ({condition}) {then[0]}"]
    rest = ["else", *indented(otherwise)] if otherwise else []
    return [f"if ({condition}) then", *indented(then), *rest, "end if"]


def block(*parts: list[str]) -> list[str]:
    return ["block", *(line for part in parts for line in indented(part)), "end block"]


def while_(condition: str, body: list[str]) -> list[str]:
    return [f"do while ({condition})", *indented(body), "end do"]


@functools.lru_cache(maxsize=4)
def _free_prefix(source: SourceFile) -> str:
    taken = set(re.findall(r"fortap\d*_", " ".join(source.listing.lines).lower()))
    return next(p for n in range(len(taken) + 1) if (p := f"fortap{n or ''}_") not in taken)


class Procedures(NamedTuple):
    access: list[str]  # statements for the specification part of the scope's module
    in_module: list[str]
    external: list[str]
    exported: tuple[str, ...] = ()  # symbols that lead to a procedure of the module


@dataclass
class Speller:
    scope: Scope
    module: str  # the runtime's
    imports: dict[str, str] = field(default_factory=dict)  # local name -> the module's
    intrinsics: set[str] = field(default_factory=set)  # that a name of the user's hides
    points: bool = False
    hidden: dict[str, bool] = field(default_factory=dict)

    @functools.cached_property
    def prefix(self) -> str:
        return _free_prefix(self.scope.source)

    def name(self, name: str) -> str:
        self.imports[self.prefix + name] = f"fortap_{name}"
        return self.prefix + name

    def _is_hidden(self, intrinsic: str) -> bool:
        try:
            meaning = self.scope.resolve(intrinsic)
        except FortapError:
            return True  # an unreadable declaration mentions it
        if meaning.symbol is None:
            return meaning.named or (
                not self.scope.unit.is_module and self.scope.uses_as_variable(intrinsic)
            )
        return not meaning.symbol.has("intrinsic")

    def intrinsic(self, name: str, *arguments: str) -> str:
        if name not in self.hidden:
            self.hidden[name] = self._is_hidden(name)
        if self.hidden[name]:
            self.intrinsics.add(name)
            name = f"{self.prefix}own_{name}"
        return f"{name}({', '.join(arguments)})"

    def function(self, name: str, *arguments: str) -> str:
        return f"{self.name(name)}({', '.join(arguments)})"

    def call(self, name: str, *arguments: str) -> str:
        return f"call {self.function(name, *arguments)}"

    def constant(self, number: int) -> str:
        return f"{number}_{self.name('int')}"

    def integer(self, code: str) -> str:
        return self.intrinsic("int", code, self.name("int"))

    def inquiry(self, name: str, *arguments: str) -> str:
        """SIZE, SHAPE or LBOUND, in the runtime's kind."""
        return self.intrinsic(name, *arguments, f"kind={self.name('int')}")

    def lower_bounds(self, reference: str, rank: int) -> list[str]:
        return [self.inquiry("lbound", reference, str(d + 1)) for d in range(rank)]

    def point(self, address: str, pointer: str, *shape: str) -> str:
        self.points = True
        return f"call {self.prefix}point({', '.join([address, pointer, *shape])})"

    def uses(self) -> list[str]:
        names = (
            own if own == local else f"{local} => {own}" for local, own in self.imports.items()
        )
        lines = [f"use {self.module}, only: {', '.join(sorted(names))}"] if self.imports else []
        if renamed := [f"{self.prefix}own_{name} => {name}" for name in sorted(self.intrinsics)]:
            lines.append(f"use fortap_intrinsics, only: {', '.join(renamed)}")
        point = f"use, intrinsic :: iso_c_binding, only: {self.prefix}point => c_f_pointer"
        return [*lines, point] if self.points else lines

    def procedure(
        self, name: str, declarations: list[str], body: list[str], external: bool
    ) -> list[str]:
        """With `external`, other files and the runtime can find it under its name."""
        label = f" bind(c, name={literal(name)})" if external else ""
        return [
            f"recursive subroutine {name}(){label}",
            *indented([*self.uses(), *declarations, *body]),
            "end subroutine",
        ]

    def exported(self, symbol: str, declarations: list[str], body: list[str]) -> Procedures:
        """A procedure that sees what the scope's module does, and that others find by name."""
        module = self.scope.module
        if not module or module.unit.kind == "submodule":
            lines = self.procedure(symbol, declarations, body, external=True)
            return Procedures([], lines, []) if module else Procedures([], [], lines)
        lines = self.procedure(f"{symbol}_inner", declarations, body, external=False)
        return Procedures([f"public :: {symbol}_inner"], lines, [], (symbol,))


def export_code(module: Scope, symbol: str, is_portable: bool) -> list[str]:
    """gfortran confuses a binding label that a USE has brought in with the unit that uses it, so
    the label is on an external procedure. If that may be for gfortran alone, it needs no USE, which
    is slow, and fails for some modules within their own file."""
    inner, name = f"{symbol}_inner", module.unit.name
    finding = [f"use {name}, only: {inner}"]
    if not is_portable and module.source.compiler.family == "gnu":
        header = f"subroutine {inner}() bind(c, name={literal(f'__{name}_MOD_{inner}')})"
        finding = ["interface", *indented([header, "end subroutine"]), "end interface"]
    return Speller(module, "").procedure(symbol, finding, [f"call {inner}()"], external=True)
