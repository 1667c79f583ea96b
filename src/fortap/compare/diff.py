"""Compares two captures: pairs their savepoints, then their fields."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fortap.compare.calls import NO_EFFECT, compare_call
from fortap.compare.fields import Options
from fortap.compare.report import Difference, Report
from fortap.compare.savepoints import Pair, compare_pair
from fortap.errors import FortapError, suggestion
from fortap.progress import Advance
from fortap.store.capture import Store
from fortap.store.savepoint import Savepoint

#: What is compared together: both ends of a call, or one savepoint. Each has its place in order.
Task = dict[int, Pair]
Spread = Callable[[list[Task], Options], list[dict[int, Report]]]


def _pairs(
    a: Store, b: Store, keys: Sequence[str]
) -> Iterator[tuple[Savepoint | None, Savepoint | None]]:
    def identity(savepoint: Savepoint) -> tuple[object, ...]:
        meta = (repr(savepoint.meta.get(key)) for key in keys or ("call", "jg"))
        return (savepoint.rank, savepoint.name, *meta)

    def whole_identity(savepoint: Savepoint) -> tuple[object, ...]:
        return savepoint.rank, savepoint.name, *sorted(map(repr, savepoint.meta.items()))

    # A program's own savepoints have no call to go by. Those with equal metadata pair first.
    by_calls = keys or any(index.routines for index in (*a.indexes, *b.indexes))
    partners: dict[int, int] = {}
    unpaired = set(range(len(b.savepoints)))
    for key in [identity] if by_calls else [whole_identity, identity]:
        waiting: dict[tuple[object, ...], list[int]] = {}
        for position in sorted(unpaired, reverse=True):
            waiting.setdefault(key(b.savepoints[position]), []).append(position)
        for position in range(len(a.savepoints)) if waiting else ():
            if position not in partners and (found := waiting.get(key(a.savepoints[position]))):
                partners[position] = found.pop()
                unpaired.remove(partners[position])
    for position, savepoint in enumerate(a.savepoints):
        yield savepoint, b.savepoints[partners[position]] if position in partners else None
    for position in sorted(unpaired):
        yield None, b.savepoints[position]


def compare_task(task: Task, options: Options) -> dict[int, Report]:
    first, *rest = task.values()
    if _starts_call(first):
        return dict(zip(task, compare_call(first, rest[0] if rest else None, options), strict=True))
    return dict.fromkeys(task, compare_pair(first, options))


def _starts_call(pair: Pair) -> bool:
    return all(side.is_start and side.index.routines for side in pair)


@functools.lru_cache(maxsize=2)
def _job_size(store: Store) -> int:
    sizes = (i.parse(line).get("mpi_size") for i in store.indexes for line in i.routines[:1])
    return max((size for size in sizes if isinstance(size, int)), default=0)


def _alone(only: Savepoint, own: Store, other: Store) -> Report:
    found = Difference(only, None, "savepoint", f"only in {own.path}")
    lacks_rank = only.rank not in other.ranks and only.rank < _job_size(other)
    if other.problems or only.problems or lacks_rank:
        reason = "the other capture lacks this rank" if lacks_rank else "a capture is incomplete"
        reason += "; capture again" + ", or give --rank" * lacks_rank
        return Report(doubts=[replace(found, reason=reason)])
    return Report([found])


def _tasks(a: Store, b: Store, keys: Sequence[str], reports: dict[int, Report]) -> Iterator[Task]:
    """Savepoints with no partner get their reports at once."""
    started: dict[tuple[int, int, int], Task] = {}
    for position, (first, second) in enumerate(_pairs(a, b, keys)):
        if first and second:
            task = started.pop(key := (first.rank, first.pair, second.pair), {})
            task[position] = first, second
            if len(task) == 1 and _starts_call((first, second)):
                started[key] = task
            else:
                yield task
        elif only := first or second:
            reports[position] = _alone(only, *((a, b) if first else (b, a)))
    yield from started.values()


def _joined(reports: dict[int, Report]) -> Report:
    """An input that once differed to no effect is not blamed later, ahead of the true cause."""
    whole, harmless = Report(), set[tuple[int, str, str | None]]()
    for _, report in sorted(reports.items()):
        for found in list(report.differences):
            if (found.savepoint.rank, found.savepoint.name, found.field) in harmless:
                report.differences.remove(found)
                report.doubts.append(replace(found, reason=NO_EFFECT))
        for found in report.doubts:
            if found.reason == NO_EFFECT and found.savepoint.is_start:
                harmless.add((found.savepoint.rank, found.savepoint.name, found.field))
        whole.add(report)
    return whole


def diff(
    a: Store,
    b: Store,
    options: Options,
    spread: Spread | None = None,
    advance: Advance = lambda savepoints: None,
) -> Report:
    """Differences come in the order of `a`. `spread` does the tasks elsewhere."""
    for key in options.pair_by:
        if not any(key in savepoint.meta for savepoint in a.savepoints):
            known = {key for savepoint in a.savepoints for key in savepoint.meta}
            raise FortapError(f"no savepoint has the metadata {key}", suggestion(key, known, 0))
    reports: dict[int, Report] = {}
    agreed = Report()  # most savepoints, whose order does not matter
    tasks = _tasks(a, b, options.pair_by, reports)
    for done in (
        spread(list(tasks), options) if spread else (compare_task(t, options) for t in tasks)
    ):
        advance(len(done))
        for position, report in done.items():
            if report.differences or report.doubts:
                reports[position] = report
            else:
                agreed.add(report)
    whole = _joined(reports)
    whole.add(agreed)
    options.check_patterns(whole.names)
    return whole
