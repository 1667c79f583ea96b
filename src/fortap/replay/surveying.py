"""Finds what a call does to each element, by running it with different bytes in unset memory."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from fastcrc import crc32

from fortap.compare.fields import WILD, Options, are_alike, changed, is_through, on_entry
from fortap.compare.pointers import aliasing
from fortap.compare.survey import Place, Survey, keep_survey
from fortap.compare.values import Tolerance, differing, holding
from fortap.replay.fills import HIGH, LOW, PLAIN, inputs_of
from fortap.replay.outputs import paired
from fortap.replay.process import Output, ReplayError, Setup, Stage, discard
from fortap.replay.recorded import Call
from fortap.store.contents import Found
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.values import Array
from fortap.store.writes import dummies_with, may_write

_ROUNDING = 1e-4  # a fill is huge, so a smaller relative change comes from the order of threads
# Each input that a call may overwrite is tried in a run of its own.
_MOST_TRIED, _ALWAYS_TRIED, _BYTES_TO_TRY, _SLOW_SECONDS = 32, 4, 256 << 20, 5


@dataclass
class Observation:
    """Of one rank. Its survey is that of the code which was replayed, edited or not."""

    plain: Output
    fills: list[Output] = field(default_factory=list)
    survey: Survey = field(default_factory=Survey)


def _moved(plain: Record, other: Found, limit: Tolerance = Tolerance()) -> Array | bool:  # noqa: B008
    if not isinstance(other, Record) or not are_alike(plain, other):
        return True
    return plain.crc != other.crc and differing(plain, other, limit)


def _hold(records: Sequence[Found], patterns: Sequence[bytes]) -> Array | bool:
    held: Array | bool = True
    for record, pattern in zip(records, patterns, strict=True):
        held = held & (isinstance(record, Record) and holding(record, pattern))
    return held


def _may_be_new(call: Call, output: Output, name: str) -> bool:
    """Garbage is natural in memory that the call obtained, and in a copy of a partly set object."""
    role = output.end.contents.entries.get(name, {}).get("role")
    is_result = role == "argument" and name not in call.start.contents.hidden
    return (
        "%" in name or role in ("allocatable", "pointer") or (is_result and name not in call.start)
    )


def _places(
    call: Call, seen: Observation, name: str, full_name: str, plain: Record
) -> Array | None:
    others = [output.end.contents.find(full_name) for output in seen.fills]
    moved = _moved(plain, others[0]) | _moved(plain, others[1])
    if not np.any(moved):
        return None
    places = np.zeros(plain.nbytes // max(plain.size, 1), np.uint8)
    places[moved] = Place.FROM_ENTRY
    if not all(are_alike(plain, other) for other in others):
        return places
    # A fill is so large that adding to it leaves it as it is. The plain run tells that apart.
    if name in seen.survey.filled:
        held = _hold(others, [HIGH.pattern(plain), LOW.pattern(plain)])
        places[held & ~changed(on_entry(call.start, name), plain)] = Place.UNTOUCHED
    if _may_be_new(call, seen.plain, name):
        memory = [bytes([fill.memory]) for fill in (PLAIN, HIGH, LOW)]
        places[_hold([plain, *others], memory)] = Place.NEVER_SET
    return places


def _records(call: Call, output: Output) -> Iterator[tuple[str, str, Record]]:
    assert call.end
    for each in paired(call.start, call.end, output.end):
        if isinstance(each.got, Record) and each.got.nbytes and not each.is_unused:
            yield each.name, each.full_name, each.got


def _classify(call: Call, seen: Observation) -> None:
    """Whatever moves and is no copy of a fill counts as FROM_ENTRY, until _tell_apart has run."""
    assert call.end
    survey, (high, low) = seen.survey, seen.fills
    wild = {n for each in (high, low) for n, why in each.end.missing.items() if why == WILD}
    survey.wild = frozenset(n for n in wild if seen.plain.end.missing.get(n) != WILD)
    survey.printed = (
        seen.plain.printed if high.printed == low.printed == seen.plain.printed else None
    )
    survey.places = {
        name: places
        for name, full_name, record in _records(call, seen.plain)
        if not is_through(name, survey.wild)
        and (places := _places(call, seen, name, full_name, record)) is not None
    }


def _tell_apart(call: Call, seen: Observation, again: Output, fills: Sequence[Output]) -> None:
    """`fills` had their fields as captured, and `again` is a second plain run."""
    for name, full_name, plain in _records(call, seen.plain):
        if (places := seen.survey.places.get(name)) is None:
            continue
        unclear = places == Place.FROM_ENTRY

        def moved(outputs: Sequence[Output], rtol: float = 0.0) -> Array:
            limit = Options({"rtol": {"": rtol}}).tolerance(plain)  # noqa: B023
            found = (_moved(plain, o.end.contents.find(full_name), limit) for o in outputs)  # noqa: B023
            return functools.reduce(np.logical_or, found, False) & unclear  # type: ignore[no-any-return,arg-type]  # noqa: B023

        if unclear.any():
            places[moved(fills)] = Place.FROM_UNSET
            places[unclear & ~moved(seen.fills, _ROUNDING)] = Place.ERRATIC
            places[moved([again])] = Place.ERRATIC


def _count(seen: Observation, place: Place) -> int:
    return sum(int(np.count_nonzero(places == place)) for places in seen.survey.places.values())


def observe(
    stage: Stage,
    filled: Sequence[Collection[str]],
    plain: list[Output] | None = None,
    show: bool = False,
) -> list[Observation]:
    """`filled` has the fields of each rank. A plain run that fails is an error."""
    setups = [Setup(PLAIN)] * (plain is None) + [Setup(HIGH, filled), Setup(LOW, filled)]
    fills = stage.run_all(setups, show)
    first = plain or _outputs(fills.pop(0))
    seen = [
        Observation(output, survey=Survey(filled=frozenset(names), printed=output.printed))
        for output, names in zip(first, filled, strict=True)
    ]
    for rank, each in enumerate(seen):
        outputs = [each.plain, *(f[rank] for f in fills if not isinstance(f, ReplayError))]
        each.survey.overrun = frozenset(n for o in outputs for n in o.remarks.get("overrun", []))
    try:
        for call, each, *pair in zip(stage.group, seen, *map(_outputs, fills), strict=True):
            each.fills = pair
            _classify(call, each)
        if any(_count(each, Place.FROM_ENTRY) for each in seen):
            more = stage.run_all([Setup(PLAIN), *[Setup(HIGH), Setup(LOW)] * any(filled)])
            for call, each, again, *rest in zip(
                stage.group, seen, *map(_outputs, more), strict=True
            ):
                _tell_apart(call, each, again, rest or each.fills)
            discard(*more)
    except ReplayError as error:
        for each in seen:
            each.fills, each.survey.places = [], {}
            each.survey.failure = error.cause.partition(";")[0]
    return seen


def _outputs(result: list[Output] | ReplayError) -> list[Output]:
    if isinstance(result, ReplayError):
        raise result
    return result


def outputs_only(stage: Stage) -> list[frozenset[str]]:
    """The intent(out) fields of each rank, but for those that share memory with other data."""
    return [
        frozenset(
            record.name
            for stored, record in inputs_of(call.start).items()
            if record.name in call.start.contents.hidden and stored not in script.shared
        )
        for call, script in zip(stage.group, stage.scripts, strict=True)
    ]


@functools.cache
def _crc_of_zeros(size: int) -> int:
    crc, zeros = 0, memoryview(bytes(min(size, 1 << 20)))
    for done in range(0, size, len(zeros)):
        crc = crc32.iscsi(zeros[: size - done], crc)
    return crc


def _candidates(stage: Stage) -> list[Record]:
    """The inputs that the call may assign, as far as there is time to try them."""
    (call,), (script,) = stage.group, stage.scripts
    assert call.end
    inputs, ranked = inputs_of(call.start), []
    for stored, before in inputs.items():
        after = call.end.contents.find(stored)
        is_input = before.name not in call.start.contents.hidden and stored not in script.shared
        is_input &= stored not in dummies_with(call.routine.site, "value")
        if is_input and isinstance(after, Record) and are_alike(before, after):
            is_changed = before.crc != after.crc
            if is_changed or may_write(call.routine.site, stored):
                ranked.append((before.crc != _crc_of_zeros(before.nbytes), not is_changed, before))
    ranked.sort(key=lambda each: each[:2])  # zeros first, since they hide a dropped `y = 0`
    affordable = _BYTES_TO_TRY // max(sum(record.nbytes for record in inputs.values()), 1)
    affordable *= (stage.seconds or 0) < _SLOW_SECONDS
    zeros = sum(not is_other for is_other, *_ in ranked)
    count = max(min(affordable, _MOST_TRIED), min(zeros, _ALWAYS_TRIED))
    return [record for *_, record in ranked[:count]]


def _is_overwritten(call: Call, seen: Observation, tried: Output, before: Record) -> bool:
    """`tried` differs from the plain run only in that this field was filled."""
    overwrites = False
    for name, full_name, plain in _records(call, seen.plain):
        now = tried.end.contents.find(full_name)
        if name == before.name and isinstance(now, Record) and are_alike(plain, now):
            left = holding(now, HIGH.pattern(now)) & ~changed(before, plain)
            overwrites = not left.all() and not np.any(_moved(plain, now) & ~left)
        elif np.any(_moved(plain, now)) and Place.ERRATIC not in seen.survey.places.get(name, ()):
            return False
    return overwrites and tried.printed == seen.plain.printed


def _overwritten(stage: Stage, seen: Observation, candidates: list[Record]) -> frozenset[str]:
    """Old code has no INTENT, and work arrays live in modules. Each field tried costs a run."""
    found, fill = set(), HIGH._replace(memory=0)
    for batch in (candidates[at : at + 3] for at in range(0, len(candidates), 3)):
        results = stage.run_all([Setup(fill, [{record.name}]) for record in batch])
        found |= {
            record.name
            for record, result in zip(batch, results, strict=True)
            if not isinstance(result, ReplayError)
            and _is_overwritten(stage.group[0], seen, result[0], record)
        }
        discard(*results)
    return frozenset(found)


def _mark_unrepeated(call: Call, survey: Survey, replayed: Savepoint) -> None:
    """What the captured code itself does not give again can settle nothing about an edit."""
    assert call.end
    erratic = {name for name, _ in aliasing(call.start, call.end, replayed)}
    for name, _, expected, got, _ in paired(call.start, call.end, replayed):
        if is_through(name, survey.wild):
            continue
        if isinstance(expected, Record) and isinstance(got, Record) and are_alike(expected, got):
            if np.any(missed := _moved(expected, got)):
                places = survey.places_in(expected._replace(name=name)).copy()
                places[missed & (places < Place.NEVER_SET)] = Place.ERRATIC
                survey.places[name] = places
        else:
            survey.places.pop(name, None)
        if _layout(expected) != _layout(got):
            erratic.add(name)
    survey.erratic |= erratic


def _layout(found: Found) -> object:
    return found if found is None or isinstance(found, str) else (found.type_name, found.bounds)


def survey_captured_code(
    stage: Stage, plain: list[Output] | None = None, show: bool = False
) -> list[Observation]:
    """The stage must run the very code that was captured."""
    seen = observe(stage, outputs_only(stage), plain, show)
    if (
        len(seen) == 1
        and not seen[0].survey.failure
        and (more := _overwritten(stage, seen[0], _candidates(stage)))
    ):
        (wider,) = observe(stage, [seen[0].survey.filled | more], [seen[0].plain])
        is_clean = _count(wider, Place.FROM_ENTRY) <= _count(seen[0], Place.FROM_ENTRY)
        if is_clean and not wider.survey.failure:
            seen = [replace(wider, survey=replace(wider.survey, overwritten=more))]
    for call, each in zip(stage.group, seen, strict=True):
        _mark_unrepeated(call, each.survey, each.plain.end)
        each.survey.had_files = bool(stage.replayer.cwd) and "does_io" in call.routine.site
    if len(seen) == 1 and "unseen" in (call := stage.group[0]).routine.site:
        # The date and the environment may be as they were captured now, and not later.
        (result,) = stage.run_all([Setup(PLAIN, is_elsewhere=True)])
        if not isinstance(result, ReplayError):
            _mark_unrepeated(call, seen[0].survey, result[0].end)
    return seen


def keep_surveys(group: Sequence[Call], seen: Sequence[Observation]) -> None:
    for call, each in zip(group, seen, strict=True):
        assert call.end
        keep_survey(call.end, each.survey)


def repeats(call: Call, seen: Observation) -> bool:
    """Whether this run of the captured code bears out its survey."""
    survey = replace(seen.survey, places=dict(seen.survey.places))
    _mark_unrepeated(call, survey, seen.plain.end)
    return survey.repeats


def zeros_that_are_read(stage: Stage, seen: Observation) -> list[str]:
    """For edited code with no survey: the arguments whose zeroing the edit may have dropped."""
    if len(stage.group) > 1 or not seen.fills:
        return []
    bare = dummies_with(stage.group[0].routine.site, "bare")
    zeros = [r for r in _candidates(stage) if r.name in bare and r.crc == _crc_of_zeros(r.nbytes)]
    known = _overwritten(stage, seen, zeros)
    return [record.name for record in zeros if record.name not in known]
