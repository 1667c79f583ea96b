"""Makes the user's expressions safe to evaluate on entry to a routine."""

import re

from fortap.capture.plan import Expression, Test
from fortap.errors import FortapError, suggestion
from fortap.model.expressions import names_in
from fortap.model.routine import Routine
from fortap.model.scope import Meaning
from fortap.model.symbols import INTRINSIC_TYPES, Symbol
from fortap.model.usage import is_saved
from fortap.source.intrinsics import INTRINSIC_FUNCTIONS
from fortap.source.text import as_source

_TYPES = {"when": ("logical",), "extent": ("integer",), "rank-from": ("integer",)}
_INQUIRIES = {"optional": "present", "allocatable": "allocated", "pointer": "associated"}


def guards_of(symbol: Symbol, reference: str) -> tuple[Test, ...]:
    return tuple(
        Test(inquiry, reference) for kind, inquiry in _INQUIRIES.items() if symbol.has(kind)
    )


def user_expression(routine: Routine, option: str, code: str) -> Expression:
    def refusal(cause: str, remedy: str) -> FortapError:
        cause = f"--{option} {code!r} in {routine.header.name}: {cause}"
        return routine.source.error(routine.header.statement, cause, remedy)

    names = names_in(as_source(code))
    if names is None:
        raise refusal("this is not a Fortran expression", "Check its brackets and operators.")
    tests: list[Test] = []
    for name, called in names.items():
        meaning = routine.scope.resolve(name)
        if meaning.symbol is None:
            if meaning.unseen or (called and name in INTRINSIC_FUNCTIONS):
                continue
            known = routine.scope.declarations.symbols
            only = "" if option == "rank-from" else " To limit it to one routine, prefix ROUTINE:."
            raise refusal(f"{name} is not in scope", (suggestion(name, known) + only).strip())
        if name == routine.header.name or not _has_value_on_entry(routine, meaning):
            raise refusal(
                f"{name} has no value when the routine starts",
                "Use an input argument, or a variable of a module, a host or a COMMON block.",
            )
        declared = meaning.scope.type_of(meaning.symbol) if meaning.scope else None
        if code.strip().lower() == name and declared:
            allowed = _TYPES.get(option, INTRINSIC_TYPES)
            if meaning.symbol.bounds or declared.category not in allowed:
                raise refusal(f"{name} is not a scalar {' or '.join(allowed)}", "Give one.")
        # An expression that makes an inquiry itself is trusted from there on.
        for test in guards_of(meaning.symbol, name):
            if re.search(rf"\b{test.inquiry}\s*\(\s*{re.escape(name)}\s*[,)]", code, re.I):
                break
            tests.append(test)
    return Expression(as_source(code), tuple(tests))


def _has_value_on_entry(routine: Routine, meaning: Meaning) -> bool:
    symbol, scope = meaning.symbol, routine.scope
    assert symbol
    if meaning.scope not in (scope, scope.interface):
        return True
    if symbol.has("dummy"):
        # The shape of an intent(out) array is known, so it may be asked for.
        is_input = not symbol.has("intent(out)") or bool(symbol.bounds)
        return is_input and symbol.name in routine.header.dummies
    saved = is_saved(symbol, scope) or scope.declarations.is_in_common(symbol.name)
    return saved or symbol.has("parameter", "procedure", "type")
