"""One captured call: its fields, and the check of a port against them."""

import fnmatch
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from fortap.compare.omissions import omissions
from fortap.compare.report import Difference, Status, verdict
from fortap.compare.values import Tolerance
from fortap.errors import FortapError, suggestion
from fortap.signatures import is_program
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.testing.effects import Effects, Series
from fortap.testing.failures import CannotTell, Mismatch
from fortap.testing.judging import Judge
from fortap.testing.run import Run

Limit = float | Mapping[str, float] | None
_REPLAY = "Run `fortap replay` once, with the program that made the capture or its sources. "


class NothingChanged(CannotTell):
    """Neither the call nor the port changes these fields. Another call may settle them."""

    fields: Collection[str] = ()


@dataclass(frozen=True)
class Call:
    start: Savepoint
    end: Savepoint | None  # None if the call did not get there
    series: Series = field(default_factory=Series, compare=False, repr=False)

    def __str__(self) -> str:
        labels: dict[str, Any] = {
            key: self.start.meta[key] for key in ("call", "jg") if key in self.start.meta
        }
        labels |= {"rank": self.start.rank} if self.start.rank else {}
        return "-".join(
            [self.start.name.rpartition("_")[0], *(f"{k}{v}" for k, v in labels.items())]
        )

    @property
    def meta(self) -> dict[str, Any]:
        return self.start.meta | (self.end.meta if self.end else {})

    def inputs(self) -> dict[str, Any]:
        """Fresh copies of the fields as a port gets them: with poison in pure outputs."""
        if not self.end:
            return dict(self.start)
        effects = Effects(self.start, self.end, self.series)
        values = effects.arguments(effects.fields({}))
        return {name: value for name, value in values.items() if value is not None}

    def check(
        self,
        port: Callable[..., Any],
        /,
        *,
        atol: Limit = None,
        rtol: Limit = None,
        ulp: Limit = None,
        whole: bool = True,
        unset: Collection[str] = (),
        ignore: Collection[str] = (),
        **given: Any,
    ) -> None:
        """Runs a function or a GT4Py program on the inputs. Raises Mismatch or CannotTell.

        A limit, or a dict of them, replaces the recorded one. Unless `whole`, what lies outside
        the domain is not compared. In the fields that `unset` names, the Fortran does not set
        what it does not change. Those that `ignore` names are not compared. Other keywords go
        to the port.
        """
        __tracebackhide__ = True
        if not self.end:
            raise CannotTell(
                f"{self}: the Fortran never reached the end of this call",
                "Choose other calls, as with testing.calls(capture, name, call=1).",
            )
        effects = Effects(self.start, self.end, self.series)
        for limit in (atol, rtol, ulp):
            _check_limit(limit, effects)
        omitted = dict(omissions(self.start, self.end))
        unset, ignore = (_matching(each, effects.names | set(omitted)) for each in (unset, ignore))
        run = Run(port, effects, self.meta, given)
        judge = Judge(self.end, whole)
        judge.differences += (d for d in effects.unexpected_outputs() if d.field not in ignore)
        for name, each in run.fields.items():
            if name not in ignore:
                tolerance = self._tolerance(each.after, atol, rtol, ulp)
                run.judge(judge, name, tolerance, name in unset)
        run.judge_former_targets(judge, ignore, lambda r: self._tolerance(r, atol, rtol, ulp))
        states = {n: why for n, why in effects.without_storage().items() if n not in ignore}
        for name in (name for name in states if name in run.with_data):
            judge.differ(name, "missing", f"{states[name]} against data")
        lacking = [name for name in omitted if name not in ignore]
        compared = len(effects.after.keys() - ignore) + len(states)
        status = verdict(len(judge.differences), len(judge.doubts) + len(lacking), compared)
        if status is Status.DIFFERENT:
            lines = _lines(f"{self} differs from the Fortran", judge.differences)
            raise Mismatch(lines, judge.differences)
        if status is Status.CANNOT_TELL:
            raise self._doubt(effects, judge.doubts, {name: omitted[name] for name in lacking})
        for group in effects.idle_outputs() if not is_program(port) else ():
            if not set(group) & (unset | ignore) and not run.writes_any(group):
                cause = (
                    f"{self}: the call leaves {', '.join(group)} unchanged, and the port "
                    "writes nothing there; the Fortran may have set the same values again"
                )
                remedy = f"Check another call, or if it sets nothing give unset={group[:1]}."
                error = NothingChanged(cause, _REPLAY * effects.can_be_surveyed + remedy)
                error.fields = group
                raise error

    def _doubt(
        self, effects: Effects, doubts: list[Difference], omitted: dict[str, str]
    ) -> CannotTell:
        if omitted:
            named = "; ".join(f"{name} {what}" for name, what in omitted.items())
            remedy = f"Capture again with all of it, or give ignore={list(omitted)}."
            return CannotTell(f"{self}: the capture lacks output of this call: {named}", remedy)
        if not doubts:
            return CannotTell(f"{self}: {self.end} has no data to compare with")
        cause = _lines(f"{self} differs only in elements that may mean nothing", doubts)
        names = [doubt.field for doubt in doubts]
        remedy = f"If the Fortran sets nothing there, record its domain or give unset={names}."
        return CannotTell(cause, _REPLAY * effects.can_be_surveyed + remedy)

    def _tolerance(self, record: Record, *limits: Limit) -> Tolerance:
        recorded = [self.meta.get(f"{record.name}_{kind}_tol", 0) for kind in ("abs", "rel")] + [0]
        is_real = record.type.startswith(("real", "complex"))
        chosen: list[Any] = [
            limit.get(record.name, own)
            if isinstance(limit, Mapping)
            else limit
            if limit is not None and is_real
            else own
            for limit, own in zip(limits, recorded, strict=True)
        ]
        return Tolerance(*chosen)


def _check_limit(limit: Limit, effects: Effects) -> None:
    for name, value in limit.items() if isinstance(limit, Mapping) else [("", limit or 0)]:
        if name:
            effects.end.record(name)
        if not 0 <= value < math.inf:
            raise FortapError(f"a tolerance is {value}", "Give a finite number, 0 or more.")


def _matching(patterns: Collection[str], names: Collection[str]) -> set[str]:
    found = set[str]()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [n for n in names if fnmatch.fnmatchcase(n.lower(), pattern.lower())]
        if not matches:
            cause = f"an option is for {pattern}, but no field has that name"
            raise FortapError(cause, suggestion(pattern, names, 0))
        found.update(matches)
    return found


def _lines(title: str, differences: list[Difference]) -> str:
    lines = [f"{title} (Fortran against port):"]
    for each in differences:
        lines.append(f"  {each.message}")
        lines += [f"    {each.detail}"] if each.kind == "values" and each.detail else []
    return "\n".join(lines)
