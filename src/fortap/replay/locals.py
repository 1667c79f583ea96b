"""Names the unset locals that results depend on, by filling fewer and fewer of them."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fortap.errors import FortapError
from fortap.replay.fills import HIGH, LOW, PLAIN
from fortap.replay.process import Output, ReplayError, Setup, Stage, discard
from fortap.store.record import Record

if TYPE_CHECKING:
    from fortap.replay.kernel import Kernel

_MOST_NAMED = 5


def _checksums(output: Output, fields: Sequence[str]) -> list[object]:
    found = map(output.end.contents.find, fields)
    return [each.crc if isinstance(each, Record) else each for each in found]


def _culprits(matters: Callable[[range], bool], numbers: range) -> Iterator[int]:
    if numbers and matters(numbers):
        if len(numbers) == 1:
            yield numbers[0]
        else:
            yield from _culprits(matters, numbers[: len(numbers) // 2])
            yield from _culprits(matters, numbers[len(numbers) // 2 :])


def _search(stage: Stage, rank: int, fields: Sequence[str]) -> list[str]:
    plain = stage.run(Setup(PLAIN))[rank]
    names, expected = plain.remarks.get("local", []), _checksums(plain, fields)
    if _checksums(stage.run(Setup(PLAIN))[rank], fields) != expected:
        return []  # they change anyway

    def matters(numbers: range) -> bool:
        results = stage.run_all([Setup(fill, locals_=numbers) for fill in (HIGH, LOW)])
        moved = [
            isinstance(r, ReplayError) or _checksums(r[rank], fields) != expected for r in results
        ]
        discard(*results)
        return any(moved)

    found = _culprits(matters, range(1, len(names) + 1))
    return [names[number - 1] for number in itertools.islice(found, _MOST_NAMED)]


def unset_locals(
    build: Callable[[], "Kernel"], stage: Stage, rank: int, fields: Sequence[str]
) -> list[str]:
    """Notes on why the fields change with the bytes in unset memory."""
    try:
        replayer = stage.replayer._replace(command=[str(build().executable)])
        folder = Path(tempfile.mkdtemp(dir=stage.folder))
        names = _search(Stage(replayer, stage.group, folder), rank, fields)
    except FortapError as error:
        return [f"the search for an unset local failed: {error.cause}"]
    return [
        f"the local {local} of {routine} is read before this call sets it; if it is to keep its "
        "value between calls, declare it SAVE"
        for routine, _, local in (name.rpartition("::") for name in names)
    ]
