"""What a comparison found, and the verdict that follows from it."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from fortap.store.index import DamagedStoreError
from fortap.store.savepoint import Savepoint


class Status(IntEnum):
    """A command's exit status."""

    EQUAL = 0
    DIFFERENT = 1
    CANNOT_TELL = 2

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


def verdict(differences: int, doubts: int, compared: int) -> Status:
    """One certain difference decides. Without one, any doubt does."""
    if differences:
        return Status.DIFFERENT
    return Status.CANNOT_TELL if doubts or not compared else Status.EQUAL


@dataclass(frozen=True)
class Difference:
    savepoint: Savepoint
    field: str | None
    kind: str  # "values", or what else is wrong: "shape", "missing", "unset" and so on
    detail: str = ""
    count: int = 0
    total: int = 0
    index: tuple[int, ...] = ()
    values: tuple[Any, Any] = (None, None)
    error: Any = None
    partner: Savepoint | None = None  # in the second capture
    reason: str = ""  # of a doubt: why it settles nothing, and what would

    @property
    def message(self) -> str:
        if self.kind != "values":
            return f"{self.field}: {self.detail}" if self.field else self.detail
        a, b = (
            repr(v.tolist().rstrip())
            if getattr(v, "dtype", "") and v.dtype.kind in "SU"
            else str(v)
            for v in self.values
        )
        values = f"{a} against {b}" + ("" if self.error is None else f" (off by {self.error:.3g})")
        if not self.index:
            return f"{self.field}: {values}"
        element = f"{self.field}({','.join(map(str, self.index))})"
        return f"{self.field}: {self.count} of {self.total} differ; worst {element}: {values}"


@dataclass
class Report:
    differences: list[Difference] = field(default_factory=list)  # in values that the program set
    doubts: list[Difference] = field(default_factory=list)  # what may be a difference
    savepoints: int = 0  # that both have
    fields: int = 0  # whose data was compared
    states: int = 0  # of which there is only a type and bounds to compare, or that there is none
    discounted: int = 0  # elements that differ, but that neither run set
    uncompared: dict[str, str] = field(default_factory=dict)  # left out of both, and why
    damage: list[DamagedStoreError] = field(default_factory=list)  # each is a doubt too
    names: set[str] = field(default_factory=set)  # of all fields, in lower case

    @property
    def status(self) -> Status:
        return verdict(len(self.differences), len(self.doubts), self.fields + self.states)

    @property
    def equal(self) -> bool:
        return self.status is Status.EQUAL

    def add(self, other: "Report") -> None:
        self.differences += other.differences
        self.doubts += other.doubts
        self.damage += other.damage
        self.savepoints += other.savepoints
        self.fields += other.fields
        self.states += other.states
        self.discounted += other.discounted
        self.uncompared |= other.uncompared
        self.names |= other.names
