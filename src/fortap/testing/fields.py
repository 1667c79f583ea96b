"""What the Fortran did with each field of a call, and so what a port is given for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fortap.compare.fields import changed
from fortap.compare.survey import Place
from fortap.store.record import Record
from fortap.store.values import Array, read_value

AXES = {"h": "horizontal", "v": "vertical"}


def is_changed(before: Record | None, after: Record) -> bool:
    if not before or (before.shape, before.size) != (after.shape, after.size):
        return True
    if before.crc is None or after.crc is None:
        return before.read() != after.read()
    return before.crc != after.crc


def window_of(record: Record, kinds: list[str], meta: Mapping[str, Any]) -> tuple[slice, ...]:
    """The recorded bounds. Empty if there are none for this field."""
    keys = [(f"{AXES.get(kind)}_lower", f"{AXES.get(kind)}_upper") for kind in kinds]
    axes = list(zip(keys, record.bounds, strict=False))
    if not any(key in meta for pair, _ in axes for key in pair):
        return ()
    return tuple(
        slice(max(meta.get(first, low) - low, 0), max(meta.get(last, high) - low + 1, 0))
        for (first, last), (low, high) in axes
    )


def _poison(expected: Array, is_finite: bool) -> Array:
    """Differs from the Fortran's result in every element."""
    kind = expected.dtype.kind
    if kind == "b":
        return np.asarray(~expected)
    first: Any
    second: Any
    if kind in "fc" and is_finite:
        first, second = -7776, -7777
    elif kind in "fc":
        first, second = complex(np.nan, np.nan) if kind == "c" else np.nan, -7777
    elif kind in "SU":
        first, second = (np.array(sign * expected.itemsize, expected.dtype) for sign in "?!")
    else:
        second = -(1 << 8 * min(expected.itemsize, 4) - 1) // 3 * 2
        first = second + 1
    is_taken = np.isnan(expected) if first != first else expected == first
    return np.asarray(np.where(is_taken, second, first), expected.dtype)


@dataclass
class Field:
    """The masks have the shape that the field has after the call."""

    before: Record | None  # None if it had no storage on entry
    after: Record
    is_output: bool  # the call may assign it
    is_pure: bool  # it is declared to be only an output
    is_unread: bool  # the call does not read the values that it has on entry
    is_undefined: bool  # and they mean nothing, as for intent(out)
    is_dynamic: bool  # allocatable, or behind a pointer
    window: tuple[slice, ...]
    places: Array | None  # a Place for each element; None if no survey tells

    @cached_property
    def expected(self) -> Array:
        return np.asarray(read_value(self.after))

    @property
    def keeps_storage(self) -> bool:
        before, after = self.before, self.after
        return before is not None and (before.shape, before.size) == (after.shape, after.size)

    def _everywhere(self, value: bool) -> Array:
        return np.full(self.after.shape, value, order="F")

    def _are(self, *kinds: Place) -> Array:
        return self._everywhere(False) if self.places is None else np.isin(self.places, kinds)

    @cached_property
    def changed(self) -> Array:
        return changed(self.before, self.after).reshape(self.after.shape, order="F")

    @cached_property
    def assigned(self) -> Array:
        """The elements that the call set or may have set: bounds that fit badly hide nothing."""
        if not self.is_output:
            return self._everywhere(False)
        inside = self._everywhere(False)
        inside[() if self.is_unread and self.places is not None else self.window] = True
        return np.asarray((inside | self.changed) & ~self._are(Place.UNTOUCHED, Place.NEVER_SET))

    @cached_property
    def kept(self) -> Array:
        """The elements that the call leaves as they were."""
        return np.asarray(~self.assigned & ~self.changed & ~self._are(Place.NEVER_SET))

    @cached_property
    def doubtful(self) -> Array:
        """Those of `assigned` that may as well hold what was in memory before."""
        if self.places is not None or (self.window and self.keeps_storage):
            from_entry = [Place.FROM_ENTRY] if self.is_pure or not self.is_unread else []
            return self._are(Place.FROM_UNSET, Place.ERRATIC, *from_entry)
        if self.is_dynamic and not self.keeps_storage:
            return self._everywhere(True)
        return np.asarray(~self.changed) if self.is_unread else self._everywhere(False)

    @cached_property
    def poisoned(self) -> Array:
        if not self.is_unread or not self.after.nbytes:
            return self._everywhere(False)
        if self.is_undefined or not self.keeps_storage:
            return self._everywhere(True)
        return np.asarray(self.assigned & ~self._are(Place.FROM_ENTRY))

    @cached_property
    def poison(self) -> Array:
        """What nobody set has no say in it. NaN would spoil `y = beta*y + x` with beta = 0."""
        values = np.where(self.assigned, self.expected, np.zeros_like(self.expected))
        return _poison(values, is_finite=not self.is_pure)

    def has_poison(self, values: Array) -> Array:
        if not self.poisoned.any():
            return self.poisoned
        is_nan = (values != values) & (self.poison != self.poison)
        return np.asarray(self.poisoned & ((values == self.poison) | is_nan))

    def argument(self) -> Any:
        """A fresh copy of the value on entry, with poison where the Fortran could not read it."""
        entry = (
            self.before
            if self.before and (self.keeps_storage or not self.is_unread)
            else self.after
        )
        if self.poisoned.any():
            rest = self.poison if self.poisoned.all() else read_value(entry)
            values = np.array(np.where(self.poisoned, self.poison, rest), order="F")
            return values.item() if values.dtype.kind == "U" and not values.ndim else values[()]
        return read_value(entry)
