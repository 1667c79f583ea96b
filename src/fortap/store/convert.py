"""Copies captures into another format, a piece of a field at a time.

A damaged savepoint or field is left out, and the copy says so to whoever reads it.
"""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from fastcrc import crc32

from fortap.drafts import exists_already, publish, scratch_in
from fortap.errors import FortapError, Location
from fortap.progress import Advance
from fortap.store.capture import Store
from fortap.store.contents import ON_ENTRY, has_data
from fortap.store.index import (
    CONVERTED,
    FORMAT_VERSION,
    DamagedStoreError,
    Index,
    decoded,
    encoded,
    line_of,
)
from fortap.store.opening import DEFAULT_PREFIX, with_rank
from fortap.store.record import Record, record_from
from fortap.store.savepoint import Savepoint
from fortap.store.writers.native import NativeWriter, Writer, origin

FORMATS = ("native", "serialbox", "netcdf")
_PLACE = ("at", "crc", "in", "slot")
_HEAD = ("savepoint", "meta", "pair", "more")
_FORM = (
    "format",
    "version",
    "parallel",
    "prefix",
    "backend",
    "plain",
    "joins",
)  # of the first line
_Found = Record | DamagedStoreError | None


def _entry_of(name: str, record: Record | DamagedStoreError) -> dict[str, Any]:
    layout = ("type", "size", "shape", "lower") if isinstance(record, Record) else ()
    return {"name": encoded(name)} | {key: getattr(record, key) for key in layout}


def _found(savepoint: Savepoint, entry: Any, number: int) -> tuple[str, _Found]:
    """The field's name, and what there is of it."""
    contents = savepoint.readable
    if error := contents.rejected.get(f"field {number}"):
        return f"field {number}", error
    name = contents.shown(decoded(entry["name"])).lstrip(":")
    if error := contents.rejected.get(label := name + ON_ENTRY * bool(entry.get("hidden"))):
        return label, error
    return label, record_from(savepoint.index, name, entry) if has_data(entry) else None


class _Copier:
    def __init__(self, index: Index, writer: Writer, advance: Advance) -> None:
        self._index, self._writer, self._advance = index, writer, advance
        self._sound: set[tuple[object, ...]] = set()
        self.left_out: list[DamagedStoreError] = []

    def lines(self) -> Iterator[bytes]:
        index = self._index
        yield from (*index.routines, *index.infos)
        for savepoint in (Savepoint(index, line) for line in index.lines):
            try:
                stored = savepoint.stored
            except DamagedStoreError as error:
                self.left_out.append(error)
                continue
            self._writer.begin(savepoint)
            numbers = itertools.count(1)
            for line, entries in zip(stored, savepoint.entries, strict=True):
                found: list[tuple[Any, str, _Found]]
                if index.own_records:
                    own = index.own_records(savepoint.pair).items()
                    found = [(_entry_of(*item), *item) for item in own]
                else:
                    found = [(e, *_found(savepoint, e, next(numbers))) for e in entries]
                if line is not stored[0]:  # it may be a whole savepoint that was joined to this one
                    rest = {key: value for key, value in line.items() if key not in _HEAD}
                    line = {"more": savepoint.pair} | rest
                yield line_of(line | {"fields": [self._moved(savepoint, *f) for f in found]})

    def _checked(self, record: Record) -> Record | DamagedStoreError:
        """In a pass of its own, as no writer can take back half a field."""
        if record.pieces or (key := (*origin(record), record.crc)) not in self._sound:
            try:
                record.check()
            except DamagedStoreError as error:
                return error
            if not record.pieces:
                self._sound.add(key)
        return record

    def _moved(self, savepoint: Savepoint, entry: Any, name: str, found: _Found) -> Any:
        if isinstance(found, Record):
            self._advance(found.nbytes)
            found = self._checked(found)
        if isinstance(found, DamagedStoreError):
            self.left_out.append(savepoint.named(found, name))
            return {"name": encoded(name), "damaged": found.cause.removeprefix(CONVERTED)}
        if found is None:
            return entry
        place = self._writer.put(found, bool(entry.get("hidden")))
        return {key: value for key, value in entry.items() if key not in _PLACE} | place


