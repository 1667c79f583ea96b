"""The scopes of a file that is not preprocessed, and what their declarations say of a name.

All branches of each #if are there at once, so nothing here is an error.
"""

import bisect
import re
from functools import cached_property
from typing import NamedTuple

from fortap.source.intrinsics import INTRINSIC_FUNCTIONS
from fortap.source.spelling import NAME, flatten, groups, is_assignment, split_commas, squeeze
from fortap.source.statements import Statement, mask

_ROUTINE = re.compile(rf"(?:[a-z_]|\*?\(_*\)|\*\d+)*?(subroutine|function)({NAME})")
_TOP = re.compile(r"(?:module|program|submodule\(_*\))[a-z][\w$]*$|blockdata[\w$]*$")
_END = re.compile(
    r"end(?:(interface|type)|$|(?:sub|function|module|program|procedure|blockdata)[\w$]*$)"
)
_INNER = re.compile(
    rf"(?:abstract)?(interface)[\w$]*(?:\(_*\))?$|(type)(?!is\()(?:(?:,.*)?::)?{NAME}(?:\(_*\))?$"
)
_DECLARATION = re.compile(
    r"(?:double(?:precision|complex)|integer|real|complex|logical|character|(?:type|class|intent)(?=\()"
    r"|dimension|parameter|pointer|allocatable|target)(?:\*\d+|\*?\(_*\))?(?:.*?::)?"
)
_DESIGNATOR = re.compile(rf"({NAME})((?:\(_*\))*)(?:%{NAME}(?:\(_*\))*)*$")
_LIBRARY_FUNCTIONS = ("ieee_", "omp_get_", "fs_", "ppser_get_mode")


class Declared(NamedTuple):
    attributes: str = ""  # all that its statements say before their names
    is_array: bool = False
    intent_in: tuple[Statement, ...] = ()  # the statements that say so


class Scope:
    def __init__(self, kind: str, header: Statement, host: "Scope | None", depth: int) -> None:
        self.kind, self.header, self.host = kind, header, host
        self.depth = depth  # of #if, at its header
        self.statements: list[Statement] = []
        self.has_contains = self.is_closed = False

    @cached_property
    def declared(self) -> dict[str, Declared]:
        names: dict[str, Declared] = {}
        for statement in self.statements:
            flat = flatten(code := squeeze(statement.code))
            if (found := _DECLARATION.match(flat)) and not is_assignment(flat):
                head, rest = code[: found.end()], code[found.end() :]
                for entity in split_commas(rest or head.removeprefix("parameter(")[:-1]):
                    if name := re.match(rf"({NAME})(\()?", entity):
                        old = names.get(name[1], Declared())
                        names[name[1]] = Declared(
                            f"{old.attributes},{flatten(head)}",
                            old.is_array or bool(name[2]) or "dimension(" in head,
                            old.intent_in + (statement,) * ("intent(in)" in head),
                        )
        return names

    def lookup(self, name: str) -> "tuple[Scope, Declared] | None":
        if name in self.declared:
            return self, self.declared[name]
        return self.host.lookup(name) if self.host else None


class Outline:
    def __init__(self, statements: list[Statement], lines: list[str]) -> None:
        self.units: list[Scope] = []
        self.functions: set[str] = set()
        self._statements = statements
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
        if (
            scope
            and scope.kind != "interface"
            and not scope.has_contains
            and not code.startswith(("e", "c", "i", "t", "a"))
        ):
            scope.statements.append(statement)  # the common case, quickly
            return scope
        flat = flatten(squeeze(code))
        if scope and (end := _END.match(flat)) and not is_assignment(flat):
            if end[1] and end[1] != scope.kind:
                return scope
            scope.is_closed = True
            return scope.host
        if kind := self._opened(flat, scope):
            scope = Scope(kind, statement, scope, depth)
            self.units += [] if scope.host else [scope]
        if scope:
            scope.has_contains |= flat == "contains" and scope.kind != "type"
            scope.statements += [statement] if kind in ("", "main") else []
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

    def line_for_uses(self, unit: Scope) -> int:
        """The line to put a USE before: the next that is under no further #if than the header."""
        if unit.kind == "main":  # it has no header, and a directive may be its first line
            index = unit.header.index
            return self._statements[index - 1].pieces[-1].line + 1 if index else 0
        line, depth = unit.header.pieces[-1].line, unit.depth
        for number, word in self.conditionals[
            bisect.bisect_left(self.conditionals, (unit.header.line, "")) :
        ]:
            if number > line and depth <= unit.depth:
                break
            depth += {"if": 1, "endif": -1}.get(word, 0)
            line = max(line, number)
        return line + 1

    @cached_property
    def _assigned(self) -> set[str]:
        codes = (flatten(squeeze(s.code)) for s in self._statements)
        return {re.split(r"\W", code)[0] for code in codes if is_assignment(code)}

    def variable_in(self, value: str, line: int, trusting: bool) -> str:
        """The variable that a read would go into; empty for an expression or a constant.

        Another file's `f(i+1)` may be either. It counts as a variable if `trusting`.
        """
        code = squeeze(mask(value)[0].lower())
        if not (found := _DESIGNATOR.match(flatten(code))):
            return ""
        name, scope = found[1], self.scope_at(line)
        known = scope.lookup(name) if scope else None
        if known and "parameter" in known[1].attributes:
            return ""
        if not found[2] or ":" in flatten(groups(code)[0]) or found.end(2) < len(code):
            return name
        if known:
            return name if known[1].is_array else ""
        is_known_function = name in INTRINSIC_FUNCTIONS or name.startswith(_LIBRARY_FUNCTIONS)
        if name in self.functions or (is_known_function and name not in self._assigned):
            return ""
        return name if trusting or name in self._assigned or not re.search(r"[-+*/]", code) else ""

    def intents_to_drop(self, name: str, line: int) -> tuple[Statement, ...]:
        """A read defines its variable. But some interfaces must match others, and stay."""
        scope = self.scope_at(line)
        if not scope or not (known := scope.lookup(name)):
            return ()
        is_fixed = known[0].header.code.startswith("module") or re.search(
            ",class|pointer", known[1].attributes
        )
        return () if is_fixed else known[1].intent_in

    def arrays_in(self, expression: str, line: int) -> list[str]:
        """The variables in it, down to the component, that are not known to be scalars."""
        code, scope, found = squeeze(mask(expression)[0].lower()), self.scope_at(line), []
        for start in re.finditer(rf"(?<![\w$%.'\"]){NAME}(?![\w$]|=[^=])", code):
            parts = re.match(
                rf"{NAME}(?:(?:\(_*\))?%{NAME})*(\(_*\))?", flatten(code[start.start() :])
            )
            assert parts
            whole = code[start.start() :][: parts.end()]
            known = scope.lookup(start[0]) if scope else None
            is_array = "%" in whole or (known[1].is_array if known else bool(parts[1]))
            if is_array and self.variable_in(whole, line, trusting=False):
                found.append(whole[: parts.start(1)] if parts[1] else whole)
        return list(dict.fromkeys(found))
