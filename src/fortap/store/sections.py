"""A part of a field, for the price of the blocks that it lies in."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fortap.store.record import Record
from fortap.store.values import Array, decode

_SPAN = 1 << 20  # read at one time, so that a thin slice of a huge field needs little memory


def dtype_of(record: Record) -> "np.dtype[Any]":
    return decode(record, np.zeros(record.size, np.uint8)).dtype if record.size else np.dtype("S1")


def _gather(record: Record, into: Array, start: int, strides: Sequence[int]) -> None:
    """Fills it with the elements at those strides from the byte `start`."""
    reaches = [stride * (count - 1) for stride, count in zip(strides, into.shape, strict=True)]
    low = start + sum(reach for reach in reaches if reach < 0)
    high = start + sum(reach for reach in reaches if reach > 0) + record.size
    # Data that comes in pieces can only be read whole, so that is done once.
    if high - low <= max(_SPAN, record.size) or record.pieces:
        data = record.read_range(low, high)
        into[...] = np.ndarray(into.shape, into.dtype, data, start - low, strides)
        return
    axis = max(axis for axis, reach in enumerate(reaches) if reach)
    half = into.shape[axis] // 2
    first, second = np.split(into, [half], axis)
    _gather(record, first, start, strides)
    _gather(record, second, start + half * strides[axis], strides)


def section(record: Record, key: tuple[int | slice, ...]) -> Array:
    picks = [range(n)[part] for part, n in zip(key, record.shape, strict=True)]
    shape = tuple(len(pick) for pick in picks if isinstance(pick, range))
    if not math.prod(shape) or not record.size:
        return np.zeros(shape, dtype_of(record))
    if picks == list(map(range, record.shape)):
        raw = np.frombuffer(record.read(), np.uint8)
    else:
        start, strides, stride = 0, [], record.size
        for pick, extent in zip(picks, record.shape, strict=True):
            start += stride * (pick[0] if isinstance(pick, range) else pick)
            if isinstance(pick, range):
                strides.append(stride * pick.step if len(pick) > 1 else 0)
            stride *= extent
        chosen = np.empty(shape, f"V{record.size}", order="F")
        _gather(record, chosen, start, strides)
        raw = chosen.reshape(-1, order="F").view(np.uint8)
    return decode(record, raw).reshape(shape, order="F")
