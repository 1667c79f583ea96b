"""Works out, from their addresses, which pointers and arguments shared memory with what.

A replay allocates each piece of memory once, and points everything else into it.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

_MOST_HOSTS = 64  # tried for each pointer; those that find none still share a region
_ALIGNMENT = 64


@dataclass(eq=False, slots=True)
class Block:
    """The memory of one field."""

    name: str
    type: str
    is_object: bool
    size: int
    shape: Sequence[int]
    strides: Sequence[int] | None  # in bytes; None if contiguous
    address: int
    is_movable: bool  # it can be pointed anywhere
    is_repeat: bool = False  # its components are recorded under another name
    phase: int = 0  # a callee's saved locals exist only once it has been entered
    can_host: bool = True  # in a replay, it has the same strides
    components: set[tuple[str, int]] = field(default_factory=set)  # names and addresses
    role: str = ""
    within: "Block | None" = None  # the object whose storage it is part of
    low: int = 0
    high: int = 0

    def __post_init__(self) -> None:
        if self.strides is None:
            self.low, self.high = self.address, self.address + self.size * math.prod(self.shape)
        else:
            reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
            self.low = self.address + sum(r for r in reach if r < 0)
            self.high = self.address + sum(r for r in reach if r > 0) + self.size

    def has_element_at(self, address: int) -> bool:
        rest = address - self.low
        if self.strides is None:
            return rest % self.size == 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True))[::-1]:
            rest -= min(rest // stride, extent - 1) * stride if stride else 0
        return rest == 0


def blocks_of(entries: Iterable[tuple[int, dict[str, Any]]]) -> dict[str, Block]:
    """For a savepoint's entries, each after the number of the line that holds it."""
    blocks: dict[str, Block] = {}
    for phase, entry in entries:
        if "missing" in entry:
            continue
        name, role = entry["name"].lstrip(":"), entry.get("role", "")
        block = blocks[name] = Block(
            name,
            entry.get("object") or entry["type"],
            "object" in entry,
            entry["size"],
            entry["shape"],
            entry.get("strides"),
            entry["address"],
            role in ("pointer", "argument") and not entry.get("apart"),
            "same" in entry,
            phase,
            role=role,
        )
        outer, _, component = name.rpartition("%")
        if parent := blocks.get(outer):
            parent.components.add((component, block.address))
            block.within = None if role else parent
        if block.strides:  # it is made contiguous, unless it is a component of what already was
            block.can_host = not role and bool(parent and parent.can_host)
    return blocks


class Section(NamedTuple):
    """A pointer is made from a contiguous box, and `first:last:step` of each dimension."""

    box: list[int]
    first: list[int]
    last: list[int]
    step: list[int]


class Region(NamedTuple):
    """Memory that several blocks share, and none of them covers."""

    address: int
    size: int


class Link(NamedTuple):
    host: Block | Region
    offset: int
    section: Section


def section_of(block: Block) -> Section | None:
    """None if its strides are not whole elements."""
    shape, ones = list(block.shape), [1] * len(block.shape)
    if block.strides is None:
        return Section(shape, ones, shape, ones)
    strides = [stride if n > 1 else 0 for stride, n in zip(block.strides, shape, strict=True)]
    if any(
        stride % block.size or (n > 1 and not stride)
        for stride, n in zip(strides, shape, strict=True)
    ):
        return None
    section, pitch = Section([], [], [], []), block.size
    for d, (stride, extent) in enumerate(zip(strides, shape, strict=True)):
        step = stride // pitch or 1
        top = 1 + (extent - 1) * abs(step)
        box = math.gcd(*strides[d + 1 :]) // pitch or top
        numbers = (box, 1, top, step) if step > 0 else (box, top, 1, step)
        for part, number in zip(section, numbers, strict=True):
            part.append(number)
        pitch *= box
    return section


def _overlapping(blocks: list[Block]) -> Iterator[list[Block]]:
    cluster: list[Block] = []
    high = 0
    for block in sorted(blocks, key=lambda block: block.low):
        if block.low >= high:
            yield from [cluster] if len(cluster) > 1 else []
            cluster = []
        cluster.append(block)
        high = max(high, block.high)
    yield from [cluster] if len(cluster) > 1 else []


def _holds(host: Block, block: Block) -> bool:
    if block.low < host.low or block.high > host.high or host.phase not in (0, block.phase):
        return False
    if not host.is_object and host.strides is None:
        return True
    # A pointer that was never set may point at anything, and must not overwrite a descriptor.
    is_akin = host.type == block.type or bool(host.components & block.components)
    ends = (block.low, block.high - block.size)
    return is_akin and block.size <= host.size and all(map(host.has_element_at, ends))


