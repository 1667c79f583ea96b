"""One field's description, and its bytes. No byte is handed out unchecked."""

import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastcrc import crc32

from fortap.errors import Location
from fortap.store.index import DamagedStoreError, Index

_SIZES = {
    "integer": (1, 2, 4, 8, 16),
    "logical": (1, 2, 4, 8, 16),
    "real": (2, 4, 8, 16),
    "complex": (4, 8, 16, 32),
    "real_x87": (12, 16),
    "complex_x87": (24, 32),
    "real_bfloat": (2,),
    "complex_bfloat": (4,),
}
CHARACTER_WIDTHS = {"character": 1, "ucs2": 2, "ucs4": 4}
_CHUNK = 1 << 19  # checked while it is still in the cache


class Record(NamedTuple):
    file: Index
    name: str
    type: str
    size: int  # of one element, in bytes
    shape: tuple[int, ...]
    lower: tuple[int, ...]
    offset: int
    crc: int

    @property
    def nbytes(self) -> int:
        return self.size * math.prod(self.shape)

    @property
    def bounds(self) -> tuple[tuple[int, int], ...]:
        return tuple((low, low + n - 1) for low, n in zip(self.lower, self.shape, strict=True))

    @property
    def type_name(self) -> str:
        """As gfortran and flang would declare it."""
        if width := CHARACTER_WIDTHS.get(self.type):
            return f"character({self.size // width}{f', kind={width}' if width > 1 else ''})"
        name, _, variant = self.type.partition("_")
        kind = {"x87": 10, "bfloat": 3}.get(variant, self.size // (1 + (name == "complex")))
        return f"{name}({kind})"

    @property
    def bounds_text(self) -> str:
        return f"({', '.join(f'{low}:{high}' for low, high in self.bounds)})" if self.shape else ""

    def fortran_index(self, position: int) -> tuple[int, ...]:
        index = []
        for low, extent in zip(self.lower, self.shape, strict=True):
            position, rest = divmod(position, extent)
            index.append(low + rest)
        return tuple(index)

    def check_present(self) -> None:
        path = self.file.data_path
        if self.nbytes and (
            not os.path.exists(path) or os.path.getsize(path) < self.offset + self.nbytes
        ):
            raise self._damaged("the file is cut off or missing")

    def chunks(self, into: memoryview | None = None) -> Iterator[memoryview]:
        """Whole elements, in order. Raises at the end if they were not what was written.

        They fill `into`; without it, each chunk overwrites the one before.
        """
        total, crc = self.nbytes, 0
        if not total:
            return
        self.check_present()
        step = max(_CHUNK // self.size, 1) * self.size
        reused = memoryview(bytearray(min(step, total) if into is None else 0))
        descriptor = os.open(self.file.data_path, os.O_RDONLY)
        try:
            for start in range(0, total, step):
                length, done = min(step, total - start), 0
                chunk = reused[:length] if into is None else into[start : start + length]
                while done < length:
                    count = os.preadv(descriptor, [chunk[done:]], self.offset + start + done)
                    if not count:
                        raise self._damaged("the file is cut off")
                    done += count
                crc = crc32.iscsi(chunk, crc)
                yield chunk
        finally:
            os.close(descriptor)
        if crc != self.crc:
            raise self._damaged("its checksum does not match")

    def _damaged(self, cause: str) -> DamagedStoreError:
        where = Location(self.file.data_path)
        return DamagedStoreError(f"the data of {self.name} is damaged: {cause}", "", where)


def record_from(index: Index, entry: dict[str, Any]) -> Record:
    record = Record(
        index,
        *(entry[key] for key in ("name", "type", "size")),
        *(tuple(entry[key]) for key in ("shape", "lower")),
        *(entry[key] for key in ("at", "crc")),
    )
    counts = (record.size, record.offset, *record.shape)
    width = CHARACTER_WIDTHS.get(record.type)
    if (
        not all(type(number) is int for number in (*counts, *record.lower))
        or min(counts) < 0
        or len(record.shape) != len(record.lower)
        or (record.size % width if width else record.size not in _SIZES[record.type])
    ):
        raise index.malformed()
    return record
