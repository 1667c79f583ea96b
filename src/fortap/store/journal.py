"""Reads an unfinished NetCDF capture through its journal, without HDF5. See docs/format.md."""

import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fortap.store.forms import for_netcdf
from fortap.store.record import Record

SUFFIX = ".journal"
_HERE, _ZEROS = -1, -2  # in place of an offset
_ENTRY = re.compile(rb"\{.*\n|(\d{1,18}) (-[12]|\d{1,18}) (\d{1,7}) (.*)\n")


class _Slab(NamedTuple):
    at: int
    length: int
    inline: memoryview


class Journal:
    def __init__(self, netcdf_path: str) -> None:
        self._netcdf_path = netcdf_path
        # Mapped, as the program removes the journal when it ends.
        with open(netcdf_path + SUFFIX, "rb") as file:
            is_empty = not os.fstat(file.fileno()).st_size
            content = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.index = bytearray()
        self._slabs: dict[tuple[int, bytes], list[_Slab]] = defaultdict(list)
        view, position = memoryview(content), 0
        while entry := _ENTRY.match(content, position):
            position = entry.end()
            if entry[1] is None:
                self.index += entry[0]
                continue
            slot, at, length = map(int, entry.groups()[:3])
            inline = view[position : position + length * (at == _HERE)]
            slab = _Slab(at, len(inline) if at == _HERE else length, inline)
            self._slabs[slot, entry[4]].append(slab)
            position += len(inline)

    def stored(self, wanted: Record, slot: int, name: str) -> Record | None:
        """None if the journal is damaged there."""
        form = for_netcdf(wanted)._replace(name=name, crc=None, elsewhere=self._netcdf_path)
        slabs = self._slabs.get((slot, os.fsencode(name)), [])
        if sum(slab.length for slab in slabs) != form.nbytes:
            return None

        def pieces() -> Iterator[memoryview]:
            for at, length, inline in slabs:
                if at >= 0:
                    part = form._replace(size=1, shape=(length,), offset=at, pieces=None)
                    yield from part.chunks()
                else:
                    yield memoryview(bytes(length)) if at == _ZEROS else inline

        return form._replace(pieces=pieces)
