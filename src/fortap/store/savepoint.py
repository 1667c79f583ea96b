"""A savepoint: a name, metadata and fields."""

import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from fortap.errors import FortapError, suggestion
from fortap.store.index import Index
from fortap.store.record import Record, record_from

MetaValue = int | float | bool | str


class NoDataError(FortapError, KeyError):
    """The savepoint has no such field, or the field had no data."""


class Contents(NamedTuple):
    records: dict[str, Record]
    hidden: dict[str, Record]  # the bytes that intent(out) fields had on entry
    missing: dict[str, str]


def _text(escaped: str) -> str:
    """The runtime writes each byte as the code point of the same number."""
    return escaped.encode("latin-1").decode("utf-8", "surrogateescape")


def _meta_value(value: Any, byte_order: str) -> MetaValue:
    if isinstance(value, dict):
        raw = bytes.fromhex(value["real"])
        code = ("<" if byte_order == "little" else ">") + ("f" if len(raw) == 4 else "d")
        return float(struct.unpack(code, raw)[0])
    return value if isinstance(value, int) else _text(value)


_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, struct.error)


class Savepoint(Mapping[str, Any]):
    """Maps the name of each field that has data to its value."""

    def __init__(self, index: Index, line: bytes) -> None:
        self._index, self._line = index, line
        self.rank = index.rank
        # The fields are most of the line, and choosing a savepoint does not need them.
        head = index.parse(line[: line.find(b',"fields":[')] + b"} 01234567")
        try:
            self.name = _text(head["savepoint"])
            self.meta = {k: _meta_value(v, index.byte_order) for k, v in head["meta"].items()}
            #: The savepoints at the two ends of one call share it.
            self.pair = int(head["pair"])
        except _MALFORMED:
            raise index.malformed() from None

    @cached_property
    def contents(self) -> Contents:
        contents = Contents({}, {}, {})
        try:
            for entry in self._index.parse(self._line)["fields"]:
                name = entry["name"] = _text(entry["name"])
                if "missing" in entry:
                    contents.missing[name] = _text(entry["missing"])
                else:
                    records = contents.hidden if entry.get("hidden") else contents.records
                    records[name] = record_from(self._index, entry)
        except _MALFORMED:
            raise self._index.malformed() from None
        return contents

    @property
    def missing(self) -> dict[str, str]:
        """Why there is no data, for each field without any."""
        return self.contents.missing

    def record(self, name: str) -> Record:
        if name in self.contents.records:
            return self.contents.records[name]
        if name in self.missing:
            raise NoDataError(f"{name} has no data in {self}: {self.missing[name]}")
        remedy = suggestion(str(name).lower(), self, 0) or "It has no fields."
        raise NoDataError(f"{self} has no field {name!r}", remedy)

    def bounds(self, name: str) -> tuple[tuple[int, int], ...]:
        """The lower and upper bound of each dimension."""
        return self.record(name).bounds

    def raw(self, name: str) -> bytes:
        """The field's bytes as the program had them, in column-major order."""
        return self.record(name).read().tobytes()

    def __getitem__(self, name: str) -> Any:
        from fortap.store.values import read_value  # listing a store needs no NumPy

        return read_value(self.record(name))

    def __contains__(self, name: object) -> bool:
        return name in self.contents.records

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents.records)

    def __len__(self) -> int:
        return len(self.contents.records)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Savepoint) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str, bytes]:
        return self._index.data_path, self._line

    def __str__(self) -> str:
        meta = {**({"rank": self.rank} if self.rank else {}), **self.meta}
        return " ".join([self.name, *(f"{key}={value!r}" for key, value in meta.items())])

    def __repr__(self) -> str:
        return f"<Savepoint {self}: {', '.join(self) or 'no fields'}>"
