"""Makes a rewritten file refuse to compile under defines that its edits were not made for."""

import re
from collections.abc import Iterator

from fortap.model.scope import Scope
from fortap.rewrite.changes import Changes
from fortap.source.file import SourceFile
from fortap.source.outline import ROUTINE_KINDS
from fortap.source.preprocess import CONDITION, NAME, macro_definitions, macro_values
from fortap.source.statements import Statement
from fortap.source.text import reachable_texts

_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(\w+)")
_EXIT_OR_ENTRY = re.compile(r"\b(return|entry|include|subroutine|function)\b", re.I)
_SETS_MACROS = re.compile(r"\s*#\s*(define|undef|include)")


def defines_guard(source: SourceFile, changes: Changes) -> list[str]:
    if not source.listing.preprocessed:
        return []
    texts = [text for _, text in reachable_texts(source.path, source.flags.include_dirs) if text]
    defined = macro_definitions(source.path, source.flags)
    known = {name for name, _ in defined}
    # Those that hide an exit, or may do so through another macro.
    macros = {
        n for n, body in defined if _EXIT_OR_ENTRY.search(body) or known & set(NAME.findall(body))
    }
    conditions = [
        c for text in texts[1:] for *_, group in _conditionals(text.split("\n")) for c in group
    ]
    conditions += _deciding_conditions(source, changes, macros)
    names = {name for condition in conditions for name in NAME.findall(condition)}
    # A macro's value reaches the edits through a condition or through an expanded line.
    valued = {
        name
        for text in (*conditions, *(body for _, body in defined))
        for name in NAME.findall(re.sub(r"defined\s*\(?\s*\w+", "", text))
    }
    names |= valued & source.flags.macro_names()
    tests = []
    for name, value in macro_values(names, source.compiler, source.flags).items():
        if value is None:
            tests.append((f"defined({name})", f"without {name}"))
        elif name in valued and re.fullmatch(r"-?\d+", value):
            tests.append((f"!defined({name}) || ({name} + 0) != {value}", f"with {name}={value}"))
        else:
            tests.append((f"!defined({name})", f"with {name}"))
    remedy = "Instrument it again with the flags of this build."
    return [
        line
        for test, state in tests
        for line in (
            f"#if {test}",
            f'#error "fortap rewrote this file {state}. {remedy}"',
            "#endif",
        )
    ]


def _deciding_conditions(source: SourceFile, changes: Changes, macros: set[str]) -> list[str]:
    """Those of the main file, except where every branch is plain code or another routine."""
    spans = [
        [_number(source, statement.line) for statement in _landmarks(s)] for s in changes.touched
    ]
    found = []
    for first, last, conditions in _conditionals(source.listing.root.lines):
        lines = source.listing.root.lines[first : last - 1]
        plain = not any(
            _EXIT_OR_ENTRY.search(line) or not macros.isdisjoint(NAME.findall(line))
            for line in lines
            if not _DIRECTIVE.match(line)
        )
        matters = changes.follows_statements or any(map(_SETS_MACROS.match, lines))
        if matters or any(
            first <= end and start <= last and not (plain and code < first and last < code_end)
            for start, code, code_end, end in spans
        ):
            found += conditions
    return found


def _landmarks(scope: Scope) -> list[Statement]:
    """Where what the edits depend on starts and ends, and between them the plain code."""
    unit = scope.unit
    if unit.kind in ROUTINE_KINDS:
        return [unit.first, scope.first_executable, unit.contains or unit.last, unit.last]
    return [unit.first, *[scope.first_executable] * 3]


def _number(source: SourceFile, line: int) -> int:
    """The line of the main file that a line of the listing stands on, or is included by."""
    chain = source.listing.inclusions[line].chain()
    return chain[-2].line_in_parent if len(chain) > 1 else source.listing.numbers[line]


def _conditionals(lines: list[str]) -> Iterator[tuple[int, int, list[str]]]:
    """The lines of each #if and its #endif, and the conditions of its branches."""
    open_groups: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        if not (directive := _DIRECTIVE.match(line)):
            continue
        if directive[1].startswith("if"):
            open_groups.append((number, []))
        if open_groups and directive[1] == "endif":
            first, conditions = open_groups.pop()
            yield first, number, conditions
        elif open_groups and (
            condition := CONDITION.match("\n".join(lines[number - 1 : number + 50]))
        ):
            text = re.sub(r"/\*.*?\*/", "", condition[1])
            open_groups[-1][1].append(f"defined {text}" if directive[1].endswith("def") else text)
