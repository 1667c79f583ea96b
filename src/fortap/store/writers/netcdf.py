"""Writes a NetCDF file, laid out as the runtime's netcdf_sink.c does."""

import math
import os
from typing import Any

import numpy as np
from fastcrc import crc32

from fortap.errors import optional
from fortap.store.forms import Names, for_netcdf
from fortap.store.index import Index, decoded, encoded
from fortap.store.meta import (
    BOOL,
    INT32,
    INT64,
    REAL32,
    REAL64,
    STRING,
    as_utf8,
    stored_infos,
    typed,
)
from fortap.store.netcdf import GROUP, slab_shape, slabs
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.writers.native import Place

_META_TYPES = {BOOL: "i1", INT32: "i4", INT64: "i8", REAL32: "f4", REAL64: "f8", STRING: str}
_CODES = {"logical": "i", "integer": "i", "real": "f", "character": "S"}
_FILLS = dict.fromkeys(("f4", "f8"), 15 * 2.0**119)  # NetCDF's default; xarray needs it said
_UNFIT = r"^[^A-Za-z0-9_]|[^ -.0-~]| $"  # in a name


class NetcdfWriter:
    data_size = 0

    def __init__(self, path: str, source: Index) -> None:
        self._infos = stored_infos(source)
        # An absolute path, since the library would take some others for addresses on the network.
        self._file = optional("netCDF4", "netcdf").Dataset(os.path.abspath(path), "x")
        self._source = source
        self._names, self._slot = Names(_UNFIT), -1
        self._file.createDimension("savepoint", None)
        self._series(self._names.of("savepoint"), str)
        self._taken: set[str] = set()  # in the current savepoint
        self._annotate(self._file, "")

    def _annotate(self, owner: Any, field: str) -> None:
        names = Names(_UNFIT + "|^_")
        for key, stored in self._infos.get(field, {}).items():
            if not key.startswith("__"):  # Serialbox's own
                value = typed(stored, self._source.byte_order)[1]
                simple = int(value) if isinstance(value, bool) else value
                owner.setncattr(
                    names.of(f"meta.{decoded(key)}"),
                    str(value) if isinstance(value, list) else simple,
                )

    def _series(self, name: str, kind: Any) -> Any:
        if name not in self._file.variables:
            self._file.createVariable(
                name, kind, ("savepoint",), chunksizes=(64,), fill_value=_FILLS.get(kind)
            )
        return self._file.variables[name]

    def begin(self, savepoint: Savepoint) -> None:
        self._slot += 1
        self._taken.clear()
        self._file["savepoint"][self._slot] = as_utf8(savepoint.name)
        for key, stored in savepoint.stored_meta.items():
            kind, value = typed(stored, self._source.byte_order)
            if kind not in _META_TYPES:
                kind, value = STRING, str(value)
            name = self._names.of(f"meta.{decoded(key)}", kind)
            self._series(name, _META_TYPES[kind])[self._slot] = value

    def _define(self, name: str, record: Record, form: Record) -> None:
        parts = len(form.shape) - len(record.shape)
        dimensions = [f"part.{form.shape[0]}"] if parts else []
        dimensions += [f"dim{d}.{low}..{high}" for d, (low, high) in enumerate(record.bounds, 1)]
        for dimension, extent in zip(dimensions, form.shape, strict=True):
            if dimension not in self._file.dimensions:
                self._file.createDimension(dimension, extent)
        variable = self._file.createVariable(
            name,
            kind := f"{_CODES[form.type]}{form.size}",
            ("savepoint", *reversed(dimensions)),
            chunksizes=(1, *reversed(slab_shape(form.shape, form.size))),
            fill_value=_FILLS.get(kind),
        )
        variable.set_var_chunk_cache(1)  # or each of many would keep one; 0 means the default
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        if record.shape:
            variable.lower_bounds = np.array(record.lower, np.int64)
        self._annotate(variable, record.name)

    def put(self, record: Record, hidden: bool) -> Place:
        if not record.nbytes:
            return {"at": 0, "crc": 0}
        form, label = for_netcdf(record), record.name + "@entry" * hidden
        variant = [record.type, record.size, record.bounds]
        while (name := self._names.of(label, *variant)) in self._taken:
            variant.append("again")
        self._taken.add(name)
        chunks = form.chunks()
        waiting = bytearray(next(chunks))  # first, as that shows whether the size is true
        if name not in self._file.variables:
            self._define(name, record, form)
        variable, crc = self._file.variables[name], 0
        for slab in slabs(form.shape, slab_shape(form.shape, form.size)):
            shape = [part.stop - part.start for part in slab]
            while len(waiting) < (length := math.prod(shape) * form.size):
                waiting += next(chunks)
            piece, waiting = waiting[:length], waiting[length:]
            crc = crc32.iscsi(piece, crc)
            variable[self._slot, *slab] = np.frombuffer(piece, variable.dtype).reshape(shape)
        next(chunks, None)  # checks the source
        return {"in": encoded(name), "slot": self._slot, "crc": crc}

    def finish(self, index: bytes) -> None:
        group = self._file.createGroup(GROUP)
        group.createDimension("byte", len(index))
        group.createVariable("index", "S1", ("byte",))[:] = np.frombuffer(index, "S1")

    def close(self) -> None:
        self._file.close()
