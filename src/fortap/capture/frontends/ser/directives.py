"""Reads `!$ser` directives: their lines, their words and their IF clauses."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fortap.errors import FortapError, Location, suggestion
from fortap.source.spelling import LONGEST_DIRECTIVE, check_nesting, flatten
from fortap.source.statements import mask
from fortap.source.text import from_source
from fortap.source.verbatim import SENTINEL

_ABBREVIATED = "accdata cleanup data init mode option register savepoint tracer verbatim zero"
KEYWORDS = {
    word: word for word in f"{_ABBREVIATED} data_kbuff metainfo registertracers on off".split()
}
KEYWORDS |= {word[:3]: word for word in _ABBREVIATED.split()} | {"kbu": "data_kbuff"}

_EQUALS = re.compile(r"(?<![=<>/])=(?![=>])")
_OPEN_END = re.compile(r"(?:[-+*/=<>%]|\.(?!true|false)[a-z]+\.)$", re.I)
_OPEN_START = re.compile(r"[-+*/=<>%(]|\.(?!true|false|not\.)[a-z]+\.", re.I)


class Segment(NamedTuple):
    """The part of a directive that stands on one line."""

    offset: int  # in the directive's text
    line: int
    column: int


class Word(NamedTuple):
    key: str  # empty if there is no `=`
    value: str
    offset: int


class Directive(NamedTuple):
    keyword: str  # in full; empty for a bare sentinel
    text: str  # what follows it
    segments: list[Segment]
    lines: list[str]
    locate: Callable[[int], Location]

    @property
    def first(self) -> int:
        return self.segments[0].line

    @property
    def last(self) -> int:
        return self.segments[-1].line

    def error(self, offset: int, cause: str, remedy: str) -> FortapError:
        start, line, column = next(s for s in reversed(self.segments) if s.offset <= max(offset, 0))
        at = column + offset - start
        text = "".join(c if c.isprintable() or c > "~" else " " for c in self.lines[line].rstrip())
        skip = max(at - 80, len(text) - len(text.lstrip()))
        before, shown = from_source(text[skip:at]), from_source(text[skip : at + 80])
        return FortapError(
            cause, remedy, self.locate(line + 1), f"{shown}\n    {' ' * len(before)}^"
        )


def find_directives(
    lines: list[str], fixed: bool, locate: Callable[[int], Location]
) -> Iterator[Directive]:
    start = re.compile(rf"{SENTINEL[fixed]}([ \t]*)(&|\w*)", re.I)
    found = [(n, m) for n, line in enumerate(lines) if "$" in line and (m := start.match(line))]
    found = [(n, m) for n, m in found if m[1] or m[2].lower() in ("", "&", *KEYWORDS)][::-1]
    while found:
        number, match = found.pop()
        keyword, rest = KEYWORDS.get(match[2].lower(), ""), lines[number][match.end() :]
        directive = Directive(keyword, "", [Segment(0, number, match.end())], lines, locate)
        if match[2] == "&":
            raise directive.error(
                -1, "this continues no directive", "End the line before with ` &`."
            )
        if not keyword and (match[2] or mask(rest)[0].strip()):
            known = sorted(set(KEYWORDS.values()))
            remedy = (
                suggestion(match[2].lower(), known) or f"The directives are: {', '.join(known)}."
            )
            raise directive.error(-len(match[2]), f"unknown directive {match[2]}".strip(), remedy)
        if rest[:1] not in ("", " ", "\t", "\r", "!", "&") and keyword != "verbatim":
            raise directive.error(0, f"expected a blank after {match[2]}", "Add one.")
        yield _joined(directive, found, fixed)


def _joined(directive: Directive, later: list[tuple[int, re.Match[str]]], fixed: bool) -> Directive:
    parts, length, quote, is_verbatim = list[str](), 0, "", directive.keyword == "verbatim"
    while True:
        _, number, column = directive.segments[-1]
        rest = directive.lines[number][column:].rstrip()
        if length + len(rest) > LONGEST_DIRECTIVE:
            cause = f"this is longer than {LONGEST_DIRECTIVE:,} characters"
            raise directive.error(0, cause, "Split it.")
        masked, quote = mask(rest, quote)
        code = rest[: len(masked)].rstrip()
        between = (
            directive.lines[number + 1 : later[-1][0]]
            if later and later[-1][1][2] == "&"
            else ["x"]
        )
        has_more = all(line.strip()[:1] in ("", "!") for line in between)
        is_comment = is_verbatim and not code  # which may be another tool's directive
        wants_more = (rest if is_comment else code).endswith("&")
        if not has_more or not (wants_more or fixed):
            if wants_more and not is_verbatim:
                remedy = "Start the next line with `!$ser&`."
                raise directive.error(
                    length + len(code) - 1, "the directive is not continued", remedy
                )
            return directive._replace(text="".join([*parts, rest if is_verbatim else code]))
        part = (rest if is_comment else code).removesuffix("&")
        parts.append(part if quote else part.rstrip() + " ")
        length += len(parts[-1])
        number, match = later.pop()
        line = directive.lines[number]
        column = match.end() if quote else len(line) - len(line[match.end() :].lstrip())
        directive.segments.append(Segment(length, number, column))


def _check_balance(directive: Directive, masked: str, quote: str) -> None:
    if quote:
        raise directive.error(masked.rindex(quote), "this string is not closed", "Close it.")
    check_nesting(masked, lambda at, why: directive.error(at, why, "Use a variable for a part."))
    opened: list[re.Match[str]] = []
    for bracket in re.finditer(r"[][()]", masked):
        if bracket[0] in "([":
            opened.append(bracket)
        elif not opened or opened.pop()[0] + bracket[0] not in ("()", "[]"):
            raise directive.error(bracket.start(), "this closes no bracket", "Match the brackets.")
    if opened:
        raise directive.error(opened[-1].start(), "this bracket is not closed", "Close it.")


def words_of(directive: Directive) -> tuple[list[Word], str]:
    """Its words, and its condition. Blanks end a word only where no expression goes on."""
    text, (masked, quote) = directive.text, mask(directive.text)
    _check_balance(directive, masked, quote)
    flat, condition = flatten(masked), ""
    if stray := re.search(r";|(?<=[\s)])then\s*$", flat, re.I):
        raise directive.error(stray.start(), f"a directive has no {stray[0].strip()}", "Remove it.")
    if clause := re.search(r"(?<!\S)if(?![^\s(])(?!\s*=[^=])", flat, re.I):
        flat, condition = flat[: clause.start()], text[clause.end() :].strip()
        if not condition:
            raise directive.error(
                clause.start(), "IF has no condition", "Add one, or remove the IF."
            )
        if late := _EQUALS.search(flatten(masked), clause.end()):
            raise directive.error(
                late.start(), "the IF clause must come last", "Move it, or write == to compare."
            )
    spans: list[tuple[int, int]] = []
    for token in re.finditer(r"\S+", flat):
        before = flat[slice(*spans[-1])] if spans else ""
        goes_on = "=" in before and (_OPEN_END.search(before[-40:]) or _OPEN_START.match(token[0]))
        if before and (goes_on or token[0].startswith("=")):
            spans[-1] = spans[-1][0], token.end()
        else:
            spans.append(token.span())
    return [_word(directive, flat, *span) for span in spans], condition


def _word(directive: Directive, flat: str, start: int, end: int) -> Word:
    text, end = directive.text, end - flat[start:end].endswith(",")
    signs = [found.start() for found in _EQUALS.finditer(flat, start, end)]
    if not signs and start < end:
        return Word("", text[start:end], start)
    if len(signs) > 1:
        raise directive.error(
            signs[1], "a second = in one item", "Write NAME=VALUE, with a value for each name."
        )
    at = signs[0] if signs else start
    key, value = text[start:at].strip(), text[at + 1 : end].strip()
    if not key or not value or _OPEN_END.search(flat[at + 1 : end]):
        cause = (
            "expected a name before this"
            if not key
            else f"the value of {key} is missing or cut off"
        )
        raise directive.error(at, cause, "Write NAME=VALUE.")
    return Word(key, value, start)
