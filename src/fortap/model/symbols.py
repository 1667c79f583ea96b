"""What a name stands for."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fortap.source.statements import Statement

INTRINSIC_TYPES = ("integer", "real", "complex", "logical", "character")


class TypeSpec(NamedTuple):
    category: str  # one of INTRINSIC_TYPES, "type" or "class"
    name: str = ""  # of a derived type; "*" if unlimited
    length: str = ""  # of a character: ":" if deferred, "*" if assumed
    sized_by: tuple[str, ...] = ()  # the names in a character's length and kind

    @property
    def is_intrinsic(self) -> bool:
        return self.category in INTRINSIC_TYPES

    def __str__(self) -> str:
        return f"{self.category}({self.name})" if self.name else self.category


@dataclass(eq=False)
class Symbol:
    name: str
    statement: Statement  # where it is first declared
    type: TypeSpec | None = None
    bounds: tuple[str, ...] = ()  # one for each dimension, as written: "0:n", ":", "*", ".."
    attributes: set[str] = field(default_factory=set)  # "optional", "intent(in)", "procedure"...
    initialised_in: tuple[Statement, ...] = ()
    members: tuple[str, ...] = ()  # of a namelist group

    def has(self, *attributes: str) -> bool:
        return not self.attributes.isdisjoint(attributes)

    @property
    def is_assumed_size(self) -> bool:
        return bool(self.bounds) and self.bounds[-1].rpartition(":")[2] == "*"

    @property
    def takes_extent(self) -> bool:
        """Before Fortran 77 had `*`, a last bound of 1 meant the same, and the habit lives on."""
        return self.is_assumed_size or (self.has("dummy") and self.bounds[-1:] == ("1",))

    @property
    def is_assumed_rank(self) -> bool:
        return self.bounds == ("..",)


class Use(NamedTuple):
    statement: Statement
    module: str
    intrinsic: bool
    only: bool
    names: dict[str, str]  # local name -> the module's name
