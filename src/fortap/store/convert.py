"""Copies captures into another format, a piece of a field at a time: all of it, or nothing."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from fastcrc import crc32

from fortap.drafts import exists_already, publish, scratch_in
from fortap.errors import FortapError, Location
from fortap.progress import Advance
from fortap.store.capture import Store
from fortap.store.contents import has_data
from fortap.store.index import CONVERTED, FORMAT_VERSION, Index, decoded, encoded, line_of
from fortap.store.opening import DEFAULT_PREFIX, with_rank
from fortap.store.record import Record, record_from
from fortap.store.savepoint import Savepoint
from fortap.store.writers.native import NativeWriter, Writer

FORMATS = ("native", "serialbox", "netcdf")
_PLACE = ("at", "crc", "in", "slot")


def _record_of(savepoint: Savepoint, entry: dict[str, Any]) -> Record | None:
    contents = savepoint.contents  # which has checked each entry that has data
    if not has_data(entry):
        return None
    return record_from(savepoint.index, contents.shown(decoded(entry["name"])).lstrip(":"), entry)


def _entry_of(record: Record) -> dict[str, Any]:
    layout = {key: getattr(record, key) for key in ("type", "size", "shape", "lower")}
    return {"name": encoded(record.name)} | layout


def _moved(entry: dict[str, Any], record: Record | None, writer: Writer, advance: Advance) -> Any:
    if record is None:
        return entry
    place = writer.put(record, bool(entry.get("hidden")))
    advance(record.nbytes)
    return {key: value for key, value in entry.items() if key not in _PLACE} | place


def _lines(index: Index, writer: Writer, advance: Advance) -> Iterator[bytes]:
    yield from (*index.routines, *index.infos)
    for line in index.lines:
        savepoint = Savepoint(index, line)
        writer.begin(savepoint)
        for number, entries in enumerate(savepoint.entries):
            pairs: Sequence[tuple[dict[str, Any], Record | None]]
            if index.own_records:
                pairs = [(_entry_of(r), r) for r in index.own_records(savepoint.pair)]
            else:
                pairs = [(entry, _record_of(savepoint, entry)) for entry in entries]
            fields = [_moved(*pair, writer, advance) for pair in pairs]
            yield line_of(
                ({"more": savepoint.pair} if number else index.parse(line)) | {"fields": fields}
            )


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
) -> None:
    header = {"format": "fortap", "version": FORMAT_VERSION, "byte_order": index.byte_order}
    optional = {
        "parallel": parallel,
        "prefix": encoded(prefix),
        "backend": to != "native" and to,
        "plain": index.is_plain,
    }
    header |= {"rank": index.rank} | {key: value for key, value in optional.items() if value}
    with contextlib.closing(
        _writer(index, to, folder, prefix, index.rank if parallel else None)
    ) as writer:
        text = b"\n".join([line_of(header), *_lines(index, writer, advance), b""])
        end: dict[str, object] = {
            "end": True,
            "index_crc": crc32.iscsi(text),
            "data_size": writer.data_size,
        }
        if index.problems:
            end["error"] = CONVERTED + index.problems[0].removeprefix(CONVERTED)
        writer.finish(text + line_of(end) + b"\n")


def total_bytes(stores: Sequence[Store]) -> int:
    contents = (savepoint.contents for store in stores for savepoint in store.savepoints)
    return sum(
        r.nbytes for each in contents for r in (*each.records.values(), *each.hidden.values())
    )


def convert(stores: Sequence[Store], target: str, to: str, prefix: str, advance: Advance) -> None:
    """`prefix` is for a capture that has none."""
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
                    _copy(index, to, draft, index.prefix or prefix, parallel, advance)
        except RuntimeError as error:  # netCDF4's own
            raise FortapError(
                f"cannot write it: {error}", "Is the disk full?", Location(target)
            ) from None
        publish(os.path.join(draft, os.listdir(draft)[0]) if is_file else draft, target)
