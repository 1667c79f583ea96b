"""The code that a captured routine runs on entry and on exit."""

from fortap.cache import short_hash
from fortap.capture.backends.native.finalization import last_local
from fortap.capture.backends.native.writer import Writer
from fortap.capture.plan import (
    Expression,
    Field,
    Guard,
    Item,
    Region,
    Savepoint,
    Test,
    leaves,
)
from fortap.model.routine import Routine
from fortap.rewrite.folding import literal
from fortap.rewrite.hooks import Hook, return_name
from fortap.rewrite.speller import if_


def capture_hook(routine: Routine, region: Region, site: str) -> Hook:
    writer = Writer(routine.scope)
    on_entry = _entry(writer, region, site, routine.is_pure)
    capturing = writer.function("capturing")
    last = last_local(writer, routine, region)
    at_end = [writer.call("begin_later" if last else "begin", literal(region.end.name))]
    at_end += _items(writer, region.end.contents)
    if region.labels:
        taken = writer.integer(return_name(routine.scope)), writer.constant(region.labels)
        at_end.append(writer.call("returns", *taken))
    at_end += last.commit if last else [writer.call("commit")]
    on_exit = [*if_(capturing, at_end), writer.call("leave")]
    on_other_entry = [writer.call("bypass")] if len(routine.scope.unit.headers) > 1 else []
    hook = Hook(routine, writer.uses(), on_entry, on_other_entry, on_exit)
    return hook._replace(declarations=last.declarations, contained=last.contained) if last else hook


def stencil_code(
    writer: Writer, region: Region, site: str, as_team: bool
) -> tuple[list[str], list[str]]:
    """For START and END. With `as_team`, all threads come by, and one captures while none works."""
    identity = _identity(writer, region)
    start = [
        *_entry(writer, region, site, pure=True, may_replay=False),
        writer.call("suspend", identity),
    ]
    captured = [*_labels(writer, region.end_meta), *_savepoint(writer, region.end)]
    end = [
        writer.call("resume", identity),
        *if_(writer.function("capturing"), captured),
        writer.call("leave"),
    ]
    before, after = (
        (["!$omp barrier", "!$omp master"], ["!$omp end master", "!$omp barrier"])
        if as_team
        else ([], [])
    )
    return [*before, *start, *after], [*before, *end, *after]


def _identity(writer: Writer, region: Region) -> str:
    return writer.constant(int(short_hash(region.name), 16))


def _labels(writer: Writer, meta: tuple[tuple[str, Expression], ...]) -> list[str]:
    calls = ((value.tests, writer.call("meta", literal(key), value.code)) for key, value in meta)
    return [line for tests, call in calls for line in _guarded(writer, tests, [call])]


def _guarded(writer: Writer, tests: tuple[Test, ...], lines: list[str]) -> list[str]:
    for test in reversed(tests):
        lines = if_(writer.intrinsic(test.inquiry, test.reference), lines)
    return lines


def _passing(writer: Writer, name: str, value: Expression | None, *first: str) -> list[str]:
    if value is None:
        return []
    return _guarded(writer, value.tests, [writer.call(name, *first, writer.integer(value.code))])


def _unless_replaying(writer: Writer, lines: list[str]) -> list[str]:
    """A replay restores only what the routine uses, which the user's expressions go beyond."""
    return lines and if_(f".not. {writer.name('replaying')}", lines)


def _entry(
    writer: Writer, region: Region, site: str, pure: bool, may_replay: bool = True
) -> list[str]:
    lines: list[str] = []
    unless_replaying = _unless_replaying if may_replay else lambda _, code: code
    if region.when:
        met = if_(region.when.code, [writer.call("condition_met")])
        lines += unless_replaying(writer, _guarded(writer, region.when.tests, met))
    lines += _passing(writer, "grid", region.grid)
    identity = _identity(writer, region)
    lines.append(writer.call("enter_pure" if pure else "enter", identity, literal(site)))
    labels = _passing(writer, "rank", region.rank) + _labels(writer, region.meta)
    extents = {
        leaf.name: Expression(leaf.extent, tests)
        for leaf, tests in leaves(region.start.contents + region.end.contents)
        if isinstance(leaf, Field) and leaf.extent and isinstance(leaf.extent, str)
    }
    captured = unless_replaying(writer, labels)
    for name, extent in extents.items():
        captured += _passing(writer, "keep", extent, literal(name))
    return lines + if_(writer.function("capturing"), captured + _savepoint(writer, region.start))


def _savepoint(writer: Writer, savepoint: Savepoint) -> list[str]:
    begin = writer.call("begin", literal(savepoint.name))
    return [begin, *_items(writer, savepoint.contents), writer.call("commit")]


def _items(writer: Writer, items: tuple[Item, ...]) -> list[str]:
    lines = []
    for item in items:
        if isinstance(item, Field):
            lines += writer.describe(item)
        elif isinstance(item, Guard):
            missing = writer.missing(item.name, item.test.failure, item.hidden)
            test = writer.intrinsic(item.test.inquiry, item.test.reference)
            lines += if_(test, _items(writer, item.contents) or ["continue"], [missing])
        else:
            lines.append(writer.missing(item.name, item.reason))
    return lines
