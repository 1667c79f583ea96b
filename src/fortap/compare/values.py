"""Compares two records of the same type and shape, a chunk at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fortap.store.record import Record
from fortap.store.values import Array, decode, decode_reals, part_size, wide_integers, words


class Tolerance(NamedTuple):
    """An element passes if |a - b| <= atol + rtol * |a|, or if it is within `ulp` steps."""

    atol: float = 0.0
    rtol: float = 0.0
    ulp: int = 0


@dataclass
class Comparison:
    differing: int = 0
    unset: int = 0  # differ, but have the bytes that they had on entry, in both runs
    changed: tuple[bool, bool] = (False, False)  # whether each run changed any element
    worst: int = 0  # position of the element with the largest error
    error: Any = -1
    values: tuple[Any, Any] = (None, None)


def _rows(record: Record, chunk: memoryview) -> Array:
    """One row of bytes for each element."""
    rows = np.frombuffer(chunk, np.uint8).reshape(-1, record.size)
    if record.type.endswith("x87"):  # all but ten bytes of each number are padding
        rows = rows * (np.arange(record.size) % part_size(record) < 10).astype(np.uint8)
    return rows


def _unequal(a: Array, b: Array) -> Array:
    word = f"u{next(width for width in (8, 4, 2, 1) if a.shape[1] % width == 0)}"
    unequal = a.view(word) != b.view(word)
    return np.asarray(unequal[:, 0] if unequal.shape[1] == 1 else unequal.any(axis=1))


def _ordinals(record: Record, data: Array) -> tuple[Array, Array]:
    """The sign of each real number, and how many numbers lie between it and zero."""
    size = part_size(record)
    if size <= 8:
        bits = words(record, data, size).astype(np.uint64)
        return bits >> np.uint64(8 * size - 1), bits & np.uint64((1 << 8 * size - 1) - 1)
    bits = wide_integers(record, data, size, signed=False)
    if record.type.endswith("x87"):  # it spells out the leading digit
        return bits >> 79, (bits >> 64 & 0x7FFF) << 63 | bits & (1 << 63) - 1
    return bits >> 127, bits & (1 << 127) - 1


def _judge_reals(
    pair: tuple[Record, Record], a: Array, b: Array, limit: Tolerance
) -> tuple[Array, Array]:
    parts = 2 if pair[0].type.startswith("complex") else 1
    (x, x_rest), (y, y_rest) = decode_reals(pair[0], a), decode_reals(pair[1], b)
    x, y = (v.astype(np.promote_types(v.dtype, np.float64)) for v in (x, y))
    (x_sign, x_steps), (y_sign, y_steps) = _ordinals(pair[0], a), _ordinals(pair[1], b)
    apart = np.maximum(x_steps, y_steps) - np.minimum(x_steps, y_steps)
    steps = np.where(x_sign == y_sign, apart, x_steps + y_steps)
    same = ((x_sign == y_sign) & (apart == 0)).astype(bool) | (np.isnan(x) & np.isnan(y))
    finite = np.isfinite(x) & np.isfinite(y)
    gap = x - y if x_rest is None or y_rest is None else (x - y) + (x_rest - y_rest)
    gap = np.where(same, 0, np.where(finite, abs(gap), np.inf))
    error, scale = (
        np.hypot.reduce(v.reshape(-1, parts), axis=1) for v in (gap, np.where(finite, abs(x), 0))
    )
    if any(limit):
        same |= finite & (steps <= limit.ulp).astype(bool)
    passes = same.reshape(-1, parts).all(axis=1)
    if limit.atol or limit.rtol:
        passes |= np.isfinite(error) & (error <= limit.atol + limit.rtol * scale)
    return passes, error


def _judge(
    pair: tuple[Record, Record], a: Array, b: Array, limit: Tolerance
) -> tuple[Array, Array]:
    """Which elements pass, and the size of each one's error."""
    if pair[0].type.startswith(("real", "complex")):
        with np.errstate(all="ignore"):
            return _judge_reals(pair, a, b, limit)
    x, y = decode(pair[0], a), decode(pair[1], b)
    if pair[0].type != "integer":
        return x == y, np.zeros(len(x))
    high, low = np.maximum(x, y), np.minimum(x, y)
    error = high - low if x.dtype == object else high.astype(np.uint64) - low.astype(np.uint64)
    allowed = limit.atol + limit.rtol * abs(x.astype(np.float64))
    return ((error <= allowed) | (error <= limit.ulp)).astype(bool), error


def _filled(record: Record, rows: Array, fill: int) -> Array:
    return np.asarray((rows[:, : 10 if record.type.endswith("x87") else None] == fill).all(axis=1))


def _chunks(records: tuple[Record, Record] | None) -> Iterator[tuple[memoryview, memoryview]]:
    # strict, so that both reach their checksum
    return zip(*(record.chunks() for record in records), strict=True) if records else iter(())


def _are_alike(*records: Record) -> bool:
    """Whether their checksums can be compared."""
    return all(record.crc is not None for record in records)


def compare(
    pair: tuple[Record, Record],
    limit: Tolerance,
    on_entry: tuple[Record, Record] | None = None,
    discount_unset: bool = False,
    fill: int | None = None,
) -> Comparison:
    """An element is unset if it is as it was on entry, or all `fill` bytes in the second record."""
    result, start = Comparison(), 0
    same_order = pair[0].file.byte_order == pair[1].file.byte_order
    if on_entry and same_order and pair[0].crc == pair[1].crc and _are_alike(*pair, *on_entry):
        result.changed = pair[0].crc != on_entry[0].crc, pair[1].crc != on_entry[1].crc
        on_entry = None  # almost surely equal, so do not read more
    for chunks, before in itertools.zip_longest(_chunks(pair), _chunks(on_entry)):
        a, b = (_rows(record, chunk) for record, chunk in zip(pair, chunks, strict=True))
        suspects = np.flatnonzero(_unequal(a, b)) if same_order else np.arange(len(a))
        start += len(a)
        if before:
            in_a, in_b = (_unequal(now, _rows(pair[n], before[n])) for n, now in enumerate((a, b)))
            result.changed = (
                result.changed[0] or bool(in_a.any()),
                result.changed[1] or bool(in_b.any()),
            )
        if not len(suspects):
            continue
        passes, errors = _judge(pair, a[suspects].ravel(), b[suspects].ravel(), limit)
        failing = ~passes
        if before:
            unset = ~(in_a | in_b)[suspects]
        else:
            unset = np.zeros_like(failing) if fill is None else _filled(pair[1], b[suspects], fill)
        result.unset += int(np.count_nonzero(failing & unset))
        failing &= ~unset | (not discount_unset)
        suspects, errors = suspects[failing], errors[failing]
        result.differing += len(suspects)
        if len(suspects) and errors[worst := int(np.argmax(errors))] > result.error:
            at = int(suspects[worst])
            result.error, result.worst = errors[worst], start - len(a) + at
            result.values = decode(pair[0], a[at].copy())[0], decode(pair[1], b[at].copy())[0]
    return result
