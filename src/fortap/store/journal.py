"""Reads an unfinished NetCDF capture through its journal, without HDF5. See docs/format.md."""

import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from fortap.errors import Location
from fortap.store.forms import for_netcdf
from fortap.store.index import DamagedStoreError
from fortap.store.record import Record

SUFFIX = ".journal"
_ENTRY = re.compile(rb"\{.*\n|(\d{1,18}) (-1|\d{1,18}) (\d{1,18}) (.*)\n")


class Journal:
    def __init__(self, netcdf_path: str) -> None:
        self._netcdf_path = netcdf_path
        # Mapped, as the program removes the journal when it ends.
        with open(netcdf_path + SUFFIX, "rb") as file:
            is_empty = not os.fstat(file.fileno()).st_size
            content = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.index = bytearray()
        self._slabs: dict[tuple[int, bytes], list[range | memoryview]] = defaultdict(list)
        view, position = memoryview(content), 0
        while entry := _ENTRY.match(content, position):
            position = entry.end()
            if entry[1] is None:
                self.index += entry[0]
                continue
            slot, at, length = map(int, entry.groups()[:3])
            slab = view[position : position + length] if at < 0 else range(at, at + length)
            self._slabs[slot, entry[4]].append(slab)
            position = min(position + length * (at < 0), len(content))

    def stored(self, wanted: Record, slot: int, name: str) -> Record:
        form = for_netcdf(wanted)._replace(name=name, crc=None, elsewhere=self._netcdf_path)
        slabs = self._slabs.get((slot, os.fsencode(name)), [])

        def pieces() -> Iterator[memoryview]:
            if sum(map(len, slabs)) != form.nbytes:
                where = Location(self._netcdf_path + SUFFIX)
                raise DamagedStoreError(f"it is damaged, and does not lead to {name}", "", where)
            for slab in slabs:
                if isinstance(slab, memoryview):
                    yield slab
                else:
                    part = form._replace(size=1, shape=(len(slab),), offset=slab.start, pieces=None)
                    yield from part.chunks()

        return form._replace(pieces=pieces)
