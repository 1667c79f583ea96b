"""What a read mode may do with the value in a directive, as far as its own file tells.

In doubt, a value is read: fortap's m_serialize takes anything, and with Serialbox's the compiler
objects. To pass over a variable would be a wrong result.
"""

import re
from collections.abc import Iterator
from functools import cached_property

from fortap.capture.frontends.ser.scopes import Outline, Scope
from fortap.source.intrinsics import INTRINSIC_FUNCTIONS
from fortap.source.spelling import NAME, flatten, groups, is_assignment, split_commas, squeeze
from fortap.source.statements import Statement, mask

_DESIGNATOR = re.compile(rf"({NAME})((?:\(_*\))*)(?:%{NAME}(?:\(_*\))*)*$")
_LIBRARY_FUNCTIONS = ("ieee_", "omp_get_", "fs_", "ppser_get_mode")
_BARE_NAME = re.compile(rf"(?<![\w$%]){NAME}(?![\w$]|\s*\()")


def _code(value: str) -> str:
    return squeeze(mask(value)[0].lower())


class Variables:
    def __init__(self, outline: Outline, for_serialbox: bool) -> None:
        """Serialbox's reads have INTENT(OUT), so what is not a variable does not compile."""
        self._outline, self._for_serialbox = outline, for_serialbox

    @cached_property
    def _assigned(self) -> set[str]:
        codes = (flatten(squeeze(s.code)) for s in self._outline.statements)
        return {re.split(r"\W", code)[0] for code in codes if is_assignment(code)}

    def named_by(self, value: str, line: int) -> str:
        """The variable that a read would go into; empty for an expression or a constant."""
        code, scope = _code(value), self._outline.scope_at(line)
        if not (found := _DESIGNATOR.match(flatten(code))):
            return ""
        if scope and scope.has_constant(found[1]):
            return ""
        name, known = found[1], scope.lookup(found[1]) if scope else None
        if not found[2] or ":" in flatten(groups(code)[0]) or found.end(2) < len(code):
            return name
        if known:
            return name if known[1].is_array else ""
        is_known_function = name in INTRINSIC_FUNCTIONS or name.startswith(_LIBRARY_FUNCTIONS)
        if name in self._outline.functions or (is_known_function and name not in self._assigned):
            return ""
        # Another file's f(i+1): pp_ser.py does not read it, so it may well be a function.
        is_computed = self._for_serialbox and re.search(r"[-+*/]", code)
        return "" if is_computed and name not in self._assigned else name

    def has_vector_subscript(self, value: str, line: int) -> bool:
        """A read would get a copy of such a section."""
        scope = self._outline.scope_at(line)
        for subscript in (s for group in groups(_code(value)) for s in split_commas(group)):
            flat = flatten(subscript)
            names = _BARE_NAME.findall(flat) + re.findall(rf"({NAME})\([^()]*:[^()]*\)$", subscript)
            found = (scope.lookup(name) for name in names if scope and ":" not in flat)
            if subscript.startswith(("[", "(/")) or any(
                f and f[1].is_array and "%" not in flat for f in found
            ):
                return True
        return False

    def arrays_in(self, expression: str, line: int) -> list[str]:
        """The variables in it, down to the component, that are not known to be scalars."""
        code, scope, found = _code(expression), self._outline.scope_at(line), []
        for start in re.finditer(rf"(?<![\w$%.'\"]){NAME}(?![\w$]|=[^=])", code):
            rest = code[start.start() :]
            parts = re.match(rf"{NAME}(?:(?:\(_*\))?%{NAME})*(\(_*\))?", flatten(rest))
            assert parts
            whole, known = rest[: parts.end()], scope.lookup(start[0]) if scope else None
            is_array = "%" in whole or (known[1].is_array if known else ":" in whole)
            if is_array and self.named_by(whole, line):
                found.append(whole[: parts.start(1)] if parts[1] else whole)
        return list(dict.fromkeys(found))

    @cached_property
    def _matched(self) -> list[Scope]:
        """The routines whose interface must match another's: they are bound, passed or declared."""
        routines = [scope for scope in self._outline.scopes if scope.kind == "routine"]
        named = {r.name for r in routines if r.host and r.host.kind == "interface"}
        for scope in self._outline.scopes:
            is_generic = scope.kind == "interface" and "(" not in scope.header.code
            for statement in () if is_generic else scope.statements:
                if not statement.code.startswith(("public", "private")):
                    code = re.sub(rf"\bcall\s+{NAME}", "", statement.code)
                    named |= set(_BARE_NAME.findall(code)) - {scope.name}
        return [r for r in routines if r.name in named or r.header.code.startswith("module")]

    def intents_to_drop(self, value: str, name: str, line: int) -> Iterator[Statement]:
        """A read defines its variable, which a caller may not count on if it is INTENT(IN)."""
        scope = self._outline.scope_at(line)
        known = scope.lookup(name) if scope else None
        if not known or not known[1].intent_in or known[1].is_pointer:
            return
        if known[0] not in self._matched:
            yield from known[1].intent_in
        elif self._for_serialbox and "%" not in value:  # all sides of the match, as pp_ser.py does
            for routine in self._matched:
                yield from routine.declared[name].intent_in if name in routine.declared else ()
