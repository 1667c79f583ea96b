"""One process's index file, checked against its checksums. See docs/format.md."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from fastcrc import crc32

from fortap.errors import FortapError, Location

if TYPE_CHECKING:
    from fortap.store.record import Record

FORMAT_VERSION = 4
SCANS_BEFORE_TABLE = 4  # one look-up needs no table, and many must not take quadratic time
UNFINISHED = "the program was killed or is still running, or the index is cut off"
DAMAGED = "the index is damaged"
CONVERTED = "before it was converted: "
_BLOCK = 1 << 18
_SUFFIX = len(" 01234567")


class DamagedStoreError(FortapError):
    def __init__(self, cause: str, remedy: str = "", *rest: Any) -> None:
        super().__init__(cause, remedy or "Restore the file, or capture again.", *rest)


def decoded(escaped: str) -> str:
    """In an index, each byte of a string is the code point of the same number."""
    if escaped.isascii():
        return escaped
    return escaped.encode("latin-1").decode("utf-8", "surrogateescape")


def encoded(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode("latin-1")


def site_values(text: str) -> dict[str, str]:
    """What a `routine` line says of a routine or a stencil."""
    from urllib.parse import unquote_to_bytes

    pairs = (item.partition("=") for item in text.replace("|", "").split(";"))
    return {key: os.fsdecode(unquote_to_bytes(value)) for key, _, value in pairs}


def line_of(entry: dict[str, Any]) -> bytes:
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"%s %08x" % (text, crc32.iscsi(text))


def _is_intact(line: bytes) -> bool:
    return line[-_SUFFIX:] == b" %08x" % crc32.iscsi(line[:-_SUFFIX])


class Container(Protocol):
    """Serialbox's or NetCDF's files, which hold the data that an index says is `in` them."""

    def stored(self, wanted: "Record", slot: int, name: str) -> "Record": ...


@dataclass(eq=False)
class Index:
    path: str
    rank: int
    header: dict[str, Any] = field(default_factory=dict)
    end: dict[str, Any] = field(default_factory=dict)  # its last line, if it has one
    lines: list[bytes] = field(default_factory=list)  # one for each intact savepoint
    routines: list[bytes] = field(default_factory=list)  # what a replay needs to know of each
    infos: list[bytes] = field(default_factory=list)  # metadata of the whole, and of fields
    problems: list[str] = field(default_factory=list)
    container: Container | None = None
    # For an archive that has no index of its own: the fields of a savepoint, by its `pair`.
    own_records: Callable[[int], dict[str, "Record | DamagedStoreError"]] | None = None
    is_embedded: bool = False  # in a NetCDF file, with no data file beside it

    def __post_init__(self) -> None:
        self.data_path = os.path.abspath(self.path.removesuffix(".index") + ".data")
        self.absolute_path = os.path.abspath(self.path)
        #: For fields that were stored without them: the checksums of their blocks, once known.
        self.block_sums: dict[tuple[object, ...], Sequence[int]] = {}
        self._more: list[bytes] = []
        self._more_by_pair: dict[bytes, list[bytes]] = {}
        self._scans = 0

    @property
    def version(self) -> int:
        return int(self.header.get("version", 0))

    @property
    def byte_order(self) -> str:
        return str(self.header.get("byte_order", "little"))

    @property
    def is_plain(self) -> bool:
        """Its fields are as Serialbox has them: with no scalars, strings or wide logicals."""
        return bool(self.header.get("plain"))

    @property
    def prefix(self) -> str:
        return decoded(self.header.get("prefix", ""))

    @cached_property
    def sites(self) -> dict[str, dict[str, str]]:
        """What is known of each routine and stencil, by its full name."""
        try:
            found = [site_values(self.parse(line)["routine"]) for line in self.routines]
            return {site["routine"]: site for site in found}
        except (KeyError, AttributeError, ValueError):
            raise self.malformed() from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the files for itself, and must find them as they are here."""
        from fortap.store.opening import reopened

        return reopened, (self.absolute_path, self.rank, len(self.lines), b"".join(self.lines[-1:]))

    def additions(self, pair: int) -> list[bytes]:
        """The lines that add fields to the first savepoint of a pair."""
        start = b'{"more":%d,' % pair
        self._scans += 1
        if self._scans <= SCANS_BEFORE_TABLE:
            return [line for line in self._more if line.startswith(start)]
        for line in self._more if not self._more_by_pair else ():
            self._more_by_pair.setdefault(line[: line.find(b",") + 1], []).append(line)
        return self._more_by_pair.get(start, [])

    def parse(self, line: bytes) -> dict[str, Any]:
        try:
            entry = json.loads(line[:-_SUFFIX])
        except (ValueError, RecursionError):
            entry = None
        if not isinstance(entry, dict):
            raise self.malformed()
        return entry

    def take(self, lines: list[bytes]) -> None:
        self.lines = [line for line in lines if line[2:3] == b"s"]
        if len(self.lines) < len(lines):
            self._more = [line for line in lines if line[2:3] == b"m"]
        if len(self.lines) + len(self._more) < len(lines):
            others = [line for line in lines if line[2:3] in b"ri"]
            self.routines = [line for line in others if line.startswith(b'{"routine":')]
            self.infos = [line for line in others if line.startswith(b'{"info":')]
        if self.header.get("joins"):
            self._join()

    def _join(self) -> None:
        """A savepoint that is created again goes on, as in Serialbox, unless it repeats a field."""
        heads = [line[: line.find(b'},"pair":')] for line in self.lines]
        if len(set(heads)) == len(heads):
            return
        self._scans = SCANS_BEFORE_TABLE
        self.additions(0)
        last: dict[bytes, tuple[int, set[str]]] = {}
        lines, self.lines = self.lines, []
        for head, line in zip(heads, lines, strict=True):
            try:
                whole = [line, *self.additions(pair := self.parse(line)["pair"])]
                names = {entry["name"] for part in whole for entry in self.parse(part)["fields"]}
            except (DamagedStoreError, KeyError, TypeError, ValueError, OverflowError):
                self.lines.append(line)  # by itself, so that only it is rejected
                continue
            if head in last and last[head][1].isdisjoint(names):
                self._more_by_pair.setdefault(b'{"more":%d,' % last[head][0], []).extend(whole)
                last[head][1].update(names)
            else:
                last[head] = pair, names
                self.lines.append(line)

    @property
    def exported(self) -> int:
        """How many fields are in Serialbox's or NetCDF's files."""
        return sum(line.count(b'","slot":') for line in (*self.lines, *self._more))

    def malformed(self) -> DamagedStoreError:
        return DamagedStoreError("an entry does not follow the format", "", Location(self.path))


