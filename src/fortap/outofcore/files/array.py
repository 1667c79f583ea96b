"""A persistent array, read and written a piece at a time, whatever its layout."""

import itertools
import math
import operator
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fortap.errors import FortapError, Location, optional
from fortap.outofcore.files.distribution import distribute
from fortap.outofcore.files.metadata import SUFFIX, Bounds, Metadata, Section, read_metadata
from fortap.outofcore.files.types import stored_dtype

PIECE, _CHUNK, _LONGEST_SIDE = 16 << 20, 64 << 20, 1 << 20


def box_sides(shape: Sequence[int], elements: int, *orders: str) -> tuple[int, ...]:
    """Of a box with about so many elements, long where data in these orders is contiguous."""
    sides, axes = [1] * len(shape), range(len(shape))
    for order in itertools.cycle(orders):
        nearest = axes if order == "column-major" else reversed(axes)
        axis = next((d for d in nearest if sides[d] < min(shape[d], _LONGEST_SIDE)), None)
        if axis is None or 2 * math.prod(sides) > elements:
            break
        sides[axis] = min(2 * sides[axis], shape[axis])
    return tuple(sides)


def boxes(shape: Sequence[int], sides: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    spans = [
        [slice(at, at + side) for at in range(0, n, side)]
        for n, side in zip(shape, sides, strict=True)
    ]
    return (box[::-1] for box in itertools.product(*reversed(spans)))


def _as_slice(indexes: NDArray[Any]) -> slice | NDArray[Any]:
    step = int(indexes[1] - indexes[0]) if len(indexes) > 1 else 1
    is_even = bool((np.diff(indexes) == step).all())
    return slice(int(indexes[0]), int(indexes[-1]) + 1, step) if is_even else indexes


def _key(parts: Sequence[slice | NDArray[Any]]) -> tuple[Any, ...]:
    """Each part selects along its own axis."""
    if sum(not isinstance(part, slice) for part in parts) < 2:
        return tuple(parts)
    return np.ix_(
        *(np.arange(p.start, p.stop, p.step) if isinstance(p, slice) else p for p in parts)
    )


class OutOfCoreArray:
    """Indexed from 0, in Fortran's order of dimensions. Only what is asked for is read."""

    def __init__(self, metadata: Metadata, is_writable: bool = False) -> None:
        self.metadata, self._is_writable = metadata, is_writable
        whole = metadata.distribution
        self.path, self.layout, self.order = metadata.path, metadata.layout, metadata.order
        self.shape, self.processors, self.is_clean = whole.shape, whole.grid, metadata.is_clean
        self.distribution = tuple(map(str, whole.spreads))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        try:
            self._stored = stored_dtype(metadata.type, metadata.byte_order)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
            raise FortapError(
                "its type is damaged", "Restore it.", Location(self.path + SUFFIX)
            ) from None
        self.dtype = np.dtype(bool) if metadata.type["type"] == "logical" else self._stored
        self._files = metadata.as_stored()
        if self._files.layout == "global":
            self._files = self._files._replace(
                layout="sections", distribution=distribute(self.shape, None, 1)
            )

    @property
    def bounds(self) -> Bounds:
        return self.metadata.bounds

    @cached_property
    def sections(self) -> list[Section]:
        """One for each processor, in the order of MPI's ranks."""
        return list(self.metadata.sections())

    def indexes(self, processor: int) -> tuple[NDArray[Any], ...]:
        """A processor's Fortran indexes in each dimension."""
        whole, section = self.metadata.distribution, self.sections[processor]
        parts = zip(
            whole.spreads,
            whole.owners(section.processor),
            section.global_bounds,
            self.metadata.lower,
            strict=True,
        )
        return tuple(
            (span := np.arange(first, last + 1))[spread.owner(span - low) == owner]
            for spread, owner, (first, last), low in parts
        )

    def owner(self, *index: int) -> int:
        """The processor that has the element with these Fortran indexes."""
        if len(index) != self.ndim or any(
            not a <= i <= b for i, (a, b) in zip(index, self.bounds, strict=True)
        ):
            raise IndexError(f"{index} is outside {self.bounds}")
        whole = self.metadata.distribution
        return whole.processor(
            [
                s.owner(i - low)
                for s, i, low in zip(whole.spreads, index, self.metadata.lower, strict=True)
            ]
        )

    @cached_property
    def _pieces(self) -> list[Section]:
        return list(self._files.sections())

    def _mapped(self, processor: int) -> NDArray[Any]:
        """Mapped anew each time, so that no pages stay with the process."""
        piece, mode = self._pieces[processor], "r+" if self._is_writable else "r"
        order = "F" if self._files.order == "column-major" else "C"
        try:
            return np.memmap(str(piece.file), self._stored, mode, piece.offset, piece.shape, order)  # type: ignore[call-overload,no-any-return]
        except (OSError, ValueError):
            self.metadata.check_files()
            raise

    def _ranges(self, key: Any) -> tuple[list[range], tuple[Any, ...]]:
        """Rising indexes for each dimension, and what then gives the result its shape."""
        items = list(key) if isinstance(key, tuple) else [key]
        missing = self.ndim - sum(item is not None and item is not Ellipsis for item in items)
        if missing < 0:
            raise IndexError(f"too many indexes for {self.ndim} dimensions")
        at = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
        items[at : at + 1] = [slice(None)] * missing
        ranges, finish = list[range](), list[Any]()
        for item in items:
            if item is None:
                finish.append(None)
                continue
            indexes = range(self.shape[len(ranges)])
            if isinstance(item, slice):
                chosen = indexes[item]
                finish.append(slice(None, None, -1 if chosen.step < 0 else 1))
                ranges.append(chosen[::-1] if chosen.step < 0 else chosen)
            elif np.ndim(item) or isinstance(item, bool):
                raise IndexError(
                    "only integers and slices are read lazily; index a slice, or to_dask()"
                )
            else:
                ranges.append(range(first := indexes[operator.index(item)], first + 1))
                finish.append(0)
        return ranges, tuple(finish)

    def _overlaps(
        self, ranges: list[range]
    ) -> Iterator[tuple[NDArray[Any], tuple[Any, ...], tuple[Any, ...]]]:
        """A section's data, the part of it that is wanted, and where that is among the ranges."""
        whole, shape = self._files.distribution, list(map(len, ranges))
        for box in boxes(
            shape, box_sides(shape, PIECE // self._stored.itemsize, self._files.order)
        ):
            splits = [
                [
                    (owner, _as_slice(at + span.start), _as_slice(local))
                    for owner, at, local in spread.split(wanted[span])
                ]
                for spread, wanted, span in zip(whole.spreads, ranges, box, strict=True)
            ]
            for parts in itertools.product(*splits):
                owners, here, there = zip(*parts, strict=True)
                yield self._mapped(whole.processor(owners)), _key(there), _key(here)

    def __getitem__(self, key: Any) -> Any:
        ranges, finish = self._ranges(key)
        result = np.empty(
            list(map(len, ranges)), self.dtype, "F" if self._files.order == "column-major" else "C"
        )
        for data, there, here in self._overlaps(ranges) if self._stored.itemsize else ():
            result[here] = data[there]
        return result[finish]

    def __setitem__(self, key: Any, values: Any) -> None:
        if not self._is_writable:
            raise FortapError(
                f"{self.path} is open for reading", "Write to a new one, from fortap.create_array."
            )
        ranges, finish = self._ranges(key)
        shape = list(map(len, ranges))
        seen = np.broadcast_to(np.empty((), bool), shape)[finish].shape
        given = np.asarray(values, self.dtype if self.dtype.kind in "bSUV" else None)
        restore = tuple(None if item == 0 else 0 if item is None else item for item in finish)
        given = np.broadcast_to(given, seen)[restore]
        if self.dtype.kind == "S":
            given = np.strings.ljust(given, self.dtype.itemsize)  # Fortran pads with blanks
        for data, there, here in self._overlaps(ranges) if self._stored.itemsize else ():
            data[there] = given[here]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an out-of-core array has to be read; slice it, or use to_dask()")
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<OutOfCoreArray {self.path}: {self.dtype} {self.shape}, {self.layout}>"

    def to_dask(self, chunks: Any = None) -> Any:
        chunks = chunks or box_sides(self.shape, _CHUNK // max(self.dtype.itemsize, 1), self.order)
        meta = np.empty((0,) * self.ndim, self.dtype)
        return optional("dask.array", "dask").from_array(
            self, chunks, name=False, fancy=False, meta=meta
        )


def open_array(path: "str | os.PathLike[str]", recover: bool = False) -> OutOfCoreArray:
    """With `recover`, also an array that is being written or was not cleanly closed."""
    name = os.fspath(path).removesuffix(SUFFIX)
    metadata = read_metadata(name)
    if not metadata.is_clean and not recover:
        cause = "this array was not cleanly closed, or a program is still writing it"
        raise FortapError(
            cause, "To read it as it is, give recover=True or --recover.", Location(name)
        )
    array = OutOfCoreArray(metadata._replace(path=os.path.abspath(name)))
    array.metadata.check_files()
    return array
