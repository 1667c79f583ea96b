"""Compares two records of the same type and shape, a chunk at a time."""

import math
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


def _failures(
    pair: tuple[Record, Record], limit: Tolerance, among: Array | None
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """For each chunk: the positions of the elements that fail, their errors, and their bytes."""
    start, same_order = 0, pair[0].file.byte_order == pair[1].file.byte_order
    for chunks in zip(*(record.chunks() for record in pair), strict=True):  # to both checksums
        a, b = (_rows(record, chunk) for record, chunk in zip(pair, chunks, strict=True))
        suspects = np.flatnonzero(_unequal(a, b)) if same_order else np.arange(len(a))
        if among is not None:
            suspects = suspects[among[start + suspects]]
        if len(suspects):
            passes, errors = _judge(pair, a[suspects].ravel(), b[suspects].ravel(), limit)
            if len(failed := suspects[~passes]):
                yield start + failed, errors[~passes], a[failed], b[failed]
        start += len(a)


def compare(
    pair: tuple[Record, Record], limit: Tolerance, among: Array | None = None
) -> Comparison:
    """`among` marks the elements to compare. All masks here are flat and column-major."""
    result = Comparison()
    for positions, errors, a, b in _failures(pair, limit, among):
        result.differing += len(positions)
        if errors[worst := int(np.argmax(errors))] > result.error:
            result.error, result.worst = errors[worst], int(positions[worst])
            result.values = decode(pair[0], a[worst].copy())[0], decode(pair[1], b[worst].copy())[0]
    return result


def no_elements(record: Record) -> Array:
    return np.zeros(math.prod(record.shape), bool)


def differing(a: Record, b: Record, limit: Tolerance = Tolerance()) -> Array:  # noqa: B008
    mask = no_elements(a)
    for positions, *_ in _failures((a, b), limit, None):
        mask[positions] = True
    return mask


def holding(record: Record, pattern: bytes) -> Array:
    """The elements whose bytes are the pattern, repeated."""
    element = _rows(record, memoryview((pattern * record.size)[: record.size]))
    return np.concatenate([~_unequal(_rows(record, chunk), element) for chunk in record.chunks()])


def like_addresses(record: Record, address: int) -> Array:
    """The elements in an aligned word that looks like a pointer, as stale memory often does.

    As a real number, such a word is subnormal. Linux puts a process between 0x5500 << 32 and
    1 << 47, and glibc's free lists hold those addresses shifted by 12 bits.
    """
    lowest = 0x5500 << 32 if record.type in ("integer", "logical") else 1 << 32
    masks = []
    for chunk in record.chunks():
        data, skip = np.frombuffer(chunk, np.uint8), -address % 8
        whole = data[skip : skip + max(len(data) - skip, 0) // 8 * 8]
        numbers, in_bytes = words(record, whole, 8), np.zeros(len(data), bool)
        in_bytes[skip : skip + len(whole)] = np.repeat((lowest <= numbers) & (numbers < 1 << 47), 8)
        masks.append(in_bytes.reshape(-1, record.size).any(axis=1))
        address += len(data)
    return np.concatenate(masks)


def fingerprints(pair: tuple[Record, Record], among: Array) -> Array:
    """A number for each of those elements, which stands for its bytes in both records."""
    found, start = [], 0
    weights = np.random.default_rng(0).integers(1 << 63, size=2 * pair[0].size, dtype=np.uint64)
    for chunks in zip(*(record.chunks() for record in pair), strict=True):
        a, b = (_rows(record, chunk) for record, chunk in zip(pair, chunks, strict=True))
        wanted = among[start : (start := start + len(a))]
        found.append(np.hstack([a[wanted], b[wanted]]).astype(np.uint64) @ weights)
    return np.concatenate(found)
