"""Replays each call: once to compare, and then to time or to perturb it."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fortap import cache
from fortap.compare.diff import Comparer, Options, Report
from fortap.replay.outputs import aliasing, differences, may_be_unset
from fortap.replay.process import Output, Replayer, ReplayError, Stage, fill_variables
from fortap.replay.recorded import Call, obstacle, together
from fortap.replay.spread import Spreads

FILLS = (0xA5, 0x5A)
_SAMPLES = 5
_QUICK = 5  # seconds; a call that differs is then run again, to see if it always gives the same


@dataclass
class Result:
    call: Call
    report: Report = field(default_factory=Report)
    problem: str = ""  # why it could not be replayed
    notes: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    restores: list[float] = field(default_factory=list)
    is_unedited: bool = False

    @property
    def status(self) -> str:
        return "error" if self.problem else "different" if self.report.differences else "equal"


def _variations(report: Report, first: Output, second: Output) -> list[str]:
    records = [output.end.contents.records for output in (first, second)]
    names = (found.field for found in report.differences if found.field)
    varying = [n for n in names if len({each[n].crc for each in records if n in each}) > 1]
    if not varying:
        return []
    others = f" (and {len(varying) - 1} more)" * (len(varying) > 1)
    return [
        f"{varying[0]}{others} varies between replays, as with a clock, random numbers, threads "
        "or unset memory; --ignore passes a field"
    ]


def _suspects(call: Call) -> str:
    """For a difference that nothing else explains."""
    names = ", ".join(call.finalisable)
    return (
        "the code is as it was captured, so look to the compiler's flags, or to a local that is "
        "read before it is set"
    ) + f"; if {names} has a final procedure, that has also run once more" * bool(names)


class Trial:
    def __init__(
        self,
        replayer: Replayer,
        options: Options,
        repeat: int = 0,
        spreads: Spreads | None = None,
        from_sources: bool = False,
    ) -> None:
        self.replayer, self.repeat, self.spreads = replayer, repeat, spreads
        self.comparer, self.from_sources = Comparer(options), from_sources

    def results(self, calls: Sequence[Call], gone: Mapping[str, str]) -> Iterator[Result]:
        """`gone` says why the program lacks some of the routines."""
        for group in together(calls):
            problem = gone.get(group[0].routine.name) or obstacle(group)
            with tempfile.TemporaryDirectory(prefix="fortap-") as scratch:
                try:
                    found = (
                        [] if problem else self._replay(Stage(self.replayer, group, Path(scratch)))
                    )
                except ReplayError as error:
                    found, problem = [], error.cause
            yield from found or (Result(call, problem=problem) for call in group)

    def _compare(
        self, call: Call, output: Output, lost: list[str], fill: int | None = None
    ) -> Report:
        assert call.end
        report = self.comparer.report = Report()
        report.differences += differences(self.comparer, call.start, call.end, output.end, fill)
        named = {found.field for found in report.differences} | report.uncompared.keys()
        moved = () if lost else aliasing(call.start, call.end, output.end)
        report.differences += (found for found in moved if found.field not in named)
        return report

    def _replay(self, stage: Stage) -> list[Result]:
        started = time.monotonic()
        outputs = stage.run({}, quiet=False)
        is_quick = time.monotonic() - started < _QUICK
        results = [
            Result(c, self._compare(c, o, lost))
            for c, o, lost in zip(stage.group, outputs, stage.lost, strict=True)
        ]
        for result, output, lost in zip(results, outputs, stage.lost, strict=True):
            result.restores, remarks, routine = output.restores, output.remarks, result.call.routine
            # A build need not compile the routine's own file again when a callee changes.
            is_same_program = self.from_sources or remarks.get("program") == [routine.program]
            result.is_unedited = is_same_program and remarks.get("code") == [
                routine.site.get("code")
            ]
            result.notes += [
                f"{name.lstrip(':')} keeps its new initial value, not the captured one"
                for name in dict.fromkeys(remarks.get("initial", []))
            ]
            result.notes += [f"{name} overlaps other data, but not in the replay" for name in lost]
        if self.spreads:
            results[0].notes += self._perturb(stage, outputs)
        if any(
            r.call.end
            and r.report.differences
            and may_be_unset(r.call.start, r.call.end, r.report.differences)
            for r in results
        ):
            self._discount_unset(stage, results)
        if is_quick and any(result.report.differences for result in results):
            for result, *both in zip(results, outputs, stage.run({}), strict=True):
                result.notes += _variations(result.report, *both)
        for result in results:
            if result.report.differences:
                result.notes += result.call.gaps
            if result.report.differences and result.is_unedited and not result.notes:
                result.notes.append(_suspects(result.call))
        if self.repeat:
            for result, output in zip(
                results, stage.run({"FORTAP_REPEAT": str(self.repeat)}), strict=True
            ):
                result.times, result.restores = output.times, output.restores
        return results

    def _discount_unset(self, stage: Stage, results: list[Result]) -> None:
        """An element that follows what new memory is filled with, twice, is never set."""
        try:
            reports = [
                [
                    self._compare(c, o, lost, fill)
                    for c, o, lost in zip(
                        stage.group, stage.run(fill_variables(fill)), stage.lost, strict=True
                    )
                ]
                for fill in FILLS
            ]
        except ReplayError:
            return
        for result, *both in zip(results, *reports, strict=True):
            worse = max(both, key=lambda report: sum(d.count + 1 for d in report.differences))
            if not worse.discounted or len(worse.differences) > len(result.report.differences):
                continue
            # Only the captured code can tell what the captured run left unset.
            key = cache.digest(*result.call.start.identity)
            if result.is_unedited and not self.comparer.options.ignore:
                cache.remember("unset", key, (worse.unset_bytes,))
            (known,) = cache.recall("unset", key) or ({},)
            is_known = all(size <= known.get(name, 0) for name, size in worse.unset_bytes.items())
            if result.is_unedited or is_known or self.comparer.options.ignore_unset:
                result.report = worse
            else:
                result.notes.append(
                    f"this code leaves elements of {', '.join(worse.unset_bytes)} unset; if the "
                    "captured code did too, replay it once unedited, or give --ignore-unset"
                )

    def _perturb(self, stage: Stage, outputs: list[Output]) -> list[str]:
        """Returns notes."""
        assert self.spreads
        for output in outputs:  # the next run would overwrite it
            index = output.end.index
            index.data_path = str(shutil.move(index.data_path, stage.folder))
        notes: list[str] = []
        for sign in (1, -1):
            try:
                for seed in range(1, _SAMPLES + 1):
                    perturbed = stage.run({"FORTAP_NOISE": str(sign * seed)})
                    for call, plain, moved in zip(stage.group, outputs, perturbed, strict=True):
                        self.spreads.add(call.start, plain.end, moved.end)
                return notes
            except ReplayError as error:
                notes = [
                    "it fails if all inputs move, so scalars and round numbers were left exact"
                ]
                cause = error.cause
        raise ReplayError(f"with perturbed inputs, {cause}")
