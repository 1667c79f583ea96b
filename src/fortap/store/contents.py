"""The fields of one savepoint, and the names that they go by."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from fortap.errors import Location
from fortap.store.index import CONVERTED, DamagedStoreError, Index, decoded
from fortap.store.meta import MALFORMED
from fortap.store.record import Bounds, Record, bounds_of, record_from

NO_STORAGE = ("absent", "unallocated", "unassociated")  # states of the program, not omissions
UNKNOWN_TYPE = "its dynamic type is unknown"
ON_ENTRY = "@entry"  # after a name: the bytes that it had on entry
STEP = re.compile(r"[%(]")


class Structure(NamedTuple):
    """Data of derived type. Its components are fields of their own."""

    name: str
    type_name: str
    shape: tuple[int, ...]
    bounds: Bounds
    same: str  # a pointer to what was recorded under this other name
    alias: str  # its components are named after this, since its own name is very long


Found = Record | Structure | str | None  # a str is the reason why there is no data


def has_data(entry: dict[str, Any]) -> bool:
    return "type" in entry and "missing" not in entry and "object" not in entry


def _split(name: str) -> tuple[str, str]:
    step = STEP.search(name)
    return (name[: step.start()], name[step.start() :]) if step else (name, "")


class Contents:
    """A variable is stored with its owner, as `module::name`, and shown without where it can be."""

    def __init__(self, index: Index, entries: Iterable[Any]) -> None:
        self.records: dict[str, Record] = {}
        self.hidden: dict[str, Record] = {}  # the bytes that intent(out) fields had on entry
        self.missing: dict[str, str] = {}
        self.structures: dict[str, Structure] = {}
        self.full_names: list[str] = []
        #: Each field's entry as stored, with the keys that this reader makes nothing of.
        self.entries: dict[str, dict[str, Any]] = {}
        #: The fields whose entries cannot be used, and why. They are in none of the tables above.
        self.rejected: dict[str, DamagedStoreError] = {}
        self._short: dict[str, str] = {}
        for number, entry in enumerate(entries, 1):
            name = ""
            try:
                name = self._learn(stored := decoded(entry["name"]))
                self._add(index, name, stored, entry)
            except (DamagedStoreError, *MALFORMED) as error:
                label = f"{name}{ON_ENTRY}" if name and entry.get("hidden") else name
                known = error if isinstance(error, DamagedStoreError) else index.malformed()
                self.rejected[label or f"field {number}"] = known
        for name in self.rejected:  # if the name comes twice, neither entry can be trusted
            self.records.pop(name, None)

    def _add(self, index: Index, name: str, stored: str, entry: dict[str, Any]) -> None:
        if "damaged" in entry:
            cause = f"{CONVERTED}{entry['damaged']}"
            raise DamagedStoreError(cause, "Capture again.", Location(index.path))
        if entry.get("hidden"):
            if has_data(entry):
                self.hidden[name] = record_from(index, name, entry)
            return
        if "missing" in entry:
            self.missing[name] = decoded(entry["missing"])
        elif "object" in entry:
            shape, same = tuple(entry["shape"]), self._learn(entry.get("same", ""))
            bounds, alias = bounds_of(entry["lower"], shape), entry.get("as", "")
            if not type(alias) is type(entry["object"]) is str:
                raise index.malformed()
            self.structures[name] = Structure(name, entry["object"], shape, bounds, same, alias)
        else:
            self.records[name] = record_from(index, name, entry)
        self.full_names.append(stored.lstrip(":"))
        self.entries[name] = entry

    @classmethod
    def of(cls, index: Index, records: dict[str, Record | DamagedStoreError]) -> "Contents":
        contents = cls(index, ())
        for stored, record in records.items():
            if isinstance(record, Record):
                contents.records[contents._learn(stored)] = record
                contents.full_names.append(stored.lstrip(":"))
            else:
                contents.rejected[contents._learn(stored)] = record
        return contents

    def _learn(self, stored: str) -> str:
        if "::" not in stored or stored.startswith("::"):
            return stored.lstrip(":")
        variable, rest = _split(stored)
        return self._short.setdefault(variable, variable.rpartition("::")[2]) + rest

    def shown(self, name: str) -> str:
        if "::" not in name:
            return name
        variable, rest = _split(name)
        return self._short.get(variable, variable) + rest

    def find(self, name: str) -> Found:
        """By its short or its full name, and through any pointer that leads to it."""
        name, done = self.shown(name), 0
        for _ in range(len(name) + 1):
            for table in (self.records, self.missing, self.structures):
                if name in table:
                    return table[name]
            for step in STEP.finditer(name, done):
                link = self.structures.get(name[: step.start()])
                if link and (other := link.same or link.alias):
                    name, done = other + name[step.start() :], len(other) + 1
                    break
            else:
                break
        return None
