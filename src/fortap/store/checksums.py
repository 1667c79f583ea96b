"""A field's CRC as it stands after each block, which lets a block be checked by itself."""

import struct
from collections.abc import Iterable, Iterator, Sequence

from fastcrc import crc32

BLOCK = 64 << 10
SUM_SIZE = 4


def stored_size(nbytes: int) -> int:
    """Of the sums after a field's bytes. The last block has none: the index has the field's CRC."""
    return max(nbytes - 1, 0) // BLOCK * SUM_SIZE


def _layout(count: int, byte_order: str) -> str:
    return f"{'<' if byte_order == 'little' else '>'}{count}I"


def packed(sums: Sequence[int], byte_order: str) -> bytes:
    """Each is mixed with the field's CRC, so that blocks from another capture do not pass."""
    mixed = [each ^ sums[-1] for each in sums[1:-1]]
    return struct.pack(_layout(len(mixed), byte_order), *mixed)


def unpacked(stored: memoryview, crc: int, byte_order: str) -> list[int]:
    layout = _layout(len(stored) // SUM_SIZE, byte_order)
    return [each ^ crc for each in struct.unpack(layout, stored)]


def summed(pieces: Iterable[memoryview], sums: list[int]) -> Iterator[memoryview]:
    """Passes on pieces that start at a block. `sums` has the CRC so far, and gains one a block."""
    room = 0
    for piece in pieces:
        done = 0
        while done < len(piece):
            if not room:
                sums.append(sums[-1])
                room = BLOCK
            part = piece[done : done + room]
            sums[-1] = crc32.iscsi(part, sums[-1])
            done, room = done + len(part), room - len(part)
        yield piece
