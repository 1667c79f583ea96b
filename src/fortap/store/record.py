"""One field's description, and its bytes. No byte is handed out unchecked."""

import io
import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fastcrc import crc32

from fortap.errors import Location
from fortap.store.index import DamagedStoreError, Index, decoded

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
MOST_RANK, _LARGEST = 32, 1 << 63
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
    crc: int | None  # Serialbox's archives have none that is quick to check
    elsewhere: str = ""  # the file that holds it, if not the index's own data file
    # For data that is not as it is in that file: gives all of its bytes, in pieces of any size.
    pieces: Callable[[], Iterator[memoryview]] | None = None

    @property
    def path(self) -> str:
        return self.elsewhere or self.file.data_path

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

    def opened(self) -> io.FileIO:
        try:
            file = io.FileIO(self.path)
        except (FileNotFoundError, IsADirectoryError):
            raise self._damaged("the file is missing") from None
        if file.seek(0, os.SEEK_END) < self.offset + self.nbytes:
            file.close()
            raise self._damaged("the file is cut off")
        return file

    def chunks(self) -> Iterator[memoryview]:
        """Whole elements, in order, each chunk in the memory of the one before.

        Raises at the end if they were not what was written.
        """
        total, crc = self.nbytes, 0
        if not total:
            return
        step = max(_CHUNK // self.size, 1) * self.size
        for chunk in (
            _even(self.pieces(), min(step, total)) if self.pieces else self._from_file(step)
        ):
            crc = crc if self.crc is None else crc32.iscsi(chunk, crc)
            yield chunk
        self._check_crc(crc)

    def _from_file(self, step: int) -> Iterator[memoryview]:
        with self.opened() as file:
            reused = memoryview(bytearray(min(step, self.nbytes)))
            for start in range(0, self.nbytes, step):
                yield self._fill(file.fileno(), reused[: self.nbytes - start], start)

    def read(self) -> memoryview:
        """All bytes, in memory that the caller may change."""
        if not self.nbytes:
            return memoryview(bytearray())
        # To the end, where the pieces check what they were made from.
        (memory,) = _even(self.pieces(), self.nbytes) if self.pieces else [self._whole()]
        if self.crc is not None:
            self._check_crc(crc32.iscsi(memory))
        return memory

    def _whole(self) -> memoryview:
        with self.opened() as file:
            if (nbytes := self.nbytes) >= _MAP_FROM and len(_maps) < _MOST_MAPS:
                skip = self.offset % mmap.ALLOCATIONGRANULARITY
                mapped = mmap.mmap(
                    file.fileno(),
                    skip + nbytes,
                    access=mmap.ACCESS_COPY,
                    offset=self.offset - skip,
                )
                _maps.add(mapped)
                return memoryview(mapped)[skip:]
            return self._fill(file.fileno(), memoryview(bytearray(nbytes)), 0)

    def _fill(self, descriptor: int, chunk: memoryview, start: int) -> memoryview:
        done = 0
        while done < len(chunk):
            if not (count := os.preadv(descriptor, [chunk[done:]], self.offset + start + done)):
                raise self._damaged("the file is cut off")
            done += count
        return chunk

    def _check_crc(self, crc: int) -> None:
        if self.crc not in (crc, None):
            raise self._damaged("its checksum does not match")

    def _damaged(self, cause: str) -> DamagedStoreError:
        where = Location(self.path)
        return DamagedStoreError(f"the data of {self.name} is damaged: {cause}", "", where)


def _even(pieces: Iterator[memoryview], step: int) -> Iterator[memoryview]:
    """The same bytes in steps of one size, so that two records can be read side by side."""
    reused, done = None, 0
    for piece in pieces:
        while len(piece):
            reused = reused or memoryview(bytearray(step))
            count = min(step - done, len(piece))
            reused[done : done + count] = piece[:count]
            piece, done = piece[count:], (done + count) % step
            if not done:
                yield reused
    if reused and done:
        yield reused[:done]


def resized(record: Record, like: Record) -> Record:
    """The same numbers, in the number of bytes that `like` has for each."""
    like = like._replace(offset=record.offset, elsewhere=record.path)
    if like.nbytes == record.nbytes:
        return like._replace(crc=record.crc, pieces=record.pieces)

    def pieces() -> Iterator[memoryview]:
        from fortap.store.values import with_width  # listing a store needs no NumPy

        width = record.size * like.nbytes // record.nbytes
        return (with_width(record, chunk, width) for chunk in record.chunks())

    return like._replace(crc=None, pieces=pieces)


def _restored(index: Index, wanted: Record, entry: dict[str, Any]) -> Record:
    if not index.container or type(entry["slot"]) is not int:
        raise index.malformed()
    stored = index.container.stored(wanted, entry["slot"], decoded(entry["in"]))
    width, rest = divmod(stored.size * wanted.nbytes, stored.nbytes or 1)
    if rest or width not in (1, 2, 4, 8, 16 if wanted.type == "logical" else 8):
        cause = f"the size of {wanted.name} is not what {index.path} says"
        raise DamagedStoreError(cause, "", Location(stored.path))
    kind = "logical" if wanted.type == "logical" else stored.type  # NetCDF has none
    return resized(stored._replace(type=kind, crc=wanted.crc), wanted)


def record_from(index: Index, name: str, entry: dict[str, Any]) -> Record:
    record = Record(
        index,
        name,
        entry["type"],
        entry["size"],
        tuple(entry["shape"]),
        tuple(entry["lower"]),
        0 if "in" in entry else entry["at"],
        None if "in" in entry and "crc" not in entry else int(entry["crc"]),
    )
    counts = (record.size, record.offset, *record.shape)
    width = CHARACTER_WIDTHS.get(record.type)
    if (
        not all(type(number) is int for number in (*counts, *record.lower))
        or min(counts) < 0
        or not len(record.shape) == len(record.lower) <= MOST_RANK
        or math.prod(filter(None, (record.size, *record.shape))) >= _LARGEST
        or (record.lower and not -_LARGEST <= min(record.lower) <= max(record.lower) < _LARGEST)
        or (record.size % width if width else record.size not in _SIZES[record.type])
    ):
        raise index.malformed()
    return _restored(index, record, entry) if "in" in entry else record
