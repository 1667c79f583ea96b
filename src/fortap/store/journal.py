"""Reads an unfinished NetCDF capture through its journal, without HDF5. See docs/format.md."""

import os
import re
import weakref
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
    position: int  # in the journal, after its line


class Journal:
    def __init__(self, netcdf_path: str) -> None:
        self._netcdf_path = netcdf_path
        # Kept open, as the program removes the journal when it ends.
        self._file = os.open(netcdf_path + SUFFIX, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self.index = bytearray()
        self._slabs: dict[tuple[int, bytes], list[_Slab]] = defaultdict(list)
        with open(self._file, "rb", closefd=False) as file:
            size = os.fstat(self._file).st_size
            while entry := _ENTRY.match(file.readline()):
                if entry[1] is None:
                    self.index += entry[0]
                    continue
                slot, at, length = map(int, entry.groups()[:3])
                position = file.tell()
                if at == _HERE:
                    length = max(min(length, size - position), 0)
                    file.seek(length, os.SEEK_CUR)
                self._slabs[slot, entry[4]].append(_Slab(at, length, position))

    def stored(self, wanted: Record, slot: int, name: str) -> Record | None:
        """None if the journal is damaged there."""
        form = for_netcdf(wanted)._replace(name=name, crc=None, elsewhere=self._netcdf_path)
        slabs = self._slabs.get((slot, os.fsencode(name)), [])
        if sum(slab.length for slab in slabs) != form.nbytes:
            return None

        def pieces() -> Iterator[memoryview]:
            for at, length, position in slabs:
                if at >= 0:
                    part = form._replace(size=1, shape=(length,), offset=at, pieces=None)
                    yield from part.chunks()
                elif at == _ZEROS:
                    yield memoryview(bytes(length))
                else:  # if it was cut off meanwhile, the checksum tells
                    yield memoryview(os.pread(self._file, length, position).ljust(length, b"\0"))

        return form._replace(pieces=pieces)
