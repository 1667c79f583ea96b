"""A capture on disk: its runs, ranks and savepoints."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from fortap.errors import FortapError, Location, optional, suggestion
from fortap.store.index import SCANS_BEFORE_TABLE, Index
from fortap.store.meta import MetaValue, meta_values, stored_infos
from fortap.store.savepoint import Savepoint

if TYPE_CHECKING:
    import xarray

_LISTED = 20


class IncompleteCaptureWarning(UserWarning):
    """The program was killed, a write failed or a file is damaged. What is whole is given."""


class NoSavepointError(FortapError, LookupError):
    """No savepoint fits, or more than one does."""


class Savepoints(Sequence[Savepoint]):
    """Parses each savepoint when it is asked for, so that a large capture opens at once."""

    def __init__(self, indexes: list[Index]) -> None:
        self._indexes = indexes
        self._starts = [0, *itertools.accumulate(len(index.lines) for index in indexes)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, at: int) -> Savepoint: ...
    @overload
    def __getitem__(self, at: slice) -> list[Savepoint]: ...
    def __getitem__(self, at: int | slice) -> Savepoint | list[Savepoint]:
        if isinstance(at, slice):
            return [self[position] for position in range(len(self))[at]]
        position = range(len(self))[at]
        which = bisect.bisect_right(self._starts, position) - 1
        index = self._indexes[which]
        return Savepoint(index, index.lines[position - self._starts[which]])

    def __iter__(self) -> Iterator[Savepoint]:
        return (Savepoint(index, line) for index in self._indexes for line in index.lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self[:_LISTED]))}{', ...' if len(self) > _LISTED else ''}]"


class Store:
    """One run of a capture. Savepoints come in the order written, rank after rank."""

    def __init__(self, path: str, runs: list[int], indexes: list[Index]) -> None:
        self.path = path
        self.runs = runs
        self.ranks = [index.rank for index in indexes]
        self.savepoints = Savepoints(indexes)
        #: Why the capture is incomplete; empty if it is whole.
        self.problems = [f"{i.path}: {problem}" for i in indexes for problem in i.problems]
        self.indexes = indexes
        self._scans = 0
        self._infos: dict[str, dict[str, MetaValue]] = {}
        self._tables: dict[tuple[str, ...], dict[tuple[object, ...], list[int]]] = {}

    @property
    def meta(self) -> dict[str, MetaValue]:
        """What the program said about the whole, with `!$ser metainfo`."""
        return self.field_meta("")

    def field_meta(self, name: str) -> dict[str, MetaValue]:
        """What it said about a field. Where ranks differ, the first counts."""
        for index in self.indexes if not self._infos else ():
            for field, stored in stored_infos(index).items():
                self._infos[field] = meta_values(stored, index.byte_order) | self._infos.get(
                    field, {}
                )
        return dict(self._infos.get(name, {}))

    def select(self, name: str, /, **meta: MetaValue) -> list[Savepoint]:
        """The savepoints of that name whose metadata, or rank, has the given values."""
        keys, wanted = tuple(meta), (name, *map(_comparable, meta.values()))

        def values(savepoint: Savepoint) -> tuple[object, ...]:
            known = {"rank": savepoint.rank, **savepoint.meta}
            return (savepoint.name, *(_comparable(known.get(key)) for key in keys))

        self._scans += 1
        if self._scans <= SCANS_BEFORE_TABLE:
            return [found for found in self._scan(name, meta) if values(found) == wanted]
        if keys not in self._tables:
            table: dict[tuple[object, ...], list[int]] = {}
            for position, savepoint in enumerate(self.savepoints):
                table.setdefault(values(savepoint), []).append(position)
            self._tables[keys] = table
        return [self.savepoints[position] for position in self._tables[keys].get(wanted, [])]

    def _scan(self, name: str, meta: dict[str, MetaValue]) -> Iterator[Savepoint]:
        """A superset of the matches, found without parsing the rest."""
        start = b'{"savepoint":' + (
            json.dumps(name).encode() if re.fullmatch(r"\w+", name, re.A) else b""
        )
        # 0 and 1 also equal a logical. Any number may equal a real, which is spelled in braces.
        numbers = [
            re.compile(rb'"%s":(?:%d[,}]|[{tf])' % (re.escape(key).encode(), value))
            for key, value in meta.items()
            if isinstance(value, int) and key != "rank" and key.isascii() and key.isidentifier()
        ]
        for index in self.indexes:
            lines = [line for line in index.lines if line.startswith(start)]
            for number in numbers:
                lines = list(filter(number.search, lines))
            yield from (Savepoint(index, line) for line in lines)

    def savepoint(self, name: str, /, **meta: MetaValue) -> Savepoint:
        """The one savepoint that fits."""
        found = self.select(name, **meta)
        if len(found) == 1:
            return found[0]
        asked = " ".join([name, *(f"{key}={value!r}" for key, value in meta.items())])
        cause = f"{len(found) or 'no'} savepoints match {asked}"
        candidates = found or list(itertools.islice(self._scan(name, {}), _LISTED + 1))
        if not candidates or candidates[0].name != name:
            names = {savepoint.name for savepoint in self.savepoints}
            remedy = suggestion(name.lower(), names, 0) or "The capture is empty."
            raise NoSavepointError(cause, remedy, Location(self.path))
        several = len(self.ranks) > 1
        lines = [f"{c}{' rank=0' if several and not c.rank else ''}" for c in candidates[:_LISTED]]
        lines += ["..."] if len(candidates) > _LISTED else []
        remedy = "\n    ".join(["Choose by metadata among:", *lines])
        raise NoSavepointError(cause, remedy, Location(self.path))

    def to_xarray(self, name: str | None = None, /, **meta: MetaValue) -> "xarray.Dataset":
        """The fields of the savepoints that fit, along the dimension `savepoint`; all are lazy."""
        return optional("fortap.store.labelled", "xarray").series_dataset(self, name, meta)  # type: ignore[no-any-return]

    def field(self, savepoint: str, name: str, /, **meta: MetaValue) -> "xarray.DataArray":
        """One field across the savepoints that fit, as one lazy array."""
        return optional("fortap.store.labelled", "xarray").field_series(self, savepoint, name, meta)  # type: ignore[no-any-return]

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing needs closing."""

    def __repr__(self) -> str:
        return f"<Store {self.path}: {len(self.savepoints)} savepoints, ranks {self.ranks}>"

    def __str__(self) -> str:
        from fortap.store.listing import store_lines

        return "\n".join(store_lines(self))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from fortap.store.listing import store_html

        return store_html(self)


def _comparable(value: Any) -> object:
    return ("nan",) if value != value else value
