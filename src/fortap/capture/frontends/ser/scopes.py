"""The scopes of a file that is not preprocessed, and what their declarations say of a name.

All branches of each #if are there at once, so nothing here is an error.
"""

import bisect
import re
from functools import cached_property
from typing import NamedTuple

from fortap.source.spelling import NAME, flatten, is_assignment, split_commas, squeeze
from fortap.source.statements import Piece, Statement

_ROUTINE = re.compile(rf"(?:[a-z_]|\*?\(_*\)|\*\d+)*?(subroutine|function)({NAME})")
_TOP = re.compile(r"(?:module|program|submodule\(_*\))[a-z][\w$]*$|blockdata[\w$]*$")
_END = re.compile(
    r"end(?:(interface|type|block(?!data))|$|(?:sub|function|module|program|procedure|blockdata)[\w$]*$)"
)
_INNER = re.compile(
    rf"(?:abstract)?(interface)[\w$]*(?:\(_*\))?$|(type)(?!is\()(?:(?:,.*)?::)?{NAME}(?:\(_*\))?$"
)
_DECLARATION = re.compile(
    r"(?:double(?:precision|complex)|integer|real|complex|logical|character|(?:type|class|intent)(?=\()"
    r"|dimension|parameter|pointer|allocatable|target)(?:\*\d+|\*?\(_*\))?(?:.*?::)?"
)
_BLOCK = re.compile(rf"(?:{NAME}\s*:\s*)?block$")


class Declared(NamedTuple):
    is_array: bool = False
    is_pointer: bool = False
    is_constant: bool = False  # in every branch
    intent_in: tuple[Statement, ...] = ()  # the statements that say so


class Scope:
    def __init__(self, kind: str, header: Statement, host: "Scope | None", depth: int) -> None:
        self.kind, self.header, self.host = kind, header, host
        self.depth = depth  # of #if, at its header
        self.statements: dict[Statement, int] = {}  # and the depth of #if at each
        self.has_contains = self.is_closed = False

    @cached_property
    def name(self) -> str:
        """Of a routine."""
        found = _ROUTINE.match(flatten(squeeze(self.header.code)))
        return found[2] if found and self.kind == "routine" else ""

    @cached_property
    def declared(self) -> dict[str, Declared]:
        names: dict[str, Declared] = {}
        for statement, depth in self.statements.items():
            flat = flatten(code := squeeze(statement.code))
            if (found := _DECLARATION.match(flat)) and not is_assignment(flat):
                head, rest = code[: found.end()], code[found.end() :]
                for entity in split_commas(rest or head.removeprefix("parameter(")[:-1]):
                    if name := re.match(rf"({NAME})(\()?", entity):
                        old = names.get(name[1], Declared())
                        names[name[1]] = Declared(
                            old.is_array or bool(name[2]) or "dimension(" in head,
                            old.is_pointer or "pointer" in found[0],
                            old.is_constant or ("parameter" in found[0] and depth == self.depth),
                            old.intent_in + (statement,) * ("intent(in)" in head),
                        )
        return names

    def lookup(self, name: str) -> "tuple[Scope, Declared] | None":
        if name in self.declared:
            return self, self.declared[name]
        return self.host.lookup(name) if self.host else None

    @cached_property
    def _hiding(self) -> list[str]:
        """The statements that can bring in a name without declaring it."""
        hiding = re.compile(r"use\b|include\b|.*\b(?:associate|select\s*(?:type|rank))\s*\(")
        codes = [statement.code for statement in self.statements if hiding.match(statement.code)]
        return [self.header.code, *codes] if self.kind == "routine" else codes

    def has_constant(self, name: str) -> bool:
        """True only if that is certain."""
        if any(re.search(rf"\b{re.escape(name)}\b", code) for code in self._hiding):
            return False
        if name in self.declared:
            return self.declared[name].is_constant
        imports_all = any(re.match(r"(use|include)\b(?!.*\bonly\s*:)", c) for c in self._hiding)
        return not imports_all and self.host is not None and self.host.has_constant(name)


