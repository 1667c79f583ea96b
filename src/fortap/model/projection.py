"""Copies the part of a scope's declarations that some names depend on.

Generated routines use it to get the same kinds, types and COMMON blocks as the original.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fortap.cache import short_hash
from fortap.model.declarations import grouped_names
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.source.directives import directives
from fortap.source.spelling import NAME, flatten, groups, respace, split_commas, squeeze
from fortap.source.statements import Statement

_LITERAL = re.compile(r"""(?:'_*'|"_*")+""")
_TYPE = re.compile(
    r"(?:double)?(?:precision|integer|real|complex|logical|character|byte|type|class|procedure)(?:\*\d+,?|\*?\(_*\))?"
)
_ATTRIBUTE = re.compile(
    r"intent\(_*\)|optional|allocatable|pointer|target|dimension|external|value|volatile|contiguous|asynchronous"
)
_TOKEN = re.compile(
    rf"""'[^']*'|"[^"]*"|(?P<name>{NAME})|(?P<number>(?:\d+\.\d*|\.\d+|\d+(?=[de][-+]?\d))(?:[de][-+]?\d+)?)"""
)
_DEEPEST = 30  # of constants that are defined by other constants


class _Code(NamedTuple):
    """A statement without blanks, and with a number in place of each literal."""

    code: str
    literals: list[str]

    def spelled(self, code: str) -> str:
        return re.sub(r"'(\d+)'", lambda found: self.literals[int(found[1])], respace(code))


@functools.lru_cache(maxsize=1 << 12)
def _code(scope: Scope, statement: Statement) -> _Code:
    text, literals = scope.source.text(statement), list[str]()

    def number(found: re.Match[str]) -> str:
        literals.append(text[found.start() : found.end()])
        return f"'{len(literals) - 1}'"

    return _Code(squeeze(_LITERAL.sub(number, statement.code)), literals)


def _names(code: str) -> set[str]:
    found = set(re.findall(rf"(?<![\w%]){NAME}|(?<=[\d.]_){NAME}", code))
    return found | {name[:-1] for name in found if name.endswith("_")}  # a kind before a literal


def _parts(code: str) -> tuple[str, list[str]]:
    """What a declaration says of all its entities, and each entity."""
    flat = flatten(code)
    if "::" in flat:
        at = flat.index("::")
        return code[:at], split_commas(code[at + 2 :])
    start = _TYPE.match(flat) or _ATTRIBUTE.match(flat)
    if not start:
        return code, []
    rest, hidden = code[start.end() :], flat[start.end() :]
    for values in reversed(list(re.finditer(r"/[^/]*/", hidden))):  # old-style initial values
        rest = rest[: values.start()] + rest[values.end() :]
    return code[: start.end()].rstrip(","), split_commas(rest)


def _name_of(entity: str) -> str:
    return re.split(r"[^\w$]", entity)[0]


def type_text(scope: Scope, symbol: Symbol) -> str:
    """The type as its declaration spells it; empty if it is implicit."""
    if not symbol.type:
        return ""
    code = _code(scope, symbol.statement)
    shared, entities = _parts(code.code)
    declared = split_commas(shared)[0]
    own = next((flatten(e) for e in entities if _name_of(e) == symbol.name), "")
    entity = next((e for e in entities if _name_of(e) == symbol.name), "")
    if "*" in own.partition("=")[0]:
        declared = re.split(r"[*(]", declared)[0] + entity[own.index("*") :].partition("=")[0]
    return code.spelled(declared)


def initial_text(scope: Scope, symbol: Symbol) -> str:
    """Its part of each statement that gives it an initial value."""
    parts: list[str] = []
    for statement in symbol.initialised_in:
        code = _code(scope, statement)
        flat = flatten(code.code)
        if flat.startswith("data") or "=" not in flat:
            sets = (code.code[m.start() : m.end()] for m in re.finditer(r"[^/]*/[^/]*/", flat))
            own = [
                s for s in sets if symbol.name in _names(s.removeprefix("data").partition("/")[0])
            ]
        else:
            own = [e.partition("=")[2] for e in _parts(code.code)[1] if _name_of(e) == symbol.name]
        parts += map(code.spelled, own)
    return " ".join(parts)


