"""Reads the `!HPF$` directives of a scope."""

import bisect
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fortap.errors import FortapError, Location
from fortap.model.scope import Scope
from fortap.source.file import SourceFile
from fortap.source.search import OUT_OF_CORE
from fortap.source.spelling import NAME, check_nesting, flatten, split_commas
from fortap.source.statements import mask
from fortap.source.text import from_source

MAX_LENGTH = 20_000

_FREE = re.compile(r"[ \t]*!hpf\$[ \t]*(&?)(.*)", re.I)
_FIXED = re.compile(r"(?:[c*!]hpf\$([^\s0]?)|[ \t]+!hpf\$[ \t]*(&?))(.*)", re.I)
_GROUP = r"(?:\((_*)\))?"
_KEYWORD = re.compile(
    r"(out[-_ ]?of[-_ ]?core|template|processors|dimension|(?:re)?(?:distribute|align)|dynamic)"
    r"(?![\w$]) ?"
)
_ENTITY = re.compile(rf"({NAME}) ?{_GROUP}$")
_DISTRIBUTE = re.compile(rf"({NAME}(?<!^onto))? ?{_GROUP} ?(?:\bonto ({NAME}))?$")
_ALIGN = re.compile(rf"({NAME}(?<!^with))? ?{_GROUP} ?\bwith ({NAME}) ?{_GROUP}$")
_FORMS = {
    "core": "OUT-OF-CORE a, b ('file')",
    "template": "TEMPLATE t(100, 0:n)",
    "processors": "PROCESSORS p(2, 2)",
    "dimension": "TEMPLATE, DIMENSION(100) :: t",
    "distribute": "DISTRIBUTE t(BLOCK, CYCLIC(4)) ONTO p",
    "align": "ALIGN a(i, j) WITH t(j, 2*i + 1)",
}


class Directive(NamedTuple):
    line: int  # in the listing
    where: Location
    text: str

    def error(self, cause: str, remedy: str) -> FortapError:
        excerpt = "".join(c if c.isprintable() else "?" for c in from_source(self.text)[:200])
        return FortapError(cause, remedy, self.where, f"!HPF$ {excerpt}")


class Clause(NamedTuple):
    """What one directive says of one name."""

    directive: Directive
    items: tuple[str, ...] = ()  # its bounds, formats or align dummies, or its file's name
    target: str = ""  # after ONTO or WITH
    subscripts: tuple[str, ...] = ()  # of the target


@dataclass
class Directives:
    """By keyword, then by name. OUT-OF-CORE is "core", and what remaps an array is "dynamic"."""

    clauses: dict[str, dict[str, Clause]] = field(default_factory=dict)
    problems: list[FortapError] = field(default_factory=list)

    def of(self, keyword: str) -> dict[str, Clause]:
        return self.clauses.setdefault(keyword, {})


@functools.lru_cache(maxsize=64)
def _scan(source: SourceFile) -> list[Directive]:
    found: list[Directive] = []
    is_open, length = False, 0
    for at, line in enumerate(source.listing.lines):
        if "$" not in line:
            continue
        match = (
            _FIXED.match(line[: source.flags.fixed_width]) if source.fixed else _FREE.match(line)
        )
        if not match:
            continue
        is_marked, text = any(match.groups()[:-1]), match.groups()[-1]
        continues = bool(found) and (is_open or is_marked)
        # Of its lines, as each one is joined to all before it.
        length = length * continues + len(line.strip())
        if continues:
            first = found.pop()
            text = first.text + " " * (not is_marked) + text
        text = text[: len(mask(text)[0])].rstrip()
        is_open = text.endswith("&")
        directive = first if continues else Directive(at, source.listing.location(at), "")
        found.append(directive._replace(text=text.removesuffix("&").lstrip()))
        if length > MAX_LENGTH:
            raise found[-1].error(f"this is longer than {MAX_LENGTH:,} characters", "Split it.")
    return found


def _between(source: SourceFile, first: int, last: int) -> list[Directive]:
    found = _scan(source)
    start, end = (bisect.bisect_left(found, at, key=lambda d: d.line) for at in (first + 1, last))
    return found[start:end]


def _own_directives(scope: Scope) -> Iterator[Directive]:
    unit = scope.unit
    has_header = unit.first not in unit.statements[:1]
    before = scope.source.statements[unit.first.index - 1].line if unit.first.index else -1
    first, last = unit.first.line if has_header else before, unit.last.line
    for child in unit.children:
        yield from _between(scope.source, first, child.first.line + 1)
        first = max(child.last.line - 1, child.first.line)
    yield from _between(scope.source, first, last)


