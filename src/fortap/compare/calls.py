"""Compares one call in two captures, and tells its results from bytes that nobody set.

A difference that the call produced is certain. One that it only inherited may be stale memory, as
in a work array or in padding, unless something shows that the program set it.
"""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fortap.compare.fields import (
    FORMER,
    Comparer,
    Options,
    are_alike,
    changed,
    on_entry,
)
from fortap.compare.omissions import doubt_omissions
from fortap.compare.pointers import aliasing
from fortap.compare.report import Report
from fortap.compare.savepoints import (
    Finder,
    Pair,
    compare_pair,
    comparer_for,
    despite_damage,
    paired_records,
)
from fortap.compare.survey import LOST, Place, Survey, survey_of
from fortap.compare.values import compare, differing, fingerprints, like_addresses, no_elements
from fortap.store.contents import Found
from fortap.store.origin import have_same_code
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.values import Array
from fortap.store.writes import dummies_with, may_write

_PASSES = "--ignore-unset passes them"
NO_EFFECT = f"no result of the call differs, so these may be bytes that nobody set; {_PASSES}"
_UNKNOWN = (
    "the captures do not say whether the call sets these; replay each once with the sources that "
    f"made it, or {_PASSES}"
)
_WORK_ARRAY = f"the call overwrites these, and may not have read them; {_PASSES}"
_COPIED = f"these are copies of inputs that nobody may have set; {_PASSES}"
_STALE = f"these may be bytes that nobody set; {_PASSES}"
_MOST_STALE = 1 << 22  # elements of one field; more than that is no padding
_GARBAGE = f"these come from memory that nobody set; `fortap replay` names it, and {_PASSES}"


class _Field(NamedTuple):
    """One whose values differ."""

    name: str
    pair: tuple[Record, Record]
    differs: Array


def _differing_fields(comparer: Comparer, pair: Pair, find: Finder) -> dict[str, _Field]:
    found = {}
    for name, records in paired_records(comparer, pair, find):
        with despite_damage(comparer, name):
            limit = comparer.options.tolerance(records[0])
            if compare(records, limit).differing:
                found[name] = _Field(name, records, differing(*records, limit))
    return found


def _entry(savepoint: Savepoint, name: str) -> dict[str, Any]:
    return savepoint.contents.entries.get(name, {})


def _stale(pair: Pair, of: _Field) -> tuple[Array, Array]:
    """The elements that look like leftover addresses: beyond doubt, and perhaps."""
    a, b = (
        like_addresses(record, _entry(side, of.name).get("address", 0))
        for side, record in zip(pair, of.pair, strict=True)
    )
    may_be_meant = of.pair[0].type == "integer"
    return no_elements(of.pair[0]) if may_be_meant else a & b, a | b


