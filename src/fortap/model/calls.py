"""Which routines a call can reach."""

import re
from typing import NamedTuple

from fortap.errors import FortapError
from fortap.model.program import Program
from fortap.model.scope import Scope
from fortap.model.types import DerivedType
from fortap.source.spelling import squeeze


class Callees(NamedTuple):
    seen: list[Scope]
    unseen: list[str]


def callees_named(scope: Scope, name: str, program: Program, external: bool = True) -> Callees:
    """Every specific of a generic. With `external`, an undeclared name is an external routine."""
    found = Callees([], [])
    try:
        parts = list(scope.generic_parts(name, set()))
        for home, declared in parts:
            _add_declared(home, declared, program, found)
        if not parts and external:
            _add_by_name(name, program, found)
    except FortapError as error:
        found.unseen.append(f"{name}, since {error.where} cannot be read")
    return found


def _add_by_name(qualified: str, program: Program, found: Callees) -> None:
    if bodies := program.routines_named(qualified):
        found.seen.extend(bodies)
    else:
        found.unseen.append(f"{qualified}, which has no source")


def _add_specific(home: Scope, name: str, program: Program, found: Callees) -> bool:
    if child := home.contained.get(name):
        found.seen.append(program.scope(home.source, child))
        return True
    for block in home.unit.children:
        for body in block.children if block.kind == "interface" else ():
            if body.name == name and body.headers:
                separate = "module" in body.headers[0].prefix
                module = home.unit.key.partition(":")[0]
                _add_by_name(f"{module}::{name}" if separate else name, program, found)
                return True
    return False


def _add_declared(home: Scope, name: str, program: Program, found: Callees) -> None:
    blocks = [c for c in home.unit.children if c.kind == "interface" and c.name == name]
    if not blocks and not _add_specific(home, name, program, found):
        _add_by_name(name, program, found)
    for block in blocks:
        listed = (
            re.sub(r"^(module)?procedure(::)?", "", squeeze(s.code)) for s in block.statements
        )
        specifics = [item for text in listed for item in text.split(",")]
        for specific in specifics + [body.name for body in block.children]:
            if not _add_specific(home, specific, program, found) and specific != name:
                inner = callees_named(home, specific, program)
                found.seen.extend(inner.seen)
                found.unseen.extend(inner.unseen)


def bound_callees(declared: DerivedType, name: str) -> Callees:
    """Those of every type that the object could have."""
    found, family = Callees([], []), declared.family(polymorphic=True)
    names = [name]
    for binding in names:
        for each in family:
            for kind, target in each.bindings.get(binding, []):
                if kind == "procedure":
                    inner = callees_named(each.scope, target, each.types.program)
                    found.seen.extend(inner.seen)
                    found.unseen.extend(inner.unseen)
                elif target not in names:
                    names.append(target)
    return found