def check_placement(source: SourceFile) -> None:
    """A directive that no scope takes would be lost."""
    placed = {
        directive.line
        for u in source.units
        for directive in _between(
            source, -1 if u.first in u.statements[:1] else u.first.line, u.last.line
        )
    }
    for directive in _scan(source):
        if OUT_OF_CORE.match(directive.text) and directive.line not in placed:
            raise directive.error(
                "this is in no program unit", "Put it after the array's declaration."
            )


@functools.lru_cache(maxsize=1 << 12)
def directives_of(scope: Scope) -> Directives:
    """Those that cannot be read matter only to an out-of-core array."""
    found = Directives()
    for directive in _own_directives(scope):
        try:
            _Parser(directive, found).read()
        except FortapError as error:
            if OUT_OF_CORE.search(directive.text):
                raise
            found.problems.append(error)
    return found


class _Parser:
    def __init__(self, directive: Directive, found: Directives) -> None:
        self.directive, self.found, self.literals = directive, found, list[str]()
        text = re.sub(r"""(?:'[^']*')+|(?:"[^"]*")+""", self._hide, directive.text)
        self.code = " ".join(text.lower().split())

    def _hide(self, literal: re.Match[str]) -> str:
        self.literals.append(literal[0])
        return f"'{len(self.literals) - 1}'"

    def _malformed(self, keyword: str) -> FortapError:
        form = _FORMS.get(keyword, _FORMS["core"])
        return self.directive.error("cannot read this directive", f"Write it as in: !HPF$ {form}")

    def _match(self, pattern: re.Pattern[str], code: str, keyword: str) -> list[str]:
        code = code.strip()
        match = pattern.match(flatten(code))
        if not match or code.count("(") != code.count(")") or code.count("'") % 2 or '"' in code:
            raise self._malformed(keyword)
        return [code[match.start(n) : match.end(n)] for n in range(1, pattern.groups + 1)]

    def _items(self, code: str) -> tuple[str, ...]:
        items = (item.replace(" ", "") for item in split_commas(code)) if code.strip() else ()
        return tuple(re.sub(r"'(\d+)'", lambda m: self.literals[int(m[1])], item) for item in items)

    def _add(self, keyword: str, name: str, *parts: str) -> None:
        items, target, subscripts = (*parts, "", "", "")[:3]
        if name in self.found.of(keyword) and keyword != "dynamic":
            earlier = self.found.of(keyword)[name].directive.where
            raise self.directive.error(f"{name} has such a directive at {earlier}", "Remove one.")
        clause = Clause(self.directive, self._items(items), target, self._items(subscripts))
        if "" in (*clause.items, *clause.subscripts):
            raise self._malformed(keyword)
        self.found.of(keyword)[name] = clause

    def read(self) -> None:
        if not _KEYWORD.match(self.code):
            if OUT_OF_CORE.search(self.code):
                raise self._malformed("core")
            return  # INDEPENDENT and the like
        check_nesting(
            self.code, lambda _, why: self.directive.error(why, "Use a constant for a part.")
        )
        at = flatten(self.code).find("::")
        heads = split_commas(self.code[:at]) if at >= 0 else [self.code]
        attributes = {}
        for head in heads:
            if not (word := _KEYWORD.match(head.strip())):
                raise self._malformed("")
            keyword = "core" if word[1].startswith("out") else re.sub("^re.*", "dynamic", word[1])
            attributes[keyword] = head.strip()[word.end() :]
        names = self.code[at + 2 :] if at >= 0 else ""
        if at < 0 and keyword == "dynamic":
            names = ",".join(re.findall(rf"(?:^|,) ?({NAME})", flatten(attributes[keyword])))
        elif at < 0 and keyword not in ("distribute", "align"):
            names, attributes[keyword] = attributes[keyword].lstrip(":, "), ""
        entities = (
            [self._match(_ENTITY, each, keyword) for each in split_commas(names)] if names else []
        )
        for keyword, rest in attributes.items():
            self._apply(keyword, rest, entities, attributes.get("dimension", "")[1:-1])

    def _apply(self, keyword: str, rest: str, entities: list[list[str]], shape: str) -> None:
        if keyword in ("distribute", "align"):
            name, *parts = self._match(_ALIGN if keyword == "align" else _DISTRIBUTE, rest, keyword)
            if bool(name) == bool(entities) or not any(parts):
                raise self._malformed(keyword)
            for each in [name] if name else [entity[0] for entity in entities]:
                self._add(keyword, each, *parts)
        elif keyword != "dimension":
            if not entities or (rest.strip() and keyword != "dynamic"):
                raise self._malformed(keyword)
            for name, items in entities:
                self._add(keyword, name, items or shape)
