"""Writes an index and a data file."""

import os
from typing import Any, Protocol

from fortap.store.checksums import packed, summed
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

Place = dict[str, Any]  # the keys of a field's entry that say where its data is
_ALIGNMENT = 16


class Writer(Protocol):
    @property
    def data_size(self) -> int: ...
    def begin(self, savepoint: Savepoint) -> None: ...
    def put(self, record: Record, hidden: bool) -> Place: ...
    def finish(self, index: bytes) -> None: ...
    def close(self) -> None: ...


def origin(record: Record) -> tuple[object, ...]:
    """The same for records that the source's file holds once, unless they come in pieces."""
    return record.path, record.offset, record.nbytes


class NativeWriter:
    def __init__(self, stem: str) -> None:
        os.makedirs(os.path.dirname(stem), exist_ok=True)
        self._stem, self.data_size = stem, 0
        self._data = open(f"{stem}.data", "xb")  # noqa: SIM115 (see `close`)
        self._places: dict[tuple[object, ...], Place] = {}

    def begin(self, savepoint: Savepoint) -> None:
        pass

    def put(self, record: Record, hidden: bool) -> Place:
        if record.pieces or origin(record) not in self._places:
            self.data_size += self._data.write(bytes(-self.data_size % _ALIGNMENT))
            at, sums = self.data_size, [0]
            for chunk in summed(record.chunks(), sums):
                self.data_size += self._data.write(chunk)
            self.data_size += self._data.write(packed(sums, record.file.byte_order))
            self._places[origin(record)] = {"at": at, "crc": sums[-1]}
        return self._places[origin(record)]

    def finish(self, index: bytes) -> None:
        with open(f"{self._stem}.index", "xb") as file:
            file.write(index)

    def close(self) -> None:
        self._data.close()
