"""What happens just outside a routine's two savepoints, and the procedures that it can point at."""

import re

from fortap.capture.frontends.state import State
from fortap.model.indirect import finalizable
from fortap.model.routine import Routine
from fortap.model.types import Types
from fortap.model.usage import Usage, is_saved
from fortap.source.spelling import NAME, squeeze

_LABEL = re.compile(r"""bind\s*\(\s*c\s*,\s*name\s*=\s*['"]\s*([\w$]+)""", re.I)


def finalized_locals(routine: Routine, types: Types) -> tuple[str, ...]:
    """Their final procedures run after the routine's last statement."""
    scope = routine.scope
    symbols = [symbol for symbol, _ in finalizable(scope, types)]
    declared = scope.declarations.symbols.values()
    symbols += [s for s in declared if str(s.type) == "class(*)" and s.has("allocatable")]
    local = (s for s in symbols if s.has("value") or not s.has("dummy", "result", "parameter"))
    return tuple(symbol.name for symbol in local if not is_saved(symbol, scope))


def prelude(state: State) -> dict[str, str]:
    """Code that has acted by the first savepoint, so that restoring would hide an edit to it."""
    found = {}
    for symbol, callees in finalizable(state.routine.scope.interface, state.types):
        if symbol.has("intent(out)"):
            usages = [Usage(state.usage.analysis, scope) for scope in callees.seen]
            scopes = {s for usage in usages for s in (*usage.routines, *usage.constants)}
            code = sorted("\n".join(s.code for s in scope.unit.statements) for scope in scopes)
            found[f"the finalisation of {symbol.name}"] = "\n".join(code)
    for symbol, scope, _ in state.roots:
        for statement in symbol.initialised_in if symbol.has("pointer") else ():
            given = rf"[:,]{re.escape(symbol.name)}=>({NAME})(?:,|$)"
            if target := re.search(given, squeeze(statement.code)):
                found[f"the initial target of {scope.name}::{symbol.name}"] = target[1]
    return found


def pointer_targets(usage: Usage) -> list[str]:
    """The procedures whose data is captured, and that a pointer may stand for. The names are
    those that runtime/procedures.c makes of their symbols."""
    names = set()
    for facts in usage.all_facts:
        names |= facts.external_targets
        for scope in facts.targets:
            for header in scope.headers:
                names.add(scope.unit.qualified(header.name))
                if "bind" in header.statement.code:
                    names.update(
                        [header.name, *_LABEL.findall(scope.source.text(header.statement))]
                    )
    return sorted(names)
