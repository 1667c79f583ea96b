"""Groups statements into program units, by their first words alone.

No syntax tree is built here. That makes indexing fast, and it keeps a statement that the
parser cannot read from affecting any routine but its own.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fortap.errors import FortapError
from fortap.source.spelling import NAME, flatten, is_assignment, squeeze
from fortap.source.statements import Statement

MAX_NESTING = 100
ROUTINE_KINDS = ("subroutine", "function", "procedure")

_PREFIX = r"(?:recursive|non_recursive|pure|impure|elemental|simple|module|attributes\(_*\))*"
_RESULT_TYPE = (
    r"(?:double(?:precision|complex)|integer|real|complex|logical|character|byte|type|class)"
    r"(?:\*\d+|\*?\(_*\))?"
)
_HEADER = re.compile(
    rf"(?P<before>{_PREFIX})(?P<type>{_RESULT_TYPE})?(?P<after>{_PREFIX})"
    rf"(?P<kind>subroutine|function|entry)(?P<name>{NAME})(?:\*\d+|\*\(_*\))?"
    r"(?:\((?P<dummies>_*)\))?(?:result\((?P<result>_*)\)|bind\(_*\))*$"
)
_BROKEN_HEADER = re.compile(
    rf"{_PREFIX}(?:{_RESULT_TYPE})?{_PREFIX}(?:subroutine|function)[a-z].*\("
)
_TOP_LEVEL = re.compile(rf"(module|program|blockdata|submodule)(?:\(([\w$:]+)\))?({NAME})?$")
_INNER = re.compile(
    rf"end(?P<end>|(?:subroutine|function|module|submodule|program|procedure|blockdata|type)"
    rf"[\w$]*|interface[\w$]*(?:\([^()]*\))?)$"
    rf"|use(?:,(?P<nature>non_intrinsic|intrinsic))?(?:::)?(?P<use>{NAME})(?:,|$)"
    rf"|(?P<contains>contains)$"
    rf"|(?:abstract)?interface(?P<interface>[\w$]*(?:\([^()]*\))?)$"
    rf"|type(?!is\()(?:(?:,[\w$(),]*)?::)?(?P<type>{NAME})(?:\([\w$,]*\))?$"
    rf"|(?P<entry>entry)[a-z][^=]*$"
)


class Header(NamedTuple):
    """A SUBROUTINE, FUNCTION or ENTRY statement. Names are in lower case."""

    statement: Statement
    kind: str
    name: str
    dummies: tuple[str, ...] = ()
    result: str = ""  # of the RESULT clause
    result_type: str = ""
    prefix: str = ""


@dataclass(eq=False)
class Unit:
    """A program unit or routine, or an interface block or type definition inside one."""

    kind: str
    name: str
    first: Statement
    last: Statement
    parent: "Unit | None" = None
    ancestor: str = ""  # of a submodule: "module" or "module:submodule"
    headers: list[Header] = field(default_factory=list)  # its own, then its ENTRYs
    statements: list[Statement] = field(default_factory=list)  # not those of its children
    children: list["Unit"] = field(default_factory=list)
    contains: Statement | None = None

    @property
    def is_module(self) -> bool:
        return self.kind in ("module", "submodule")

    @property
    def key(self) -> str:
        """The name by which a USE or a submodule refers to it."""
        return f"{self.ancestor.partition(':')[0]}:{self.name}" if self.ancestor else self.name

    def routines(self) -> Iterator["Unit"]:
        """Itself and the routines that it contains, but no interface bodies."""
        if self.kind in ROUTINE_KINDS:
            yield self
        if self.kind != "interface":
            for child in self.children:
                yield from child.routines()

    def dissolve(self) -> None:
        """Cuts the cycles between it and its children, so that it is freed at once."""
        while self.children:
            self.children.pop().dissolve()

    def qualified(self, name: str) -> str:
        """`module::name` for one of its entry points; submodules go by their module."""
        host = self.parent
        if host is None:
            return name
        return f"{host.qualified(host.ancestor.partition(':')[0] or host.name)}::{name}"


def extended_name(definition: Unit) -> str:
    found = re.search(rf",extends\(({NAME})\)", squeeze(definition.first.code))
    return found[1] if found else ""


class Outline(NamedTuple):
    units: list[Unit]
    uses: list[tuple[str, Statement]]  # of modules that are not declared intrinsic


def _header(statement: Statement, code: str) -> Header | None:
    match = _HEADER.match(flatten(code))
    if not match or (match["kind"] == "function" and match["dummies"] is None):
        return None
    dummies, result, result_type = (
        code[match.start(part) : match.end(part)] for part in ("dummies", "result", "type")
    )
    names = tuple(dummies.split(",")) if dummies else ()
    if not all(re.fullmatch(rf"{NAME}|\*", name) for name in names):
        return None
    prefix = code[: match.end("before")] + code[match.start("after") : match.end("after")]
    return Header(statement, match["kind"], match["name"], names, result, result_type, prefix)


def _opened_unit(statement: Statement, code: str, host: Unit | None) -> Unit | None:
    if host is None and (top := _TOP_LEVEL.match(code)):
        return Unit(top[1], top[3] or "", statement, statement, ancestor=top[2] or "")
    header = _header(statement, code)
    separate = re.fullmatch(f"moduleprocedure({NAME})", code)
    if separate and host and host.kind != "interface":
        header = Header(statement, "procedure", separate[1])
    if not header or header.kind == "entry":
        return None
    return Unit(header.kind, header.name, statement, statement, host, headers=[header])


def outline(
    statements: list[Statement], openmp: bool, error: Callable[[Statement, str, str], FortapError]
) -> Outline:
    result = Outline([], [])
    unit: Unit | None = None
    depth = 0
    for statement in statements:
        if statement.conditional and not openmp:
            if unit and not unit.contains:
                unit.statements.append(statement)
            continue
        code = squeeze(statement.code)
        opened = None
        if unit is None or unit.kind == "interface" or (unit.contains and unit.kind != "type"):
            opened = _opened_unit(statement, code, unit)
        if unit is None and opened is None:
            if code.startswith("include"):
                raise error(statement, "cannot find this include", "Name its directory with -I.")
            if _BROKEN_HEADER.match(code) and not is_assignment(flatten(code)):
                raise error(statement, "cannot parse this header", SYNTAX_REMEDY)
            unit, depth = Unit("program", "main", statement, statement), 1
            result.units.append(unit)
        match = None if opened else _INNER.match(code)
        role = match.lastgroup if match else None
        if match and role in ("interface", "type"):
            opened = Unit(role, match[role], statement, statement, unit)
        if opened:
            (unit.children if unit else result.units).append(opened)
            unit, depth = opened, depth + 1
            if depth > MAX_NESTING:
                raise error(statement, f"units nest more than {MAX_NESTING} deep", "Add the ENDs.")
            continue
        assert unit
        if match and role == "end" and _closes(match["end"], unit):
            if not match["end"].startswith(unit.kind) and match["end"]:
                raise error(
                    statement,
                    f"this does not end the {unit.kind} {unit.name}".rstrip(),
                    f"Look for a missing END or a misspelt header above it. {FORM_REMEDY}",
                )
            unit.last = statement
            unit, depth = unit.parent, depth - 1
        elif role == "contains":
            unit.contains = statement
        elif unit.contains and unit.kind != "type":
            raise error(statement, "expected a SUBROUTINE or FUNCTION statement", SYNTAX_REMEDY)
        else:
            unit.statements.append(statement)
            if match and role == "use" and match["nature"] != "intrinsic":
                result.uses.append((match["use"], statement))
            elif role == "entry" and (entry := _header(statement, code)):
                unit.headers.append(entry)
    if unit:
        raise error(unit.first, f"the {unit.kind} {unit.name} has no END", SYNTAX_REMEDY)
    return result


def _closes(words: str, unit: Unit) -> bool:
    """END BLOCK DATA can also end a BLOCK whose name starts with `data`."""
    return unit.kind == "blockdata" or not words.startswith("blockdata")


FORM_REMEDY = (
    "If the compiler accepts it, give fortap the build's -D, -I, source-form and line-length flags."
)
SYNTAX_REMEDY = f"Correct the statement. {FORM_REMEDY}"