class Outline:
    def __init__(self, statements: list[Statement], lines: list[str]) -> None:
        self.scopes: list[Scope] = []
        self.functions: set[str] = set()
        self.statements = statements
        found = (re.match(r"\s*#\s*(if|el|endif)", line) if "#" in line else None for line in lines)
        self.conditionals = [(number, match[1]) for number, match in enumerate(found) if match]
        self._changes: list[tuple[int, Scope | None]] = [(-1, None)]
        scope: Scope | None = None
        at_if: list[Scope | None] = []
        for line, item in sorted(
            [*self.conditionals, *((s.line, s) for s in statements)], key=lambda e: e[0]
        ):
            if item == "if":
                at_if.append(scope)
            elif isinstance(item, Statement):
                scope = self._after(item, scope, len(at_if))
            elif at_if and item == "el":
                scope = at_if[-1]
            elif at_if:
                at_if.pop()
            if scope is not self._changes[-1][1]:
                self._changes.append((line, scope))

    def _after(self, statement: Statement, scope: Scope | None, depth: int) -> Scope | None:
        code = statement.code
        if scope and code.endswith("block") and _BLOCK.match(code):
            self.scopes.append(Scope("block", statement, scope, depth))
            return self.scopes[-1]
        if (
            scope
            and scope.kind != "interface"
            and not scope.has_contains
            and not code.startswith(("e", "c", "i", "t", "a"))
        ):
            scope.statements[statement] = depth  # the common case, quickly
            return scope
        flat = flatten(squeeze(code))
        if scope and (end := _END.match(flat)) and not is_assignment(flat):
            if end[1] and end[1] != scope.kind:
                return scope
            scope.is_closed = True
            return scope.host
        if kind := self._opened(flat, scope):
            scope = Scope(kind, statement, scope, depth)
            self.scopes.append(scope)
        if scope:
            scope.has_contains |= flat == "contains" and scope.kind != "type"
            scope.statements |= {statement: depth} if kind in ("", "main") else {}
        return scope

    def _opened(self, flat: str, scope: Scope | None) -> str:
        if not scope and _TOP.match(flat):
            return "top"
        if (
            scope
            and scope.kind == "interface"
            and flat.startswith(("procedure", "moduleprocedure"))
        ):
            return ""
        if not scope or scope.has_contains or scope.kind == "interface":
            if (routine := _ROUTINE.match(flat)) and "::" not in flat and not is_assignment(flat):
                self.functions |= {routine[2]} if routine[1] == "function" else set()
                return "routine"
            if flat.startswith("moduleprocedure"):
                return "routine"
            return "" if scope or flat.startswith("include") else "main"
        inner = _INNER.match(flat)
        return (inner[1] or inner[2]) if inner else ""

    def scope_at(self, line: int) -> Scope | None:
        return self._changes[bisect.bisect_right(self._changes, line, key=lambda c: c[0]) - 1][1]

    def rest_of_header_line(self, unit: Scope) -> Piece | None:
        """The statement that follows a header after `;`."""
        following = (
            self.statements[unit.header.index + 1 : unit.header.index + 2]
            if unit.kind != "main"
            else []
        )
        pieces = (s.label_piece or s.pieces[0] for s in following)
        return next((p for p in pieces if p.line == unit.header.pieces[-1].line), None)

    def line_for_uses(self, unit: Scope) -> int:
        """The line to put a USE before: the next that is under no further #if than the header."""
        if unit.kind == "main":  # it has no header, and a directive may be its first line
            index = unit.header.index
            return self.statements[index - 1].pieces[-1].line + 1 if index else 0
        line, depth = unit.header.pieces[-1].line, unit.depth
        for number, word in self.conditionals[
            bisect.bisect_left(self.conditionals, (unit.header.line, "")) :
        ]:
            if number > line and depth <= unit.depth:
                break
            depth += {"if": 1, "endif": -1}.get(word, 0)
            line = max(line, number)
        return line + 1
