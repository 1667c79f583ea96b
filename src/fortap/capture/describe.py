"""The plan as plain dictionaries, for people and for JSON."""

import itertools
from collections.abc import Iterator
from typing import Any

from fortap.capture.backends.native.replay import obstacle
from fortap.capture.frontends.members import member
from fortap.capture.frontends.state import State
from fortap.capture.frontends.stencil.regions import Stencil
from fortap.capture.plan import ByOwner, Field, LeftOut, Region, Savepoint, Test, leaves
from fortap.capture.targets import Target
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.usage import EXCLUDED, Selection
from fortap.settings import Settings

_MOST_LISTED = 20_000  # for one variable; types that nest can spell out without end
_HOMES = {
    "module": "a variable of module",
    "saved": "saved in",
    "common": "COMMON, in",
    "host": "a variable of",
}


def _expanded(
    state: State,
    scope: Scope,
    symbol: Symbol,
    selection: Selection,
    name: str,
    around: tuple[object, ...],
    constant: bool,
) -> Iterator[tuple[str, Field | LeftOut, str]]:
    item = member(scope, symbol, state.types)
    constant &= not symbol.has("pointer")
    if constant and (selection is EXCLUDED or isinstance(item, LeftOut) or not item.derived):
        return
    if selection is EXCLUDED:
        yield name, LeftOut(name, "excluded"), ""
    elif isinstance(item, LeftOut) or not item.derived:
        yield name, item, ""
    elif (symbol, selection) in around:
        yield name, item, "and so on"
    else:
        for owner, component, inner in state.selected(scope, symbol, selection):
            inside = (*around, (symbol, selection))
            yield from _expanded(
                state, owner.scope, component, inner, f"{name}%{component.name}", inside, constant
            )


def _field(
    name: str, field: Field, tests: tuple[Test, ...], why: str, remark: str
) -> dict[str, Any]:
    shape = (
        "(..)" if field.rank is None else f"({','.join(':' * field.rank)})" if field.rank else ""
    )
    guards = [f"{test.inquiry}({test.reference})" for test in tests]
    extent = "that of the array passed" if isinstance(field.extent, ByOwner) else field.extent
    remarks = [
        *(f"if {guard}" for guard in guards),
        *filter(None, [extent and f"last extent {extent}", remark]),
    ]
    declared = f"{field.type}({field.declared})" if field.derived else field.type
    return {
        "name": name,
        "type": declared,
        "rank": field.rank,
        "guards": guards,
        "extent": extent or None,
        "summary": ", ".join([f"{declared} {shape}".strip(), *remarks]),
        "why": why,
    }


def _savepoint(savepoint: Savepoint, state: State) -> dict[str, Any]:
    direct = {
        leaf.name: (leaf, tests)
        for leaf, tests in leaves(savepoint.contents)
        if not getattr(leaf, "hidden", False)
    }
    fields = []
    left_out = {
        name: leaf.reason for name, (leaf, _) in direct.items() if isinstance(leaf, LeftOut)
    }
    for (symbol, scope, home), root in state.roots.items():
        own, tests = (
            direct.get(symbol.name, (None, ())) if home in ("argument", "host") else (None, ())
        )
        if home == "argument" and not isinstance(own, Field):
            continue
        shown = root.stored[2:] if root.stored.startswith("::") else root.name
        why = root.why if home == "argument" else f"{_HOMES[home]} {scope.name}, {root.why}"
        for name, item, remark in itertools.islice(
            _expanded(
                state,
                scope,
                symbol,
                root.selection,
                shown,
                (),
                isinstance(own, Field) and own.constant,
            ),
            _MOST_LISTED,
        ):
            if isinstance(item, LeftOut):
                left_out[name] = item.reason
            else:
                described = own if isinstance(own, Field) and name == shown else item
                place = state.usage.first_use(name.rpartition("%")[2]) if "%" in name else None
                fields.append(
                    _field(
                        name,
                        described,
                        tests,
                        f"{why}; the component is used at {place}" if place else why,
                        remark,
                    )
                )
    return {"name": savepoint.name, "fields": fields, "left_out": left_out | state.gaps}


def describe_stencil(stencil: Stencil, settings: Settings) -> dict[str, Any]:
    region, savepoints = stencil.region, []
    for savepoint in (region.start, region.end):
        found = list(leaves(savepoint.contents))
        fields = [
            _field(v.name, v, tests, v.reference, "")
            for v, tests in found
            if isinstance(v, Field) and not v.hidden
        ]
        left_out = {item.name: item.reason for item, _ in found if isinstance(item, LeftOut)}
        savepoints.append({"name": savepoint.name, "fields": fields, "left_out": left_out})
    return _region(region, settings) | {
        "notes": region.notes,
        "unseen": {},
        "callees": [],
        "savepoints": savepoints,
    }


def _region(region: Region, settings: Settings) -> dict[str, Any]:
    calls = settings.calls or ("the first that meets the condition" if region.when else "the first")
    return {
        "name": region.name,
        "file": region.where.path,
        "line": region.where.line,
        "calls": calls + (f", for each {region.grid.code}" if region.grid else ""),
        "when": region.when and region.when.code,
        "rank": region.rank and region.rank.code,
        "meta": {key: value.code for key, value in (*region.meta, *region.end_meta)},
    }


def describe(target: Target, settings: Settings) -> dict[str, Any]:
    routine, region, state, _ = target
    notes = list(region.notes)
    if state.usage.does_io:
        notes.append(
            f"open units and files cannot be captured; there is I/O at {state.usage.does_io}"
        )
    if region.communicates:
        notes.append("it calls MPI; handles of communicators and requests cannot be restored")
    if why_not := obstacle(routine, region):
        notes.append(f"it cannot be replayed: {why_not}")
    return _region(region, settings) | {
        "notes": notes,
        "unseen": {what: str(where) for what, where in state.usage.unseen.items()},
        "callees": [scope.name for scope in state.usage.routines[1:]],
        "savepoints": [_savepoint(region.start, state), _savepoint(region.end, state)],
    }