def read_index(path: str, rank: int) -> Index:
    with open(path, "rb") as file:
        return filled(Index(path, rank), _blocks(file))


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    """Of whole lines, to split and checksum in the cache. A running program's last may be cut."""
    while block := file.read(_BLOCK) + file.readline():
        yield block
        if not block.endswith(b"\n"):
            return


def filled(index: Index, blocks: Iterable[bytes]) -> Index:
    """Only the last block may end within a line."""
    lines: list[bytes] = []
    crc = 0
    for block in blocks:
        lines += block.split(b"\n")
        lines.pop()
        crc = crc32.iscsi(block, crc)
    if not lines:
        index.problems.append("the index was cut off before its first line")
        return index
    _read_header(index, lines[0])
    end = None
    if lines[-1].startswith(b'{"end"') and _is_intact(lines[-1]):
        index.end = end = index.parse(last := lines.pop())
        before = end.get("index_crc")
        is_crc = isinstance(before, int) and 0 <= before < 2**32
        if is_crc and crc == crc32.iscsi(last + b"\n", before):
            index.take(lines[1:])
            index.problems = _problems_at_end(index, end)
            return index
    intact = [
        line for line in lines[1:] if _is_intact(line) and line[2:3] in (b"s", b"m", b"r", b"i")
    ]
    index.take(intact)
    if len(intact) < len(lines) - 1:
        first = next(n for n, line in enumerate(lines[1:], 2) if intact[n - 2 : n - 1] != [line])
        index.problems.append(f"{DAMAGED} at line {first}; what stood there is left out")
    elif end:
        index.problems.append(f"{DAMAGED}: lines were lost, added or moved")
    else:
        index.problems.append(UNFINISHED)
    index.problems += _problems_at_end(index, end) if end else []
    return index


def _read_header(index: Index, line: bytes) -> None:
    where = Location(index.path, 1)
    if not _is_intact(line):
        raise DamagedStoreError("the index's first line is damaged", "", where)
    header = index.parse(line)
    if header.get("format") != "fortap" or header.get("version") not in range(
        1, FORMAT_VERSION + 1
    ):
        raise FortapError(
            f"the capture has format version {header.get('version')}, and this fortap reads "
            f"up to version {FORMAT_VERSION}",
            "Upgrade fortap.",
            where,
        )
    if index.is_embedded and type(header.get("rank")) is int:
        index.rank = header["rank"]
    if header.get("byte_order") not in ("little", "big") or header.get("rank") != index.rank:
        raise DamagedStoreError("the index's first line does not fit the file's name", "", where)
    prefix = header.get("prefix", "")
    if not isinstance(prefix, str) or not is_file_name(prefix) or max(f"{prefix}_") > "\xff":
        raise DamagedStoreError("the prefix in the index cannot be part of a file name", "", where)
    index.header = header


def is_file_name(text: str) -> bool:
    return "/" not in text and "\0" not in text


def _problems_at_end(index: Index, end: dict[str, Any]) -> list[str]:
    problems = []
    if "error" in end:
        said = str(end["error"])
        problems.append(said if said.startswith(CONVERTED) else f"writing failed ({said})")
    size = os.path.getsize(index.data_path) if os.path.exists(index.data_path) else 0
    if not isinstance(end.get("data_size"), int):
        raise index.malformed()
    if size < end["data_size"] and not index.is_embedded:
        problems.append(f"the data file has {size:,} of its {end['data_size']:,} bytes")
    return problems
