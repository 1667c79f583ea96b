"""The granule front end: a routine's arguments, on entry and on exit."""

from dataclasses import replace

from fortap.capture.frontends.boundary import finalized_locals
from fortap.capture.frontends.expressions import guards_of, user_expression
from fortap.capture.frontends.members import PROCEDURE_POINTER, member
from fortap.capture.frontends.parallelism import communicates
from fortap.capture.frontends.state import State
from fortap.capture.plan import (
    ByOwner,
    Expression,
    Field,
    Guard,
    Item,
    LeftOut,
    Region,
    Savepoint,
    Test,
    leaves,
)
from fortap.errors import FortapError
from fortap.model.routine import Routine
from fortap.model.symbols import Symbol
from fortap.model.usage import Analysis, Usage
from fortap.settings import Scoped, Settings, names_routine

GRID = "jg"


def has_granule_name(name: str) -> bool:
    return name.endswith(("_init", "_run"))


def is_granule_routine(routine: Routine) -> bool:
    host = routine.scope.unit.parent
    in_module = bool(host and host.is_module)
    return in_module and has_granule_name(routine.scope.unit.name)


def given_for(routine: Routine, entries: tuple[Scoped, ...]) -> dict[str, str]:
    """What names the routine wins over what applies to all."""
    return {
        entry.key: entry.expression
        for entry in sorted(entries, key=lambda entry: bool(entry.routine))
        if not entry.routine or names_routine(entry.routine, routine.qualified_name)
    }


def _extents_for(routine: Routine, settings: Settings) -> dict[str, str]:
    given, extents = given_for(routine, settings.extent), {}
    for symbol in (s for s in routine.arguments if s.takes_extent):
        declared = routine.scope.interface.type_of(symbol)
        if symbol.name in given:
            extents[symbol.name] = given[symbol.name]
        elif settings.profiles_memory and declared and declared.is_intrinsic:
            by_owner = ByOwner.ONLY if symbol.is_assumed_size else ByOwner.OR_ONE
            extents[symbol.name] = by_owner.value
    return extents


def _read_extent(routine: Routine, text: str) -> Expression | ByOwner:
    by_owner = next((kind for kind in ByOwner if kind.value == text), None)
    return by_owner or user_expression(routine, "extent", text)


def plan_routine(routine: Routine, settings: Settings, analysis: Analysis) -> tuple[Region, State]:
    _refuse_unsupported(routine)
    spelled = _extents_for(routine, settings)
    extents = {name: _read_extent(routine, text) for name, text in spelled.items()}
    sized = [extent.code for extent in extents.values() if isinstance(extent, Expression)]
    state = State(routine, Usage(analysis, routine.scope, tuple(sized)), settings)
    start: list[Item] = []
    end: list[Item] = []
    for symbol in routine.arguments:
        if symbol.name == "*" or routine.is_procedure(symbol):
            kind = "an alternate return" if symbol.name == "*" else "a procedure"
            start.append(guarded(LeftOut(symbol.name, f"{kind} is not data"), symbol))
            continue
        output_only = symbol.has("intent(out)", "result")
        if not output_only:
            start.append(_item(state, symbol, extents))
        elif not symbol.has("result", "pointer", "allocatable"):
            entry_bytes = _item(state, symbol, extents, hidden=True)
            if any(isinstance(leaf, Field) for leaf, _ in leaves((entry_bytes,))):
                start.append(entry_bytes)
        elif symbol.has("optional"):  # it has no bytes yet, but a replay must know if it is there
            start.append(Guard(symbol.name, Test("present", symbol.name), (), hidden=True))
        if not symbol.has("intent(in)") or symbol.has("pointer"):
            end.append(_item(state, symbol, extents))
        elif state.leads_to_pointers(symbol):
            end.append(_item(state, symbol, extents, constant=True))
    for variable in state.host_variables:
        item = guarded(member(variable.scope, variable.symbol, state.types), variable.symbol)
        if variable.symbol.has("procedure"):
            item = LeftOut(variable.symbol.name, PROCEDURE_POINTER)
        start.append(item)
        end.append(item)
    grid = _grid(routine)
    meta = {GRID: grid} if grid else {}
    for key, code in given_for(routine, settings.meta).items():
        meta[key] = user_expression(routine, "meta", code)
    conditions = [w.expression for w in settings.when if given_for(routine, (w,))]
    parts = [user_expression(routine, "when", code) for code in conditions]
    when = Expression(
        " .and. ".join(f"({part.code})" if len(parts) > 1 else part.code for part in parts),
        tuple(test for part in parts for test in part.tests),
    )
    name = routine.header.name
    region = Region(
        routine.qualified_name,
        routine.source.location(routine.header.statement),
        Savepoint(f"{name}_in", tuple(start)),
        Savepoint(f"{name}_out", tuple(end)),
        tuple(meta.items()),
        grid,
        when if parts else None,
        user_expression(routine, "rank-from", settings.rank_from) if settings.rank_from else None,
        tuple(
            f"{symbol.name} is captured as declared, with a last dimension of 1; if that stands "
            f"for any size, give --extent {symbol.name}=EXPRESSION, or add --memory"
            for symbol in routine.arguments
            if symbol.takes_extent and not symbol.is_assumed_size and symbol.name not in extents
        ),
        state.in_sight,
        state.owners,
        communicates(state.usage),
        tuple(spelled.items()),
        labels=routine.header.dummies.count("*"),
        finalized=finalized_locals(routine, state.types),
    )
    return region, state


