"""One captured call: its inputs, its domain, and the comparison of a port's outputs."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fortap.compare.diff import Difference
from fortap.compare.values import Tolerance, compare
from fortap.signatures import is_program, parameters_of
from fortap.store.contents import NO_STORAGE
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.values import Array, read_value
from fortap.testing.ports import AXES, Arguments, run_function, run_program

Limit = float | Mapping[str, float] | None


class Mismatch(AssertionError):
    """The port does not compute what the Fortran did."""

    def __init__(self, message: str, differences: list[Difference] | None = None) -> None:
        super().__init__(message)
        self.differences = differences or []


@dataclass(frozen=True)
class Call:
    start: Savepoint
    end: Savepoint | None  # None if the call did not get there

    def __str__(self) -> str:
        labels: dict[str, Any] = {
            key: self.start.meta[key] for key in ("call", "jg") if key in self.start.meta
        }
        labels |= {"rank": self.start.rank} if self.start.rank else {}
        return "-".join(
            [self.start.name.rpartition("_")[0], *(f"{k}{v}" for k, v in labels.items())]
        )

    @property
    def meta(self) -> dict[str, Any]:
        return self.start.meta | (self.end.meta if self.end else {})

    def inputs(self) -> dict[str, Any]:
        """Fresh copies of the fields as they were at the start, pure outputs included."""
        records = self.start.contents.hidden | self.start.contents.records
        values = {name: read_value(record) for name, record in records.items()}
        for name, record in self.end.contents.records.items() if self.end else ():
            values.setdefault(name, np.zeros_like(read_value(record))[()])
        return values

    def check(
        self,
        port: Callable[..., Any],
        /,
        *,
        atol: Limit = None,
        rtol: Limit = None,
        ulp: Limit = None,
        whole: bool = False,
        **given: Any,
    ) -> None:
        """Runs a function or a GT4Py program on the inputs, and raises Mismatch if it differs.

        A limit, or a dict of them, replaces the recorded one. With `whole`, the port must also
        leave alone what lies outside the domain. Other keywords go to the port.
        """
        __tracebackhide__ = True
        if not self.end:
            raise Mismatch(f"{self}: the Fortran never reached the end of this call")
        for name in (n for limit in (atol, rtol, ulp) if isinstance(limit, Mapping) for n in limit):
            self.end.record(name)
        absent = {
            name: None
            for name, why in self.start.missing.items()
            if why in NO_STORAGE and name.isidentifier()
        }
        inputs, outputs = self.inputs(), self._outputs()
        arguments = Arguments(inputs, self._lower_bounds(), absent | self.meta, given)
        if is_program(port):
            parameters = parameters_of(port)
            kinds = {name: [d.kind.value[0] for d in p.dims] for name, p in parameters.items()}
            results = run_program(port, parameters, arguments)
        else:
            kinds, results = {}, run_function(port, arguments, outputs, self._origins(outputs))
        differences = list(self._unexpected_outputs())
        for name, record in self.end.contents.records.items():
            window = self._window(record, kinds.get(name)) if name in outputs and not whole else ()
            is_in_place = is_program(port) or results[name] is inputs[name]
            limit = self._tolerance(record, atol, rtol, ulp)
            differences += self._differences(record, results[name], window, limit, is_in_place)
        if differences:
            lines = [
                f"{self} differs from the Fortran (Fortran against port):",
                *(f"  {d.message}" for d in differences),
            ]
            raise Mismatch("\n".join(lines), differences)
        if not len(self.end):
            raise Mismatch(f"{self}: {self.end} has no data to compare with")

    def _unexpected_outputs(self) -> Iterator[Difference]:
        """An input may change only by being an output under another name."""
        assert self.end
        places = {entry["name"]: entry.get("address") for entry in self.end.entries[0]}
        outputs = [(places.get(n) or 0, r.nbytes) for n, r in self.end.contents.records.items()]
        for name, after in self.end.contents.hidden.items():
            start = places.get(name) or 0
            is_shared = any(at < start + after.nbytes and start < at + size for at, size in outputs)
            if name in self.start and not is_shared and self.start.raw(name) != after.read():
                yield Difference(
                    self.end,
                    name,
                    "missing",
                    "the Fortran changes it, but it is no output of the GT4Py program",
                )

    def _lower_bounds(self) -> dict[str, tuple[int, ...]]:
        tables = (
            self.end.contents.records if self.end else {},
            self.start.contents.hidden,
            self.start.contents.records,
        )
        return {name: record.lower for table in tables for name, record in table.items()}

    def _outputs(self) -> list[str]:
        """A stencil with no GT4Py program has every field at its end: then, those that changed."""
        assert self.end
        ends, starts = self.end.contents.records, self.start.contents.records
        changed = [
            n for n, r in ends.items() if n not in starts or r.crc is None or starts[n].crc != r.crc
        ]
        is_known = "stencil" not in self.start.site or "dims" in self.start.site
        return list(ends) if is_known or not changed else changed

    def _kinds(self, record: Record) -> list[str]:
        assert self.end
        if named := self.end.dims(record.name):
            return [kind for _, kind in named]
        has_horizontal = any(key.startswith("horizontal_") for key in self.meta)
        return ["h", "v"] if has_horizontal or len(record.shape) > 1 else ["v"]

    def _origins(self, outputs: list[str]) -> dict[str, int]:
        """The Fortran index of position 0 along each axis, in the first output that has it."""
        records = (self.end.record(name) for name in reversed(outputs) if self.end)
        return {
            kind: low for r in records for kind, low in zip(self._kinds(r), r.lower, strict=False)
        }

    def _window(self, record: Record, kinds: list[str] | None) -> tuple[slice, ...]:
        if not kinds or len(kinds) != len(record.shape):
            kinds = self._kinds(record)
        window = []
        for kind, (low, high) in zip(kinds, record.bounds, strict=False):
            first, last = (
                self.meta.get(f"{AXES.get(kind)}_{side}", end)
                for side, end in (("lower", low), ("upper", high))
            )
            window.append(slice(max(first - low, 0), max(last - low + 1, 0)))
        return tuple(window)

    def _tolerance(self, record: Record, *limits: Limit) -> Tolerance:
        recorded = [self.meta.get(f"{record.name}_{kind}_tol", 0) for kind in ("abs", "rel")] + [0]
        is_real = record.type.startswith(("real", "complex"))
        chosen: list[Any] = [
            limit.get(record.name, own)
            if isinstance(limit, Mapping)
            else limit
            if limit is not None and is_real
            else own
            for limit, own in zip(limits, recorded, strict=True)
        ]
        return Tolerance(*chosen)

    def _differences(
        self,
        record: Record,
        result: Any,
        window: tuple[slice, ...],
        limit: Tolerance,
        is_in_place: bool,
    ) -> Iterator[Difference]:
        assert self.end
        expected, got = np.asarray(read_value(record)), np.asarray(result)
        if expected.shape != got.shape:
            yield Difference(
                self.end, record.name, "shape", f"shape {expected.shape} against {got.shape}"
            )
            return
        if (expected.dtype.kind in "SU") != (got.dtype.kind in "SU") or got.dtype == object:
            yield Difference(self.end, record.name, "type", f"{expected.dtype} against {got.dtype}")
            return
        # Reals are judged in Fortran's precision. Nothing is cut off to fit a narrower type.
        same_kind = expected.dtype.kind == got.dtype.kind and expected.dtype.kind in "fc"
        common = expected.dtype if same_kind else np.result_type(expected, got)
        expected, got = expected.astype(common), got.astype(common)
        counts = self._counted(record, window)
        if is_in_place and (
            stray := np.count_nonzero((got != expected) & (expected == expected) & ~counts)
        ):
            warnings.warn(
                f"{self}: the port changes {stray} elements of {record.name} outside the domain; "
                "whole=True fails on that",
                stacklevel=3,
            )
        pair = _as_record(record, expected), _as_record(record, np.where(counts, got, expected))
        found = compare(pair, limit)
        if found.differing:
            error = found.error if common.kind in "iufc" else None
            index, total = record.fortran_index(found.worst), int(np.count_nonzero(counts))
            yield Difference(
                self.end,
                record.name,
                "values",
                "",
                found.differing,
                total,
                0,
                index,
                found.values,
                error,
            )

    def _counted(self, record: Record, window: tuple[slice, ...]) -> Array:
        """The domain, and all that the Fortran changed: bounds that fit badly must hide nothing."""
        counts = np.zeros(record.shape, bool, order="F")
        before = (self.start.contents.hidden | self.start.contents.records).get(record.name)
        if (
            not before
            or (before.shape, before.size) != (record.shape, record.size)
            or not record.size
        ):
            window = ()
        elif window:
            old, new = (np.frombuffer(r.read(), f"V{r.size}") for r in (before, record))
            counts = (old != new).reshape(record.shape, order="F")
        counts[window] = True
        return counts


def _as_record(like: Record, values: Array) -> Record:
    if values.dtype.kind == "f" and values.itemsize > 8:
        values = values.astype(np.float64) if np.finfo(values.dtype).nmant != 63 else values
    kinds = {
        "b": "logical",
        "i": "integer",
        "u": "integer",
        "f": "real",
        "c": "complex",
        "S": "character",
        "U": "ucs4",
    }
    kind = kinds[values.dtype.kind] + "_x87" * (values.dtype.char in "gG")
    data = values.astype(values.dtype.newbyteorder(like.file.byte_order)).tobytes("F")  # type: ignore[arg-type]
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
