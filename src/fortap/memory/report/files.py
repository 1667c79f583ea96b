"""Reads one process's profile. The format is in docs/format.md."""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fastcrc import crc32

from fortap.errors import FortapError, Location

VERSION = 1
_MAGIC, _CHUNK, _TIMELINE, _LARGEST_FILE = b"fortapMP", 1 << 16, 512, 1 << 32
_REGION, _VARIABLE, _TALLY, _TRAFFIC, _CALLS = range(1, 6)
_HEADER = struct.Struct(f"<8s13q{2 * _TIMELINE}q")
_ENDING = slice(24, 40)  # written last: that the program ended, and the checksum
_RECORD, _TALLY_FIELDS = struct.Struct("<II"), struct.Struct("<15q")
_REMEDY = "Run the program with --memory, and name the directory that it wrote to."


class Region(NamedTuple):
    name: str
    file: str
    line: int


class Variable(NamedTuple):
    name: str
    scope: str
    storage: str
    file: str
    line: int


class Tally(NamedTuple):
    """Of one variable, in one thread or for all."""

    variable: Variable
    element_size: int
    live: int
    blocks: int
    at_peak: int
    address: int  # at the peak
    count_: int
    most: int  # blocks at one time
    total: int
    largest: int
    has_no_pages: bool
    bounds: tuple[tuple[int, int], ...]


class Traffic(NamedTuple):
    region: Region | None
    variable: Variable | None
    read: int
    written: int


@dataclass
class Profile:
    rank: int
    problem: str  # why it is incomplete
    has_ended: bool
    counted: str | None
    peak_time: float
    resident: int
    seconds: float
    timeline: list[tuple[float, int]]  # the most bytes in each step of time
    peak_region: Region | None = None
    regions: dict[int, Region] = field(default_factory=dict)
    calls: list[tuple[Region, int]] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    traffic: list[Traffic] = field(default_factory=list)


