"""One field's description, and its bytes. No byte is handed out unchecked.

Bytes are copied, never mapped: a map would change with its file, or crash once that is cut.
"""

import io
import math
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fastcrc import crc32

from fortap.errors import Location
from fortap.store.checksums import BLOCK, SUM_SIZE, stored_size, summed, unpacked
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
_PART = 4 << 20  # of a whole read: checksummed while it is in the last cache
_SUMS_SINCE = 4  # the format's version
_MISMATCH = "its checksum does not match"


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
    has_sums: bool = False  # the checksums of its blocks follow it in the file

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

    def chunks(self) -> Iterator[memoryview]:
        """Whole elements, in order, each chunk in the memory of the one before.

        Raises at the end if they were not what was written.
        """
        return self._chunks([0])

    def check(self) -> None:
        for _ in self.chunks():
            pass

    def read(self) -> memoryview:
        """All bytes, in memory that the caller may change."""
        if not (nbytes := self.nbytes):
            return memoryview(bytearray())
        if self.pieces:
            # To the end, where the pieces check what they were made from.
            (memory,) = self._checked(_even(self.pieces(), nbytes), [0])
            return memory
        with self._opened() as file:
            memory = _new_memory(nbytes)
            if nbytes <= BLOCK:  # most fields are small, and their time goes into Python
                self._fill(file, memory, 0)
                if self.crc is not None and crc32.iscsi(memory) != self.crc:
                    raise self._damaged(_MISMATCH)
                return memory
            parts = (self._fill(file, memory[n : n + _PART], n) for n in range(0, nbytes, _PART))
            for _ in self._checked(parts, [0]):
                pass
            return memory

    def read_range(self, start: int, stop: int) -> memoryview:
        """Those of its bytes. Reads and checks the blocks that they lie in."""
        if self.pieces or self.nbytes <= BLOCK:
            return self.read()[start:stop]
        first, end = start // BLOCK, -(-stop // BLOCK)
        with self._opened() as file:
            if stop - start <= BLOCK and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # or it reads ahead
            memory = _new_memory(min(end * BLOCK, self.nbytes) - first * BLOCK)
            self._fill(file, memory, first * BLOCK)
            if self.crc is not None:
                sums = self._sums(file, first, end)
                (memory,) = summed([memory], found := sums[:1])
                if found != sums:
                    raise self._damaged(_MISMATCH)
        return memory[start - first * BLOCK : stop - first * BLOCK]

    def _sums(self, file: io.FileIO, first: int, end: int) -> list[int]:
        """The CRC before each of those blocks, and after the last."""
        if not self.has_sums:  # then one pass over all of it finds them
            known, key = self.file.block_sums, (self.path, self.offset, self.nbytes, self.crc)
            if key not in known:
                for _ in self._chunks(sums := [0]):
                    pass
                known[key] = array("I", sums)
            return list(known[key][first : end + 1])
        assert self.crc is not None
        count = stored_size(self.nbytes) // SUM_SIZE
        low, high = max(first - 1, 0), min(end, count)
        stored = memoryview(bytearray((high - low) * SUM_SIZE))
        self._fill(file, stored, self.nbytes + low * SUM_SIZE)
        inner = unpacked(stored, self.crc, self.file.byte_order)
        return [0] * (first == 0) + inner + [self.crc] * (end > count)

    def _chunks(self, sums: list[int]) -> Iterator[memoryview]:
        if not (total := self.nbytes):
            return iter(())
        step = min(max(_CHUNK // self.size, 1) * self.size, total)
        chunks = _even(self.pieces(), step) if self.pieces else self._from_file(step)
        return self._checked(chunks, sums)

    def _checked(self, pieces: Iterable[memoryview], sums: list[int]) -> Iterator[memoryview]:
        """For all of its bytes, in order."""
        if self.crc is None:
            yield from pieces
            return
        yield from summed(pieces, sums)
        if sums[-1] != self.crc:
            raise self._damaged(_MISMATCH)
        if self.has_sums:  # so that what fails in a slice fails here too
            with self._opened() as file:
                if sums != self._sums(file, 0, len(sums) - 1):
                    raise self._damaged(_MISMATCH)

    def _from_file(self, step: int) -> Iterator[memoryview]:
        with self._opened() as file:
            reused = memoryview(bytearray(step))
            for start in range(0, self.nbytes, step):
                yield self._fill(file, reused[: self.nbytes - start], start)

    def _opened(self) -> io.FileIO:
        try:
            file = io.FileIO(self.path)
        except (FileNotFoundError, IsADirectoryError):
            raise self._damaged("the file is missing") from None
        if file.seek(0, os.SEEK_END) < self.offset + self.nbytes:
            file.close()
            raise self._damaged("the file is cut off")
        return file

    def _fill(self, file: io.FileIO, chunk: memoryview, start: int) -> memoryview:
        done = 0
        while done < len(chunk):
            try:
                count = os.preadv(file.fileno(), [chunk[done:]], self.offset + start + done)
            except OSError as error:
                raise self._damaged(f"it cannot be read ({error.strerror})") from None
            if not count:
                raise self._damaged("the file is cut off")
            done += count
        return chunk

    def _damaged(self, cause: str) -> DamagedStoreError:
        where = Location(self.path)
        return DamagedStoreError(f"the data of {self.name} is damaged: {cause}", "", where)


def _new_memory(nbytes: int) -> memoryview:
    if nbytes <= BLOCK:
        return memoryview(bytearray(nbytes))
    import numpy as np  # listing a store needs no NumPy

    return np.empty(nbytes, np.uint8).data  # not cleared first, and in huge pages


def _even(pieces: Iterator[memoryview], step: int) -> Iterator[memoryview]:
    """The same bytes in steps of one size, so that two records can be read side by side."""
    reused, done = None, 0
    for piece in pieces:
        while len(piece):
            reused = reused or _new_memory(step)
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
        return like._replace(crc=record.crc, pieces=record.pieces, has_sums=record.has_sums)

    def pieces() -> Iterator[memoryview]:
        from fortap.store.values import with_width  # listing a store needs no NumPy

        width = record.size * like.nbytes // record.nbytes
        return (with_width(record, chunk, width) for chunk in record.chunks())

    return like._replace(crc=None, pieces=pieces, has_sums=False)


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
    if "in" in entry:
        return _restored(index, record, entry)
    has_sums = record.nbytes > BLOCK and index.version >= _SUMS_SINCE
    return record._replace(has_sums=True) if has_sums else record
