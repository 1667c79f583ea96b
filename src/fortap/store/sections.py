"""A part of a field, for the price of its own bytes."""

import math
import mmap
from typing import Any

import numpy as np

from fortap.store.record import Record
from fortap.store.values import Array, decode

_SPARSE = 16


def dtype_of(record: Record) -> "np.dtype[Any]":
    return decode(record, np.zeros(record.size, np.uint8)).dtype if record.size else np.dtype("S1")


def section(record: Record, key: tuple[int | slice, ...]) -> Array:
    """A checksum covers a whole field, so only a section that is all of it is checked."""
    ranges = (range(n)[part] for part, n in zip(key, record.shape, strict=True))
    shape = tuple(len(indices) for indices in ranges if isinstance(indices, range))
    if not (count := math.prod(shape)) or not record.size:
        return np.zeros(shape, dtype_of(record))
    if record.pieces or count == math.prod(record.shape):
        raw = np.frombuffer(record.read(), np.uint8)
    else:
        with record.opened() as file:
            mapped = mmap.mmap(
                file.fileno(), record.offset + record.nbytes, access=mmap.ACCESS_READ
            )
        if count * _SPARSE < math.prod(record.shape):
            mapped.madvise(mmap.MADV_RANDOM)  # or the system reads ahead
        raw = np.frombuffer(mapped, np.uint8, record.nbytes, record.offset)
    elements = raw.view(f"V{record.size}").reshape(record.shape, order="F")
    chosen = np.array(elements[*key, ...], order="F", copy=None if raw.flags.writeable else True)
    return decode(record, chosen.reshape(-1, order="F").view(np.uint8)).reshape(shape, order="F")
