"""The code that precedes a question about memory: it describes all that the region can see."""

import re

from fortap.memory.arrays import data_of
from fortap.memory.describing import Describer, scope_name
from fortap.model.cursor import Cursor
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.visibility import visible_variables
from fortap.source.spelling import NAME

_CALL = re.compile(rf"call({NAME})(?:\(|$)")


def is_question(code: str, cursor: Cursor) -> bool:
    if not (call := _CALL.match(code)):
        return False
    names, scope = {call[1]}, cursor.innermost
    for each in (scope, scope.host, scope.outermost):
        uses = each.declarations.uses if each else []
        names.update(use.names.get(call[1], "") for use in uses if use.module == "fortap_memory")
    return not names.isdisjoint(("dalib_mem_info", "fortap_mem_info", "fortap_locate"))


def _kind(symbol: Symbol, home: Scope, region: Scope) -> str:
    if home.declarations.is_in_common(symbol.name):
        return "common"
    if home.unit.is_module:
        return "module"
    if scope_name(home) != region.name:
        return "global"
    return "dummy" if symbol.has("dummy") else "local"


def _is_defined_under_every_entry(symbol: Symbol, home: Scope) -> bool:
    if len(home.unit.headers) < 2:
        return True
    if symbol.has("dummy"):
        return all(symbol.name in header.dummies for header in home.unit.headers)
    return not symbol.has("result") and not home.is_automatic(symbol)


def view_code(writer: Describer, cursor: Cursor) -> list[str]:
    lines, hidden = [writer.call("look")], cursor.associate_names
    for name, (symbol, home) in visible_variables(cursor.innermost).items():
        data = data_of(home, symbol, cursor.types, name)
        if data and name in hidden:  # only the selector of a SELECT TYPE is still that variable
            found = cursor.start(name, "", is_call=False)
            is_same = found and found.symbol is symbol and not found.steps and data.rank is not None
            data = (
                data._replace(role="", is_optional=False)
                if is_same and data.category == "class"
                else None
            )
        if not data or not _is_defined_under_every_entry(symbol, home):
            continue
        if data.rank == 0 and not symbol.has("dummy", "result") and home.calls_as_function(symbol):
            continue
        flag, kind = "handed" * symbol.has("dummy"), _kind(symbol, home, cursor.scope)
        view = writer.describe(data, "view", None, flag, name=name, storage=kind)
        lines += writer.if_there(data, view)
    return lines
