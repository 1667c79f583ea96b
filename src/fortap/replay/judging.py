"""Judges a replay against its capture. runtime/verify.c does the same for a kernel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fortap.compare.fields import Comparer, Options, are_alike, is_through
from fortap.compare.omissions import doubt_omissions
from fortap.compare.pointers import aliasing
from fortap.compare.report import Report
from fortap.compare.survey import Place, Survey
from fortap.replay.outputs import Paired, paired
from fortap.replay.recorded import Call
from fortap.replay.surveying import Observation
from fortap.store.record import Record
from fortap.store.values import Array
from fortap.store.writes import dummies_with

_PASSES = "--ignore-unset passes them"
_REPLAY_ONCE = "replay once with the captured program, or its sources and flags"
_UNSURVEYED = f"the capture does not say if the captured code did too; {_REPLAY_ONCE}, or {_PASSES}"
_NEWLY_SET = f"the capture has nothing to compare them with; capture again, or {_PASSES}"
_FROM_UNSET = (
    f"the captured values cannot be trusted; set that memory and capture again, or {_PASSES}"
)
_ONE_SIDED = "only one version of the code names it; capture again, with --all-components"
NOT_REPEATED = "the captured code itself does not give the captured result again"
_TAINTED = "depends on memory that nothing has set"
_WHAT = {
    (Place.UNTOUCHED, Place.FROM_ENTRY): "depends on what an output held on entry",
    (Place.NEVER_SET,): "stays unset",
    (Place.FROM_UNSET,): _TAINTED,
}


@dataclass
class _Judge:
    comparer: Comparer
    seen: Observation
    captured: Survey | None
    is_edited: bool

    @property
    def passes_unset(self) -> bool:
        return self.comparer.options.ignore_unset

    def question(self, name: str, record: Record, among: Array, what: str, reason: str) -> None:
        if not self.passes_unset:
            self.comparer.unset(name, record, among, what, reason)

    def field(self, each: Paired) -> None:
        name, comparer, captured = each.name, self.comparer, self.captured
        is_erratic = captured and is_through(name, captured.erratic)
        is_dropped = each.is_unused and captured and name in captured.overwritten
        is_one_sided = None in (each.expected, each.got) and "@" not in name  # those come and go
        reason = NOT_REPEATED if is_erratic else _ONE_SIDED * is_one_sided
        if pair := comparer.layouts(name, each.expected, each.got, reason):
            if name in self.seen.survey.places or (captured and name in captured.places):
                self.elements(each, pair)
            elif not comparer.values(name, pair) and is_dropped and not self.passes_unset:
                comparer.add(name, "unset", "is no longer set")

    def elements(self, each: Paired, pair: tuple[Record, Record]) -> None:
        name, comparer, expected = each.name, self.comparer, pair[0]._replace(name=each.name)
        now = self.seen.survey.places_in(expected)
        then = self.captured.places_in(expected) if self.captured else now
        garbage = np.isin(now, (Place.NEVER_SET, Place.FROM_UNSET))
        was_garbage = np.isin(then, (Place.NEVER_SET, Place.FROM_UNSET))
        certain = ~garbage & ~was_garbage & (then != Place.ERRATIC)
        differs = comparer.values(name, pair, certain)
        for output in self.seen.fills:  # where it now varies, one run that agrees is not enough
            other = output.end.contents.find(each.full_name)
            if not differs and isinstance(other, Record) and are_alike(expected, other):
                differs = comparer.values(name, (pair[0], other), certain & (now == Place.ERRATIC))
        varies = NOT_REPEATED if self.captured else "it varies from one replay to the next"
        erratic = then == Place.ERRATIC
        if not comparer.values(name, pair, erratic, varies) and self.is_edited:
            # It lacked something that the captured run had, so it agrees only by chance.
            steady = (
                erratic & (now != Place.ERRATIC) & (not any(comparer.options.tolerance(expected)))
            )
            comparer.unset(name, expected, steady, "depends on more than the capture holds", varies)
        for places, what in _WHAT.items():
            here = np.isin(now, places)
            if not self.captured:
                self.question(name, expected, here & ~(differs & certain), what, _UNSURVEYED)
            elif places[0] >= Place.NEVER_SET:
                self.question(name, expected, here & (then < Place.NEVER_SET), f"now {what}", "")
            elif not differs:
                self.question(name, expected, here & (then == Place.SET), f"now {what}", "")
        if self.captured:
            lacking = (then == Place.NEVER_SET) & (now != Place.NEVER_SET)
            self.question(name, expected, lacking, "was left unset, and now is not", _NEWLY_SET)
            tainted = then == Place.FROM_UNSET
            self.question(name, expected, tainted, _TAINTED, _FROM_UNSET)
        never_set = (now == Place.NEVER_SET) & (then == Place.NEVER_SET) & bool(self.captured)
        comparer.discount(garbage | was_garbage if self.passes_unset else never_set)

    def pointers(self) -> None:
        """Those that the call creates and never sets."""
        now, then = self.seen.survey.wild, self.captured.wild if self.captured else frozenset()
        for name in sorted(now | then):
            if not self.comparer.wants(name):
                continue
            if self.passes_unset or (name in now and name in then):
                self.comparer.report.discounted += 1
            elif name in then:
                self.comparer.add(name, "unset", "was left unset, and now is not", _NEWLY_SET)
            else:
                reason = "" if self.captured else _UNSURVEYED
                self.comparer.add(name, "unset", "this pointer is left unset", reason)

    def interface(self, then: Mapping[str, str]) -> None:
        """For edited code. A replay passes each argument by its name, and has no open files."""
        now, comparer = self.seen.plain.site, self.comparer
        if "writes" not in then:  # an older capture
            return
        order = [re.sub(r":\w+", "", site.get("dummies", "")) for site in (then, now)]
        if order[0] != order[1]:
            detail = f"its arguments were ({order[0]}), and are now ({order[1]})"
            comparer.add(None, "arguments", detail, "its callers may not agree; capture again")
        known = self.captured.overwritten if self.captured else frozenset()
        for name in sorted(dummies_with(now, "out") - dummies_with(then, "out") - known):
            if comparer.wants(name):
                reason = "the captured code may need what it held on entry; capture again"
                comparer.add(name, "arguments", "is now intent(out)", reason)
        if (
            then.get("file_statements") != now.get("file_statements")
            and not comparer.options.ignore_output
        ):
            detail = "its OPEN, CLOSE, INQUIRE or positioning statements have changed"
            comparer.add(None, "output", detail, "--ignore-output accepts this")

    def messages(self, site: Mapping[str, str]) -> None:
        if "leaves_messages" in site and not self.comparer.options.ignore_output:
            detail = "it may send messages that are received after it returns"
            reason = "those are not compared; replay its caller, or --ignore-output accepts this"
            self.comparer.add(None, "output", detail, reason)

    def overruns(self) -> None:
        for name in sorted(
            self.seen.survey.overrun - (self.captured.overrun if self.captured else set())
        ):
            if self.comparer.wants(name):
                reason = "" if self.captured else f"the captured code may do so too; {_REPLAY_ONCE}"
                self.comparer.add(name, "bounds", "the routine writes outside its bounds", reason)

    def surroundings(self) -> None:
        """For edited code: what no field holds."""
        now, then, options = self.seen.survey, self.captured, self.comparer.options
        if now.failure and not self.passes_unset:
            reason = "so what comes from unset memory cannot be found; --ignore-unset accepts this"
            self.comparer.add(None, "unset", f"unless unset memory is zero, {now.failure}", reason)
        if not options.ignore_output and (
            now.printed is None or now.printed != (then.printed if then else "")
        ):
            what = "what it prints or writes to files"
            if now.printed is None or (then and then.printed is None):
                detail, remedy = f"{what} varies from run to run", ""
            elif then:
                detail, remedy = f"{what} has changed", ""
            else:
                detail, remedy = f"{what} is not in the capture", f"{_REPLAY_ONCE}, or "
            self.comparer.add(None, "output", detail, f"{remedy}--ignore-output accepts this")


def doubt_zeros(call: Call, names: list[str], report: Report, options: Options) -> None:
    assert call.end
    comparer = Comparer(options, call.end, report=report)
    for name in filter(comparer.wants, names):
        detail = "has no INTENT, held zeros on entry, and is not overwritten"
        comparer.add(name, "unset", detail, _UNSURVEYED)


def doubted(report: Report, reason: str) -> None:
    report.doubts[:0] = (replace(found, reason=reason) for found in report.differences)
    report.differences = []


def judge(
    call: Call,
    seen: Observation,
    captured: Survey | None,
    options: Options,
    is_unedited: bool,
) -> Report:
    """`captured` is the captured code's survey."""
    assert call.end
    comparer = Comparer(
        options,
        call.end,
        report=Report(savepoints=1),
        by_value=dummies_with(call.routine.site, "value"),
    )
    judging, report = _Judge(comparer, seen, captured, not is_unedited), comparer.report
    wild = seen.survey.wild | (captured.wild if captured else frozenset())
    for each in paired(call.start, call.end, seen.plain.end):
        if not is_through(each.name, wild) and comparer.wants(each.name):
            judging.field(each)
    judging.pointers()
    judging.overruns()
    report.states += bool(captured and captured.printed) and not options.ignore_output
    named = {
        found.field for found in (*report.differences, *report.doubts)
    } | report.uncompared.keys()
    for name, detail in aliasing(call.start, call.end, seen.plain.end):
        if name not in named and not is_through(name, wild):
            comparer.add(
                name, "aliasing", detail, NOT_REPEATED * bool(captured and name in captured.erratic)
            )
    doubt_omissions(comparer, call.start)
    if is_unedited:
        doubted(report, NOT_REPEATED)
        return report
    if not captured and call.may_not_repeat:
        doubted(report, f"the captured code may not repeat its result either; {_REPLAY_ONCE}")
    judging.surroundings()
    judging.messages({**call.routine.site, **seen.plain.site})
    judging.interface(call.routine.site)
    return report
