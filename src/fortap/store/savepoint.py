"""A savepoint: a name, metadata and fields."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fortap.errors import FortapError, optional, suggestion
from fortap.store.contents import Contents, Structure
from fortap.store.index import DamagedStoreError, Index, decoded
from fortap.store.meta import MALFORMED, MetaValue, meta_value
from fortap.store.record import Bounds, Record

if TYPE_CHECKING:
    import xarray


class NoDataError(FortapError, KeyError):
    """The savepoint has no such field, or the field had no data."""


class Savepoint(Mapping[str, Any]):
    """Maps the name of each field that has data to its value.

    Making one never fails. If the reader rejects its line or some of its fields, `problems` says
    so, `contents` raises, and the other fields can still be read by name.
    """

    def __init__(self, index: Index, line: bytes, more: list[bytes] | None = None) -> None:
        self.index, self._line, self._known_more = index, line, more
        self.rank = index.rank
        self.name, self.routine = "?", ""  # the routine's full name, at the start of a call
        self.pair = -1  # the savepoints at the two ends of one call share it
        self.stored_meta: dict[str, Any] = {}
        self.meta: dict[str, MetaValue] = {}
        self._is_rejected = False
        try:
            # The fields are most of the line, and choosing a savepoint does not need them.
            head = index.parse(line[: line.find(b',"fields":[')] + b"} 01234567")
            self.name = decoded(head["savepoint"])
            self.routine = decoded(head.get("of", ""))
            self.pair = int(head["pair"])
            for key, value in head["meta"].items():  # what comes before a bad one still names it
                self.meta[decoded(key)] = meta_value(value, index.byte_order)
            self.stored_meta = head["meta"]
        except (DamagedStoreError, *MALFORMED):
            self._is_rejected = True

    @property
    def is_start(self) -> bool:
        return bool(self.routine)

    @property
    def has_hidden(self) -> bool:
        return b'"hidden":true' in self._line

    @property
    def lines(self) -> list[bytes]:
        """Its own line of the index, then those that added fields later."""
        more = self._known_more
        if more is None and (self.is_start or not self.index.routines):
            more = self.index.additions(self.pair)
        return [self._line, *(more or ())]

    @cached_property
    def stored(self) -> list[dict[str, Any]]:
        """Those lines, parsed, with the keys that this reader makes nothing of."""
        try:
            parsed = [self.index.parse(line) for line in self.lines]
            if self._is_rejected or not all(isinstance(p.get("fields", []), list) for p in parsed):
                raise self.index.malformed()
        except DamagedStoreError as error:
            raise self.named(error) from None
        return parsed

    @property
    def entries(self) -> list[list[dict[str, Any]]]:
        """The fields as stored, line by line."""
        return [line.get("fields", []) for line in self.stored]

    @cached_property
    def readable(self) -> Contents:
        """As `contents`, for a caller that reports the rejected fields itself."""
        entries = self.entries
        if self.index.own_records:
            return Contents.of(self.index, self.index.own_records(self.pair))
        return Contents(self.index, (entry for line in entries for entry in line))

    @cached_property
    def contents(self) -> Contents:
        """All of its fields, or an error: nobody takes a part for the whole."""
        if problems := self.problems:
            raise problems[0]
        return self.readable

    @property
    def problems(self) -> list[DamagedStoreError]:
        """What the reader rejects of it. Damage to a field's bytes shows only as they are read."""
        try:
            return [self.named(error, name) for name, error in self.readable.rejected.items()]
        except DamagedStoreError as error:
            return [error]

    def named(self, error: DamagedStoreError, field: str = "") -> DamagedStoreError:
        """The same error, saying which savepoint it spoils."""
        what = f"{field} in {self}" if field else f"the savepoint {self}"
        return DamagedStoreError(f"cannot read {what}: {error.cause}", error.remedy, error.where)

    @property
    def missing(self) -> dict[str, str]:
        """Why there is no data, for each field without any."""
        return self.readable.missing

    def record(self, name: str) -> Record:
        fields = self.readable
        if fields.rejected and (error := fields.rejected.get(fields.shown(name))):
            raise self.named(error, name)
        found = fields.find(name)
        if isinstance(found, Record):
            return found
        if isinstance(found, str):
            raise NoDataError(f"{name} has no data in {self}: {found}")
        if found:
            inside = [key for key in self if key.startswith((f"{name}%", f"{name}("))]
            remedy = f"Name a component, such as {inside[0]}." if inside else ""
            raise NoDataError(f"{name} is of derived type, in {self}", remedy)
        if problems := self.problems:  # it may be one whose name was lost
            raise problems[0]
        remedy = suggestion(str(name).lower(), self, 0) or "It has no fields."
        raise NoDataError(f"{self} has no field {name!r}", remedy)

    def bounds(self, name: str) -> Bounds:
        """The lower and upper bound of each dimension."""
        found = self.readable.find(name)
        return (found if isinstance(found, Structure) else self.record(name)).bounds

    def type_name(self, name: str) -> str:
        """Such as `real(8)`, or for derived data its dynamic type, as `module::type`."""
        found = self.readable.find(name)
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
        fields = self.readable
        return isinstance(name, str) and (
            isinstance(fields.find(name), Record) or fields.shown(name) in fields.rejected
        )

    def __iter__(self) -> Iterator[str]:
        """Rejected fields too, so that to read them all is an error and no shorter list."""
        return iter([*self.readable.records, *self.readable.rejected])

    def __len__(self) -> int:
        return len(self.readable.records) + len(self.readable.rejected)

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
        fields = "damaged" if self.problems else ", ".join(self) or "no fields"
        return f"<Savepoint {self}: {fields}>"

    def _repr_html_(self) -> str:
        from fortap.store.listing import savepoint_html

        return savepoint_html(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        from fortap.store.listing import savepoint_lines

        printer.text("\n".join(savepoint_lines(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        """With all of its checksums, so that no worker takes a newer capture's data for its own."""
        return Savepoint, (self.index, self._line, self.lines[1:])