def _numbered(folder: str, pattern: str) -> dict[int, str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    matches = (re.fullmatch(pattern, name, re.A) for name in names)
    return dict(sorted((int(m[1]), os.path.join(folder, m[0])) for m in matches if m))


def find_profiles(path: str, run: int | None) -> dict[int, str]:
    """Each rank's file, for a store, its `memory` directory or a run in that."""
    if not os.path.isdir(path):
        raise FortapError("no such directory", _REMEDY, Location(path))
    folder = inner if os.path.isdir(inner := os.path.join(path, "memory")) else path
    runs = _numbered(folder, r"run-(\d+)")
    if run is not None and runs and run not in runs:
        raise FortapError(f"there is no run {run}", f"The runs are: {list(runs)}.", Location(path))
    folder = runs[max(runs) if run is None else run] if runs else folder
    if not (files := _numbered(folder, r"rank-(\d+)\.profile")):
        raise FortapError("there is no memory profile here", _REMEDY, Location(path))
    return files


def _damaged(path: str, why: str) -> FortapError:
    remedy = "Run the program again, or choose another --run or --rank."
    return FortapError(f"the profile is damaged: {why}", remedy, Location(path))


def _records(data: bytes, path: str) -> Iterator[tuple[int, int, int]]:
    """The kind of each, and where its fields start and end."""
    at = -(-_HEADER.size // 64) * 64
    while at < len(data):
        size, kind = _RECORD.unpack_from(data, at)
        if size % 64 or at % _CHUNK + size > _CHUNK:
            raise _damaged(path, f"no record at byte {at}")
        if size:
            yield kind, at + _RECORD.size, at + size
        at += size or _CHUNK - at % _CHUNK


def _timeline(step: int, end: int, values: list[int]) -> list[tuple[float, int]]:
    points, level = [], 0
    for at in range(min(end // step + 1, _TIMELINE)):
        high, last = values[2 * at : 2 * at + 2]
        points.append((at * step / 1e6, max(high, level)))
        level = level if last < 0 else last
    return points


def _not_negative(*counts: int) -> None:
    if min(counts) < 0:
        raise ValueError(counts)


def _read_bytes(path: str) -> bytes:
    if os.path.getsize(path) > _LARGEST_FILE:
        raise _damaged(path, f"it is larger than {_LARGEST_FILE >> 30} GiB")
    with open(path, "rb") as file:
        data = file.read()
    if not data.startswith(_MAGIC):
        raise _damaged(path, "it does not start as one")
    if len(data) < _CHUNK:
        raise _damaged(path, "it is cut short")
    return data


def read_profile(path: str) -> Profile:
    data = _read_bytes(path)
    _, version, rank, ended, crc, counted, lost, *rest = _HEADER.unpack_from(data)
    _, epoch, peak_time, peak_region, resident, time, step, *timeline = rest
    if version != VERSION:
        cause = f"the profile has format version {version}, and this fortap reads {VERSION}"
        raise FortapError(cause, "Upgrade fortap.", Location(path))
    unsealed = data[: _ENDING.start] + bytes(16) + data[_ENDING.stop :]
    if (ended or crc) and (ended != 1 or crc32.iscsi(unsealed) != crc):
        raise _damaged(path, "its checksum is wrong")
    problem = "the disk was full, so arrays are missing" * bool(lost)
    try:
        profile = Profile(
            rank,
            problem or ("" if ended else "the program was killed, or is still running"),
            bool(ended),
            (None, "exact", "sampled")[counted],
            peak_time / 1e6,
            resident,
            time / 1e6,
            _timeline(step, time, timeline),
        )
        _not_negative(rank, counted, peak_time, resident, time, step)
        _read_records(profile, data[: len(data) // _CHUNK * _CHUNK], path, epoch)
    except (IndexError, KeyError, ValueError, ZeroDivisionError, struct.error):
        raise _damaged(path, "its records do not fit together") from None
    profile.peak_region = profile.regions.get(peak_region)
    return profile


def _read_records(profile: Profile, data: bytes, path: str, epoch: int) -> None:
    """A number of 0 marks a record that the program did not live to finish."""
    variables: dict[int, Variable] = {}
    for kind, start, end in _records(data, path):
        number, second, read, written = struct.unpack_from("<4q", data, start)
        if kind in (_REGION, _VARIABLE) and number:
            texts = [os.fsdecode(text) for text in data[start + 8 : end].split(b"\0", 5)[:5]]
            if kind == _REGION:
                profile.regions[number] = Region(texts[0], texts[1], int(texts[2]))
            else:
                name, scope, storage, file, line = texts
                variables[number] = Variable(name, scope, storage, file, int(line))
        elif kind == _TALLY and number:
            profile.tallies.append(_tally(variables[number], data[start:end], epoch))
        elif kind == _TRAFFIC and (read or written):
            _not_negative(read, written)
            region = profile.regions[number] if number else None
            profile.traffic.append(
                Traffic(region, variables[second] if second else None, read, written)
            )
        elif kind == _CALLS and number:
            profile.calls.append((profile.regions[number], second))


def _tally(variable: Variable, data: bytes, epoch: int) -> Tally:
    _, rank, element_size, live, blocks, address, changed, *rest = _TALLY_FIELDS.unpack_from(data)
    old_live, old_address, count, most, total, largest, resident, absent = rest
    _not_negative(rank, element_size, address, old_address, largest)
    bounds = struct.unpack_from(f"<{2 * rank}q", data, _TALLY_FIELDS.size)
    return Tally(
        variable,
        element_size,
        live,
        blocks,
        *((old_live, old_address) if changed == epoch else (live, address)),
        count,
        most,
        total,
        largest,
        bool(absent and not resident),
        tuple((low, low + n - 1) for low, n in zip(bounds[::2], bounds[1::2], strict=True)),
    )
