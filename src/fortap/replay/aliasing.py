"""Works out, from their addresses, which pointers and arguments shared memory with what.

A replay allocates each piece of memory once, and points everything else into it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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


def _link_cluster(cluster: list[Block], links: dict[Block, Link], lost: list[str]) -> None:
    fixed = [block for block in cluster if not block.is_movable]
    hosts, loose = [block for block in fixed if block.can_host], []
    movable = (block for block in cluster if block.is_movable)
    for block in sorted(movable, key=lambda b: (b.phase, b.low - b.high, b.is_repeat)):
        section = section_of(block)
        host = next((host for host in hosts[:_MOST_HOSTS] if _holds(host, block)), None)
        if host and section:
            links[block] = Link(host, block.low - host.address, section)
            continue
        if host or (
            block.strides is None
            and not block.is_object
            and any(
                f.strides is None and f.low < block.high and block.low < f.high
                for f in fixed[:_MOST_HOSTS]
            )
        ):
            lost.append(block.name)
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


def find_links(blocks: Sequence[Block]) -> tuple[dict[Block, Link], list[str]]:
    """Where each block that shares memory goes, and the names of those that cannot."""
    links: dict[Block, Link] = {}
    lost: list[str] = []
    for is_object in (True, False):
        alike = [b for b in blocks if b.is_object == is_object and b.high > b.low and all(b.shape)]
        for cluster in _overlapping(alike):
            if any(block.is_movable for block in cluster):
                _link_cluster(cluster, links, lost)
    return links, lost


def fence(blocks: Sequence[Block], links: dict[Block, Link]) -> set[Region]:
    """For arrays of assumed size: the regions that hold them, past which any access is to fault."""
    regions = set()
    for block in blocks:
        host: Block | Region = block
        while isinstance(host, Block) and host in links:
            host = links[host].host
        if isinstance(host, Region):
            regions.add(host)
        elif host.is_movable and host.high > host.low and (section := section_of(host)):
            regions.add(region := Region(host.low, host.high - host.low))
            links[host] = Link(region, 0, section)
    return regions
