"""Replays each call: to compare, and then to time or to perturb it."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fortap.compare.fields import Options
from fortap.compare.report import Report, Status
from fortap.compare.survey import Place, Survey, survey_of
from fortap.replay.fills import PLAIN
from fortap.replay.initial import judge_initial_values
from fortap.replay.judging import NOT_REPEATED, doubt_zeros, doubted, judge
from fortap.replay.locals import unset_locals
from fortap.replay.process import Output, Replayer, ReplayError, Setup, Stage, discard
from fortap.replay.recorded import Call, obstacle, together
from fortap.replay.spread import Spreads
from fortap.replay.surveying import (
    Observation,
    keep_surveys,
    observe,
    outputs_only,
    repeats,
    survey_captured_code,
    zeros_that_are_read,
)
from fortap.store.index import DamagedStoreError

if TYPE_CHECKING:
    from fortap.replay.kernel import Kernel

_SAMPLES = 5


@dataclass
class Result:
    call: Call
    report: Report = field(default_factory=Report)
    problem: str = ""  # why it could not be replayed
    notes: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    restores: list[float] = field(default_factory=list)
    survey: Survey | None = None  # of the captured code if there is one, or else of this

    @property
    def status(self) -> Status:
        return Status.CANNOT_TELL if self.problem else self.report.status


def _surveys(group: Sequence[Call]) -> list[Survey] | None:
    found = [survey for call in group if call.end and (survey := survey_of(call.end))]
    return found if len(found) == len(group) else None


def _fields_with(place: Place, survey: Survey, report: Report) -> list[str]:
    names = (found.field for found in (*report.differences, *report.doubts) if found.field)
    return [n for n in dict.fromkeys(names) if n in survey.places and place in survey.places[n]]


@dataclass
class Trial:
    replayer: Replayer
    options: Options
    kernel: "Kernel | None" = None  # None: the replayer is the user's own program
    with_locals: Callable[[], "Kernel"] | None = None  # gives one that can fill each local
    repeat: int = 0
    spreads: Spreads | None = None

    def results(self, calls: Sequence[Call]) -> Iterator[Result]:
        gone: Mapping[str, str] = self.kernel.gone if self.kernel else {}
        for group in together(calls):
            with tempfile.TemporaryDirectory(prefix="fortap-") as scratch:
                try:
                    if problem := gone.get(group[0].routine.name) or obstacle(group):
                        raise ReplayError(problem)
                    found = self._replay(Stage(self.replayer, group, Path(scratch)))
                except (ReplayError, DamagedStoreError) as error:
                    found = [Result(call, problem=error.cause) for call in group]
            yield from found

    def _lacks_files(self, captured: list[Survey] | None) -> bool:
        return not self.replayer.cwd and any(survey.had_files for survey in captured or ())

    def _observe(self, stage: Stage) -> tuple[list[Observation], list[Survey] | None, bool]:
        """Also gives the surveys of the captured code, and whether this is that code."""
        captured, plain = _surveys(stage.group), None
        if self.kernel:
            is_unedited = self.kernel.as_captured
        else:  # only the program can say which it is
            plain = stage.run(Setup(PLAIN), show=True)
            is_unedited = plain[0].is_of(stage.group[0])
        if is_unedited and captured and all(survey.repeats for survey in captured):
            plain = plain or stage.run(Setup(PLAIN), show=True)
            seen = [Observation(o, [], s) for o, s in zip(plain, captured, strict=True)]
            if all(map(repeats, stage.group, seen)):
                return seen, captured, True
        if is_unedited:
            seen = survey_captured_code(stage, plain, show=True)
            if not self._lacks_files(captured):
                keep_surveys(stage.group, seen)
            return seen, [each.survey for each in seen], True
        filled = [survey.filled for survey in captured] if captured else outputs_only(stage)
        return observe(stage, filled, plain, show=True), captured, False

    def _replay(self, stage: Stage) -> list[Result]:
        seen, captured, is_unedited = self._observe(stage)
        results = []
        for rank, (call, each) in enumerate(zip(stage.group, seen, strict=True)):
            survey = captured[rank] if captured else None
            report = judge(call, each, survey, self.options, is_unedited)
            result = Result(
                call, report, restores=each.plain.seconds("restored"), survey=survey or each.survey
            )
            if self._lacks_files(captured):
                doubted(report, "the captured code was replayed with its files; give --cwd again")
            if not is_unedited:
                program = self.kernel.job.program if self.kernel else None
                result.notes += judge_initial_values(
                    call, each.plain.remarks, report, self.options, program
                )
            if not survey and report.equal and not self.options.ignore_unset:
                doubt_zeros(call, zeros_that_are_read(stage, each), report, self.options)
            results.append(result)
        for result, each in zip(results, seen, strict=True):
            result.notes += self._causes(stage, result, each)
        if self.spreads:
            results[0].notes += self._perturb(stage, [each.plain for each in seen])
        if self.repeat:
            timed = stage.run(Setup(variables={"FORTAP_REPEAT": str(self.repeat)}))
            for result, output in zip(results, timed, strict=True):
                result.times, result.restores = output.seconds("time"), output.seconds("restored")
        return results

    def _causes(self, stage: Stage, result: Result, seen: Observation) -> list[str]:
        notes, report, rank = [], result.report, stage.group.index(result.call)
        unrepeated = [d.field for d in report.doubts if d.field and d.reason == NOT_REPEATED]
        tainted = _fields_with(Place.FROM_UNSET, seen.survey, report)
        if self.with_locals and (tainted or unrepeated):
            notes += unset_locals(self.with_locals, stage, rank, tainted + unrepeated)
        if tainted and not notes:
            notes.append(
                "no plain local is the cause, so look to allocated data and locals of derived type"
                if self.with_locals
                else "a replay from the sources names any local that is read while unset"
            )
        return notes or (result.call.gaps if unrepeated else [])

    def _perturb(self, stage: Stage, outputs: list[Output]) -> list[str]:
        """Returns notes."""
        assert self.spreads
        notes: list[str] = []
        for sign in (1, -1):
            try:
                for seed in range(1, _SAMPLES + 1):
                    perturbed = stage.run(
                        Setup(PLAIN, variables={"FORTAP_NOISE": str(sign * seed)})
                    )
                    for call, plain, moved in zip(stage.group, outputs, perturbed, strict=True):
                        self.spreads.add(call.start, plain.end, moved.end)
                    discard(perturbed)
                return notes
            except ReplayError as error:
                notes = [
                    "it fails if all inputs move, so scalars and round numbers were left exact"
                ]
                cause = error.cause
        raise ReplayError(f"with perturbed inputs, {cause}")
