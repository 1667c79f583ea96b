"""Reads Serialbox's archives, Binary and NetCDF."""

import json
import math
import os
import sys
from functools import cached_property
from typing import Any, NamedTuple

from fastcrc import crc32

from fortap.errors import FortapError, Location
from fortap.store.forms import for_serialbox
from fortap.store.index import Container, DamagedStoreError, Index, encoded, is_file_name, line_of
from fortap.store.meta import BOOL, INT32, INT64, MALFORMED, REAL32, REAL64, from_serialbox
from fortap.store.record import MOST_RANK, Record

TYPES = {
    BOOL: ("logical", 1),
    INT32: ("integer", 4),
    INT64: ("integer", 8),
    REAL32: ("real", 4),
    REAL64: ("real", 8),
}


class _Field(NamedTuple):
    type: str
    size: int
    shape: tuple[int, ...]
    path: str


def _load(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = json.load(file)
    except OSError as error:
        raise DamagedStoreError(f"cannot read it: {error.strerror}", "", Location(path)) from None
    except (ValueError, RecursionError) as error:
        where = Location(path, getattr(error, "lineno", 0))
        raise DamagedStoreError("it is cut off, or not JSON", "", where) from None
    if not isinstance(content, dict):
        raise _inconsistent(path)
    return content


def _inconsistent(path: str, cause: str = "") -> DamagedStoreError:
    return DamagedStoreError(cause or "it does not follow Serialbox's format", "", Location(path))


class _Remains:
    """The data files of an unfinished archive, whose records are found by their checksums.

    Serialbox empties its metadata to rewrite it for each field, so a kill often destroys that.
    """

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._offsets: dict[tuple[str, int], dict[int, int | None]] = {}

    def stored(self, wanted: Record, slot: int, name: str) -> Record:
        if not is_file_name(name) or not wanted.nbytes or wanted.crc is None:
            raise wanted.file.malformed()
        path = f"{self._stem}_{name}.dat"
        form = for_serialbox(wanted)._replace(name=name, crc=None, elsewhere=path, pieces=None)
        if (key := (name, form.nbytes)) not in self._offsets:
            self._offsets[key] = self._scan(form)
        offset = self._offsets[key].get(wanted.crc)
        # Past the end, so that only reading this field is an error.
        return form._replace(offset=sys.maxsize if offset is None else offset)

    @staticmethod
    def _scan(form: Record) -> dict[int, int | None]:
        """Serialbox stores equal data once, so a checksum that comes twice identifies nothing."""
        offsets: dict[int, int | None] = {}
        size = os.path.getsize(form.path) if os.path.isfile(form.path) else 0
        for offset in range(0, size - form.nbytes + 1, form.nbytes):
            crc = 0
            for chunk in form._replace(offset=offset).chunks():
                crc = crc32.iscsi(chunk, crc)
            offsets[crc] = None if crc in offsets else offset
        return offsets


class Archive:
    """The files of one prefix, its rank included. They are read when first needed."""

    def __init__(self, folder: str, prefix: str) -> None:
        self.path = os.path.join(folder, f"MetaData-{prefix}.json")
        self._folder, self._prefix = os.path.abspath(folder), prefix
        self._table_path = os.path.join(folder, f"ArchiveMetaData-{prefix}.json")
        self._fields: dict[str, _Field] = {}

    @cached_property
    def _meta(self) -> dict[str, Any]:
        meta = _load(self.path)
        if "serialbox_version" not in meta or "savepoint_vector" not in meta:
            raise _inconsistent(self.path)
        return meta

    @cached_property
    def _table(self) -> dict[str, Any]:
        table = _load(self._table_path)
        if table.get("archive_name") not in ("Binary", "NetCDF") or table.get("archive_version"):
            cause = "this is neither a Binary nor a NetCDF archive of version 0"
            raise FortapError(cause, "Write it again with Serialbox 2.", Location(self._table_path))
        return table

    @cached_property
    def _savepoints(self) -> list[tuple[dict[str, Any], dict[str, int]]]:
        """Each one's name and metadata, and the numbers of its fields' records."""
        try:
            vector = self._meta["savepoint_vector"] or {}
            heads = vector.get("savepoints", [])
            contents = vector.get("fields_per_savepoint", [])
            pairs = zip(heads, contents, strict=True)
            return [(head, dict(fields[head["name"]] or {})) for head, fields in pairs]
        except MALFORMED:
            raise _inconsistent(self.path, "its savepoints and their fields do not agree") from None

    def _field(self, name: str) -> _Field:
        if name not in self._fields:
            if not is_file_name(name):
                raise _inconsistent(self.path, f"the name {name!r} leads outside the archive")
            try:
                about = self._meta["field_map"][name]
                kind, size = TYPES[about["type_id"]]
                shape = tuple(n for n in about["dims"] if n != 0) or (1,)  # old versions pad
                is_whole = all(type(n) is int and n > 0 for n in shape)
                if not is_whole or len(shape) > MOST_RANK or size * math.prod(shape) > sys.maxsize:
                    raise ValueError(shape)
            except MALFORMED:
                raise _inconsistent(
                    self.path, f"it has no usable type and shape for {name}"
                ) from None
            suffix = ".dat" if self._table["archive_name"] == "Binary" else ".nc"
            path = os.path.join(self._folder, f"{self._prefix}_{name}{suffix}")
            self._fields[name] = _Field(kind, size, shape, path)
        return self._fields[name]

    def stored(self, wanted: Record, slot: int, name: str) -> Record:
        return self._record(wanted.file, slot, name)

    def _records(self, index: Index, slot: int) -> dict[str, Record | DamagedStoreError]:
        found: dict[str, Record | DamagedStoreError] = {}
        for name in self._savepoints[slot][1]:
            try:
                found[name] = self._record(index, slot, name)
            except DamagedStoreError as error:
                found[name] = error
        return found

    def _record(self, index: Index, slot: int, name: str) -> Record:
        number = self._savepoints[slot][1].get(name) if 0 <= slot < len(self._savepoints) else None
        if type(number) is not int or number < 0:
            raise _inconsistent(self.path, f"it lacks the {name} that {index.path} lists")
        kind, size, shape, path = self._field(name)
        is_netcdf = path.endswith(".nc")
        place = number if is_netcdf else self._offset(name, number, size * math.prod(shape))
        record = Record(index, name, kind, size, shape, (1,) * len(shape), place, None, path)
        if is_netcdf:
            from fortap.store.netcdf import serialbox_pieces

            return record._replace(pieces=lambda: serialbox_pieces(record))
        return record

    def _offset(self, name: str, number: int, nbytes: int) -> int:
        try:
            offset = self._table["fields_table"][name][number][0]
        except MALFORMED:
            offset = None
        # Records of one size follow each other, so any other place means another shape.
        if type(offset) is not int or offset != number * nbytes:
            cause = f"it does not agree with {os.path.basename(self.path)} on {name}"
            raise _inconsistent(self._table_path, cause)
        return offset

    def _problems(self, last_numbers: dict[str, int]) -> list[str]:
        problems = []
        for name, number in last_numbers.items():
            try:
                _, size, shape, path = self._field(name)
                each = size * math.prod(shape)
                if not path.endswith(".dat"):
                    continue
                needed = self._offset(name, number, each) + each
            except DamagedStoreError:
                continue  # the savepoints that have this field reject it
            found = os.path.getsize(path) if os.path.isfile(path) else 0
            if found < needed:
                problems.append(f"{path} is cut off or missing")
            elif found % each and number + 1 == found // each:
                problems.append(f"{path} is longer than its shape allows")
        return problems

    def described_by(self, index: Index) -> Container:
        """Another program may have written to the archive since fortap did."""
        if index.problems:
            return _Remains(os.path.join(self._folder, self._prefix))
        held = sum(len(fields) for _, fields in self._savepoints)
        if held != index.exported:
            cause = f"it lists {index.exported:,} fields, but {self.path} has {held:,}"
            remedy = "If another program has written to the archive, remove this index."
            raise DamagedStoreError(cause, remedy, Location(index.path))
        return self

    def index(self, prefix: str, rank: int | None) -> Index:
        """For an archive that fortap did not write."""
        header = {"byte_order": sys.byteorder, "prefix": encoded(prefix), "plain": True}
        header |= {} if rank is None else {"parallel": True}
        index = Index(self.path, rank or 0, header, container=self)
        lines, last_numbers = [], dict[str, int]()
        try:
            if infos := from_serialbox(self._meta.get("global_meta_info")):
                lines.append(line_of({"info": infos}))
            for name, about in (self._meta.get("field_map") or {}).items():
                if infos := from_serialbox(about.get("meta_info")):
                    lines.append(line_of({"info": infos, "field": encoded(name)}))
            for slot, (head, numbers) in enumerate(self._savepoints):
                entry = {
                    "savepoint": encoded(head["name"]),
                    "meta": from_serialbox(head.get("meta_info")),
                }
                lines.append(line_of(entry | {"pair": slot + 1, "fields": []}))
                last_numbers |= {n: max(k, last_numbers.get(n, 0)) for n, k in numbers.items()}
        except MALFORMED:
            raise _inconsistent(self.path) from None
        index.take(lines)
        index.own_records = lambda pair: self._records(index, pair - 1)
        index.problems = self._problems(last_numbers)
        return index