def _writer(index: Index, to: str, folder: str, prefix: str, rank: int | None) -> Writer:
    if to == "native":
        return NativeWriter(
            os.path.join(folder, prefix and f"{prefix}.fortap", "run-1", f"rank-{index.rank}")
        )
    if index.byte_order != sys.byteorder:
        cause = (
            f"the capture is {index.byte_order}-endian, and {to} would take it for this machine's"
        )
        raise FortapError(
            cause, "Convert it on a machine like the one it is from.", Location(index.path)
        )
    name = with_rank(prefix or DEFAULT_PREFIX, rank)
    if to == "serialbox":
        from fortap.store.writers.serialbox import SerialboxWriter

        return SerialboxWriter(folder, name, index)
    from fortap.store.writers.netcdf import NetcdfWriter

    return NetcdfWriter(os.path.join(folder, f"{name}.nc"), index)


def _copy(
    index: Index, to: str, folder: str, prefix: str, parallel: bool, advance: Advance
) -> list[DamagedStoreError]:
    header = {"format": "fortap", "version": FORMAT_VERSION, "byte_order": index.byte_order}
    optional = {
        "parallel": parallel,
        "prefix": encoded(prefix),
        "backend": to != "native" and to,
        "plain": index.is_plain,
    }
    header |= {"rank": index.rank} | {key: value for key, value in optional.items() if value}
    header |= {key: value for key, value in index.header.items() if key not in _FORM}
    with contextlib.closing(
        _writer(index, to, folder, prefix, index.rank if parallel else None)
    ) as writer:
        copier = _Copier(index, writer, advance)
        text = b"\n".join([line_of(header), *copier.lines(), b""])
        end: dict[str, object] = {
            "end": True,
            "index_crc": crc32.iscsi(text),
            "data_size": writer.data_size,
        }
        if problems := index.problems or [error.cause for error in copier.left_out]:
            end["error"] = CONVERTED + problems[0].removeprefix(CONVERTED)
        writer.finish(text + line_of(end | index.end | end) + b"\n")
    return copier.left_out


def total_bytes(stores: Sequence[Store]) -> int:
    contents = (p.readable for store in stores for p in store.savepoints if not p.problems)
    return sum(
        r.nbytes for each in contents for r in (*each.records.values(), *each.hidden.values())
    )


def convert(
    stores: Sequence[Store], target: str, to: str, prefix: str, advance: Advance
) -> list[DamagedStoreError]:
    """Gives what it had to leave out. `prefix` is for a capture that has none."""
    left_out = []
    target = os.path.abspath(target)
    if os.path.lexists(target) and not (os.path.isdir(target) and not os.listdir(target)):
        raise exists_already(target)
    is_file = to == "netcdf" and target.endswith(".nc") and not os.path.isdir(target)
    if is_file and sum(len(store.indexes) for store in stores) > 1:
        remedy = "Name a directory, or choose with --rank and --prefix."
        raise FortapError("one NetCDF file holds one rank of one capture", remedy, Location(target))
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with scratch_in(os.path.dirname(target), target) as scratch:
        os.mkdir(draft := os.path.join(scratch, "draft"))
        try:
            for store in stores:
                for index in store.indexes:
                    parallel = "parallel" in index.header or store.ranks != [0]
                    left_out += _copy(index, to, draft, index.prefix or prefix, parallel, advance)
        except RuntimeError as error:  # netCDF4's own
            raise FortapError(
                f"cannot write it: {error}", "Is the disk full?", Location(target)
            ) from None
        publish(os.path.join(draft, os.listdir(draft)[0]) if is_file else draft, target)
    return left_out
