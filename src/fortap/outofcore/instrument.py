"""From one file to the changes that its out-of-core arrays, and other files', need."""

import re

from fortap.cache import short_hash
from fortap.errors import FortapError
from fortap.model.cursor import Cursor
from fortap.model.routine import Routine
from fortap.model.scope import Scope
from fortap.model.types import Types
from fortap.model.usage import is_saved
from fortap.outofcore.arrays import Array, arrays_of
from fortap.outofcore.declarations import check_declarations, redeclare
from fortap.outofcore.directives import check_placement
from fortap.outofcore.opening import close_code, open_code
from fortap.outofcore.statements import Statements
from fortap.outofcore.storage import Storage, about_procedure
from fortap.rewrite.changes import Changes
from fortap.rewrite.hooks import Hook, start_edit, use_edit
from fortap.rewrite.spans import Surroundings
from fortap.rewrite.speller import Procedures, if_
from fortap.source.search import may_declare_out_of_core
from fortap.source.spelling import action_offset, flatten, is_assignment, squeeze


def add_out_of_core(changes: Changes, path: str, types: Types) -> list[Array]:
    try:
        scopes = types.program.scopes_in(path)
    except FortapError:
        if may_declare_out_of_core(path, types.program.flags):
            raise
        return []  # the compiler may well accept it
    check_placement(types.program.source(path))
    found: list[Array] = []
    for scope in scopes:
        arrays = arrays_of(scope, types)
        found += arrays.values()
        check_declarations(scope, types)
        if scope.unit.is_module:
            _add_module(changes, scope, arrays)
        elif scope.unit.kind != "blockdata":
            _add_routine(changes, scope, arrays, types)
    return found


def _allocations(changes: Changes, writer: Storage, arrays: dict[str, Array]) -> list[str]:
    scope, lines = writer.scope, []
    fixed = {name: array for name, array in arrays.items() if array.is_fixed}
    initial = redeclare(changes, scope, fixed) if fixed else {}
    for name, array in fixed.items():
        bounds = list(array.symbol.bounds)
        made = writer.allocating(array, name, bounds, array.where, initial.get(name, ""))
        is_there = writer.intrinsic("allocated", name)
        if scope.unit.headers and is_saved(array.symbol, scope):
            made = if_(f".not. {is_there}", made)
        elif scope.unit.headers:  # a bare SAVE now covers an automatic array too
            made = [*if_(is_there, [f"deallocate ({name})"]), *made]
        lines += made
    return lines


def _add_module(changes: Changes, scope: Scope, arrays: dict[str, Array]) -> None:
    """The runtime calls every `fortap_storage_` procedure before the program starts."""
    for array in (array for array in arrays.values() if array.file):
        writer, name = Storage(scope), about_procedure(array)
        lines = writer.procedure(name, [], [writer.spelled_about(array)], external=False)
        changes.place(
            scope, Procedures([f"public :: {name}"] * (not scope.unit.ancestor), lines, [])
        )
    writer = Storage(scope)
    if body := _allocations(changes, writer, arrays):
        changes.place(scope, writer.exported(f"fortap_storage_{short_hash(scope.name)}", [], body))
    changes.follows_statements |= bool(arrays)


def _add_routine(changes: Changes, scope: Scope, arrays: dict[str, Array], types: Types) -> None:
    writer, is_main = Storage(scope), scope.unit.kind == "program"
    is_pure = not is_main and Routine(scope).is_pure
    for array in (array for array in arrays.values() if array.file and is_pure):
        cause = f"{array.symbol.name} has a file name, but a pure routine cannot change a file"
        raise FortapError(cause, "Give it none, or make the routine impure.", array.where)
    start = _allocations(changes, writer, arrays)
    is_changed = _rewrite_statements(changes, writer, types, is_pure)
    ending = [writer.keep(array) for array in arrays.values() if array.file and not is_main]
    if not is_changed and not start and not ending:
        return
    changes.touched.append(scope)
    changes.follows_statements = True
    if is_main or not (start or ending):
        changes.edits[:0] = [use_edit(scope, writer.uses())]
        changes.edits += [start_edit(scope, start)] if start else []
    else:
        changes.hooks.append(Hook(Routine(scope), writer.uses(), start, start, ending))


def _rewrite_statements(changes: Changes, writer: Storage, types: Types, is_pure: bool) -> bool:
    scope, is_changed, masks = writer.scope, False, 0
    source, cursor = scope.source, Cursor(scope, types, scope.unit.first)
    statements, surroundings = Statements(writer, cursor), Surroundings(source, scope.unit)
    is_pure |= bool(scope.unit.headers and Routine(scope).device_kind)
    loops: list[bool] = []  # whether each open DO is concurrent
    for position, statement in enumerate(scope.unit.statements):
        if statement.conditional and not source.flags.openmp:
            continue
        cursor.move_to(position, statement)
        flat = flatten(squeeze(statement.code))
        masks += bool(re.fullmatch(r"(\w+:)?(where|forall)\(_*\)", flat))
        masks -= bool(re.fullmatch(r"end(where|forall)\w*", flat))
        if not is_assignment(flat) and re.match(r"(\w+:)?do(?!\d|uble)", flat):
            loops.append("concurrent(" in flat)
        elif re.fullmatch(r"enddo\w*", flat) and loops and not statement.label:
            loops.pop()
        offset = action_offset(statement.code)
        code, text = statement.code[offset:], source.text(statement)[offset:]
        code, text = code.lstrip(), text[len(code) - len(code.lstrip()) :]
        flat, lines = flatten(squeeze(code)), []
        if is_assignment(flat):
            if not masks and not surroundings.barred(statement.line):
                lines = statements.assignment(code, text, is_pure or any(loops))
        elif re.fullmatch(r"allocate\(_+\)", flat):
            lines = statements.allocate(code, text)
        elif re.fullmatch(r"open\(_+\)", flat):
            lines = open_code(writer, cursor, code, text)
        elif re.fullmatch(r"close\(_+\)", flat):
            lines = close_code(writer, cursor, code, text)
        elif re.fullmatch(r"deallocate\(_+\)|call.*\(_+\)", flat) and not is_pure:
            lines = statements.call(code, text)
        if lines:
            changes.surround(source, statement, offset, instead=lines)
            is_changed = True
    return is_changed
