"""How a variable or a component is captured, or why it cannot be."""

import functools
import re

from fortap.cache import short_hash
from fortap.capture.plan import Field, LeftOut
from fortap.model.projection import initial_hash, initial_text
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType, Types
from fortap.source.spelling import groups, squeeze

PROCEDURE_POINTER = "a procedure pointer"
_MPI_HANDLE = re.compile(r"mpi_(comm|datatype|errhandler|file|group|info|message|op|request|win)")
_HANDLES = {"c_ptr": "a C pointer", "c_funptr": "a C function pointer"}


def _procedure_pointer(scope: Scope, symbol: Symbol, prefix: str) -> Field | LeftOut:
    """The code that describes it must see its interface."""
    code = squeeze(symbol.statement.code)
    if not code.startswith("procedure(") or (prefix and not scope.unit.is_module):
        return LeftOut(symbol.name, PROCEDURE_POINTER)
    return Field(symbol.name, prefix + symbol.name, "procedure", 0, interface=groups(code)[0])


@functools.cache  # each routine of a sweep asks again
def member(scope: Scope, symbol: Symbol, types: Types, prefix: str = "") -> Field | LeftOut:
    name, declared = symbol.name, scope.type_of(symbol)
    if symbol.has("procedure"):
        return _procedure_pointer(scope, symbol, prefix)
    if declared is None:
        return LeftOut(name, "its declaration cannot be read")
    if symbol.has("pointee"):
        return LeftOut(name, "the target of a Cray pointer")
    if symbol.has("dummy") and name in scope.unchecked:
        return LeftOut(name, "it is declared NO_ARG_CHECK, and may be anything")
    if symbol.has("device", "constant", "shared", "texture"):
        return LeftOut(name, "it is in a GPU's memory")
    if symbol.has("coarray") and symbol.has("allocatable") and not symbol.has("dummy"):
        return LeftOut(name, "an allocatable coarray")
    derived = types.of(scope, declared)
    if str(declared) == "type(*)":
        return LeftOut(name, "type(*) has no type to capture it by")
    role = next((role for role in ("allocatable", "pointer") if symbol.has(role)), "")
    if (
        not derived
        and _MPI_HANDLE.fullmatch(declared.name)
        and declared.category == "type"
        and not symbol.bounds
    ):
        return Field(name, prefix + name, "integer", 0, role=role, inside="%mpi_val")
    if not declared.is_intrinsic and declared.name != "*":
        if derived is None:
            return LeftOut(name, _HANDLES.get(declared.name, f"{declared} is not in the sources"))
        if derived.problem:
            return LeftOut(name, f"{declared}: {derived.problem}")
    return Field(
        name,
        prefix + name,
        declared.category,
        None if symbol.is_assumed_rank else len(symbol.bounds),
        role=role,
        derived=derived.name if derived else declared.name,
        declared=declared.name,
        contiguous=symbol.has("contiguous"),
        deferred_length=declared.length == ":",
        initial="" if role else _initial(scope, symbol, is_component=bool(prefix))[:8],
    )


def _initial(scope: Scope, symbol: Symbol, is_component: bool) -> str:
    """For a variable, this serves only where the program's file cannot show an edit."""
    if is_component:
        return initial_hash(scope, symbol)
    return (text := initial_text(scope, symbol)) and short_hash(text)


def components_of(derived: DerivedType, prefix: str) -> list[Field | LeftOut]:
    return [
        member(derived.scope, each, derived.types, prefix) for each in derived.components.values()
    ]