@functools.cache
def initial_hash(scope: Scope, symbol: Symbol, depth: int = 0) -> str:
    """Of the text, the named constants in it, and one spelling of each real number."""

    def expanded(found: re.Match[str]) -> str:
        if found["number"]:
            return repr(float(found["number"].replace("d", "e"))) + "d" * ("d" in found["number"])
        constant, home, *_ = scope.lookup(found[0]) if found["name"] else (None, None)
        if constant and home and constant.has("parameter") and depth < _DEEPEST:
            return f"({type_text(home, constant)} {initial_hash(home, constant, depth + 1)})"
        return found[0]

    text = _TOKEN.sub(expanded, initial_text(scope, symbol) or _parameter_text(scope, symbol))
    return text and short_hash(text)


def _parameter_text(scope: Scope, symbol: Symbol) -> str:
    """The PARAMETER and ENUMERATOR statements that may give it its value."""
    codes = (_code(scope, s) for s in scope.unit.statements if symbol.has("parameter"))
    return " ".join(
        code.spelled(code.code)
        for code in codes
        if code.code.startswith(("parameter", "enumerator")) and symbol.name in _names(code.code)
    ).replace(symbol.name, "")


def project_with_host(scope: Scope, names: Iterable[str]) -> list[str]:
    """For a copy that cannot stand inside the routine or main program that hosts the scope."""
    lines, host = project(scope, names, {}), scope.host
    if not host or host.unit.is_module:
        return lines
    outer = {
        name for line in lines for name in _names(line.lower())
    } - scope.declarations.symbols.keys()
    inherited = project(host, (), {}, outer)
    for use in (use for use in host.declarations.uses if not use.only):
        module = scope.modules.module(use.module)
        inherited += [  # what the routine declares hides what its host uses
            f"use {use.module}, only: fortap_hidden_{short_hash(use.module + name)} => {name}"
            for name in scope.declarations.symbols
            if module and module.exports(name) and module.lookup(name).symbol
        ]
    if scope.declarations.implicit:
        inherited = [line for line in inherited if not line.lower().startswith("implicit")]
    order = {"use": 0, "imp": 1}
    return sorted([*inherited, *lines], key=lambda line: order.get(line.lower()[:3], 2))


def project(
    scope: Scope, names: Iterable[str], replaced: Mapping[str, str], depended_on: Iterable[str] = ()
) -> list[str]:
    """Statements that declare the names and all that they depend on.

    `replaced` gives other declarations for some variables. One that is only depended on, as
    in `kind(x)`, gets its type and nothing else.
    """
    wanted = set(names)
    needed = {*wanted, *depended_on, *replaced}
    while True:
        lines = _Projection(scope, wanted, needed, replaced).lines()
        grown = needed | {name for line in lines for name in _names(line.lower())}
        if grown == needed:
            return lines
        needed = grown


