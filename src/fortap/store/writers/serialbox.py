"""Writes a Binary archive of Serialbox, and beside it an index to restore and check it."""

import hashlib
import json
import os
from collections import Counter
from typing import Any

from fastcrc import crc32

from fortap.errors import say
from fortap.store.forms import Names, for_serialbox
from fortap.store.index import Index, encoded
from fortap.store.meta import INT32, STRING, as_utf8, stored_infos, to_serialbox
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint
from fortap.store.serialbox import TYPES
from fortap.store.writers.native import NativeWriter, Place, origin

_VERSION = 200  # a reader refuses a later one than its own, and the format has not changed since
_TYPE_NAMES = ("", "bool", "int", "std::int64_t", "float", "double")
_LARGEST = 2**31 - 1  # bytes in one field


def _fortran_info(name: str, type_id: int, record: Record) -> dict[str, Any]:
    """What Serialbox's Fortran interface records, and asks for in fs_get_halos."""
    info = {"__name": name, "__elementtype": _TYPE_NAMES[type_id]}
    numbers = {"__bytesperelement": record.size, "__rank": len(record.shape)}
    for axis, extent in zip("ijkl", (*record.shape, 0, 0, 0), strict=False):
        numbers |= {
            f"__{axis}size": extent,
            f"__{axis}minushalosize": 0,
            f"__{axis}plushalosize": 0,
        }
    typed: list[tuple[int, dict[str, Any]]] = [(STRING, info), (INT32, numbers)]
    return {k: {"type_id": kind, "value": v} for kind, items in typed for k, v in items.items()}


class SerialboxWriter:
    def __init__(self, folder: str, prefix: str, source: Index) -> None:
        self._folder, self._prefix, self._source = folder, prefix, source
        self._infos, self._names = stored_infos(source), Names("/")
        self._beside = NativeWriter(f"{folder}/fortap-{prefix}")
        self._field_map: dict[str, Any] = {}
        self._table: dict[str, list[tuple[int, str]]] = {}
        self._known: dict[tuple[object, ...], tuple[int, int]] = {}  # a record's number and CRC
        self._seen: Counter[str] = Counter()
        self._savepoints: list[tuple[dict[str, Any], dict[str, int]]] = []
        self._filled = 0  # savepoints that have a field

    @property
    def data_size(self) -> int:
        return self._beside.data_size

    def begin(self, savepoint: Savepoint) -> None:
        meta = to_serialbox(savepoint.stored_meta, self._source.byte_order)
        head = {"name": as_utf8(savepoint.name), "meta_info": meta}
        self._seen[identity := json.dumps(head, sort_keys=True)] += 1
        if self._seen[identity] > 1:  # Serialbox would merge the two
            meta["__repeat"] = {"type_id": INT32, "value": self._seen[identity]}
        self._savepoints.append((head | {"meta_info": meta or None}, {}))

    def put(self, record: Record, hidden: bool) -> Place:
        form, fields = for_serialbox(record), self._savepoints[-1][1]
        name = (
            ""
            if hidden or not form.nbytes
            else self._names.of(record.name, record.type, record.size, record.shape)
        )
        if not name or name in fields or (form.nbytes > _LARGEST and not self._source.is_plain):
            if form.nbytes > _LARGEST and not hidden:
                say(
                    f"warning: {record.name} is too large for Serialbox, so only fortap can read it"
                )
            return self._beside.put(record, hidden)
        if name not in self._field_map:
            self._register(name, form)
        if record.pieces or (name, *origin(record)) not in self._known:
            self._known[name, *origin(record)] = self._append(name, form)
        self._filled += not fields
        fields[name], crc = self._known[name, *origin(record)]
        return {"in": encoded(name), "slot": self._filled - 1, "crc": crc}

    def _register(self, name: str, form: Record) -> None:
        type_id = next(n for n, kind in TYPES.items() if kind == (form.type, form.size))
        info = to_serialbox(self._infos.get(form.name, {}), self._source.byte_order)
        if not self._source.is_plain:
            own = _fortran_info(name, type_id, form)
            info = own | {k: v for k, v in info.items() if k not in own or "halo" in k}
        self._field_map[name] = {"dims": form.shape, "meta_info": info or None, "type_id": type_id}
        self._table[name] = []

    def _append(self, name: str, form: Record) -> tuple[int, int]:
        digest, crc, records = hashlib.sha256(), 0, self._table[name]
        with open(os.path.join(self._folder, f"{self._prefix}_{name}.dat"), "ab") as file:
            for chunk in form.chunks():
                digest.update(chunk)
                crc = crc32.iscsi(chunk, crc)
                file.write(chunk)
            key = name, digest.digest()
            number, _ = self._known.setdefault(key, (len(records), crc))
            if number < len(records):  # Serialbox too stores equal data once
                file.truncate(len(records) * form.nbytes)
            else:
                # Serialbox uses its sums only to spot equal data when it appends.
                records.append((number * form.nbytes, digest.hexdigest()))
        return number, crc

    def finish(self, index: bytes) -> None:
        # Serialbox reads no further than the first savepoint that has no fields.
        ordered = sorted(self._savepoints, key=lambda savepoint: not savepoint[1])
        vector = {
            "savepoints": [head for head, _ in ordered],
            "fields_per_savepoint": [{head["name"]: fields or None} for head, fields in ordered],
        }
        meta = {
            "prefix": self._prefix,
            "global_meta_info": to_serialbox(self._infos.get("", {}), self._source.byte_order)
            or None,
            "savepoint_vector": vector if ordered else None,
            "field_map": self._field_map or None,
        }
        table = {"archive_name": "Binary", "archive_version": 0, "hash_algorithm": "SHA256"}
        for kind, content in (("", meta), ("Archive", table | {"fields_table": self._table})):
            path = os.path.join(self._folder, f"{kind}MetaData-{self._prefix}.json")
            with open(path, "x", encoding="utf-8", errors="replace") as file:
                file.write(
                    json.dumps(content | {"serialbox_version": _VERSION}, ensure_ascii=False)
                )
        self._beside.finish(index)

    def close(self) -> None:
        self._beside.close()
