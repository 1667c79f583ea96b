"""Code by which a scope describes its own variables and types, private ones too.

It depends on that scope's file alone, since a build does not recompile the file when the
captured routine changes. The routine's plan chooses among what is described.
"""

from dataclasses import replace

from fortap.cache import short_hash
from fortap.capture.backends.native.writer import Writer
from fortap.capture.frontends.members import components_of, member
from fortap.capture.plan import Field
from fortap.capture.symbols import owner_symbol
from fortap.model.projection import project_with_host
from fortap.model.routine import Routine
from fortap.model.scope import Scope
from fortap.model.types import DerivedType, Types
from fortap.model.variables import passing_locals, saved_locals, shared_variables
from fortap.rewrite.folding import literal
from fortap.rewrite.hooks import Hook
from fortap.rewrite.speller import Procedures, if_, while_


def _declarations(scope: Scope, names: list[str]) -> list[str]:
    return [] if scope.unit.is_module else project_with_host(scope, names)


def _visitor(derived: DerivedType, name: str) -> list[str]:
    writer, own = Writer(derived.scope, may_change=True), derived.unit.name
    this = f"{writer.prefix}this"
    body = [writer.call("parent", literal(derived.parent.name))] if derived.parent else []
    body += [line for item in components_of(derived, f"{this}%") for line in writer.visit(item)]
    declarations = _declarations(derived.scope, [own])
    if derived.is_abstract:  # an extension's visitor has made the object current
        declarations.append(f"class({own}), pointer :: {this}")
        body = [
            f"if (.not. {writer.function('visiting')}) return",
            *writer.with_object(writer.function("visited"), own, f"{this} => "),
            *body,
        ]
    else:
        declarations.append(f"type({own}), pointer :: {this}")
        body = [
            writer.point_at_current(this),
            f"if (.not. {writer.function('visiting', this)}) return",
            *body,
        ]
    return writer.procedure(name, declarations, body, external=False)


def state_procedures(scope: Scope, types: Types) -> Procedures:
    writer, symbol = Writer(scope, may_change=True), owner_symbol("state", scope.name)
    visitors = {
        f"{writer.prefix}visit_{short_hash(derived.name)}": derived
        for derived in types.defined_in(scope)
        if not derived.problem
    }
    variables = shared_variables(scope)
    register = [
        writer.call("type", literal(derived.name), name) for name, derived in visitors.items()
    ]
    body = if_(writer.name("registering"), [*register, "return"])
    body += [line for each in variables for line in writer.visit(member(scope, each, types))]
    declarations = _declarations(scope, [each.name for each in variables])
    if not scope.module:
        declarations += [f"external {name}" for name in visitors]
    result = writer.exported(symbol, declarations, body)
    inner = [line for name, derived in visitors.items() for line in _visitor(derived, name)]
    (result.in_module if scope.module else result.external).extend(inner)
    if result.access:
        result.access.extend(f"private :: {name}" for name in visitors)
    return result


def saved_hook(scope: Scope, types: Types) -> Hook:
    writer = Writer(scope, may_change=True)
    identity = writer.constant(int(short_hash(scope.name), 16))
    body = [
        line for each in saved_locals(scope) for line in writer.visit(member(scope, each, types))
    ]
    start, end = (
        while_(writer.function(f"saved_{side}", identity), body) for side in ("start", "end")
    )
    return Hook(Routine(scope), writer.uses(), start, start, end)


def locals_hook(scope: Scope, types: Types) -> Hook:
    """Lets a replay fill each local as the routine starts."""
    writer = Writer(scope)
    items = (member(scope, each, types) for each in passing_locals(scope))
    lines = [
        line
        for item in items
        if isinstance(item, Field) and not item.derived and not item.role and not item.inside
        for line in writer.describe(replace(item, name=f"{scope.name}::{item.name}", role="unset"))
    ]
    return Hook(Routine(scope), writer.uses(), lines, lines, [])
