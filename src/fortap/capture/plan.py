"""The capture plan: plain data between the front ends and the backends.

A savepoint lists the variables that the region can name itself. Selections say which of
their components are wanted, and owners describe all other state.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from fortap.errors import Location
from fortap.model.usage import Selection


class ByOwner(Enum):
    """An extent that a memory profile supplies. The value is how a capture spells it."""

    ONLY = "*"
    OR_ONE = "*:1"  # 1 for an array that the profile does not know


@dataclass(frozen=True)
class Test:
    inquiry: str  # "present", "allocated" or "associated"
    reference: str

    @property
    def failure(self) -> str:
        return {"present": "absent"}.get(self.inquiry, f"un{self.inquiry}")


@dataclass(frozen=True)
class Field:
    name: str
    reference: str
    type: str
    rank: int | None  # None: assumed rank
    hidden: bool = False  # the bytes that intent(out) data had on entry
    constant: bool = False  # intent(in) data on exit: only the targets of its pointers count
    extent: str | ByOwner = ""  # the last of an assumed-size array, evaluated on entry
    role: str = ""  # "allocatable", "pointer" or "argument", if it has storage of its own
    derived: str = ""  # the full name of its type, if `type` is "type" or "class"
    declared: str = ""  # the name of that type where the field is declared; "*" if unlimited
    interface: str = ""  # of a procedure pointer, whose `type` is "procedure"
    contiguous: bool = False
    deferred_length: bool = False
    inside: str = ""  # the one component of a library's type that stands for it, with its `%`
    initial: str = ""  # a hash of the value that its declaration or a DATA statement gives it

    @property
    def stands_apart(self) -> bool:
        """Whether a replay can only allocate it, not point it at other data."""
        is_component = "%" in self.reference  # gfortran would lose the length of an array
        return self.rank != 0 and (self.type == "class" or (self.deferred_length and is_component))


@dataclass(frozen=True)
class Value(Field):
    """An expression from a directive. Where unknown, its type is empty and its rank None."""

    is_component: bool = False  # of each element of an array
    is_whole: bool = False  # an array with bounds of its own
    # For a section, each dimension's first index; or the array and the dimension that have it.
    lower: tuple[str | tuple[str, int], ...] = ()


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


@dataclass(frozen=True)
class Guard:
    """Its contents are touched only if the test holds. If not, `name` is recorded as missing."""

    name: str
    test: Test
    contents: tuple["Item", ...]
    hidden: bool = False


Item = Field | LeftOut | Guard


@dataclass(frozen=True)
class Savepoint:
    name: str
    contents: tuple[Item, ...]


@dataclass(frozen=True)
class Expression:
    """The user's Fortran, evaluated on entry if all tests hold."""

    code: str
    tests: tuple[Test, ...] = ()


@dataclass(frozen=True)
class Root:
    """A variable, and what is wanted inside it."""

    name: str  # in its own scope
    stored: str  # in the store
    selection: Selection
    why: str = ""


@dataclass(frozen=True)
class Owner:
    """A scope that must describe variables or types which the region cannot name itself."""

    kind: str  # "state" for a module, COMMON blocks or types; "saved" for saved locals
    name: str
    path: str
    unit: str  # the module or external routine that holds it
    roots: tuple[Root, ...] = ()
    is_certain: bool = False  # the region's own types need it, whichever program it is in


@dataclass(frozen=True)
class Region:
    """A stretch of code with a savepoint at each end."""

    name: str
    where: Location
    start: Savepoint
    end: Savepoint
    meta: tuple[tuple[str, Expression], ...] = ()
    grid: Expression | None = None  # calls are counted for each of its values
    when: Expression | None = None
    rank: Expression | None = None
    notes: tuple[str, ...] = ()  # doubts that the user should hear of
    in_sight: tuple[Root, ...] = ()  # for the fields of `start` and `end`
    owners: tuple[Owner, ...] = ()
    communicates: bool = False
    extents: tuple[tuple[str, str], ...] = ()  # by argument, as --extent would give them again
    end_meta: tuple[tuple[str, Expression], ...] = ()  # what the region itself may change
    labels: int = 0  # the alternate returns that it may take
    finalized: tuple[str, ...] = ()  # the locals that have final procedures


def leaves(items: tuple[Item, ...]) -> Iterator[tuple[Field | LeftOut, tuple[Test, ...]]]:
    """Each field, with the tests on the way to it."""
    for item in items:
        if isinstance(item, Guard):
            yield from ((leaf, (item.test, *tests)) for leaf, tests in leaves(item.contents))
        else:
            yield item, ()
