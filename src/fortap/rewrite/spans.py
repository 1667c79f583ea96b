"""Where code can stand around a stretch that comment lines mark, among OpenMP and OpenACC."""

import bisect
import functools
import re
from typing import NamedTuple

from fortap.rewrite.edits import Edit, Insert, Place, Replace
from fortap.source.directives import Directive, directives
from fortap.source.file import SourceFile
from fortap.source.outline import Unit
from fortap.source.spelling import flatten, squeeze

_FOR_NEXT_LOOP = re.compile(
    r"\$omp (parallel ?do|do|simd|taskloop|loop|atomic)\b"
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
_OPENS = re.compile(
    r"(?:\w+:)?(?:if\(_*\)then|do(?:while\(_*\)|concurrent\(_*\).*|[a-z]\w*=.*,.*)?|block|(?:select\w+|associate|where|forall)\(_*\))$"
)
_DIVIDES = re.compile(
    r"else(?:if\(_*\)then)?\w*$|(?:case|typeis|classis)\(_*\)\w*$|(?:case|class)default\w*$"
)
_CLOSES = re.compile(r"end(if|do|block|select|associate|where|forall)\w*$")
_SOME_THREADS = re.compile(
    r"\$omp (end ?)?(?:parallel ?)?(?:do|sections|single|master|masked|critical|task)\b"
)
_WORKSHARE = re.compile(r"\$omp (end ?)?(?:parallel ?)?workshare\b")
_NO_DEFAULT = re.compile(r"(\bdefault\s*\(\s*)none", re.I)


class Span(NamedTuple):
    start: int  # the lines of the listing before which the code goes
    end: int
    as_team: bool  # it shares work among the threads that reach it, so all of them do
    strict_lines: tuple[int, ...]  # with the DEFAULT(NONE) of a parallel region that may be around
    obstacle: str  # where it stands, if no code can stand there
    doubts: tuple[str, ...]


@functools.lru_cache(maxsize=4)
def _statement_lines(source: SourceFile) -> list[int]:
    return [statement.line for statement in source.statements]


class Surroundings:
    """The directives of one unit."""

    def __init__(self, source: SourceFile, unit: Unit) -> None:
        self._source, self._unit = source, unit
        found = directives(source, unit.first.line, (unit.contains or unit.last).line)
        self._directives = [d for d in found if not d.text.startswith(("$dsl", "$ser"))]
        self._lines = [directive.line for directive in self._directives]
        self._statement_lines = _statement_lines(source)
        strict = (
            d for d in self._directives if d.text.startswith("$omp") and _NO_DEFAULT.search(d.text)
        )
        self._strict = [n for d in strict for n in range(d.line, d.last + 1)]
        self._teams = self._ranges(_TEAM)
        self._barred = [
            (lines, "in code that runs on the device") for lines in self._find_device_code()
        ]
        self._barred += [(lines, "in a WORKSHARE") for lines in self._ranges(_WORKSHARE)]
        self._blocks = self._number_blocks()

    def _is_active(self, directive: Directive) -> bool:
        flags = self._source.flags
        return flags.openacc if directive.text.startswith("$acc") else flags.openmp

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
        depth, as_team, doubts = 0, False, []
        for directive in self._between(first, last):
            if team := _TEAM.match(directive.text):
                depth += -1 if team[1] else 1
            as_team |= depth == 0 and bool(_SHARES_WORK.match(directive.text))
        strict = self.take_strict_lines(first)
        obstacle = self._obstacle(first) or self._obstacle(last)
        if depth and self._source.flags.openmp:
            obstacle = "partly in a parallel region"
        if self._block_at(first) != self._block_at(last):
            as_team = False  # some threads may not come to both
            doubts.append("its START and END are in different constructs, so calls may lack an end")
        if not as_team and self._all_threads_reach(first):
            doubts.append("each thread captures on its own, while the others go on")
        return Span(first, last, as_team and depth == 0, strict, obstacle, tuple(doubts))

    def take_strict_lines(self, line: int) -> tuple[int, ...]:
        """With a DEFAULT(NONE) that may be around the line. Each is given once."""
        taken = tuple(n for n in self._strict if n < line)
        self._strict = self._strict[len(taken) :]
        return taken

    def barred(self, line: int) -> str:
        """Where the line stands, if a directive allows no call there."""
        return next((where for lines, where in self._barred if line in lines), "")

    def _ranges(self, pattern: re.Pattern[str]) -> list[range]:
        """Of an OpenMP construct. The pattern's first group is its END."""
        ranges, opened = [], []
        for directive in self._directives if self._source.flags.openmp else ():
            if (found := pattern.match(directive.text)) and not found[1]:
                opened.append(directive.line)
            elif found and opened:
                ranges.append(range(opened.pop() + 1, directive.line + 1))
        return ranges

    def _number_blocks(self) -> dict[int, tuple[int, str]]:
        """After each statement, by its line: the open block, and the code that opened it."""
        blocks, opened = {}, [(-1, "")]
        for statement in self._unit.statements:
            flat = flatten(squeeze(statement.code))
            if _OPENS.match(flat):
                opened.append((statement.index, flat))
            elif _DIVIDES.match(flat) and len(opened) > 1 and not opened[-1][1].startswith("where"):
                opened[-1] = statement.index, flat
            elif _CLOSES.match(flat) and len(opened) > 1:
                opened.pop()
            blocks[statement.line] = opened[-1]
        return blocks

    def _block_at(self, line: int) -> tuple[int, str]:
        return self._blocks.get(self._gap(line)[0], (-1, ""))

    def _obstacle(self, line: int) -> str:
        index, opener = self._block_at(line)
        if found := re.match(r"(?:\w+:)?(where|forall|select)", opener):
            return (
                "before the first case of a SELECT"
                if found[1] == "select"
                else f"in a {found[1].upper()}"
            )
        statements = self._source.statements
        if self._gap(line) == tuple(s.line for s in statements[index : index + 2]):
            joined = 1
            while _DO.match(statements[index + 1].code) and _DO.match(statements[index].code):
                for directive in self._between(statements[index - 1].line, statements[index].line):
                    count = re.search(r"collapse ?\( ?(\d+)", directive.text)
                    if count and self._is_active(directive) and int(count[1]) > joined:
                        return "between collapsed loops"
                index, joined = index - 1, joined + 1
        return self.barred(line)

    def _all_threads_reach(self, line: int) -> bool:
        """Directly in a parallel region, and in no construct that shares its work out."""
        for team in (lines for lines in self._teams if line in lines):
            found = [
                m for d in self._between(team.start, line) if (m := _SOME_THREADS.match(d.text))
            ]
            return self._block_at(line) == self._block_at(team.start) and (
                not found or bool(found[-1][1])
            )
        return False

    def _find_device_code(self) -> list[range]:
        ranges, opened = [], None
        for directive in self._directives:
            if not self._is_active(directive):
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


def span_edits(source: SourceFile, span: Span, start: list[str], end: list[str]) -> list[Edit]:
    listing, edits = source.listing, list[Edit]()
    for line, code in ((span.start, start), (span.end, end)):
        indent = 0 if source.fixed else len(listing.lines[line]) - len(listing.lines[line].lstrip())
        edits.append(Insert(Place(listing.inclusions[line], listing.numbers[line]), code, indent))
    return edits + sharing_edits(source, span.strict_lines)


def sharing_edits(source: SourceFile, strict_lines: tuple[int, ...]) -> list[Edit]:
    """New code names variables that the clauses may not. For the old code this changes nothing."""
    listing, edits = source.listing, list[Edit]()
    for line in strict_lines:
        if found := _NO_DEFAULT.search(text := listing.lines[line]):
            place = Place(listing.inclusions[line], listing.numbers[line], found.end(1), line)
            edits.append(Replace(place, None, "shared" + text[found.end() :].rstrip()))
    return edits
