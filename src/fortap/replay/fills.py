"""The bytes that a replay puts in what the call should not read. runtime/fills.c applies them."""

import functools
import sys
from collections.abc import Collection
from typing import NamedTuple

from fortap.compare.fields import on_entry
from fortap.replay.recorded import Call
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

_INTEGER = 101  # a larger one, taken for a size, could exhaust the memory


@functools.lru_cache(maxsize=4)  # each run of a call asks
def inputs_of(start: Savepoint) -> dict[str, Record]:
    """All data on entry, intent(out) too, by the names that a script uses."""
    names = (entry["name"].lstrip(":") for line in start.entries for entry in line)
    found = {name: on_entry(start, name) for name in names}
    return {name: each for name, each in found.items() if isinstance(each, Record) and each.nbytes}


class Fill(NamedTuple):
    """As real numbers, its bytes are huge. Those of fields and of memory differ."""

    name: str
    sign: int
    memory: int
    fields: int

    def pattern(self, record: Record) -> bytes:
        if record.type == "integer":
            return (self.sign * _INTEGER).to_bytes(record.size, sys.byteorder, signed=True)
        if record.type == "logical":
            return int(self.sign > 0).to_bytes(record.size, sys.byteorder)
        return bytes([self.fields])

    def text(self, call: Call, filled: Collection[str] = (), locals_: range = range(0)) -> str:
        """With `locals_`, only the locals of those numbers are filled, and all else is zero."""
        lines = [f"{self.memory:02x} {locals_.start} {max(locals_.stop - 1, 0)}"]
        for stored, record in inputs_of(call.start).items() if filled else ():
            if record.name in filled:
                lines.append(f"{stored} {self.pattern(record).hex()}")
        return "\n".join(lines) + "\n"


PLAIN = Fill("plain", 0, 0, 0)
HIGH, LOW = Fill("high", 1, 0x6B, 0x5A), Fill("low", -1, 0xEB, 0xDA)
#: glibc's cache of small blocks hands them out unfilled.
FILL_VARIABLES = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
