"""The capture plan: plain data between the front ends and the backends.

The contents of a savepoint form a tree. A field's name is apart from the Fortran that
reaches it, and guards nest to any depth, as components of derived types need.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fortap.errors import Location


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
    extent: str = ""  # of the last dimension of an assumed-size array, evaluated on entry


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


def leaves(items: tuple[Item, ...]) -> Iterator[tuple[Field | LeftOut, tuple[Test, ...]]]:
    """Each field, with the tests on the way to it."""
    for item in items:
        if isinstance(item, Guard):
            yield from ((leaf, (item.test, *tests)) for leaf, tests in leaves(item.contents))
        else:
            yield item, ()
