"""Reads NetCDF files: fortap's own, and those of Serialbox's NetCDF archives.

They are read as HDF5. The NetCDF library loads every variable's strings as it opens a file, which
takes long for many variables, and for ever after some kinds of damage.
"""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from fortap.errors import FortapError, Location, optional
from fortap.store.index import UNFINISHED, DamagedStoreError, Index, filled, is_file_name
from fortap.store.journal import SUFFIX, Journal
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

GROUP = "_fortap"
_SLAB = 1 << 20
_MOST_OPEN = 4
_TRANSPOSED_SLAB = 32 << 20  # each one takes a pass over the file
_TYPES = {"i": "integer", "f": "real", "S": "character"}


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DamagedStoreError("the file is missing", "", Location(path)) from None
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
        said = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        cause = f"it is cut off, damaged or no capture in NetCDF ({said})"
        raise DamagedStoreError(cause, "", Location(path)) from None


def slab_shape(shape: Sequence[int], size: int, limit: int = _SLAB) -> list[int]:
    """Whole leading dimensions and an even share of the next."""
    room, slab = limit // size, []
    for extent in shape:
        count = -(-extent // room)
        slab.append(-(-extent // count))
        room = 1 if count > 1 else room // extent
    return slab


def slabs(shape: Sequence[int], slab: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """In column-major order, each with its slowest dimension first, as NetCDF indexes."""
    pairs = zip(reversed(shape), reversed(slab), strict=True)
    steps = ([slice(at, min(at + n, extent)) for at in range(0, extent, n)] for extent, n in pairs)
    return itertools.product(*steps)


def _bytes(array: Any) -> memoryview:
    import numpy as np

    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _variable(group: Any, name: str) -> Any:
    """NetCDF renames a variable that is called like a dimension."""
    renamed = f"_nc4_non_coord_{name}"
    name = renamed if renamed in group else name
    if is_file_name(name) and type(group.get(name, getlink=True)).__name__ == "HardLink":
        variable = group[name]
        if not variable.external and not variable.is_virtual:
            return variable
    raise ValueError(f"it does not hold {name}")


def serialbox_pieces(record: Record) -> Iterator[memoryview]:
    """Serialbox stores the first index slowest. The record's offset is its number."""
    for slab in slabs(record.shape, slab_shape(record.shape, record.size, _TRANSPOSED_SLAB)):
        with _shared(record.path, record.path) as file:
            variable = _variable(file, record.name)
            kind = _TYPES[variable.dtype.kind] if record.type != "logical" else record.type
            found = (kind, variable.dtype.itemsize, variable.shape[1:])
            if found != (record.type, record.size, record.shape) or record.offset >= len(variable):
                raise ValueError(f"{record.name} is not as the archive's metadata says")
            piece = _bytes(variable[record.offset, *reversed(slab)].T)
        yield piece


# A job may have more ranks than a process may have open files.
_lock = threading.RLock()
_open_files: dict[tuple[object, ...], Any] = {}


@contextlib.contextmanager
def _shared(path: str, absolute: str) -> Iterator[Any]:
    with _lock, _reading(path):
        about = os.stat(absolute)
        key = about.st_dev, about.st_ino, about.st_mtime_ns, about.st_size
        stale = [other for other in _open_files if other[:2] == key[:2] and other != key]
        for other in stale or list(_open_files)[: -_MOST_OPEN if key not in _open_files else 0]:
            _open_files.pop(other).close()
        if key not in _open_files:
            _open_files[key] = optional("h5py", "netcdf").File(absolute, rdcc_nbytes=0)
        yield _open_files[key]


def _has_its_data(savepoint: Savepoint) -> bool:
    try:
        for record in (*savepoint.contents.records.values(), *savepoint.contents.hidden.values()):
            record.check()
    except DamagedStoreError:
        return False
    return True


class File:
    """One process's capture."""

    def __init__(self, path: str) -> None:
        self._paths = path, os.path.realpath(path)

    @cached_property
    def _journal(self) -> Journal | None:
        try:
            return Journal(self._paths[1])
        except FileNotFoundError:
            return None

    def _index_text(self) -> bytes:
        if self._journal and self._journal.index:
            return bytes(self._journal.index)
        with _shared(*self._paths) as file:
            if GROUP not in file:
                remedy = "Name a file from --backend netcdf or `fortap convert`."
                where = Location(self._paths[0])
                raise FortapError("this NetCDF file is no capture", remedy, where)
            variable = _variable(file[GROUP], "index")
            if variable.nbytes > os.path.getsize(self._paths[1]):
                raise ValueError("its index is longer than the file")
            return bytes(variable[:].tobytes())

    def index(self) -> Index:
        empty = Index(self._paths[0], 0, container=self, is_embedded=True)
        index = filled(empty, [self._index_text()])
        if UNFINISHED in index.problems and not self._journal:
            name = os.path.basename(self._paths[1])
            index.problems.append(f"without {name}{SUFFIX} beside it, it may lack savepoints")
            # A kill in the middle of a flush can leave the last line without its data.
            if index.lines and not _has_its_data(Savepoint(index, index.lines[-1])):
                index.lines.pop()
        return index

    def stored(self, wanted: Record, slot: int, name: str) -> Record:
        if self._journal and (found := self._journal.stored(wanted, slot, name)):
            return found
        index = wanted.file
        with _shared(*self._paths) as file:
            variable = _variable(file, name)
            kind, size = _TYPES[variable.dtype.kind], variable.dtype.itemsize
            where, shape = variable.name, variable.shape[:0:-1]
            if not 0 <= slot < len(variable):
                raise ValueError(f"it lacks a record of {name}")

        def pieces() -> Iterator[memoryview]:
            for slab in slabs(shape, slab_shape(shape, size)):
                with _shared(*self._paths) as file:
                    piece = _bytes(file[where][slot : slot + 1, *slab])
                yield piece

        lower = (1,) * len(shape)
        return Record(index, name, kind, size, shape, lower, slot, None, self._paths[0], pieces)
