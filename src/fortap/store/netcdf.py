"""Reads NetCDF files: fortap's own, and those of Serialbox's NetCDF archives."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from fortap.errors import FortapError, Location, optional
from fortap.store.index import DamagedStoreError, Index, filled
from fortap.store.record import Record

GROUP = "_fortap"
_SLAB = 1 << 20
_TRANSPOSED_SLAB = 32 << 20  # each one takes a pass over the file
_TYPES = {"i": "integer", "f": "real", "S": "character"}


def dataset(path: str, mode: str = "r") -> Any:
    # An absolute path, since the library would take some others for addresses on the network.
    opened = optional("netCDF4", "netcdf").Dataset(os.path.abspath(path), mode)
    opened.set_auto_maskandscale(False)
    opened.set_auto_chartostring(False)
    return opened


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError, IndexError, ValueError, AttributeError) as error:
        said = error.strerror if isinstance(error, OSError) else error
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


def serialbox_pieces(record: Record) -> Iterator[memoryview]:
    """Serialbox stores the first index slowest. The record's offset is its number."""
    with _reading(record.path), dataset(record.path) as file:
        variable = file.variables[record.name]
        kind = _TYPES[variable.dtype.kind] if record.type != "logical" else record.type
        found = (kind, variable.dtype.itemsize, variable.shape[1:])
        if found != (record.type, record.size, record.shape) or record.offset >= len(variable):
            raise ValueError(f"{record.name} is not as the archive's metadata says")
        for slab in slabs(record.shape, slab_shape(record.shape, record.size, _TRANSPOSED_SLAB)):
            yield _bytes(variable[record.offset, *reversed(slab)].T)


class File:
    """One process's capture. The file is open from the first use for as long as this lives."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._absolute = os.path.abspath(path)

    @cached_property
    def _dataset(self) -> Any:
        return dataset(self._absolute)

    def index(self) -> Index:
        with _reading(self.path):
            if GROUP not in self._dataset.groups:
                remedy = "Name a file from --backend netcdf or `fortap convert`."
                raise FortapError("this NetCDF file is no capture", remedy, Location(self.path))
            content = self._dataset[GROUP]["index"][:].tobytes()
        return filled(Index(self.path, 0, container=self, is_embedded=True), content)

    def stored(self, index: Index, slot: int, name: str) -> Record:
        with _reading(self.path):
            variable = self._dataset.variables[name]
            kind, size = _TYPES[variable.dtype.kind], variable.dtype.itemsize
            shape = variable.shape[:0:-1]

        def pieces() -> Iterator[memoryview]:
            with _reading(self.path):
                variable.set_var_chunk_cache(0)  # or each of many variables would keep one
                for slab in slabs(shape, slab_shape(shape, size)):
                    yield _bytes(variable[slot, *slab])

        return Record(
            index, name, kind, size, shape, (1,) * len(shape), slot, None, self.path, pieces
        )
