"""Where code can stand around a stretch that comment lines mark, among OpenMP and OpenACC."""

import bisect
import re
from typing import NamedTuple

from fortap.rewrite.edits import Edit, Insert, Place, Replace
from fortap.source.directives import Directive, directives
from fortap.source.file import SourceFile
from fortap.source.outline import Unit

_FOR_NEXT_LOOP = re.compile(
    r"\$omp (parallel ?do|do|simd|taskloop|loop)\b"
    r"|\$acc ((parallel|kernels|serial) )?loop\b|\w+\$ |ocl "
)
_ENDS_LOOP = re.compile(
    r"\$omp end ?(parallel ?do|do|simd|taskloop|loop)\b|\$acc end (parallel|kernels|serial) loop\b"
)
_SHARES_WORK = re.compile(r"\$omp (do|workshare|sections|single)\b")
_TEAM = re.compile(r"\$omp (end ?)?parallel\b(?! ?(do|loop))")
_DEVICE = re.compile(
    r"\$acc (end )?(?:parallel|kernels|serial)\b(?! loop)"
    r"|\$omp (end )?target\b(?! (?:data|enter|exit|update|teams dist|parallel do))"
)
_DEVICE_LOOP = re.compile(
    r"\$acc (parallel|kernels|serial) loop\b|\$omp target (teams dist|parallel do)"
)
_DO = re.compile(r"(?:\w+\s*:\s*)?do\b(?!\s*[=(%])")
_END_DO = re.compile(r"end\s*do\b")
_NO_DEFAULT = re.compile(r"(\bdefault\s*\(\s*)none", re.I)


class Span(NamedTuple):
    start: int  # the lines of the listing before which the code goes
    end: int
    as_team: bool  # it shares work among the threads that reach it, so all of them do
    strict_lines: tuple[int, ...]  # with the DEFAULT(NONE) of a parallel region that may be around


class Surroundings:
    """The directives of one unit."""

    def __init__(self, source: SourceFile, unit: Unit) -> None:
        self._source, self._unit = source, unit
        found = directives(source, unit.first.line, (unit.contains or unit.last).line)
        self._directives = [d for d in found if not d.text.startswith(("$dsl", "$ser"))]
        self._lines = [directive.line for directive in self._directives]
        self._statement_lines = [statement.line for statement in source.statements]
        strict = (
            d for d in self._directives if d.text.startswith("$omp") and _NO_DEFAULT.search(d.text)
        )
        self._strict = [n for d in strict for n in range(d.line, d.last + 1)]
        self._device_ranges = self._find_device_code()

    def _between(self, first: int, end: int) -> list[Directive]:
        return self._directives[
            bisect.bisect_left(self._lines, first) : bisect.bisect_left(self._lines, end)
        ]

    def _gap(self, line: int) -> tuple[int, int]:
        """The lines of the statements before and after."""
        at, lines = bisect.bisect_left(self._statement_lines, line), self._statement_lines
        return lines[at - 1] if at else -1, lines[min(at, len(lines) - 1)]

    def span(self, first: int, last: int) -> Span:
        """A loop must follow its directives at once, so the code goes around those too."""
        for directive in reversed(self._between(self._gap(first)[0], first)):
            if not _FOR_NEXT_LOOP.match(directive.text):
                break
            first = directive.line
        for directive in self._between(last, self._gap(last)[1]):
            if not _ENDS_LOOP.match(directive.text):
                break
            last = directive.last + 1
        depth, as_team = 0, False
        for directive in self._between(first, last):
            if team := _TEAM.match(directive.text):
                depth += -1 if team[1] else 1
            as_team |= depth == 0 and bool(_SHARES_WORK.match(directive.text))
        # Each is named once: by the first stencil that follows it.
        strict, self._strict = (
            [n for n in self._strict if n < first],
            [n for n in self._strict if n >= first],
        )
        return Span(first, last, as_team and depth == 0, tuple(strict))

    def _find_device_code(self) -> list[range]:
        flags, ranges, opened = self._source.flags, [], None
        for directive in self._directives:
            if not (flags.openacc if directive.text.startswith("$acc") else flags.openmp):
                continue
            if _DEVICE_LOOP.match(directive.text):
                ranges.append(range(directive.line + 1, self._end_of_loop(directive.line)))
            elif (region := _DEVICE.match(directive.text)) and not any(region.groups()):
                opened = directive.line
            elif region and opened is not None:
                ranges.append(range(opened + 1, directive.line + 1))
                opened = None
        return ranges

    def _end_of_loop(self, line: int) -> int:
        depth, statements = 0, self._source.statements
        for at in range(bisect.bisect_left(self._statement_lines, line), self._unit.last.index):
            depth += bool(_DO.match(statements[at].code)) - bool(_END_DO.match(statements[at].code))
            if depth <= 0:
                return statements[at].line + 1
        return line

    def is_on_device(self, line: int) -> bool:
        return any(line in lines for lines in self._device_ranges)


def span_edits(source: SourceFile, span: Span, start: list[str], end: list[str]) -> list[Edit]:
    listing, edits = source.listing, list[Edit]()
    for line, code in ((span.start, start), (span.end, end)):
        indent = 0 if source.fixed else len(listing.lines[line]) - len(listing.lines[line].lstrip())
        edits.append(Insert(Place(listing.inclusions[line], listing.numbers[line]), code, indent))
    # The new code names variables that the clauses may not. For the old code this changes nothing.
    for line in span.strict_lines:
        if found := _NO_DEFAULT.search(text := listing.lines[line]):
            place = Place(listing.inclusions[line], listing.numbers[line], found.end(1), line)
            edits.append(Replace(place, None, "shared" + text[found.end() :].rstrip()))
    return edits
