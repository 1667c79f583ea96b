"""The out-of-core arrays that a scope declares, checked."""

import functools
import re
from typing import NamedTuple

from fortap.errors import Location, suggestion
from fortap.model.expressions import names_in
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType, Types
from fortap.outofcore import MAX_RANK
from fortap.outofcore.directives import Clause, directives_of
from fortap.outofcore.mapping import Mapping, mapping_of
from fortap.source.directives import directives

_REFUSED = {
    "pointer": (
        "a POINTER, which has no storage of its own",
        "Name its target, which may have TARGET.",
    ),
    "equivalence": ("in an EQUIVALENCE, which fixes its storage", "Remove the EQUIVALENCE."),
    "common": ("in COMMON, which fixes its storage", "Move it to a module."),
    "parameter": ("a constant", "Make it a variable."),
    "result": (
        "a function's result, which its caller stores",
        "Name the array that it is assigned to.",
    ),
    "coarray": ("a coarray", "Use VIEW='LOCAL' with a plain array."),
    "pointee": ("the target of a Cray pointer", "Name the array that owns the memory."),
}


class Array(NamedTuple):
    symbol: Symbol
    scope: Scope
    where: Location
    file: str  # a Fortran expression; empty for a scratch file
    mapping: Mapping
    category: str
    derived: DerivedType | None

    @property
    def rank(self) -> int:
        return len(self.symbol.bounds)

    @property
    def is_fixed(self) -> bool:
        """Its declaration gives its shape, and fortap allocates it."""
        return not self.symbol.has("allocatable")

    @property
    def has_defaults(self) -> bool:
        parts = self.derived.nested_components(through_pointers=True) if self.derived else ()
        return any(symbol.initialised_in for symbol in parts)


def _objection(scope: Scope, symbol: Symbol, derived: DerivedType | None) -> tuple[str, str] | None:
    for attribute, objection in _REFUSED.items():
        if symbol.has(attribute):
            return objection
    declared, name = scope.type_of(symbol), re.escape(symbol.name)
    if not symbol.bounds or not declared or symbol.has("procedure"):
        return "not an array", "Name an array."
    if len(symbol.bounds) > MAX_RANK:
        return f"of a rank above {MAX_RANK}", "Merge some of its dimensions."
    if any(attribute.startswith("bind(") for attribute in symbol.attributes):
        return "BIND(C), which fixes its storage", "Pass it to C as an argument."
    if declared.category == "class":
        return "polymorphic, so its elements have no fixed form", "Declare it with TYPE."
    for component in derived.nested_components(through_pointers=True) if derived else ():
        if component.has("allocatable", "pointer"):
            return (
                f"of a type whose {component.name} is an address, which no file can hold",
                "Give that a fixed size.",
            )
    if any(s.code.lstrip().startswith("data") and "=" not in s.code for s in symbol.initialised_in):
        return "set by DATA", "Give the value in its declaration, or assign it."
    if any(
        d.text.startswith("$omp threadprivate") and re.search(rf"\b{name}\b", d.text)
        for d in directives(scope.source, scope.unit.first.line, scope.first_executable.line)
    ):
        return "THREADPRIVATE", "Give it a dimension for the threads."
    return None


def _array(scope: Scope, name: str, clause: Clause, types: Types) -> Array | None:
    directive, symbols = clause.directive, scope.declarations.symbols
    for keyword, what in (("template", "a template"), ("processors", "a set of processors")):
        if name in directives_of(scope).of(keyword):
            raise directive.error(
                f"{name} is {what}, which holds no data",
                "Name the arrays that are aligned with it.",
            )
    if directive.line > scope.first_executable.line:
        raise directive.error(
            "this is among the executable statements",
            "Put it with the declarations of a program, routine or module.",
        )
    symbol = symbols.get(name) or scope.interface.declarations.symbols.get(name)
    if not symbol or not (symbol.type or symbol.bounds):
        remedy = suggestion(name, symbols) or "Put the directive where the array is declared."
        raise directive.error(f"{name} is not declared in this {scope.unit.kind}", remedy)
    declared = scope.type_of(symbol)
    derived = types.of(scope, declared)
    if objection := _objection(scope, symbol, derived):
        raise directive.error(f"{name} cannot be out of core: it is {objection[0]}", objection[1])
    if len(clause.items) > 1 or (clause.items and names_in(clause.items[0]) is None):
        raise directive.error(f"cannot read the file name of {name}", "Give one string, in quotes.")
    mapping = mapping_of(scope, name, len(symbol.bounds))
    if symbol.has("dummy") and not symbol.has("allocatable"):
        return None  # the actual argument decides
    assert declared
    return Array(
        symbol, scope, directive.where, "".join(clause.items), mapping, declared.category, derived
    )


@functools.lru_cache(maxsize=1 << 12)
def arrays_of(scope: Scope, types: Types) -> dict[str, Array]:
    clauses = directives_of(scope).of("core")
    found = {name: _array(scope, name, clause, types) for name, clause in clauses.items()}
    return {name: array for name, array in found.items() if array}
