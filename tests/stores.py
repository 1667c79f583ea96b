"""Writes captures straight from docs/format.md, for tests that need particular values."""

import json

import numpy as np
from fastcrc import crc32

TYPES = {"i": "integer", "f": "real", "c": "complex", "b": "logical", "S": "character"}


def field(name, value, **entry):
    return {"name": name, "value": np.asarray(value), **entry}


def write_store(folder, savepoints, byte_order="little"):
    """`savepoints` holds (name, meta, fields); fields are from `field`, or a plain entry."""
    folder.mkdir(parents=True)
    data, index = b"", b""

    def add(entry):
        nonlocal index
        index += _line(entry)

    add({"format": "fortap", "version": 1, "byte_order": byte_order, "rank": 0})
    for name, meta, fields in savepoints:
        entries = [dict(entry) for entry in fields]
        for entry in entries:
            if (value := entry.pop("value", None)) is not None:
                raw = value.astype(value.dtype.newbyteorder(byte_order)).tobytes("F")
                described = {"type": TYPES[value.dtype.kind], "size": value.itemsize}
                described |= {"shape": value.shape, "lower": [1] * value.ndim}
                entry |= described | {"at": len(data), "crc": crc32.iscsi(raw)} | entry
                data += raw
        add({"savepoint": name, "meta": meta, "pair": meta["call"], "fields": entries})
    add({"end": True, "index_crc": crc32.iscsi(index), "data_size": len(data)})
    (folder / "rank-0.index").write_bytes(index)
    (folder / "rank-0.data").write_bytes(data)
    return folder


def rewrite_index(path, change):
    """Calls `change` with each line's entry, and makes the checksums right again."""
    *entries, end = [json.loads(line[:-9]) for line in path.read_bytes().splitlines()]
    for entry in entries:
        change(entry)
    text = b"".join(map(_line, entries))
    path.write_bytes(text + _line(end | {"index_crc": crc32.iscsi(text)}))


def _line(entry):
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"%s %08x\n" % (text, crc32.iscsi(text))


def flip(path, at):
    """Changes one byte in place."""
    with open(path, "r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 1]))