class _Projection(NamedTuple):
    scope: Scope
    wanted: set[str]
    needed: set[str]
    replaced: Mapping[str, str]

    def keeps_whole(self, name: str) -> bool:
        symbol = self.scope.declarations.symbols.get(name)
        fixed = bool(symbol and symbol.has("parameter", "common", "equivalence"))
        return name in self.wanted or (name in self.needed and fixed)

    def lines(self) -> list[str]:
        scope, unit = self.scope, self.scope.unit
        end = scope.first_executable
        found = [
            (s.index, line)
            for s in unit.statements
            if s.index < end.index
            for line in self.filtered(s)
        ]
        for child in unit.children:
            bodies = child.children if child.kind == "interface" else [child]
            bodies = [
                b
                for b in bodies
                if b.name in self.needed
                and b.first.index < end.index
                and b.name not in self.replaced
            ]
            for body in bodies:
                inside = scope.source.statements[body.first.index : body.last.index + 1]
                text = [self._without_internal(statement) for statement in inside]
                if body is not child:
                    text = [scope.source.text(child.first), *text, "end interface"]
                found += [(body.first.index, line) for line in text]
        found.sort(key=lambda pair: pair[0])
        lines = [line for _, line in found]
        lines += [line for line in self.replaced.values() if line not in lines]
        for directive in directives(scope.source, unit.first.line, end.line):
            blocks = re.findall(r"/ ?(\w+) ?/", directive.text)
            kept = [
                b for b in blocks if self.needed.intersection(scope.declarations.commons.get(b, ()))
            ]
            if directive.text.startswith("$omp threadprivate"):
                lines += [f"!$omp threadprivate(/{block}/)" for block in kept]
        return lines

    def filtered(self, statement: Statement) -> list[str]:
        syntax, code = self.scope.syntax(statement), _code(self.scope, statement)
        kind, text = syntax.kind if syntax else "", code.code
        if statement.conditional and not self.scope.source.flags.openmp:
            return []
        if kind == "implicit_statement":
            return [self.scope.source.text(statement)]
        if kind == "use_statement":
            head, only, listed = text.partition(",only:")
            # A rename also hides the module's own name from another USE of it.
            items = [
                i for i in split_commas(listed) if _name_of(i) in self.needed or self._hides(i)
            ]
            return [code.spelled(head + only + ",".join(items))] if items or not only else []
        if kind == "cray_pointer_declaration":
            pairs = [split_commas(pair) for pair in groups(text)]
            kept = [(p, x) for p, x in pairs if p in self.needed and p not in self.replaced]
            return [f"pointer ({p}, {_name_of(x)})" for p, x in kept]
        if kind == "enum":
            return [self.scope.source.text(statement)] if self._needs_enumerators() else []
        if kind == "common_statement":
            commons = self.scope.declarations.commons
            members = grouped_names(text[len("common") :])
            return [
                f"common /{b}/ {entity}"
                for b, entity in members
                if self.needed.intersection(commons[b])
            ]
        if kind == "bind_statement":
            blocks = re.findall(r"/(\w+)/", text)
            commons = self.scope.declarations.commons
            return (
                [code.spelled(text)]
                if any(self.needed.intersection(commons.get(b, ())) for b in blocks)
                else []
            )
        if kind == "equivalence_statement":
            sets = split_commas(text[len("equivalence") :])
            return [
                f"equivalence {s}"
                for s in sets
                if any(_name_of(e) in self.needed for e in split_commas(s[1:-1]))
            ]
        if kind == "parameter_statement":
            items = split_commas(
                text[len("parameter") :].removeprefix("(")[: -1 if text[9] == "(" else None]
            )
            return [code.spelled(f"parameter({i})") for i in items if _name_of(i) in self.needed]
        if kind in ("variable_declaration", "variable_modification"):
            return self._declaration(code, is_typed=kind == "variable_declaration")
        return []

    def _without_internal(self, statement: Statement) -> str:
        """A copy of a type cannot name a routine that its scope contains."""
        code = squeeze(statement.code)
        if not code.startswith("procedure(") or _names(code).isdisjoint(self.scope.contained):
            return self.scope.source.text(statement)
        return f"procedure(), pointer, nopass :: {', '.join(map(_name_of, _parts(code)[1]))}"

    def _hides(self, item: str) -> bool:
        return "=>" in item and not all(use.only for use in self.scope.declarations.uses)

    def _needs_enumerators(self) -> bool:
        symbols = (self.scope.declarations.symbols.get(name) for name in self.needed)
        return any(s and s.statement.code.startswith("enumerator") for s in symbols)

    def _declaration(self, code: _Code, is_typed: bool) -> list[str]:
        shared, entities = _parts(code.code)
        lines = []
        for entity in entities:
            name = _name_of(entity)
            symbol = self.scope.declarations.symbols.get(name)
            if name in self.replaced:
                lines += [self.replaced[name]] if is_typed else []
            elif self.keeps_whole(name):
                lines.append(code.spelled(f"{shared}::{entity}"))
            elif name in self.needed and is_typed and symbol and not symbol.has("procedure"):
                lines.append(f"{_stand_alone_type(self.scope, symbol)} :: {name}")
        return lines


def _stand_alone_type(scope: Scope, symbol: Symbol) -> str:
    """Valid for a variable that is no dummy, and has none of its attributes."""
    if symbol.type and symbol.type.length:
        return re.sub(r"(?<=[(=])[:*](?=[,)])", "1", type_text(scope, symbol))
    return type_text(scope, symbol) + ", pointer" * str(symbol.type).startswith("class")
