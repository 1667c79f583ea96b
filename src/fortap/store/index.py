"""One process's index file, checked against its checksums. See docs/format.md."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

from fastcrc import crc32

from fortap.errors import FortapError, Location

FORMAT_VERSION = 2
_SUFFIX = len(" 01234567")


class DamagedStoreError(FortapError):
    def __init__(self, cause: str, remedy: str = "", *rest: Any) -> None:
        super().__init__(cause, remedy or "Restore the file, or capture again.", *rest)


def _is_intact(line: bytes) -> bool:
    return line[-_SUFFIX:] == b" %08x" % crc32.iscsi(line[:-_SUFFIX])


@dataclass(eq=False)
class Index:
    path: str
    rank: int
    byte_order: str = "little"
    lines: list[bytes] = field(default_factory=list)  # one for each intact savepoint
    routines: list[bytes] = field(default_factory=list)  # what a replay needs to know of each
    additions: dict[int, list[bytes]] = field(default_factory=dict)  # to the start of each pair
    problems: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.data_path = os.path.abspath(self.path.removesuffix(".index") + ".data")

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
        for line in [line for line in lines if line[2:3] != b"s"]:
            if more := re.match(rb'\{"more":(\d{1,18}),', line):
                self.additions.setdefault(int(more[1]), []).append(line)
            elif line.startswith(b'{"routine":'):
                self.routines.append(line)

    def malformed(self) -> DamagedStoreError:
        return DamagedStoreError("an entry does not follow the format", "", Location(self.path))


def read_index(path: str, rank: int) -> Index:
    index = Index(path, rank)
    with open(path, "rb") as file:
        content = file.read()
    *lines, unfinished = content.split(b"\n")
    if not lines:
        index.problems.append("the index was cut off before its first line")
        return index
    _read_header(index, lines[0])
    end = None
    if lines[-1].startswith(b'{"end"') and _is_intact(lines[-1]):
        covered = memoryview(content)[: len(content) - len(unfinished) - len(lines[-1]) - 1]
        end = index.parse(lines.pop())
        if end.get("index_crc") == crc32.iscsi(covered) and not unfinished:
            index.take(lines[1:])
            index.problems = _problems_at_end(index, end)
            return index
    intact = [line for line in lines[1:] if _is_intact(line) and line[2:3] in (b"s", b"m", b"r")]
    index.take(intact)
    if len(intact) < len(lines) - 1:
        first = next(n for n, line in enumerate(lines[1:], 2) if intact[n - 2 : n - 1] != [line])
        index.problems.append(f"the index is damaged at line {first}; what stood there is left out")
    elif end:
        index.problems.append("the index is damaged: lines were lost, added or moved")
    else:
        index.problems.append("the program was killed or is still running, or the index is cut off")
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
    if header.get("byte_order") not in ("little", "big") or header.get("rank") != index.rank:
        raise DamagedStoreError("the index's first line does not fit the file's name", "", where)
    index.byte_order = header["byte_order"]


def _problems_at_end(index: Index, end: dict[str, Any]) -> list[str]:
    problems = [f"writing failed ({end['error']})"] if "error" in end else []
    size = os.path.getsize(index.data_path) if os.path.exists(index.data_path) else 0
    if not isinstance(end.get("data_size"), int):
        raise index.malformed()
    if size < end["data_size"]:
        problems.append(f"the data file has {size:,} of its {end['data_size']:,} bytes")
    return problems
