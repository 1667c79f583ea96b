"""Reads `!$DSL` directives. It knows their grammar, and no Fortran."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fortap.errors import FortapError, suggestion
from fortap.source.file import SourceFile
from fortap.source.spelling import LONGEST_DIRECTIVE, check_nesting, flatten
from fortap.source.statements import mask
from fortap.source.text import from_source

_STENCILS = ("START STENCIL", "END STENCIL", "START FUSED STENCIL", "END FUSED STENCIL")
_FOR_INTEGRATION = (
    *("IMPORTS", "DECLARE", "INSERT", "ENDIF", "START CREATE", "END CREATE"),
    *("START PROFILE", "END PROFILE", "START DELETE", "END DELETE"),
)
_SENTINEL = {
    False: re.compile(r"[ \t]*!\$dsl(?!\w)[ \t]*&?", re.I),
    True: re.compile(r"(?:[ \t]*!|[c*])\$dsl(?!\w)[ \t]*&?", re.I),
}
_HEAD = re.compile(r"([\w\s]*)\(?")
_KEY = re.compile(r"\s*([A-Za-z]\w*)\s*=(?!=)")
_BRACKET = re.compile(r"[][()]")


class Item(NamedTuple):
    value: str
    line: int  # in the listing


class Directive(NamedTuple):
    kind: str
    first: int
    last: int
    text: str  # between its brackets
    items: dict[str, Item]  # of a stencil's START or END

    @property
    def name(self) -> str:
        return self.items["name"].value


def error_at(source: SourceFile, line: int, cause: str, remedy: str) -> FortapError:
    excerpt = " ".join(from_source(source.listing.lines[line]).split())[:200]
    return FortapError(cause, remedy, source.listing.location(line), excerpt)


def _parts(source: SourceFile) -> Iterator[list[tuple[int, str]]]:
    """The lines of each directive, less their sentinels, comments and ampersands."""
    sentinel, parts = _SENTINEL[source.fixed], list[tuple[int, str]]()
    for number, line in enumerate(source.listing.lines):
        if not ("$" in line and (found := sentinel.match(line))):
            if parts and line.strip()[:1] not in ("", "!"):
                break
            continue
        text = line[found.end() :]
        if not parts and text.lstrip().upper().startswith("INSERT"):  # any text, on one line
            yield [(number, text.rstrip())]
            continue
        text = text[: len(mask(text)[0])].rstrip()
        parts.append((number, text.removesuffix("&")))
        if not text.endswith("&"):
            yield parts
            parts = []
    if parts:
        raise error_at(
            source,
            parts[-1][0],
            "the directive is not continued",
            "Start the next line with !$DSL.",
        )


def _locator(parts: list[tuple[int, str]]) -> Callable[[int], int]:
    """From an offset in the joined text to its line."""
    ends = list(itertools.accumulate(len(text) + 1 for _, text in parts[:-1]))
    return lambda offset: parts[bisect.bisect_right(ends, offset)][0]


def _check_brackets(source: SourceFile, parts: list[tuple[int, str]], masked: str) -> None:
    opened, line_at = list[re.Match[str]](), _locator(parts)
    check_nesting(
        masked, lambda at, why: error_at(source, line_at(at), why, "Use a variable for a part.")
    )
    for bracket in _BRACKET.finditer(masked):
        if bracket[0] in "([":
            opened.append(bracket)
        elif (
            not opened
            or opened.pop()[0] + bracket[0] not in ("()", "[]")
            or (not opened and masked[bracket.end() :].strip())
        ):
            line = line_at(bracket.start())
            raise error_at(
                source, line, f"unbalanced brackets: a {bracket[0]} comes too early", "Match them."
            )
    if opened:
        # The innermost item with a bracket too many, rather than the directive's own.
        at = next(
            (
                m.start()
                for m in re.finditer(r"[^;\s][^;]*", masked[opened[0].end() :])
                if m[0].count("(") > m[0].count(")")
            ),
            0,
        )
        line = line_at(opened[0].end() + at)
        remedy = "Close it, or end the line with & to go on."
        raise error_at(source, line, "unbalanced brackets: one is not closed", remedy)


def _items(
    source: SourceFile, parts: list[tuple[int, str]], text: str, masked: str, offset: int
) -> dict[str, Item]:
    items: dict[str, Item] = {}
    seen, at, line_at = set(), 0, _locator(parts)
    for flat in flatten(masked).split(";"):
        item, line = (
            text[at : at + len(flat)],
            line_at(offset + at + len(flat) - len(flat.lstrip())),
        )
        at += len(flat) + 1
        if not item.strip():
            continue
        if not (key := _KEY.match(item)) or not item[key.end() :].strip():
            raise error_at(
                source,
                line,
                f"cannot read {from_source(item.strip())}",
                "Write KEY=VALUE, with ; between two.",
            )
        if re.search(r"(?<![=<>/])=(?!=)", flat[key.end() :]):
            raise error_at(
                source, line, f"the value of {key[1]} holds an =", "Put ; between two items."
            )
        if key[1].lower() in seen:
            raise error_at(source, line, f"the key {key[1]} is repeated", "Give each key once.")
        seen.add(key[1].lower())
        items["name" if key[1].lower() == "name" else key[1]] = Item(
            item[key.end() :].strip(), line
        )
    return items


def _read(source: SourceFile, parts: list[tuple[int, str]]) -> Directive:
    (first, _), (last, _), text = parts[0], parts[-1], " ".join(text for _, text in parts)
    if len(text) > LONGEST_DIRECTIVE:
        cause = f"this is longer than {LONGEST_DIRECTIVE:,} characters"
        raise error_at(source, first, cause, "Give it fewer fields.")
    head = _HEAD.match(text)
    assert head
    kind = " ".join(head[1].upper().split())
    if kind not in (*_STENCILS, *_FOR_INTEGRATION):
        remedy = suggestion(kind, (*_STENCILS, *_FOR_INTEGRATION), 0)
        raise error_at(source, first, f"unknown directive {kind}".strip(), remedy)
    if kind == "INSERT":
        return Directive(kind, first, last, text[head.end() : -1], {})
    masked, quote = mask(text)
    if quote or (kind in _STENCILS and not head[0].endswith("(")):
        raise error_at(
            source, first, "cannot read this directive", f"Write {kind}(name=NAME; KEY=VALUE; ...)."
        )
    _check_brackets(source, parts, masked)
    inside = slice(head.end(), len(text.rstrip()) - 1)
    items = (
        _items(source, parts, text[inside], masked[inside], head.end()) if kind in _STENCILS else {}
    )
    if kind in _STENCILS and not re.fullmatch(
        r"\w{1,200}", items.get("name", Item("", 0)).value, re.A
    ):
        raise error_at(
            source,
            first,
            f"{kind} needs a name",
            "Give name=NAME, of letters, digits and underscores.",
        )
    return Directive(kind, first, last, text[inside], items)


@functools.lru_cache(maxsize=4)
def read_directives(source: SourceFile) -> list[Directive]:
    return [_read(source, parts) for parts in _parts(source)]


def stencil_pairs(source: SourceFile) -> list[tuple[Directive, Directive]]:
    """Each START with its END, in the order of the STARTs."""
    waiting: dict[tuple[str, str], list[Directive]] = {}
    pairs = []
    for directive in read_directives(source):
        if directive.kind not in _STENCILS:
            continue
        side, _, kind = directive.kind.partition(" ")
        starts = waiting.setdefault((kind, directive.name.lower()), [])
        if side == "START":
            starts.append(directive)
        elif starts:
            pairs.append((starts.pop(0), directive))
        else:
            opened = [
                f"{start.kind}(name={start.name})" for found in waiting.values() for start in found
            ]
            remedy = (
                f"Open here: {', '.join(opened[-3:])}." if opened else "Add one, or remove this."
            )
            raise error_at(
                source, directive.first, f"{directive.name} has an END {kind} but no START", remedy
            )
    for start in sorted((s for found in waiting.values() for s in found), key=lambda s: s.first):
        remedy = f"Add !$DSL {start.kind.replace('START', 'END')}(name={start.name})."
        raise error_at(source, start.first, f"{start.name} has a START but no END", remedy)
    return sorted(pairs, key=lambda pair: pair[0].first)
