"""Which elements a captured call sets. The answer is kept beside the capture's index.

The bytes alone cannot tell: an element that a call leaves alone looks like one that it sets to
the value that was there. So the captured code is run again with other bytes in unset memory.
See "Surveys" in docs/format.md.
"""

import base64
import contextlib
import math
import os
import weakref
import zlib
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from fastcrc import crc32

from fortap.store.index import Index, line_of
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

if TYPE_CHECKING:
    from fortap.store.values import Array


class Place(IntEnum):
    """What a call does to one element of an output. runtime/verify.c has the same numbers."""

    SET = 0
    UNTOUCHED = 1  # keeps the bytes that it had on entry
    FROM_ENTRY = 2  # computed from such bytes
    NEVER_SET = 3  # lies in memory that the call obtained, and holds whatever that held
    FROM_UNSET = 4  # computed from a local or from new memory that nothing had set
    ERRATIC = 5  # the same code and inputs do not give it again


LOST = (Place.UNTOUCHED, Place.FROM_ENTRY, Place.NEVER_SET, Place.FROM_UNSET)  # if it was SET


@dataclass
class Survey:
    """Fields go by the names that the savepoint shows."""

    #: For each field in which not all is SET: a Place for each element, in column-major order.
    places: dict[str, "Array"] = field(default_factory=dict)
    #: The fields that were given other bytes on entry: intent(out) data, and `overwritten`.
    filled: frozenset[str] = frozenset()
    #: Other fields that the call sets without reading what they held.
    overwritten: frozenset[str] = frozenset()
    wild: frozenset[str] = frozenset()  # pointers that the call creates and never sets
    #: Fields whose shape, storage or target the captured code does not give again.
    erratic: frozenset[str] = frozenset()
    overrun: frozenset[str] = frozenset()  # arguments past whose bounds the call writes
    printed: str | None = ""  # a digest of what it prints and writes to files; None if that varies
    had_files: bool = False  # it was made in a directory that the user chose
    failure: str = ""  # how the call ended when unset memory was not zero

    def places_in(self, record: Record) -> "Array":
        import numpy as np

        count = math.prod(record.shape)
        found = self.places.get(record.name)
        return found if found is not None and len(found) == count else np.zeros(count, np.uint8)

    @property
    def repeats(self) -> bool:
        """If not, the replay may only have lacked something, such as its files."""
        return not self.erratic and not any(Place.ERRATIC in each for each in self.places.values())


_NAME_SETS = ("filled", "overwritten", "wild", "erratic", "overrun")
_lines: "weakref.WeakKeyDictionary[Index, dict[bytes, bytes]]" = weakref.WeakKeyDictionary()


def _path(index: Index) -> str:
    return index.data_path.removesuffix(".data") + ".survey"


def _key(end: Savepoint) -> str:
    """The savepoint's line has each output's checksum, so no other call's survey can fit it."""
    return f"{end.pair}-{crc32.iscsi(end.identity[1][:-9]):08x}"


def _lines_of(index: Index) -> dict[bytes, bytes]:
    """A line that is damaged counts as absent, which can only turn a verdict into a doubt."""
    if index not in _lines:
        _lines[index] = {}
        with contextlib.suppress(OSError), open(_path(index), "rb") as file:
            for line in map(bytes.rstrip, file):
                if line[-9:] == b" %08x" % crc32.iscsi(line[:-9]):
                    _lines[index][line.partition(b",")[0]] = line
    return _lines[index]


def _places(end: Savepoint, name: str, packed: str) -> "Array":
    import numpy as np

    count = math.prod(end.record(name).shape)
    places = np.frombuffer(
        zlib.decompressobj().decompress(base64.b64decode(packed), count + 1), np.uint8
    )
    if len(places) != count:
        raise ValueError(name)
    return places


def survey_of(end: Savepoint) -> Survey | None:
    """Of the call that the savepoint ends."""
    if not (line := _lines_of(end.index).get(b'{"survey":"%s"' % _key(end).encode())):
        return None
    entry = end.index.parse(line)
    try:
        names: dict[str, Any] = {key: frozenset(entry[key]) for key in _NAME_SETS}
        return Survey(
            {name: _places(end, name, packed) for name, packed in entry["places"].items()},
            printed=entry["printed"],
            had_files=entry.get("had_files", False),
            **names,
        )
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error):
        return None


def keep_survey(end: Savepoint, survey: Survey) -> None:
    """Does nothing to a capture that cannot be written. A survey that failed tells nothing."""
    entry: dict[str, Any] = {"survey": _key(end), "printed": survey.printed}
    entry |= {"had_files": True} if survey.had_files else {}
    entry |= {key: sorted(getattr(survey, key)) for key in _NAME_SETS}
    entry["places"] = {
        name: base64.b64encode(zlib.compress(places.data, 1)).decode()
        for name, places in survey.places.items()
    }
    line = line_of(entry)
    known, key = _lines_of(end.index), line.partition(b",")[0]
    if survey.failure or known.get(key) == line:
        return
    known[key] = line
    with contextlib.suppress(OSError):
        file = os.open(_path(end.index), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            os.write(file, b"\n" + line)  # one write, after any line that was cut off
        finally:
            os.close(file)
