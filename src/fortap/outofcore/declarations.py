"""Makes an array of fixed shape ALLOCATABLE, so that the runtime can give it its storage."""

import re
from collections.abc import Iterator

from fortap.model.scope import Scope
from fortap.model.types import Types
from fortap.outofcore.arrays import Array, arrays_of
from fortap.rewrite.changes import Changes
from fortap.source.spelling import NAME, flatten, squeeze
from fortap.source.statements import Statement

_DEPENDENCE = re.compile(rf"(?<![\w%])(?:size|shape|[lu]bound)\((?:array=)?({NAME})[,)]|=>({NAME})")
_DECLARING = ("variable_declaration", "variable_modification")
# The name, its bounds, a string's length, and the initial value.
_ENTITY = re.compile(
    rf"({NAME})\s*(\(_*\))?(\s*\*\s*(?:\d+|\(_*\)))?\s*(?:=([^,]*)|/(_*|[^/]*)/\s*)?(?=,|$)"
)


def _entities(statement: Statement) -> Iterator[re.Match[str]]:
    flat = flatten(statement.code)
    start = flat.find("::") + 2 if "::" in flat else len(re.split(r"[^a-z]", flat)[0])
    return _ENTITY.finditer(flat, start)


def _specification(scope: Scope) -> Iterator[Statement]:
    for statement in scope.unit.statements:
        if statement.index < scope.first_executable.index and not scope.is_prose(statement):
            yield statement


def check_declarations(scope: Scope, types: Types) -> None:
    """Refuses those that need the shape or the address of such an array while compiling."""
    for statement in (s for s in scope.unit.statements if _DEPENDENCE.search(squeeze(s.code))):
        syntax, code = scope.syntax(statement), squeeze(statement.code)
        if not syntax or syntax.kind not in (*_DECLARING, "parameter_statement"):
            continue
        for name in (asked or target for asked, target in _DEPENDENCE.findall(code)):
            symbol, home, _, _ = scope.lookup(name)
            array = arrays_of(home, types).get(symbol.name) if symbol and home else None
            is_constant = not scope.unit.headers or "=" in flatten(code) or "parameter" in code
            if array and array.is_fixed and (home is scope or is_constant):
                cause = f"{name} is out of core, so it has no shape until the program runs"
                remedy = "Use the expressions of its bounds, and point at it in a statement."
                raise scope.source.error(statement, cause, remedy)


def _is_declared_saved(scope: Scope, name: str) -> bool:
    if (
        scope.unit.kind in ("program", "module", "submodule")
        or "save" in scope.declarations.defaults
    ):
        return True
    saving = (s for s in _specification(scope) if re.search(r"(^|,)save", squeeze(s.code)))
    return any(name == entity[1] for statement in saving for entity in _entities(statement))


def redeclare(changes: Changes, scope: Scope, fixed: dict[str, Array]) -> dict[str, str]:
    """Gives the initial values, which an allocatable cannot have in its declaration."""
    initial, pending = dict[str, str](), set(fixed)
    for statement in _specification(scope):
        syntax = scope.syntax(statement)
        if not syntax or syntax.kind not in _DECLARING:
            continue
        text, added = scope.source.text(statement), []
        has_dimension = (
            "dimension(" in squeeze(statement.code).partition("::")[0] and "::" in statement.code
        )
        entities = [e for e in _entities(statement) if e[1] in fixed]
        for entity in reversed(entities):
            name = entity[1]
            if entity[5] is not None:
                raise scope.source.error(
                    statement,
                    f"{name} is out of core, and has a value between slashes",
                    "Give it after an equals sign.",
                )
            if entity[4]:
                initial[name] = text[entity.start(4) : entity.end(4)].strip()
                added += [f"save :: {name}"] * (not _is_declared_saved(scope, name))
            shape = f"({','.join(':' * fixed[name].rank)})" if entity[2] or has_dimension else ""
            added += [f"allocatable :: {name}"] * bool(shape)
            pending -= {name} if shape else set()
            length = text[entity.start(3) : entity.end(3)]
            text = text[: entity.end(1)] + shape + length + text[entity.end() :]
        if entities:
            changes.surround(scope.source, statement, instead=[text, *added], is_executable=False)
    for name in pending:
        cause = f"cannot find where the shape of {name} is declared"
        raise scope.source.error(
            fixed[name].symbol.statement, cause, "Declare it as in: real :: a(n)"
        )
    return initial
