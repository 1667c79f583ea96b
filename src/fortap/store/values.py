"""From a record's bytes to NumPy values."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fortap.store.record import CHARACTER_WIDTHS, Record

Array = NDArray[Any]

# The commonest, which need no decoding.
_PLAIN = {("real", 4): "f4", ("real", 8): "f8", ("integer", 4): "i4", ("integer", 8): "i8"}


def read_value(record: Record) -> Any:
    """An array with Fortran's shape, a NumPy scalar, or a str."""
    plain = _PLAIN.get((record.type, record.size))
    if plain and record.file.byte_order == sys.byteorder:
        return np.ndarray(record.shape, plain, record.read(), order="F")[()]
    data = np.frombuffer(record.read(), np.uint8)
    if record.type in CHARACTER_WIDTHS and not record.shape:
        if record.type == "character":
            return data.tobytes().decode("utf-8", "surrogateescape")
        codes = words(record, data, CHARACTER_WIDTHS[record.type]).tolist()
        # A string that was never set may hold any number.
        return "".join(chr(code) if code <= sys.maxunicode else "\ufffd" for code in codes)
    if record.size == 0:
        return np.broadcast_to(np.array(b"" if record.type == "character" else ""), record.shape)
    return decode(record, data).reshape(record.shape, order="F")[()]


def words(record: Record, data: Array, width: int, code: str = "u") -> Array:
    """Numbers in this machine's byte order."""
    view = data.view(f"{code}{width}")
    return view if record.file.byte_order == sys.byteorder else view.byteswap()


def with_width(record: Record, chunk: memoryview, width: int) -> memoryview:
    """Logicals, integers or the codes of characters, each in `width` bytes."""
    data = np.frombuffer(chunk, np.uint8)
    if record.type == "logical":
        result = np.zeros((len(data) // record.size, width), np.uint8)
        result[:, 0 if sys.byteorder == "little" else -1] = decode(record, data)
    else:
        code = "u" if record.type == "character" else "i"
        result = data.view(f"{code}{record.size}").astype(f"{code}{width}")
    return result.data.cast("B")


def part_size(record: Record) -> int:
    """Of a real number, or of each half of a complex one."""
    return record.size // (2 if record.type.startswith("complex") else 1)


def decode(record: Record, data: Array) -> Array:
    """Any whole number of elements, as a flat array."""
    kind, size = record.type, record.size
    if kind == "character":
        return data.view(f"S{size}")
    if width := CHARACTER_WIDTHS.get(kind):
        return words(record, data, width).astype(np.uint32).view(f"U{size // width}")
    if kind == "logical":
        return np.asarray(data.view(f"u{min(size, 8)}").reshape(-1, -(-size // 8)).any(axis=1))
    if kind == "integer":
        return (
            words(record, data, size, "i") if size <= 8 else wide_integers(record, data, 16, True)
        )
    parts, _ = decode_reals(record, data)
    if kind.startswith("real"):
        return parts
    parts = parts.astype(np.promote_types(parts.dtype, np.float32), copy=False)
    return parts.view(np.promote_types(parts.dtype, np.complex64))


def wide_integers(record: Record, data: Array, size: int, signed: bool) -> Array:
    """As Python's integers, since NumPy has none over 64 bits."""
    raw, order = data.tobytes(), "big" if record.file.byte_order == "big" else "little"
    pieces = (raw[at : at + size] for at in range(0, len(raw), size))
    return np.array([int.from_bytes(p, order, signed=signed) for p in pieces], dtype=object)  # type: ignore[arg-type]


def decode_reals(record: Record, data: Array) -> tuple[Array, Array | None]:
    """The real numbers in the data, and for binary128 what rounding to longdouble left over."""
    size = part_size(record)
    if record.type.endswith("bfloat"):
        return (words(record, data, 2).astype(np.uint32) << 16).view(np.float32), None
    if size <= 8:
        return words(record, data, size, "f"), None
    with np.errstate(all="ignore"):
        if record.type.endswith("x87"):
            rows = data.reshape(-1, size)
            digits, top = (
                rows[:, :8].copy().view("<u8")[:, 0],
                rows[:, 8:10].copy().view("<u2")[:, 0],
            )
            return _scaled(top, digits, digits << np.uint64(1) != 0), None
        halves = words(record, data, 8).reshape(-1, 2)
        low, high = halves.T if record.file.byte_order == "little" else halves.T[::-1]
        top = (high >> np.uint64(48)).astype(np.uint16)
        fraction = high << np.uint64(16) >> np.uint64(1) | low >> np.uint64(49)
        digits = fraction | (top & 0x7FFF != 0).astype(np.uint64) << np.uint64(63)
        head = _scaled(top, digits, (fraction | low) != 0)
        tail = _scaled(top, low << np.uint64(15), np.zeros(len(top), bool)) * math.ldexp(1, -64)
        tail[~np.isfinite(head)] = 0
        value = head + tail
        return np.where(tail == 0, head, value), tail - (value - head)


def _scaled(top: Array, digits: Array, is_nan: Array) -> Array:
    """Both wide formats have a sign and 15 bits of exponent; `digits` are the first 64."""
    exponent = (top & 0x7FFF).astype(np.int32)
    value = np.ldexp(digits.astype(np.longdouble), np.maximum(exponent, 1) - 16383 - 63)
    value[exponent == 0x7FFF] = np.inf
    value[(exponent == 0x7FFF) & is_nan] = np.nan
    return np.asarray(np.where(top >> 15, -value, value))
