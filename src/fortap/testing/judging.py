"""Compares what a port made of one field with what the Fortran did."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fortap.compare.report import Difference
from fortap.compare.values import Tolerance, compare
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.values import Array, read_value
from fortap.testing.fields import Field

_TYPES = {"b": "logical", "i": "integer", "u": "integer", "f": "real", "c": "complex"}
_TYPES |= {"S": "character", "U": "ucs4"}
_MAY_BE_UNSET = "the Fortran may have set nothing there"
_UNDETERMINED = "the Fortran's inputs do not determine these; `fortap replay` says more"


@dataclass
class Judge:
    """Collects the findings of one call. A difference's `detail` says what kind of fault it is."""

    at: Savepoint
    whole: bool
    differences: list[Difference] = field(default_factory=list)
    doubts: list[Difference] = field(default_factory=list)

    def differ(self, name: str, kind: str, detail: str) -> None:
        self.differences.append(Difference(self.at, name, kind, detail))

    def field(
        self, of: Field, result: Any, limit: Tolerance, is_in_place: bool, may_be_unset: bool
    ) -> None:
        if (got := self._fitted(of, result)) is None:
            return
        if not of.is_output:
            self.unchanged(of.after, of.expected, got)
            return
        left = of.has_poison(got)
        stray = self._stray(of, got, left, is_in_place) if self.whole else []
        if stray and not of.is_unread and not of.changed.any():  # most likely it is an input
            self.unchanged(of.after, of.expected, got)
            return
        demanded = of.assigned & ~of.doubtful
        doubtful = of.doubtful
        if of.places is not None:
            doubtful = doubtful & (not may_be_unset)
        elif may_be_unset:
            demanded, doubtful = demanded & (of.changed | ~left), doubtful & of.changed & ~left
        elif is_in_place and of.keeps_storage:  # a wrong value, whether or not the Fortran set it
            demanded, doubtful = demanded | (doubtful & ~left), doubtful & left
        # A logical's poison is also its only wrong value.
        count = 0 if of.expected.dtype == bool else np.count_nonzero(left & demanded)
        cause = f"the port leaves {count} unset, or reads what is not set on entry" if count else ""
        self.differences += self._compared(of.after, of.expected, got, demanded, limit, cause)
        self.differences += stray
        cause = _MAY_BE_UNSET if of.places is None else _UNDETERMINED
        self.doubts += self._compared(of.after, of.expected, got, doubtful, limit, cause)

    def _stray(self, of: Field, got: Array, left: Array, is_in_place: bool) -> list[Difference]:
        """What the port changed of the elements that the Fortran does not set."""
        outside, expected = of.kept, of.expected
        if of.is_undefined:
            if not is_in_place and of.places is not None:
                return []  # an array of the port's own must hold something there
            outside = outside & ~left
            expected = of.poison if is_in_place else expected
        cause = "the port writes outside the domain, where the Fortran sets nothing"
        found = self._compared(of.after, expected, got, outside, Tolerance(), cause)
        return [replace(each, total=got.size) for each in found]

    def unchanged(self, like: Record, before: Array, now: Array) -> None:
        everywhere, cause = np.ones(before.shape, bool), "the port changes an input"
        self.differences += self._compared(like, before, now, everywhere, Tolerance(), cause)

    def former_target(self, after: Record, now: Array, limit: Tolerance) -> None:
        cause, everywhere = "this is the array that the port was given", np.ones(now.shape, bool)
        self.differences += self._compared(after, read_value(after), now, everywhere, limit, cause)

    def _fitted(self, of: Field, result: Any) -> Array | None:
        """The result as an array of the field's shape, unless it cannot be one."""
        name, expected = of.after.name, of.expected
        if result is None:
            self.differ(name, "missing", "data against None")
            return None
        got = np.asarray(result)
        is_text = expected.dtype.kind in "SU"
        is_known = got.dtype.kind in _TYPES or got.dtype == expected.dtype
        if not is_known or is_text != (got.dtype.kind in "SU"):
            self.differ(name, "type", f"{expected.dtype} against {got.dtype}")
            return None
        if is_text:
            got = _as_text(got, expected, 0 if of.is_dynamic else of.after.size)
        if got.shape == expected.shape:
            return got
        if of.keeps_storage and of.window and got.shape == expected[of.window].shape:
            whole = np.array(of.argument(), np.result_type(expected, got))
            whole[of.window] = got
            return whole
        self.differ(name, "shape", f"shape {expected.shape} against {got.shape}")
        return None

    def _compared(
        self, like: Record, expected: Array, got: Array, where: Array, limit: Tolerance, cause: str
    ) -> list[Difference]:
        if not where.any():
            return []
        if expected.dtype == object:  # integers of over 64 bits
            expected, got = expected.astype(str), got.astype(str)
        # Reals are judged in Fortran's precision. Nothing is cut off to fit a narrower type.
        same_kind = expected.dtype.kind == got.dtype.kind and expected.dtype.kind in "fc"
        common = expected.dtype if same_kind else np.result_type(expected, got)
        with np.errstate(over="ignore"):
            expected, got = expected.astype(common, copy=False), got.astype(common, copy=False)
        got = got if where.all() else np.where(where, got, expected)
        found = compare((_as_record(like, expected), _as_record(like, got)), limit)
        if not found.differing:
            return []
        difference = Difference(
            self.at,
            like.name,
            "values",
            cause,
            count=found.differing,
            total=int(np.count_nonzero(where)),
            index=like.fortran_index(found.worst),
            values=found.values,
            error=found.error if common.kind in "iufc" else None,
        )
        return [difference]


def _as_text(got: Array, like: Array, size: int) -> Array:
    """Bytes or text as `like` is, and padded with blanks as a Fortran assignment does."""
    if got.dtype.kind != like.dtype.kind:
        convert: Any = np.strings.encode if like.dtype.kind == "S" else np.strings.decode
        got = np.asarray(convert(got, "utf-8", "surrogateescape"))
    if not size or not got.size or (got.dtype == like.dtype and np.array_equal(got, like)):
        return got
    width = like.itemsize // (4 if like.dtype.kind == "U" else 1)
    return np.asarray(np.strings.ljust(got, width, " " if like.dtype.kind == "U" else b" "))


def _as_record(like: Record, values: Array) -> Record:
    if values.dtype.kind == "f" and values.itemsize > 8:
        values = values.astype(np.float64) if np.finfo(values.dtype).nmant != 63 else values
    kind = _TYPES[values.dtype.kind] + "_x87" * (values.dtype.char in "gG")
    ordered = values.dtype.newbyteorder(like.file.byte_order)  # type: ignore[arg-type]
    data = values.astype(ordered, copy=False).tobytes("F")
    return Record(
        like.file,
        like.name,
        kind,
        values.itemsize,
        values.shape,
        like.lower,
        0,
        None,
        pieces=lambda: iter([memoryview(data)]),
    )
