"""What an edit to an initial value means for a replay. runtime/restore.c finds such edits.

A variable that still had its old initial value keeps the new one, and the runtime remarks
`initial`. One that had another value gets that back, and the runtime remarks `restored-over`.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fortap.compare.fields import Comparer, Options
from fortap.compare.report import Report
from fortap.replay.judging import doubted
from fortap.replay.recorded import Call
from fortap.store.writes import may_write

if TYPE_CHECKING:
    from fortap.model.program import Program

_CAPTURE_AGAIN = "capture again, or --ignore {} accepts this"


def _assignment(program: "Program | None", call: Call, name: str) -> str:
    if not program or name not in call.start:
        return "unknown"
    from fortap.model.assignments import how_assigned

    return how_assigned(program, name, bool(call.start.bounds(name)))


def judge_initial_values(
    call: Call,
    remarks: Mapping[str, list[str]],
    report: Report,
    options: Options,
    program: "Program | None",
) -> list[str]:
    """Adds to the report, and gives notes."""
    assert call.end
    comparer, contents, notes = Comparer(options, call.end, report=report), call.start.contents, []

    def remarked(kind: str) -> list[tuple[str, str]]:
        names = dict.fromkeys(name.lstrip(":") for name in remarks.get(kind, []))
        return [(n, contents.shown(n)) for n in names if contents.shown(n) not in contents.hidden]

    for name, shown in remarked("initial"):
        notes.append(f"{name} keeps its new initial value, not the captured one")
        if _assignment(program, call, name) == "replaced" and not may_write(
            call.routine.site, name
        ):
            doubted(
                report,
                f"the program may also have assigned {shown} its old initial value; capture again",
            )
    for name, shown in remarked("restored-over"):
        is_variable = "image" in contents.entries.get(shown, {}) and "::" in name
        is_replaced = is_variable and _assignment(program, call, name) == "replaced"
        if comparer.wants(shown) and (may_write(call.routine.site, name) or not is_replaced):
            detail = (
                "its initial value was edited, and its captured value may come from the old one"
            )
            comparer.add(shown, "initial", detail, _CAPTURE_AGAIN.format(shown))
    return notes