@dataclass
class _Call:
    starts: Pair
    ends: Pair
    at_start: Comparer
    at_end: Comparer
    inputs: dict[str, _Field]
    outputs: dict[str, _Field]
    #: For each output, the elements that differ and that neither run is known to have set.
    inherited: dict[str, Array] = field(default_factory=dict)
    copied: dict[str, Array] = field(default_factory=dict)  # from inputs that differ

    @functools.cached_property
    def is_same_code(self) -> bool:
        return have_same_code(self.ends[0].index, self.ends[1].index)

    @functools.cached_property
    def surveys(self) -> tuple[Survey | None, Survey | None]:
        return survey_of(self.ends[0]), survey_of(self.ends[1])

    def settle(self, comparer: Comparer, of: _Field, among: Array, reason: str) -> None:
        if comparer.options.ignore_unset:
            comparer.discount(among)
        else:
            comparer.values(of.name, of.pair, among, reason)

    def unchanged(self, of: _Field) -> Array:
        """The elements that are as on entry, in both runs."""
        a, b = (changed(on_entry(s, of.name), r) for s, r in zip(self.starts, of.pair, strict=True))
        return ~a & ~b

    @functools.cached_property
    def input_fingerprints(self) -> Array:
        few = (of for of in self.inputs.values() if np.count_nonzero(of.differs) <= _MOST_STALE)
        return np.concatenate(
            [np.zeros(0, np.uint64), *(fingerprints(o.pair, o.differs) for o in few)]
        )

    def copies(self, of: _Field, among: Array) -> Array:
        """Those that differ just as an element of an input does. Copying shows no fault."""
        copies = no_elements(of.pair[0])
        if self.inputs and 0 < np.count_nonzero(among) <= _MOST_STALE:
            copies[among] = np.isin(fingerprints(of.pair, among), self.input_fingerprints)
        return copies

    def may_be_stale(self, side: Savepoint, name: str) -> bool:
        """Assigning an object copies its fixed-size components, whether or not they are set."""
        return "%" in name and "role" not in _entry(side, name) and self.is_same_code

    def places(self, side: int, record: Record) -> Array | None:
        survey = self.surveys[side] or (self.surveys[1 - side] if self.is_same_code else None)
        return survey.places_in(record) if survey else None

    def is_new(self, name: str) -> bool:
        """Whether the call may have obtained its memory."""
        before, after = _entry(self.starts[0], name.replace(FORMER, "")), _entry(self.ends[0], name)
        is_hidden = name in self.starts[0].contents.hidden
        return not is_hidden and before.get("address") != after.get("address")

    def judge_places(self) -> None:
        """What only the first run sets differs, even if the second happens to hold its value."""
        first, second = self.surveys
        for name in second.places if first and second else ():
            x, y = (end.contents.find(name) for end in self.ends)
            if first and second and isinstance(x, Record) and are_alike(x, y):
                lost = (first.places_in(x) == Place.SET) & np.isin(second.places[name], list(LOST))
                if name not in first.filled:  # then nothing shows what that run leaves alone
                    lost &= second.places[name] >= Place.NEVER_SET
                if name in self.outputs:
                    lost &= ~self.outputs[name].differs
                if self.at_end.wants(name) and not self.at_end.options.ignore_unset:
                    self.at_end.unset(name, x, lost, "only the first run sets it")

    def judge_output(self, of: _Field) -> None:
        """Of the elements that the call produced."""
        comparer, rest = self.at_end, of.differs.copy()

        def take(among: Array) -> Array:
            taken: Array = rest & among
            rest[taken] = False
            return taken

        a, b = (self.places(side, record) for side, record in enumerate(of.pair))
        is_filled = any(survey and of.name in survey.filled for survey in self.surveys)
        inherited = self.unchanged(of)
        surely_stale, maybe_stale = _stale(self.ends, of)
        if a is not None and b is not None:
            comparer.discount(take((a == Place.NEVER_SET) & (b == Place.NEVER_SET)))
            from_garbage = (a == Place.NEVER_SET) | (a == Place.FROM_UNSET)
            self.settle(comparer, of, take(from_garbage), _GARBAGE)
            if is_filled:
                inherited &= (a != Place.SET) & (b != Place.SET)
        elif self.is_new(of.name):
            comparer.discount(take(surely_stale))
            self.settle(comparer, of, take(maybe_stale | self.is_same_code), _UNKNOWN)
        self.inherited[of.name] = take(inherited)
        copied_padding = take(surely_stale & bool(self.inputs))
        self.settle(comparer, of, copied_padding, _GARBAGE)
        self.copied[of.name] = take(self.copies(of, rest))
        if self.may_be_stale(self.ends[0], of.name):
            is_set = a is not None and not self.inputs and a == Place.SET
            self.settle(comparer, of, take(~no_elements(of.pair[0]) ^ is_set), _STALE)
        comparer.values(of.name, of.pair, rest)

    def judge_input(self, of: _Field, has_effect: bool) -> bool:
        """True if the program is taken to have set the elements that differ."""
        comparer, entry = self.at_start, _entry(self.starts[0], of.name)
        after = self.ends[0].contents.find(of.name)
        harmless, maybe_stale = _stale(self.starts, of)
        is_unread = all(survey and of.name in survey.overwritten for survey in self.surveys)
        may_be_stale = self.may_be_stale(self.starts[0], of.name)
        is_static = "image" in entry and not may_be_stale  # it starts the same in every run
        if are_alike(of.pair[0], after) and (is_unread or not (has_effect or is_static)):
            left = self.inherited.get(of.name)
            harmless |= True if left is None or (is_unread and not is_static) else ~left
        elif are_alike(of.pair[0], after) and has_effect and of.name not in self.outputs:
            self.settle(comparer, of, of.differs & ~harmless, _WORK_ARRAY)
            return False
        comparer.discount(of.differs & harmless)
        is_constant = after is None or not may_write(self.starts[0].site, of.name)
        is_constant &= not of.pair[0].shape and entry.get("role") == "argument"
        is_constant &= bool(self.outputs) or not self.is_same_code  # it may be unset and unused
        looks_stale = may_be_stale or (maybe_stale & of.differs & ~harmless).any()
        is_probe = not self.at_end.report.fields and not self.is_same_code
        if (
            is_static
            or is_constant
            or is_probe
            or (has_effect and not is_unread and not looks_stale)
        ):
            return comparer.values(of.name, of.pair, of.differs & ~harmless)
        self.settle(comparer, of, of.differs & ~harmless, _STALE if has_effect else NO_EFFECT)
        return False

    def judge_inherited(self, of: _Field, meant: set[str]) -> None:
        """`meant` has the inputs that are known to differ."""
        comparer, among = self.at_end, self.inherited[of.name]
        if meant:
            comparer.values(of.name, of.pair, self.copied[of.name])
        else:
            self.settle(comparer, of, self.copied[of.name], _COPIED)
        stale = among & _stale(self.ends, of)[0]
        if of.name in meant:
            comparer.values(of.name, of.pair, among & ~stale)
        elif of.name not in self.inputs:  # it is intent(out)
            is_known = all(s and of.name in s.filled for s in self.surveys)
            unset = among if is_known or (self.is_same_code and not meant) else stale
            comparer.discount(unset)
            self.settle(comparer, of, among & ~unset, _UNKNOWN)

    def judge_the_rest(self) -> None:
        """What the values do not show, if they all agree."""
        comparer, (first, second) = self.at_end, self.surveys
        if comparer.report.differences or self.at_start.report.differences:
            return
        reason = "a pointer that was never set may point anywhere" * self.is_same_code
        for name, detail in aliasing(self.starts[0], *self.ends):
            if comparer.wants(name):
                comparer.add(name, "aliasing", detail, reason)
        if not first or not second or self.is_same_code:
            return
        for name in sorted(first.overwritten - second.filled):
            if not comparer.wants(name) or comparer.options.ignore_unset:
                continue
            if may_write(self.starts[1].site, name):
                reason = f"the second may read what it held on entry; {_PASSES}"
                comparer.add(name, "unset", "only the first run is known to overwrite it", reason)
            else:
                comparer.add(name, "unset", "only the first run sets it")
        if first.printed != second.printed and not comparer.options.ignore_output:
            detail = "the two print or write different things"
            comparer.add(None, "output", detail, "--ignore-output accepts this")

    def judge(self) -> None:
        self.judge_places()
        for output in self.outputs.values():
            self.judge_output(output)
        has_effect = bool(self.at_end.report.differences)
        meant = {name for name, of in self.inputs.items() if self.judge_input(of, has_effect)}
        for output in self.outputs.values():
            self.judge_inherited(output, meant)
        self.judge_the_rest()


