"""How a routine and its callees depend on the threads and the ranks around them."""

import functools
import re

from fortap.model.scope import Scope
from fortap.model.usage import Usage
from fortap.source.directives import Directive, directives
from fortap.source.spelling import squeeze

_MPI_CALL = re.compile(
    r"mpi_(?!abort|wtime|wtick|finalize|initialized|error_|init\b)\w+(, which|$)"
)
_MPI_STATE = re.compile(r"mpi_(initialized|finalized)\b")
_FOR_THE_TEAM = re.compile(
    r"\$omp (do|loop|sections|single|workshare|master|masked|barrier|ordered|scope|task\w*)\b"
)
_ABOUT_THE_TEAM = re.compile(
    r"omp_(in_parallel|get_(thread_num|num_threads|(active_)?level|ancestor_thread_num|team_size))\("
)
_OWN_TEAM = re.compile(r"\$omp (end ?)?parallel ?(do|loop)?")
_LOOP = re.compile(r"(?:\w+:)?do(\d*),?(?:\w+=.*,|while\(|concurrent\(|$)")


@functools.cache
def directives_in(scope: Scope) -> tuple[Directive, ...]:
    unit = scope.unit
    return directives(scope.source, unit.first.line, (unit.contains or unit.last).line)


def _called(usage: Usage) -> list[str]:
    """Sources often hold a stand-in for MPI, which only some builds use."""
    return [*usage.unseen, *(scope.name for scope in usage.routines)]


def communicates(usage: Usage) -> bool:
    return any(map(_MPI_CALL.match, _called(usage)))


def asks_whether_mpi_runs(usage: Usage) -> bool:
    return any(map(_MPI_STATE.match, _called(usage)))


def team_use(usage: Usage) -> str:
    """The first thing that acts otherwise if a team calls the routine; empty if nothing does."""
    return next(filter(None, map(_team_use, usage.routines)), "")


def _end_of_loop(scope: Scope, line: int) -> int:
    """The last line of the first DO after this one."""
    labels: list[int] = []
    for statement in (s for s in scope.unit.statements if s.line > line):
        code = squeeze(statement.code)
        if loop := _LOOP.match(code):
            labels.append(int(loop[1] or 0))
        elif labels[-1:] == [0] and code.startswith("enddo"):
            labels.pop()
        while statement.label and labels[-1:] == [statement.label]:
            labels.pop()
        if not labels:
            return statement.line
    return line


@functools.cache
def _team_use(scope: Scope) -> str:
    starts: list[int] = []
    own: list[range] = []  # the lines that a team of the routine's own runs
    uses: list[tuple[int, str]] = []
    for line, text, _ in directives_in(scope):
        if shared := _FOR_THE_TEAM.match(text):
            uses.append((line, f"!$omp {shared[1]}"))
        elif (team := _OWN_TEAM.match(text)) and team[2]:  # its END is optional
            own += [] if team[1] else [range(line, _end_of_loop(scope, line))]
        elif team and not team[1]:
            starts.append(line)
        elif team and starts:
            own.append(range(starts.pop(), line))
    for statement in scope.unit.statements:
        if "omp_" in statement.code and (asked := _ABOUT_THE_TEAM.search(squeeze(statement.code))):
            uses.append((statement.line, asked[0][:-1]))
    outside = (what for line, what in sorted(uses) if not any(line in lines for lines in own))
    return next((f"{what} in {scope.name}" for what in outside), "")


def leaves_messages(usage: Usage) -> bool:
    """Whether what it sends may arrive only after it has returned."""
    called = " ".join(_called(usage))

    def calls(pattern: str) -> bool:
        return bool(re.search(rf"\bmpi_(?:{pattern})\b", called))

    is_unreceived = calls(r"i?[bsr]?send") and not calls(r"i?m?recv")
    is_unfinished = calls(r"i[bsr]?send|start(all)?") and not calls(r"(wait|test)(all|any|some)?")
    return is_unreceived or is_unfinished or (calls("put|accumulate") and not calls(r"win_\w+"))
