"""NAME.metadata. The format is in docs/format.md."""

import itertools
import json
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastcrc import crc32

from fortap.errors import FortapError, Location
from fortap.outofcore import MAX_RANK
from fortap.outofcore.files.distribution import MAX_PROCESSORS, Distribution, Spread

VERSION, SUFFIX = 1, ".metadata"
LAYOUTS = ("global", "sections", "per_processor")
_LARGEST, _LIMIT = 64 << 20, 1 << 48

Bounds = tuple[tuple[int, int], ...]


class Section(NamedTuple):
    """One processor's part of an array."""

    processor: int  # from 0
    coordinates: tuple[int, ...]  # from 1
    shape: tuple[int, ...]
    local_bounds: Bounds  # its global indexes, but from 1 where it is cyclic
    global_bounds: Bounds  # its first and last
    file: str | None  # None if the layout is global
    offset: int


class Metadata(NamedTuple):
    path: str
    type: dict[str, Any]
    lower: tuple[int, ...]
    distribution: Distribution
    layout: str = "global"
    order: str = "column-major"
    byte_order: str = "little"
    is_clean: bool = True
    has_working_copy: bool = False

    @property
    def bounds(self) -> Bounds:
        return tuple(
            (low, low + n - 1) for low, n in zip(self.lower, self.distribution.shape, strict=True)
        )

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.distribution.shape) * self.type["size"])

    def sections(self) -> Iterator[Section]:
        whole, offset = self.distribution, 0
        for processor in range(whole.processor_count):
            shape, at = (
                whole.local_shape(processor),
                tuple(c + 1 for c in whole.coordinates(processor)),
            )
            parts = list(
                zip(
                    whole.spreads,
                    whole.owners(processor),
                    shape,
                    whole.shape,
                    self.lower,
                    strict=True,
                )
            )
            ends = tuple(
                (low + s.global_index(o, 0, n), low + s.global_index(o, count - 1, n))
                if count
                else (1, 0)
                for s, o, count, n, low in parts
            )
            starts = (
                1 if s.format == "CYCLIC" else first
                for s, (first, _) in zip(whole.spreads, ends, strict=True)
            )
            local = tuple(
                (start, start + count - 1) for start, count in zip(starts, shape, strict=True)
            )
            file = {
                "sections": self.path,
                "per_processor": ".".join([self.path, *map(str, at)]),
            }.get(self.layout)
            yield Section(
                processor, at, shape, local, ends, file, offset * (self.layout == "sections")
            )
            offset += math.prod(shape) * self.type["size"]

    def files(self) -> dict[str, int]:
        """With their sizes."""
        if self.layout != "per_processor":
            return {self.path: self.nbytes}
        return {str(s.file): math.prod(s.shape) * self.type["size"] for s in self.sections()}

    def as_stored(self) -> "Metadata":
        """How the bytes lie, which for a working copy is not what the files are to be like."""
        if not self.has_working_copy:
            return self
        return self._replace(path=f"{self.path}.fortap-work", layout="global", order="column-major")

    def check_files(self) -> None:
        for path, size in self.as_stored().files().items():
            found = os.path.getsize(path) if os.path.isfile(path) else None
            if found != size:
                state = (
                    "is missing"
                    if found is None
                    else f"has {found:,} bytes, and its metadata says {size:,}"
                )
                raise FortapError(
                    f"this file of {self.path} {state}", "Restore it.", Location(path)
                )

    def text(self) -> str:
        whole = self.distribution
        spreads = [
            {"format": s.format}
            | (
                {"block": s.block, "axis": s.axis + 1, "stride": s.stride, "offset": s.offset}
                if s.axis >= 0
                else {}
            )
            for s in whole.spreads
        ]
        sections = [
            {
                "processor": s.coordinates,
                "local_bounds": s.local_bounds,
                "global_bounds": s.global_bounds,
            }
            | {"bytes": math.prod(s.shape) * self.type["size"]}
            | ({"offset": s.offset} if self.layout == "sections" else {})
            | (
                {"file_suffix": str(s.file)[len(self.path) :]}
                if self.layout == "per_processor"
                else {}
            )
            for s in self.sections()
        ]
        values = {
            **{"format": "fortap-array", "version": VERSION, "metadata_size": "size" * 2},
            **{
                "state": "closed" if self.is_clean else "open",
                "working_copy": False,
                "scratch": False,
            },
            **{"job": "0" * 16, "ranks": "", "layout": self.layout, "order": self.order},
            **{"byte_order": self.byte_order, "type": self.type, "bounds": self.bounds},
            **{"processors": whole.grid, "pinned": [at + 1 for at in whole.pinned]},
        }
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
        text = "{\n" + ",\n".join([*lines, _rows("distribution", spreads), "  "])
        text += f'"crc": "{_crc(text.encode())}",\n{_rows("sections", sections)}\n}}\n'
        return text.replace('"sizesize"', f"{len(text):10}", 1)