def guarded(item: Field | LeftOut, symbol: Symbol, more: tuple[Test, ...] = ()) -> Item:
    if isinstance(item, LeftOut):  # a replay can do without it only if it was absent
        is_optional = symbol.has("optional")
        return Guard(item.name, Test("present", item.name), (item,)) if is_optional else item
    result: Item = item
    for test in reversed(dict.fromkeys((*guards_of(symbol, item.reference), *more))):
        result = Guard(item.name, test, (result,), item.hidden)
    return result


def _item(
    state: State,
    symbol: Symbol,
    extents: dict[str, Expression | ByOwner],
    hidden: bool = False,
    constant: bool = False,
) -> Item:
    routine, name = state.routine, symbol.name
    owner = routine.scope.interface
    if owner.type_of(symbol) is None:
        raise owner.source.error(symbol.statement, f"{name} has no type", "Declare it.")
    item = member(owner, symbol, state.types)
    if isinstance(item, LeftOut):
        return guarded(item, symbol)
    extent = extents.get(name, Expression(""))
    if item.derived and symbol.is_assumed_rank:
        return guarded(LeftOut(name, "an assumed-rank array of derived type"), symbol)
    if symbol.is_assumed_size and name not in extents:
        remedy = f"give the last dimension's extent with --extent {name}=EXPRESSION"
        remedy += "" if item.derived else ", or add --memory"
        return guarded(LeftOut(name, f"assumed size: {remedy}"), symbol)
    is_text = item.type == "character" and not item.role and not symbol.has("value")
    item = replace(
        item,
        hidden=hidden,
        constant=constant,
        extent=extent if isinstance(extent, ByOwner) else extent.code,
        role=item.role or "argument",
        deferred_length=item.deferred_length or is_text,
    )
    return guarded(item, symbol, () if isinstance(extent, ByOwner) else extent.tests)


def _grid(routine: Routine) -> Expression | None:
    for symbol in routine.arguments:
        if symbol.name == GRID and not (symbol.bounds or symbol.has("intent(out)", "result")):
            declared = routine.scope.interface.type_of(symbol)
            if declared and declared.category == "integer" and not routine.is_procedure(symbol):
                return Expression(GRID, guards_of(symbol, GRID))
    return None


def _refuse_unsupported(routine: Routine) -> None:
    source = routine.source

    def refusal(what: str, remedy: str) -> FortapError:
        cause = f"cannot capture {routine.header.name}: it is {what}"
        return source.error(routine.header.statement, cause, remedy)

    if any("fortap_runtime" in use.module for use in routine.scope.declarations.uses):
        raise refusal("instrumented already", "Give fortap the original sources.")
    routine.returns  # noqa: B018 (refuses a body that does not parse)
    if routine.device_kind:
        raise refusal(
            routine.device_kind, "Capture its caller, or build without accelerator support."
        )
    if routine.is_pure and source.compiler.family not in ("gnu", "flang"):
        raise refusal(
            "PURE or ELEMENTAL, and this compiler may drop calls that have no visible effect",
            "Capture its caller, or build with gfortran or flang.",
        )