def compare_call(starts: Pair, ends: Pair | None, options: Options) -> list[Report]:
    """A report for the start, and one for the end if there is one."""
    if not ends or any(side.problems for side in (*starts, *ends)):
        is_repeat = have_same_code(starts[0].index, starts[1].index)
        reason = "the call lacks an end, so these may be bytes that nobody set" * is_repeat
        return [compare_pair(pair, options, reason) for pair in (starts, ends) if pair]
    at_start, at_end = comparer_for(starts, options), comparer_for(ends, options)
    at_end.by_value = dummies_with(starts[0].site, "value")

    def as_input(name: str, x: Found, y: Found) -> tuple[Found, Found] | None:
        return (x, y) if have_same_code(starts[0].index, starts[1].index) else None

    def as_output(name: str, x: Found, y: Found) -> tuple[Found, Found] | None:
        """An edit may stop using a variable, or make it intent(in). It then keeps its value."""
        own, other = (on_entry(start, name) for start in (starts if y is None else starts[::-1]))
        after = x or y
        if isinstance(after, Record) and (own is None or changed(own, after).any()):
            return x or other, y or other
        return as_input(name, x, y)

    inputs = _differing_fields(at_start, starts, as_input)
    outputs = _differing_fields(at_end, ends, as_output)
    with despite_damage(at_end):
        _Call(starts, ends, at_start, at_end, inputs, outputs).judge()
    doubt_omissions(at_end, starts[0])
    return [at_start.report, at_end.report]
