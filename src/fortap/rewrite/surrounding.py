"""Puts code before, after or in place of one statement."""

import functools
import re
from typing import NamedTuple

from fortap.rewrite import edits
from fortap.rewrite.edits import Edit, Insert
from fortap.rewrite.speller import indented
from fortap.source.file import SourceFile
from fortap.source.spelling import flatten, is_assignment, squeeze
from fortap.source.statements import Statement


class Surround(NamedTuple):
    source: SourceFile
    offset: int = 0  # of the action, in a one-line IF
    before: tuple[str, ...] = ()
    instead: tuple[str, ...] = ()  # none if it stays
    after: tuple[str, ...] = ()
    is_executable: bool = True


@functools.lru_cache(maxsize=4)
def _loop_ends(source: SourceFile) -> set[Statement]:
    """The labelled statements that end a DO."""
    expected, found = set[int](), set[Statement]()
    for statement in source.statements:
        if statement.label in expected:
            expected.remove(statement.label)
            found.add(statement)
        if "do" in statement.code:
            flat = flatten(squeeze(statement.code))
            if (loop := re.match(r"(?:\w+:)?do(\d+)", flat)) and not is_assignment(flat):
                expected.add(int(loop[1]))
    return found


def surround_edits(statement: Statement, surround: Surround) -> list[Edit]:
    """The statement keeps its place, unless a label or an IF in front of it must cover more."""
    source, offset, before, instead, after, is_executable = surround
    result, lines = list[Edit](), list(after)
    if before or instead or offset:
        stub = " then" if offset else "continue" * is_executable
        result += edits.replace_end(source, statement, offset, stub)
        lines = [*before, *(instead or [source.text(statement)[offset:].strip()]), *after]
        lines = [*indented(lines), "end if"] if offset else lines
    if statement.label and statement in _loop_ends(source):
        result += _ending_later(source, statement, lines)
    return [
        *result,
        Insert(edits.after(source, statement), lines, edits.indent_of(source, statement)),
    ]


def _ending_later(source: SourceFile, statement: Statement, lines: list[str]) -> list[Edit]:
    """The label goes to a CONTINUE after the new code, which would else be outside the loop."""
    label, jump = (
        statement.label,
        re.compile(rf"(?:goto|err=|end=|[*,()])0*{statement.label}(?!\d)(?:[,)]|$)"),
    )
    for other in reversed(source.statements[: statement.index]):
        code = squeeze(other.code)
        if re.match(rf"(?:\w+:)?do0*{label}(?!\d)", code):
            break
        if re.search(r"goto|err=|end=|^if\(.*\)\d|[(,]\*\d", code) and jump.search(code):
            cause = "code must be added to this statement, which ends a DO and is jumped to"
            raise source.error(statement, cause, "End the loop with a CONTINUE of its own.")
    lines.append(f"{label} continue")
    return edits.remove_label(source, statement)
