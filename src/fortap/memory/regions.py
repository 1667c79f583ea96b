"""What a routine, a main program or a BLOCK tells the runtime when it starts and ends."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fortap.memory.arrays import Data, data_of
from fortap.memory.describing import Describer, scope_name
from fortap.model.scope import INTRINSIC_MODULES, Scope
from fortap.model.symbols import Symbol
from fortap.model.types import Types
from fortap.model.usage import is_saved
from fortap.rewrite.speller import block, if_
from fortap.settings import Settings


def used_modules(scope: Scope) -> list[str]:
    """By the scope or by anything in it, and a submodule's parent."""
    first, last = scope.unit.first.index, scope.unit.last.index
    keys = [name for name, statement in scope.source.uses if first <= statement.index <= last]
    return [key for key in (*keys, scope.unit.ancestor) if key and key not in INTRINSIC_MODULES]


def _with_own_storage(
    scope: Scope, symbols: Iterable[Symbol], types: Types
) -> Iterator[tuple[Symbol, Data]]:
    for symbol in symbols:
        data = data_of(scope, symbol, types, symbol.name)
        is_function = data and data.rank == 0 and not symbol.has("dummy", "result")
        if data and not data.role and not (is_function and scope.calls_as_function(symbol)):
            yield symbol, data


def _lines(
    writer: Describer, scope: Scope, symbol: Symbol, data: Data, role: str, storage: str
) -> list[str]:
    where, flag = scope.source.location(symbol.statement), "overlaps" * symbol.has("equivalence")
    lines = writer.describe(
        data, role, where, flag, name=symbol.name, scope=scope_name(scope), storage=storage
    )
    return writer.if_there(data, lines)


def static_lines(
    writer: Describer, scope: Scope, symbols: Iterable[Symbol], types: Types
) -> list[str]:
    own = "module" if scope.unit.is_module else "static"
    return [
        line
        for symbol, data in _with_own_storage(scope, symbols, types)
        for storage in ["common" if scope.declarations.is_in_common(symbol.name) else own]
        for line in _lines(writer, scope, symbol, data, "static", storage)
    ]


def is_static(symbol: Symbol, scope: Scope) -> bool:
    if scope.unit.is_module or scope.unit.kind == "program":
        return True
    declarations = scope.declarations
    sharing = next((n for n in declarations.equivalences if symbol.name in n), {symbol.name})
    others = (declarations.symbols.get(name, symbol) for name in sharing)
    return any(other.has("common") or is_saved(other, scope) for other in others)


class OwnLines(NamedTuple):
    static: list[str]
    local: list[str]  # for the arrays that the scope has anew each time


def own_lines(writer: Describer, scope: Scope, types: Types) -> OwnLines:
    symbols = [s for s in scope.declarations.symbols.values() if not s.has("dummy", "result")]
    static = [symbol for symbol in symbols if is_static(symbol, scope)]
    has_entries = len(scope.unit.headers) > 1  # then a bound may depend on an absent dummy
    local = (
        symbol
        for symbol in symbols
        if not is_static(symbol, scope) and not (has_entries and scope.is_automatic(symbol))
    )
    described = [
        line
        for symbol, data in _with_own_storage(scope, local, types)
        for storage in ["automatic" if scope.is_automatic(symbol) else "local"]
        for line in _lines(writer, scope, symbol, data, "local", storage)
    ]
    return OwnLines(static_lines(writer, scope, static, types), described)


def _dummy_lines(writer: Describer, scope: Scope, position: int, types: Types) -> list[str]:
    """They name memory whose owner is not instrumented."""
    if not scope.unit.headers:
        return []
    home = scope.interface
    dummies = (home.declarations.symbols[name] for name in scope.headers[position].dummies)
    return [
        line
        for symbol, data in _with_own_storage(home, dummies, types)
        if data.rank != 0 and not data.is_assumed_size
        for line in _lines(writer, home, symbol, data, "dummy", "dummy")
    ]


def entry_code(
    writer: Describer, scope: Scope, position: int, own: OwnLines, types: Types, settings: Settings
) -> list[str]:
    module = scope.module
    static = [*writer.modules([module.name] if module else used_modules(scope)), *own.static]
    lent = _dummy_lines(writer, scope, position, types) if settings.memory_accesses else []
    header = scope.unit.headers[position] if scope.unit.headers else None
    is_filtered = settings.memory_include or settings.memory_exclude
    site = writer.site(
        "region",
        scope.source.location(header.statement if header else scope.unit.first),
        ["lends" * bool(lent), "whole" * (not header and not is_filtered)],
        name=scope.unit.qualified(header.name) if header else scope.name,
        store=settings.store,
    )
    todo = f"{writer.prefix}todo"
    code = [
        writer.call("enter", *site, todo),
        *if_(f"{todo} == 1 .or. {todo} == 3", static),
        *if_(f"{todo} > 1", lent),
    ]
    return [*block([f"integer({writer.name('int')}) :: {todo}"], code), *own.local]


def block_code(writer: Describer, scope: Scope, types: Types) -> list[str]:
    """It starts with a declaration."""
    static, local = own_lines(writer, scope, types)
    if not local:
        return static
    guard = f"{writer.prefix}block{scope.unit.first.index}"
    return [
        f"type({writer.name('guard')}) :: {guard}",
        writer.call("enter_block", guard),
        *static,
        *local,
    ]
