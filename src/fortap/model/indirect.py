"""Procedures that run although no statement names them: final ones, and the targets of pointers."""

import functools
import re
from collections.abc import Iterator

from fortap.model.calls import Callees, bound_callees, callees_named
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType, Types
from fortap.source.spelling import NAME, squeeze


@functools.cache
def finalizers(outer: DerivedType) -> Callees:
    """Those that may run when an object of this type, or of an extension, ends."""
    found, pending, seen = Callees([], []), [outer], {outer}
    for derived in pending:
        own = bound_callees(derived, "final")
        found.seen.extend(own.seen)
        found.unseen.extend(own.unseen)
        for owner in derived.family(polymorphic=True):
            for component in owner.components.values():
                inner = owner.types.of(owner.scope, component.type)
                if inner and inner not in seen and not component.has("pointer"):
                    seen.add(inner)
                    pending.append(inner)
    return found


def finalizable(scope: Scope, types: Types) -> Iterator[tuple[Symbol, Callees]]:
    """The scope's variables that have final procedures, and those procedures."""
    for symbol in scope.declarations.symbols.values():
        derived = None if symbol.has("pointer", "procedure") else types.of(scope, symbol.type)
        if derived and any(callees := finalizers(derived)):
            yield symbol, callees


@functools.cache
def pointer_targets(home: Scope, pointer: str, types: Types) -> list[Scope]:
    """What the module or routine that declares a procedure pointer points it at."""
    aim = re.compile(rf"(?<![\w$]){re.escape(pointer)}=>({NAME})(?:,|$)")
    found: list[Scope] = []
    for unit in dict.fromkeys([home.unit, *home.unit.routines()]):
        scope = types.program.scope(home.source, unit)
        inner = (s for child in unit.children if child.kind == "type" for s in child.statements)
        for statement in (s for s in (*unit.statements, *inner) if "=>" in s.code):
            for name in aim.findall(squeeze(statement.code)):
                found += callees_named(scope, name, types.program, external=False).seen
    return found
