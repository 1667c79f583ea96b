"""Captures in xarray. Nothing is read until it is used, and all of it can be sent to Dask."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from fortap.errors import FortapError, Location
from fortap.store.capture import NoSavepointError, Store
from fortap.store.meta import MetaValue
from fortap.store.opening import open_store
from fortap.store.savepoint import NoDataError, Savepoint
from fortap.store.sections import dtype_of, section

_AXES = "ijklmnopqrstuvwxyzabcdefghABCDE"
_CHUNK = 128 << 20


class _Field(BackendArray):
    """One field at several savepoints, which are its first dimension."""

    def __init__(self, savepoints: Sequence[Savepoint], name: str) -> None:
        record = savepoints[0].record(name)
        self.savepoints, self.name = savepoints, name
        self.shape, self.dtype = (len(savepoints), *record.shape), dtype_of(record)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if not isinstance(key, indexing.VectorizedIndexer):
            return self._read(key.tuple)
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def __dask_tokenize__(self) -> object:
        return self.name, [(point.index.data_path, point.lines) for point in self.savepoints]

    def _read(self, key: tuple[Any, ...]) -> Any:
        first, *rest = key
        # A list of indices is taken from the range that spans it.
        lists = {at: part for at, part in enumerate(rest) if isinstance(part, np.ndarray)}
        spans = tuple(slice(*_ends(part)) if at in lists else part for at, part in enumerate(rest))

        def one(position: int) -> Any:
            values = section(self.savepoints[position].record(self.name), spans)
            for at, part in lists.items():
                axis = sum(isinstance(span, slice) for span in spans[:at])
                values = values.take(part - _ends(part)[0], axis)
            return values

        positions = np.arange(self.shape[0])[first]
        if np.ndim(positions) == 0:
            return one(int(positions))
        result = (
            np.empty((len(positions), *one(0).shape), self.dtype) if not len(positions) else None
        )
        for at, position in enumerate(positions):
            values = one(position)
            result = (
                np.empty((len(positions), *values.shape), self.dtype) if result is None else result
            )
            result[at] = values
        return result


def _ends(indices: Any) -> tuple[int, int]:
    return (int(indices.min()), int(indices.max()) + 1) if len(indices) else (0, 0)


class _Builder:
    """A dimension is shared by the fields that have the same name and bounds for it."""

    def __init__(self, field_names: Iterable[str]) -> None:
        self.variables: dict[str, xr.Variable] = {}
        self.coords: dict[str, Any] = {}
        self._dims: dict[tuple[object, ...], str] = {}
        self._taken = set(field_names)

    def free(self, name: str) -> str:
        numbered = (name if n == 1 else f"{name}_{n}" for n in range(1, len(self._taken) + 3))
        self._taken.add(found := next(each for each in numbered if each not in self._taken))
        return found

    def _dim(self, name: str, bounds: tuple[int, int], used: list[str]) -> str:
        key: tuple[object, ...] = (name, bounds)
        while self._dims.get(key) in used:
            key += ("again",)
        if key not in self._dims:
            self._dims[key] = self.free(name)
            self.coords[self._dims[key]] = pd.RangeIndex(bounds[0], bounds[1] + 1)
        return self._dims[key]

    def add(self, label: str, savepoints: Sequence[Savepoint], name: str, along: str) -> None:
        record, dims = savepoints[0].record(name), [along]
        names = [dim for dim, _ in savepoints[0].dims(name)] or list(_AXES)
        for dim, bounds in zip(names, record.bounds, strict=False):
            dims.append(self._dim(dim, bounds, dims))
        chunks = {along: 1}
        if record.nbytes > _CHUNK and record.shape and not record.pieces:
            chunks[dims[-1]] = max(record.shape[-1] * _CHUNK // record.nbytes, 1)
        data = indexing.LazilyIndexedArray(_Field(savepoints, name))
        about = {"fortran_type": record.type_name}
        self.variables[label] = xr.Variable(dims, data, about, {"preferred_chunks": chunks})

    def add_axis(self, savepoints: Sequence[Savepoint], name: str, prefix: str = "") -> str:
        along = self.free(name)
        metas = [{"rank": point.rank, **point.meta} for point in savepoints]
        for key in dict.fromkeys(key for meta in metas for key in meta):
            values = pd.Series([meta.get(key) for meta in metas]).to_numpy()
            label = prefix + key
            self.coords[self.free(f"meta.{label}" if label in self._taken else label)] = (
                along,
                values,
            )
        return along

    def dataset(self, attributes: Mapping[str, Any]) -> xr.Dataset:
        return xr.Dataset(self.variables, self.coords, attributes)


def savepoint_dataset(savepoint: Savepoint) -> xr.Dataset:
    builder = _Builder(savepoint)
    along = builder.free("savepoint")
    for name in savepoint:
        builder.add(name, [savepoint], name, along)
    about = {"savepoint": savepoint.name, "rank": savepoint.rank, **savepoint.meta}
    return builder.dataset(about).isel({along: 0}, missing_dims="ignore")


def _why_not_one_array(savepoints: Sequence[Savepoint], name: str) -> str:
    forms = []
    for point in savepoints:
        if name not in point:
            return f"{name} has no data in {point}"
        forms.append(f"{point.type_name(name)}{point.record(name).bounds_text}")
        if forms[-1] != forms[0]:
            return f"{name} is {forms[0]} in {savepoints[0]}, but {forms[-1]} in {point}"
    return ""


def _selected(store: Store, name: str, meta: Mapping[str, MetaValue]) -> list[Savepoint]:
    return store.select(name, **meta) or [store.savepoint(name, **meta)]  # which says why not


def field_series(
    store: Store, savepoint: str, name: str, meta: Mapping[str, MetaValue]
) -> xr.DataArray:
    points = _selected(store, savepoint, meta)
    points[0].record(name)
    if cause := _why_not_one_array(points, name):
        raise NoDataError(cause, "Choose savepoints that agree, by their metadata or rank.")
    builder = _Builder([name])
    builder.add(name, points, name, builder.add_axis(points, "savepoint"))
    return builder.dataset({})[name]


def series_dataset(store: Store, name: str | None, meta: Mapping[str, MetaValue]) -> xr.Dataset:
    """With no name, each savepoint's name is a dimension, and comes before its fields' names."""
    names = [name] if name else list(dict.fromkeys(point.name for point in store.savepoints))
    series = {
        each: store.select(each, **meta) if not name else _selected(store, each, meta)
        for each in names
    }
    fields = {
        each: list(dict.fromkeys(f for point in points for f in point))
        for each, points in series.items()
    }
    if not (series := {each: points for each, points in series.items() if points}):
        raise NoSavepointError(
            "no savepoint fits", "`fortap ls --short` lists them.", Location(store.path)
        )
    labels = (field if name else f"{each}.{field}" for each in series for field in fields[each])
    builder, left_out = _Builder(labels), []
    for each, points in series.items():
        prefix = "" if name else f"{each}."
        along = builder.add_axis(points, "savepoint" if name else each, prefix)
        for field in fields[each]:
            if cause := _why_not_one_array(points, field):
                left_out.append(cause)
            else:
                builder.add(prefix + field, points, field, along)
    if left_out:
        more = f", and {len(left_out) - 3} more" * (len(left_out) > 3)
        warnings.warn(
            f"left out, as they make no single array: {'; '.join(left_out[:3])}{more}", stacklevel=3
        )
    return builder.dataset({"savepoint": name or "", **store.meta})


class Engine(BackendEntrypoint):
    description = "Captures of fortap, and archives of Serialbox"
    open_dataset_parameters = (
        "filename_or_obj",
        "drop_variables",
        "savepoint",
        "meta",
        "rank",
        "run",
        "prefix",
    )

    def open_dataset(  # type: ignore[override]
        self,
        filename_or_obj: "str | os.PathLike[str]",
        *,
        drop_variables: str | Iterable[str] | None = None,
        savepoint: str | None = None,
        meta: Mapping[str, MetaValue] | None = None,
        rank: int | None = None,
        run: int | None = None,
        prefix: str | None = None,
    ) -> xr.Dataset:
        if not isinstance(filename_or_obj, str | os.PathLike):
            raise FortapError("a capture is opened by its path")
        store = open_store(filename_or_obj, rank=rank, run=run, prefix=prefix)
        return series_dataset(store, savepoint, meta or {}).drop_vars(
            drop_variables or (), errors="ignore"
        )
