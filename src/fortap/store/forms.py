"""Any field as an array of the plain numbers that Serialbox and NetCDF hold.

The runtime's export.c follows the same rules, which are under "What other readers see" in
docs/formats.md.
"""

import math
import re
from collections import Counter

from fortap.store.meta import as_utf8
from fortap.store.record import CHARACTER_WIDTHS, Record, resized

_LONGEST_NAME = 150


def for_netcdf(record: Record) -> Record:
    """An element that is several numbers runs along a new first dimension."""
    kind, size = record.type, record.size
    if kind == "logical":
        return resized(record, record._replace(size=1))
    part = {"real": size, "complex": size // 2}.get(kind)
    if part in (4, 8):
        kind, unit = "real", part
    elif kind in CHARACTER_WIDTHS:
        kind, unit = "character" if kind == "character" else "integer", CHARACTER_WIDTHS[kind]
    else:
        kind, unit = "integer", size if (kind, size) == ("integer", 8) else min(size, 4)
    if unit == size and record.type not in CHARACTER_WIDTHS:
        return record._replace(type=kind)
    shape, lower = (size // unit, *record.shape), (1, *record.lower)
    return record._replace(type=kind, size=unit, shape=shape, lower=lower)


def for_serialbox(record: Record) -> Record:
    numbers = for_netcdf(record)
    if numbers.type in ("integer", "character") and numbers.size < 4:
        numbers = resized(numbers, numbers._replace(type="integer", size=4))
    shape = numbers.shape or (1,)
    if len(shape) > 4 and not record.file.is_plain:
        shape = (*shape[:3], math.prod(shape[3:]))
    return numbers._replace(shape=shape, lower=(1,) * len(shape))


class Names:
    """A name stands for one type and shape, so a field's further ones are `u@2` and so on."""

    def __init__(self, unfit: str) -> None:
        self._unfit = re.compile(unfit)
        self._given: dict[tuple[object, ...], str] = {}
        self._uses: Counter[str] = Counter()

    def of(self, name: str, *variant: object) -> str:
        if (name, *variant) not in self._given:
            stem = as_utf8(name).encode()[:_LONGEST_NAME].decode(errors="ignore")
            stored = stem = self._unfit.sub("_", stem) or "_"
            while self._uses[stored]:
                self._uses[stem] += 1
                stored = f"{stem}@{self._uses[stem]}"
            self._uses[stored] += 1
            self._given[name, *variant] = stored
        return self._given[name, *variant]
