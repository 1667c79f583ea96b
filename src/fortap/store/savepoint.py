"""A savepoint: a name, metadata and fields."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fortap.errors import FortapError, optional, suggestion
from fortap.store.contents import Contents, Structure
from fortap.store.index import Index, decoded
from fortap.store.meta import MALFORMED, meta_values
from fortap.store.record import Bounds, Record

if TYPE_CHECKING:
    import xarray


class NoDataError(FortapError, KeyError):
    """The savepoint has no such field, or the field had no data."""


class Savepoint(Mapping[str, Any]):
    """Maps the name of each field that has data to its value."""

    def __init__(self, index: Index, line: bytes) -> None:
        self.index, self._line = index, line
        self.rank = index.rank
        # The fields are most of the line, and choosing a savepoint does not need them.
        head = index.parse(line[: line.find(b',"fields":[')] + b"} 01234567")
        try:
            self.name = decoded(head["savepoint"])
            self.stored_meta: dict[str, Any] = head["meta"]
            self.meta = meta_values(self.stored_meta, index.byte_order)
            #: The savepoints at the two ends of one call share it.
            self.pair = int(head["pair"])
            self.routine = decoded(head.get("of", ""))  # its full name, at the start of a call
        except MALFORMED:
            raise index.malformed() from None

    @property
    def is_start(self) -> bool:
        return bool(self.routine)

    @property
    def has_hidden(self) -> bool:
        return b'"hidden":true' in self._line

    @cached_property
    def entries(self) -> list[list[dict[str, Any]]]:
        """The fields as stored: those of its own line, then those that were added later."""
        more = self.index.additions(self.pair) if self.is_start or not self.index.routines else []
        lists = [self.index.parse(line).get("fields", []) for line in (self._line, *more)]
        if not all(isinstance(each, list) for each in lists):
            raise self.index.malformed()
        return lists

    @cached_property
    def contents(self) -> Contents:
        if self.index.own_records:
            return Contents.of(self.index, self.index.own_records(self.pair))
        try:
            return Contents(self.index, (entry for line in self.entries for entry in line))
        except MALFORMED:
            raise self.index.malformed() from None

    @property
    def missing(self) -> dict[str, str]:
        """Why there is no data, for each field without any."""
        return self.contents.missing

    def record(self, name: str) -> Record:
        found = self.contents.find(name)
        if isinstance(found, Record):
            return found
        if isinstance(found, str):
            raise NoDataError(f"{name} has no data in {self}: {found}")
        if found:
            inside = [key for key in self if key.startswith((f"{name}%", f"{name}("))]
            remedy = f"Name a component, such as {inside[0]}." if inside else ""
            raise NoDataError(f"{name} is of derived type, in {self}", remedy)
        remedy = suggestion(str(name).lower(), self, 0) or "It has no fields."
        raise NoDataError(f"{self} has no field {name!r}", remedy)

    def bounds(self, name: str) -> Bounds:
        """The lower and upper bound of each dimension."""
        found = self.contents.find(name)
        return (found if isinstance(found, Structure) else self.record(name)).bounds

    def type_name(self, name: str) -> str:
        """Such as `real(8)`, or for derived data its dynamic type, as `module::type`."""
        found = self.contents.find(name)
        return (found if isinstance(found, Structure) else self.record(name)).type_name

    @property
    def site(self) -> dict[str, str]:
        """What the capture says of its routine or stencil; see "Routines" in docs/format.md."""
        stencil = f"stencil {self.name.rpartition('_')[0]}"
        return self.index.sites.get(self.routine or stencil, {})

    def dims(self, name: str) -> tuple[tuple[str, str], ...]:
        """From a stencil's GT4Py program: each dimension's name, and its kind: h, v or l."""
        for field, *dims in (item.split(":") for item in self.site.get("dims", "").split(",")):
            if field == name and len(dims) == len(self.bounds(name)):
                return tuple((dim[:-2], dim[-1:]) for dim in dims)
        return ()

    def to_xarray(self) -> "xarray.Dataset":
        """Its fields, read when they are used, with Fortran's indices as coordinates."""
        return optional("fortap.store.labelled", "xarray").savepoint_dataset(self)  # type: ignore[no-any-return]

    def raw(self, name: str) -> bytes:
        """The field's bytes as the program had them, in column-major order."""
        return self.record(name).read().tobytes()

    def __getitem__(self, name: str) -> Any:
        from fortap.store.values import read_value  # listing a store needs no NumPy

        return read_value(self.record(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and isinstance(self.contents.find(name), Record)

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents.records)

    def __len__(self) -> int:
        return len(self.contents.records)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Savepoint) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def identity(self) -> tuple[str, bytes]:
        return self.index.data_path, self._line

    def __str__(self) -> str:
        meta = {**({"rank": self.rank} if self.rank else {}), **self.meta}
        return " ".join([self.name, *(f"{key}={value!r}" for key, value in meta.items())])

    def __repr__(self) -> str:
        return f"<Savepoint {self}: {', '.join(self) or 'no fields'}>"

    def _repr_html_(self) -> str:
        from fortap.store.listing import savepoint_html

        return savepoint_html(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        from fortap.store.listing import savepoint_lines

        printer.text("\n".join(savepoint_lines(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Savepoint, (self.index, self._line)