def _rows(key: str, rows: list[Any]) -> str:
    return f'  "{key}": [\n    ' + ",\n    ".join(map(json.dumps, rows)) + "\n  ]"


def _crc(head: bytes) -> str:
    """Of the text before the key `crc`. What precedes `layout` changes in place."""
    covered = head[head.index(b'"layout"') :].translate(None, b" \t\r\n")
    return f"{crc32.iscsi(covered):08x}"


def array_path(path: "str | os.PathLike[str]") -> str | None:
    """The array's name, if the path is that or its metadata."""
    name = os.fspath(path).removesuffix(SUFFIX)
    return name if os.path.isfile(name + SUFFIX) else None


def _whole(value: object, lowest: int, highest: int = _LIMIT) -> int:
    if type(value) is not int or not lowest <= value <= highest:
        raise ValueError(value)
    return value


def _spread(given: dict[str, Any], grid: tuple[int, ...], extent: int) -> Spread:
    if given["format"] == "*":
        return Spread()
    axis, offset = _whole(given["axis"], 1, len(grid)) - 1, _whole(given["offset"], 0)
    stride = _whole(given["stride"], -_LIMIT)
    _whole(offset + stride * max(extent - 1, 0), 0)
    name = {"BLOCK": "BLOCK", "CYCLIC": "CYCLIC"}[given["format"]]
    return Spread(name, axis, grid[axis], _whole(given["block"], 1), stride, offset)


def _parsed(path: str, given: dict[str, Any]) -> Metadata:
    lower = tuple(_whole(low, -_LIMIT) for low, _ in given["bounds"])
    shape = tuple(_whole(_whole(high, -_LIMIT - 1) - low + 1, 0) for low, high in given["bounds"])
    grid = tuple(_whole(n, 1) for n in given["processors"])
    (
        _whole(len(shape), 1, MAX_RANK),
        _whole(len(grid), 1, MAX_RANK),
        _whole(math.prod(grid), 1, MAX_PROCESSORS),
    )
    _whole(
        math.prod(filter(None, shape)) * max(_whole(given["type"]["size"], 0, 1 << 31), 1),
        0,
        1 << 56,
    )
    spreads = tuple(_spread(s, grid, n) for s, n in zip(given["distribution"], shape, strict=True))
    pinned = tuple(_whole(at, 0, n) - 1 for at, n in zip(given["pinned"], grid, strict=True))
    if sorted(s.axis for s in spreads if s.axis >= 0) != [
        axis for axis, at in enumerate(pinned) if at < 0
    ]:
        raise ValueError(pinned)
    choices = itertools.product(LAYOUTS, ("column-major", "row-major"), ("little", "big"))
    if (form := (given["layout"], given["order"], given["byte_order"])) not in choices:
        raise ValueError(form)
    distribution = Distribution(shape, grid, spreads, pinned)
    if type(given["type"]["type"]) is not str or type(given["working_copy"]) is not bool:
        raise ValueError("its type or working_copy")
    return Metadata(
        path,
        given["type"],
        lower,
        distribution,
        *form,
        given["state"] == "closed",
        given["working_copy"],
    )


def read_metadata(path: str) -> Metadata:
    where = Location(path + SUFFIX)
    try:
        with open(where.path, "rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        remedy = "Give the name that the program's OPEN had."
        raise FortapError(f"cannot open the array: {error.strerror}", remedy, where) from None
    if len(data) > _LARGEST:
        raise FortapError(
            f"it is larger than {_LARGEST >> 20} MiB", "Is it an array's metadata?", where
        )
    try:
        given = json.loads(data)
        if given["format"] != "fortap-array":
            raise ValueError(given["format"])
        if _whole(given["version"], 0) != VERSION:
            cause = f"it has format version {given['version']}, and this fortap reads {VERSION}"
            raise FortapError(cause, "Upgrade fortap.", where)
        if "crc" in given and given["crc"] != _crc(data[: data.rindex(b'"crc"')]):
            remedy = "Restore it, or remove the `crc` of an edited file."
            raise FortapError("it is damaged, or was edited", remedy, where)
        return _parsed(path, given)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        where = Location(where.path, getattr(error, "lineno", 0))
        raise FortapError(
            f"it is damaged, or is not fortap's: {str(error)[:100]}", "Restore it.", where
        ) from None
