"""Writes the script from which the runtime restores one call. runtime/script.c reads it.

The action of an entry is `fixed` (the data is there already), `allocate`, `point` (at DELTA
bytes into the entry that ANCHOR numbers), `none` (no storage), `memory` (a region to point
into, whose type may be `fenced`) or `skip`. CHILDREN is the name that components go by, or
that of an argument in a region. INITIAL
is the hash of its initial value in the source, and IMAGE the checksum of that value in the
program's file, or -1. STABLE says that the storage outlives the call.
"""

import itertools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from fortap.compare.pointers import start_of
from fortap.replay.aliasing import Block, Region, Section, blocks_of, fence, find_links, sharing
from fortap.replay.recorded import Call
from fortap.store.contents import NO_STORAGE
from fortap.store.savepoint import Savepoint

Entry = dict[str, Any]
Offsets = Callable[[Entry], int]  # where an entry's bytes are in the data file


class Script(NamedTuple):
    text: str
    shared: set[str]  # fields whose memory belongs to another field too


class Expected(NamedTuple):
    """What the runtime needs, to compare the outputs itself. Fields go by their shown names."""

    places: Mapping[str, int]  # where the data file has a Place for each element
    passes: Callable[[str], bool]  # it is not compared
    must_set: Collection[str]  # although the call left it with the value that it had


def _name(entry: Entry) -> str:
    name: str = entry["name"].lstrip(":")
    if not name or " " in name or "\n" in name:
        raise ValueError(name)
    return name


def _line(
    entry: Entry,
    action: str,
    stable: bool,
    offsets: Offsets,
    anchor: int = -1,
    delta: int = 0,
    section: Section | None = None,
) -> str:
    name = _name(entry)
    if "missing" in entry:
        kind = entry["missing"] if re.fullmatch(r"absent|(;\w+=\w+)+", entry["missing"]) else "-"
        return f"{name} {action} {kind} - - 0 0 0 0 {stable:d} -1 0 -1"
    shape, is_object = entry["shape"], "object" in entry
    children = entry.get("as", name) if is_object and "same" not in entry else "-"
    place = "0 0" if is_object else f"{offsets(entry):d} {entry['crc']:d}"
    ones = [1] * len(shape)
    lists = (entry["lower"], shape, *(section or (shape, ones, shape, ones)))
    return (
        f"{name} {action} {entry['object' if is_object else 'type']} {children} "
        f"{entry.get('initial', '-')} {entry['size']:d} {len(shape)} "
        f"{place} {stable:d} {anchor} {delta} {entry.get('image', -1):d} "
        + " ".join(map(str, map(int, itertools.chain(*lists))))
    )


def _inputs(call: Call, offsets: Offsets) -> tuple[list[str], set[str]]:
    entries = [
        (phase, entry)
        for phase, line in enumerate(call.start.entries)
        for entry in line
        if entry.get("missing") != "excluded"
    ]
    blocks = blocks_of(entries)
    links = find_links(list(blocks.values()))
    fenced = fence([blocks[n] for n in call.routine.listed("open_ended") if n in blocks], links)
    arrays = (b for b in blocks.values() if b.role == "argument" and b.shape and not b.is_object)
    guarded = fence([block for block in arrays if not block.strides], links)
    hosts = {link.host for link in links.values()}
    regions = sorted(host for host in hosts if isinstance(host, Region))
    numbers: dict[Block | Region | None, int] = {r: len(entries) + n for n, r in enumerate(regions)}
    numbers |= {blocks.get(_name(entry)): number for number, (_, entry) in enumerate(entries)}
    on_exit = {e["name"]: e.get("address") for e in call.end.entries[0]} if call.end else {}
    lines = []
    for _, entry in entries:
        block, address = blocks.get(_name(entry)), entry.get("address")
        stable = on_exit.get(entry["name"], address) == address
        if block and (link := links.get(block)):
            lines.append(
                _line(
                    entry, "point", stable, offsets, numbers[link.host], link.offset, link.section
                )
            )
        else:
            action = "none" if not block else "allocate" if "role" in entry else "fixed"
            lines.append(_line(entry, action, stable, offsets))
    lines += [
        f"#memory{n} memory {'fenced' if r in fenced else '-'} "
        f"{guarded.get(r, '-')} - {r.size} 0 0 0 1 -1 0 -1"
        for n, r in enumerate(regions)
    ]
    return lines, sharing(list(blocks.values()))


def _outputs(start: Savepoint, end: Savepoint, offsets: Offsets, expected: Expected) -> list[str]:
    """Here, STABLE says that the call left the field as it was, so an edit may stop using it."""
    before = {e["name"]: e for line in start.entries for e in line}
    lines, firsts = [], dict[object, int]()
    for number, entry in enumerate(end.entries[0]):
        old, shown = before.get(entry["name"], {}), end.contents.shown(_name(entry))
        stable = all(old.get(key) == entry.get(key) for key in ("crc", "shape", "missing"))
        action = "fixed"
        if "missing" in entry:
            action = "none" if entry["missing"] in NO_STORAGE else "skip"
        action = "skip" if expected.passes(shown) else action
        stable = (stable and shown not in expected.must_set) or action == "skip"
        anchor = (
            firsts.setdefault(at, number) if action != "skip" and (at := start_of(entry)) else -1
        )
        lines.append(
            _line(entry, action, stable, offsets, anchor, expected.places.get(shown, -1) + 1)
        )
    return lines


def script_for(
    call: Call,
    data_name: str,
    offsets: Offsets = lambda entry: entry["at"],
    expected: Expected | None = None,
) -> Script:
    verifies = expected is not None
    routine = call.routine
    try:
        inputs, shared = _inputs(call, offsets)
        header = f"{routine.site['symbol']} {routine.name} {data_name} {routine.needs_mpi:d}"
        lines = [f"{header} {bool(call.finalisable):d} {verifies:d}", str(len(inputs)), *inputs]
        if expected and call.end:
            outputs = _outputs(call.start, call.end, offsets, expected)
            lines += [str(len(outputs)), *outputs]
    except (KeyError, TypeError, ValueError):
        raise call.start.index.malformed() from None
    return Script("\n".join(lines) + "\n", shared)
