"""How far outputs move when the inputs move by one rounding step, and tolerances to match."""

import glob
import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.values import decode, part_size

_MARGIN = 10  # a few samples do not reach the worst case
_NEAR_ZERO = 1000  # times the error relative to the field's largest value


class Spread(NamedTuple):
    absolute: float = 0.0
    relative: float = 0.0
    scale: float = 0.0  # the largest magnitude in the field
    jumps: int = 0  # changes that no tolerance covers, as of a logical or to NaN
    is_integer: bool = False

    def joined(self, other: "Spread") -> "Spread":
        return Spread(*map(max, self, other))  # type: ignore[arg-type]

    @property
    def tolerance(self) -> tuple[str, float] | None:
        if not self.absolute:
            return None
        if self.is_integer:
            return "atol", self.absolute
        is_even = self.scale and self.relative <= _NEAR_ZERO * self.absolute / self.scale
        kind, largest = ("rtol", self.relative) if is_even else ("atol", self.absolute)
        unit = 10 ** math.floor(math.log10(_MARGIN * largest))
        return kind, float(f"{math.ceil(_MARGIN * largest / unit) * unit:.0e}")


def _spread(a: Record, b: Record) -> Spread:
    found = Spread(is_integer=a.type == "integer")
    for chunks in zip(a.chunks(), b.chunks(), strict=True):
        x, y = (decode(r, np.frombuffer(c, np.uint8)) for r, c in zip((a, b), chunks, strict=True))
        if x.dtype.kind not in "ifc":
            found = found._replace(jumps=found.jumps + int(np.count_nonzero(x != y)))
            continue
        with np.errstate(all="ignore"):
            x, y = (v.astype(np.promote_types(v.dtype, np.float64)) for v in (x, y))
            finite, gap = np.isfinite(x) & np.isfinite(y), abs(x - y)
            jumps = np.count_nonzero(~finite & (x != y) & ~(np.isnan(x) & np.isnan(y)))
            moved = finite & (gap > 0) & np.isfinite(gap)
            sizes = (gap[moved], gap[moved] / abs(x[moved]), abs(x[finite]))
            largest = (float(values.max(initial=0)) for values in sizes)
            found = found.joined(Spread(*largest)._replace(jumps=found.jumps + int(jumps)))  # type: ignore[arg-type]
    return found


def _is_noise(spread: Spread, record: Record) -> bool:
    """Whether an input that the routine leaves alone would move as much."""
    return not spread.jumps and spread.relative <= 2.0 ** (-23 if part_size(record) == 4 else -52)


@dataclass
class Spreads:
    """By field, over all calls. The elements of an array of derived type count as one."""

    fields: dict[str, Spread] = field(default_factory=dict)

    def add(self, start: Savepoint, plain: Savepoint, perturbed: Savepoint) -> None:
        for name, record in plain.contents.records.items():
            other = perturbed.contents.find(name)
            fits = isinstance(other, Record) and (other.shape, other.size) == (
                record.shape,
                record.size,
            )
            found = (
                _spread(record, other) if fits and isinstance(other, Record) else Spread(jumps=1)
            )
            before = start.contents.find(name)
            if isinstance(before, Record) and before.crc == record.crc and _is_noise(found, record):
                continue
            if found.absolute or found.jumps:
                pattern = re.sub(r"\([-\d,]+\)", "(*)", glob.escape(name))
                self.fields[pattern] = found.joined(self.fields.get(pattern, found))

    def options(self) -> list[str]:
        limits = ((name, spread.tolerance) for name, spread in self.fields.items())
        return [
            w for name, limit in limits if limit for w in (f"--{limit[0]}", f"{name}={limit[1]:g}")
        ]
