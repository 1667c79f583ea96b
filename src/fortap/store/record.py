"""One field's description, and its bytes. No byte is handed out unchecked."""

import math
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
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
_CHUNK = 1 << 19  # compared while it is still in the cache
_MAP_FROM = 1 << 20
_MOST_MAPS = 100  # each holds a file descriptor
_maps: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


Bounds = tuple[tuple[int, int], ...]


def bounds_of(lower: Sequence[int], shape: Sequence[int]) -> Bounds:
    return tuple((low, low + n - 1) for low, n in zip(lower, shape, strict=True))


def spelled(bounds: Bounds) -> str:
    return f"({', '.join(f'{low}:{high}' for low, high in bounds)})" if bounds else ""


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
    def bounds(self) -> Bounds:
        return bounds_of(self.lower, self.shape)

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
        return spelled(self.bounds)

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

    def chunks(self) -> Iterator[memoryview]:
        """Whole elements, in order, each chunk in the memory of the one before.

        Raises at the end if they were not what was written.
        """
        total, crc = self.nbytes, 0
        if not total:
            return
        self.check_present()
        step = max(_CHUNK // self.size, 1) * self.size
        reused = memoryview(bytearray(min(step, total)))
        with open(self.file.data_path, "rb", buffering=0) as file:
            for start in range(0, total, step):
                chunk = self._fill(file.fileno(), reused[: total - start], start)
                crc = crc32.iscsi(chunk, crc)
                yield chunk
        self._check_crc(crc)

    def read(self) -> memoryview:
        """All bytes, in memory that the caller may change."""
        if not self.nbytes:
            return memoryview(bytearray())
        self.check_present()
        with open(self.file.data_path, "rb", buffering=0) as file:
            if self.nbytes >= _MAP_FROM and len(_maps) < _MOST_MAPS:
                skip = self.offset % mmap.ALLOCATIONGRANULARITY
                mapped = mmap.mmap(
                    file.fileno(),
                    skip + self.nbytes,
                    access=mmap.ACCESS_COPY,
                    offset=self.offset - skip,
                )
                _maps.add(mapped)
                memory = memoryview(mapped)[skip:]
            else:
                memory = self._fill(file.fileno(), memoryview(bytearray(self.nbytes)), 0)
        self._check_crc(crc32.iscsi(memory))
        return memory

    def _fill(self, descriptor: int, chunk: memoryview, start: int) -> memoryview:
        done = 0
        while done < len(chunk):
            if not (count := os.preadv(descriptor, [chunk[done:]], self.offset + start + done)):
                raise self._damaged("the file is cut off")
            done += count
        return chunk

    def _check_crc(self, crc: int) -> None:
        if crc != self.crc:
            raise self._damaged("its checksum does not match")

    def _damaged(self, cause: str) -> DamagedStoreError:
        where = Location(self.file.data_path)
        return DamagedStoreError(f"the data of {self.name} is damaged: {cause}", "", where)


def record_from(index: Index, name: str, entry: dict[str, Any]) -> Record:
    record = Record(
        index,
        name,
        entry["type"],
        entry["size"],
        tuple(entry["shape"]),
        tuple(entry["lower"]),
        entry["at"],
        entry["crc"],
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