def _link_cluster(cluster: list[Block], links: dict[Block, Link]) -> None:
    fixed = [block for block in cluster if not block.is_movable]
    hosts, loose = [block for block in fixed if block.can_host], []
    movable = (block for block in cluster if block.is_movable)
    for block in sorted(movable, key=lambda b: (b.phase, b.low - b.high, b.is_repeat)):
        section = section_of(block)
        host = next((host for host in hosts[:_MOST_HOSTS] if _holds(host, block)), None)
        if host and section:
            links[block] = Link(host, block.low - host.address, section)
            continue
        loose += [block] if section else []
        hosts += [block] if block.strides is None else []
    kinds: dict[str, list[Block]] = {}
    for block in loose:
        kinds.setdefault(block.type if block.is_object else "", []).append(block)
    for sharing in (found for blocks in kinds.values() for found in _overlapping(blocks)):
        low = sharing[0].low // _ALIGNMENT * _ALIGNMENT
        # Its end is aligned too, as a fence stands right there.
        unit = min(max(block.size & -block.size for block in sharing), _ALIGNMENT)
        region = Region(low, -((low - max(block.high for block in sharing)) // unit) * unit)
        for block in sharing:
            if section := section_of(block):
                links[block] = Link(region, block.low - low, section)


def find_links(blocks: Sequence[Block]) -> dict[Block, Link]:
    """Where each block that shares memory goes."""
    links: dict[Block, Link] = {}
    for is_object in (True, False):
        alike = [b for b in blocks if b.is_object == is_object and b.high > b.low and all(b.shape)]
        for cluster in _overlapping(alike):
            if any(block.is_movable for block in cluster):
                _link_cluster(cluster, links)
    return links


def _storage(block: Block | Region, links: dict[Block, Link]) -> Block | Region:
    """What a replay allocates for it."""
    while isinstance(block, Block) and (
        outer := links[block].host if block in links else block.within
    ):
        block = outer
    return block


def _share_bytes(a: Block, b: Block) -> bool:
    """Strided blocks may interleave. NumPy only looks at the addresses."""
    import numpy as np

    def view(block: Block) -> Any:
        packed = itertools.accumulate([block.size, *block.shape[:-1]], lambda x, y: x * y)
        strides = tuple(block.strides or packed)[: len(block.shape)]
        layout = {"shape": tuple(block.shape), "strides": strides, "typestr": f"|V{block.size}"}
        return np.asarray(
            SimpleNamespace(
                __array_interface__={"data": (block.address, True), "version": 3, **layout}
            )
        )

    try:
        return bool(np.shares_memory(view(a), view(b), max_work=100_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _may_stand_for(alias: Block, storage: Block | Region, other: Block) -> bool:
    """A pointer that dangles or was never set lies across other data by chance."""
    if not isinstance(storage, Block) or storage.role not in ("argument", "pointer"):
        return False
    if alias.is_object:  # of others, the components tell
        return not storage.is_movable and alias.type == other.type
    is_inside = other.low <= alias.low and alias.high <= other.high
    return storage.role == "argument" or (is_inside and alias.type == other.type)


def unrestored(blocks: Sequence[Block], matters: Callable[[Block], bool]) -> tuple[str, str] | None:
    """Two fields that shared memory and cannot in a replay, and of which one matters."""
    links = find_links(blocks)
    for is_object in (True, False):
        alike = [b for b in blocks if b.is_object == is_object and b.high > b.low and all(b.shape)]
        for cluster in _overlapping(alike):
            groups: dict[Block | Region, list[Block]] = {}
            for block in cluster:
                groups.setdefault(_storage(block, links), []).append(block)
            for (storage, own), (_, others) in itertools.permutations(groups.items(), 2):
                for a, b in itertools.product(own, others):
                    is_near = a.low < b.high and b.low < a.high and _may_stand_for(a, storage, b)
                    if is_near and (matters(a) or matters(b)) and _share_bytes(a, b):
                        return a.name, b.name
    return None


def sharing(blocks: Sequence[Block]) -> set[str]:
    """The names of those that overlap. The components of an array only interleave."""
    names = set()
    for cluster in _overlapping([b for b in blocks if not b.is_object and b.high > b.low]):
        arrays = {block.name.partition("%")[0] for block in cluster}
        if len(arrays) > 1 or any(block.is_movable for block in cluster):
            names |= {block.name for block in cluster}
    return names


def fence(blocks: Sequence[Block], links: dict[Block, Link]) -> dict[Region, str]:
    """Gives each a region, around which a replay sees what is touched. Names a block in each."""
    regions: dict[Region, str] = {}
    for block in blocks:
        host: Block | Region = block
        while isinstance(host, Block) and host in links:
            host = links[host].host
        if isinstance(host, Region):
            regions.setdefault(host, block.name)
        elif host.is_movable and host.high > host.low and (section := section_of(host)):
            regions[region := Region(host.low, host.high - host.low)] = block.name
            links[host] = Link(region, 0, section)
    return regions
