"""Which of a scope's names are variables, and how long those live."""

from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.usage import is_saved


def is_variable(symbol: Symbol) -> bool:
    if symbol.has("procedure"):
        return symbol.has("pointer")
    declared = symbol.type or symbol.bounds or symbol.has("common", "equivalence", "save")
    return bool(declared) and not symbol.has("parameter", "namelist", "type")


def shared_variables(scope: Scope) -> list[Symbol]:
    """All of a module's variables, or those that a routine has in COMMON."""
    declarations = scope.declarations
    return [
        symbol
        for symbol in declarations.symbols.values()
        if is_variable(symbol) and (scope.unit.is_module or declarations.is_in_common(symbol.name))
    ]


def saved_locals(scope: Scope) -> list[Symbol]:
    declarations = scope.declarations
    saves_all = "save" in declarations.defaults or scope.source.flags.saves_locals
    declared = [symbol for symbol in declarations.symbols.values() if is_variable(symbol)]
    return [
        symbol
        for symbol in [*declared, *(scope.implicit_variables.values() if saves_all else ())]
        if is_saved(symbol, scope)
        and not declarations.is_in_common(symbol.name)
        and (symbol.bounds or symbol.has("pointer") or not scope.calls_as_function(symbol))
    ]


def passing_locals(scope: Scope) -> list[Symbol]:
    """Those that have no value when the routine starts."""
    declarations = scope.declarations
    declared = [symbol for symbol in declarations.symbols.values() if is_variable(symbol)]
    lasting = {symbol.name for symbol in saved_locals(scope)}
    return [
        symbol
        for symbol in [*declared, *scope.implicit_variables.values()]
        if not symbol.has("dummy", "equivalence", "external", "intrinsic")
        and symbol.name not in {*lasting, *scope.statement_functions}
        and not declarations.is_in_common(symbol.name)
        and (symbol.bounds or not scope.calls_as_function(symbol))
    ]
