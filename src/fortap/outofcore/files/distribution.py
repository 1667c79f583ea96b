"""Which processor has which elements. runtime/outofcore/distribution.c does the same for Fortran.

Indexes and processors count from 0.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fortap.errors import FortapError

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_PROCESSORS = 16384


def _sum_of_floors(count: int, modulus: int, step: int, start: int) -> int:
    """Of (step*i + start)//modulus for i below count, with none of them negative."""
    total = 0
    while True:
        total += step // modulus * (count * (count - 1) // 2) + start // modulus * count
        step, top = step % modulus, step % modulus * count + start % modulus
        if top < modulus:
            return total
        count, start, step, modulus = top // modulus, top % modulus, modulus, step


class Spread(NamedTuple):
    """Index i is on processor (stride*i + offset)//block % count of its axis."""

    format: str = "*"
    axis: int = -1
    processors: int = 1
    block: int = 1
    stride: int = 1
    offset: int = 0

    def __str__(self) -> str:
        return "*" if self.axis < 0 else f"{self.format}({self.block})"

    def owner(self, index: Any) -> Any:
        return (self.stride * index + self.offset) // self.block % self.processors

    def owned_before(self, owner: int, index: int) -> int:
        cycle = self.block * self.processors
        start, step = self.offset % cycle + cycle - owner * self.block, self.stride % cycle
        return _sum_of_floors(index, cycle, step, start) - _sum_of_floors(
            index, cycle, step, start - self.block
        )

    def global_index(self, owner: int, local: int, extent: int) -> int:
        import bisect

        return bisect.bisect_right(
            range(extent), local, key=lambda i: self.owned_before(owner, i + 1)
        )

    def split(self, wanted: range) -> "Iterator[tuple[int, NDArray[Any], NDArray[Any]]]":
        """For each owner of some of these rising indexes: their positions here, and with it."""
        import numpy as np

        owners = self.owner(np.arange(wanted.start, wanted.stop, wanted.step))
        order = np.argsort(owners, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            owner, indexes = int(owners[positions[0]]), wanted.start + positions * wanted.step
            if wanted.step == 1:
                local = self.owned_before(owner, wanted.start) + np.arange(len(positions))
            elif self.stride == 1:
                cycles, within = np.divmod(indexes + self.offset, self.block * self.processors)
                before = self._replace(offset=0).owned_before(owner, self.offset)
                local = cycles * self.block + within - owner * self.block - before
            else:
                local = np.array([self.owned_before(owner, int(index)) for index in indexes])
            yield owner, positions, local


class Distribution(NamedTuple):
    shape: tuple[int, ...]
    grid: tuple[int, ...]
    spreads: tuple[Spread, ...]
    pinned: tuple[int, ...]  # where the data is on an axis that no dimension follows; else -1

    @property
    def processor_count(self) -> int:
        return math.prod(self.grid)

    def coordinates(self, processor: int) -> tuple[int, ...]:
        return tuple(
            processor // math.prod(self.grid[:axis]) % n for axis, n in enumerate(self.grid)
        )

    def processor(self, owners: Sequence[int]) -> int:
        """From the owner in each dimension."""
        at = dict(enumerate(self.pinned)) | {
            s.axis: o for s, o in zip(self.spreads, owners, strict=True)
        }
        return sum(at[axis] * math.prod(self.grid[:axis]) for axis in range(len(self.grid)))

    def owners(self, processor: int) -> tuple[int, ...]:
        at = self.coordinates(processor)
        return tuple(at[spread.axis] if spread.axis >= 0 else 0 for spread in self.spreads)

    def local_shape(self, processor: int) -> tuple[int, ...]:
        owners = self.owners(processor)
        has_data = self.processor(owners) == processor
        parts = zip(self.spreads, owners, self.shape, strict=True)
        return tuple(spread.owned_before(owner, n) if has_data else 0 for spread, owner, n in parts)


def most_square(count: int, axes: int, largest: int | None = None) -> tuple[int, ...] | None:
    """Factors that do not rise, with the largest as small as can be."""
    largest = min(largest or count, count)
    if axes == 1:
        return (count,) if count <= largest else None
    for first in (n for n in range(1, largest + 1) if count % n == 0):
        if rest := most_square(count // first, axes - 1, first):
            return (first, *rest)
    return None


def distribute(
    shape: Sequence[int], formats: Sequence[str] | str | None, processors: Sequence[int] | int
) -> Distribution:
    """With no formats: BLOCK in as many of the last dimensions as the grid has axes."""
    rank = len(shape)
    grid = (processors,) if isinstance(processors, int) else tuple(processors)
    if not grid or min(grid) < 1 or math.prod(grid) > MAX_PROCESSORS:
        raise FortapError(
            f"cannot have the processors {grid}", f"Give from 1 to {MAX_PROCESSORS:,}."
        )
    if formats is None:
        formats = ["*"] * (rank - len(grid)) + ["BLOCK" if grid != (1,) else "*"] * len(grid)
    formats = formats.split(",") if isinstance(formats, str) else formats
    found = [
        re.fullmatch(r"\*|(BLOCK|CYCLIC)(?:\((\d{1,12})\))?", f.replace(" ", "").upper())
        for f in formats
    ]
    matches = [match for match in found if match]
    axes = sum(bool(match[1]) for match in matches)
    grid = most_square(grid[0], axes) or grid if len(grid) == 1 and axes else grid
    if len(found) != rank or len(matches) != rank or (axes != len(grid) and grid != (1,)):
        cause = f"cannot distribute {rank} dimensions as ({', '.join(formats)}) over a grid {grid}"
        raise FortapError(
            cause,
            "Give BLOCK, BLOCK(n), CYCLIC, CYCLIC(n) or * for each, and an axis for each but *.",
        )
    spreads: list[Spread] = []
    for match, extent in zip(matches, shape, strict=True):
        axis = sum(spread.axis >= 0 for spread in spreads)
        least = max(-(-extent // grid[axis]), 1) if match[1] == "BLOCK" else 1
        if match[2] and int(match[2]) < least:
            raise FortapError(
                f"{match[0]} cannot hold {extent} elements", f"Give at least {least}."
            )
        spreads.append(
            Spread(match[1], axis, grid[axis], int(match[2] or least)) if match[1] else Spread()
        )
    return Distribution(tuple(shape), grid, tuple(spreads), (-1,) * axes or (0,))
