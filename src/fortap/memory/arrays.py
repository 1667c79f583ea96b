"""Which variables and components a memory profile follows."""

import functools
from typing import NamedTuple

from fortap.cache import short_hash
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType, Types


class Data(NamedTuple):
    """An array, or a scalar of a type that holds arrays."""

    reference: str
    rank: int | None  # None: assumed
    category: str = "type"
    derived: DerivedType | None = None
    role: str = ""  # "allocatable" or "pointer"
    is_optional: bool = False
    is_assumed_size: bool = False
    may_have_gaps: bool = False

    @property
    def is_deep(self) -> bool:
        if self.category == "class":
            return True
        return bool(self.derived and holds_arrays(self.derived, allocatable=True))


def data_of(scope: Scope, symbol: Symbol, types: Types, reference: str) -> Data | None:
    if symbol.has("parameter", "procedure", "type", "namelist", "pointee", "coarray"):
        return None
    if symbol.has("device", "constant", "shared", "texture"):
        return None
    declared = scope.type_of(symbol)
    if declared is None or str(declared) == "type(*)":
        return None
    derived = types.of(scope, declared)
    if derived and derived.has_parameters:
        return None
    derived = derived if derived and not derived.problem and holds_arrays(derived) else None
    if not (symbol.bounds or derived or declared.category == "class"):
        return None
    if symbol.is_assumed_rank and not declared.is_intrinsic:
        return None
    role = next((role for role in ("allocatable", "pointer") if symbol.has(role)), "")
    takes_shape = any(bounds.endswith(":") for bounds in symbol.bounds)
    return Data(
        reference,
        None if symbol.is_assumed_rank else len(symbol.bounds),
        declared.category,
        derived,
        role,
        symbol.has("optional"),
        symbol.is_assumed_size,
        takes_shape and role != "allocatable",
    )


@functools.lru_cache(maxsize=1 << 14)
def holds_arrays(derived: DerivedType, allocatable: bool = False) -> bool:
    """With `allocatable`, only those that a copy of an object allocates."""
    return any(
        (symbol.bounds or (symbol.type and symbol.type.category == "class"))
        and (symbol.has("allocatable") or not allocatable)
        for symbol in derived.nested_components(through_pointers=not allocatable)
    )


def has_component(derived: DerivedType, names: list[str]) -> bool:
    return any(symbol.name in names for symbol in derived.nested_components(through_pointers=False))


def type_reference(derived: DerivedType | None) -> str:
    """Its scope's layout procedure, and its number there."""
    return short_hash(derived.scope.name) + short_hash(derived.name) if derived else ""
