"""Runs generated code on every way into and out of a routine.

Each RETURN becomes a jump to one copy of the exit code before END. There, no BLOCK or
ASSOCIATE hides a name, and a one-line IF or the last statement of a DO needs no reshaping.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fortap.model.routine import Routine
from fortap.model.scope import Scope
from fortap.rewrite import edits
from fortap.rewrite.edits import Edit, Insert
from fortap.rewrite.speller import Speller, indented
from fortap.source.outline import Unit


class Hook(NamedTuple):
    routine: Routine
    uses: list[str]
    on_entry: list[str]
    on_other_entry: list[str]  # when the procedure is entered under another of its names
    on_exit: list[str]
    declarations: Sequence[str] = ()
    contained: Sequence[str] = ()  # internal procedures


def return_name(scope: Scope) -> str:
    """In the exit code of a routine with alternate returns: the number after RETURN, or 0."""
    return f"{Speller(scope, '').prefix}return"


def start_edit(main: Scope, code: list[str]) -> Edit:
    """Runs code before the first statement of a main program."""
    start = edits.before(main.source, main.first_executable, with_directives=True)
    return Insert(start, code, edits.indent_of(main.source, main.first_executable))


def use_edit(scope: Scope, uses: list[str]) -> Edit:
    source, first = scope.source, scope.unit.first
    inside = [*scope.unit.statements[:1], *(child.first for child in scope.unit.children[:1])]
    has_header = first not in (*inside, scope.unit.last)
    place = (
        edits.after_header(source, first)
        if has_header
        else edits.before(source, first, with_directives=True)
    )
    return Insert(place, uses, edits.indent_of(source, (scope.unit.statements or [first])[0]))


def module_edits(module: Scope, declarations: list[str], procedures: list[str]) -> list[Edit]:
    source, unit = module.source, module.unit
    place = edits.before(source, unit.last)
    if unit.contains and _implements_own_function(unit):
        # gfortran rejects the body of such a function if a later routine of the unit calls it.
        place = edits.after(source, unit.contains)
    return [
        Insert(edits.before(source, unit.contains or unit.last), declarations, 2),
        Insert(edits.before(source, unit.last), [] if unit.contains else ["contains"], 0),
        Insert(place, procedures, 2),
    ]


def _implements_own_function(module: Unit) -> bool:
    """As MODULE PROCEDURE, with the interface in the same module or submodule."""
    bodies = (body for c in module.children if c.kind == "interface" for body in c.children)
    declared = {body.name for body in bodies if body.kind == "function"}
    return any(child.kind == "procedure" and child.name in declared for child in module.children)


def hook_edits(hooks: Sequence[Hook]) -> list[Edit]:
    by_unit: dict[object, list[Hook]] = {}
    for hook in hooks:
        by_unit.setdefault(hook.routine.scope.unit, []).append(hook)
    return [edit for group in by_unit.values() for edit in _unit_edits(group)]


def _unit_edits(hooks: list[Hook]) -> list[Edit]:
    routine = hooks[0].routine
    source, unit, first = routine.source, routine.scope.unit, routine.scope.first_executable
    taken = {statement.label for statement in (*unit.statements, unit.last)}
    labels = (label for label in range(99999, 0, -1) if label not in taken)
    indent = edits.indent_of(source, (unit.statements or [unit.first])[0])

    def entry_code(position: int) -> list[str]:
        return [
            line
            for hook in hooks
            for line in (
                hook.on_entry if hook.routine.position == position else hook.on_other_entry
            )
        ]

    uses = list(dict.fromkeys(line for hook in hooks for line in hook.uses))
    declarations = dict.fromkeys(line for hook in hooks for line in hook.declarations)
    start = edits.before(source, first, with_directives=True)
    result: list[Edit] = [
        Insert(edits.after_header(source, unit.first), uses, indent),
        Insert(start, [*declarations, *entry_code(0)], indent),
    ]
    for position, header in enumerate(unit.headers[1:], 1):
        entry, label = header.statement, next(labels)
        jump, landing = f"go to {label}", [*entry_code(position), f"{label} continue"]
        if entry.index < first.index:  # among the declarations, where no code can stand
            result += edits.remove_label(source, entry) + edits.replace_end(source, entry, 0, "")
            result.insert(2, Insert(start, [jump, source.text(entry), *landing], indent))
        else:
            result.append(Insert(edits.before(source, entry), [jump], indent))
            result.append(Insert(edits.after(source, entry), landing, indent))
    exit_code = [line for hook in reversed(hooks) for line in hook.on_exit]
    result += _exit_edits(routine, exit_code, labels, indent)
    for procedure in dict.fromkeys(tuple(hook.contained) for hook in hooks if hook.contained):
        opening = [] if unit.contains else ["contains"]
        result.append(Insert(edits.before(source, unit.last), [*opening, *procedure], indent))
    return result


def _exit_edits(
    routine: Routine, code: list[str], labels: Iterator[int], indent: int
) -> list[Edit]:
    source, unit = routine.source, routine.scope.unit
    result = edits.remove_label(source, unit.last)
    label_of = {"": unit.last.label} if unit.last.label else {}
    for statement, offset, alternate in routine.returns:
        if alternate not in label_of:
            label_of[alternate] = next(labels)
        result += edits.replace_end(source, statement, offset, f"go to {label_of[alternate]}")
    lines = [f"{label_of.pop('')} continue"] if "" in label_of else []
    if label_of or any("*" in header.dummies for header in unit.headers):
        name = return_name(routine.scope)
        for alternate, label in {"0": 0, **{f"({a})": n for a, n in label_of.items()}}.items():
            lines += [f"{label} continue"] if label else []
            body = indented([*code, f"return {name}" if label else "return"])
            lines += [f"associate ({name} => {alternate})", *body, "end associate"]
    else:
        lines += code
    return [Insert(edits.before(source, unit.contains or unit.last), lines, indent), *result]
