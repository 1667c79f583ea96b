"""What a routine and its callees may assign, by the names of variables and components.

An assignment to a dummy or through a pointer counts for everything that it may stand for. The
order of statements is ignored, and all components of one name count as one.
"""

import functools
from collections import defaultdict
from typing import Literal

from fortap.model.references import Designator
from fortap.model.symbols import Symbol
from fortap.model.usage import Usage

# A variable or a component's name, and whether its data or only its association changes.
_Change = tuple[Symbol | str | None, Literal["data", "association"]]


def _key(found: Designator) -> Symbol | str | None:
    return found.steps[-1].name if found.steps else found.symbol


@functools.lru_cache(maxsize=1)
def _changes(usage: Usage) -> set[_Change]:
    pending: list[_Change] = []
    implies: dict[_Change, list[_Change]] = defaultdict(list)
    for scope in usage.routines:
        symbols = scope.interface.declarations.symbols.values()
        for symbol in symbols:
            if symbol.has("intent(out)") and symbol.has("pointer"):
                pending.append((symbol, "association"))
            elif symbol.has("intent(out)", "result"):  # a pointer result may be assigned through
                pending.append((symbol, "data"))
    for facts in usage.all_facts:
        pending += [(_key(found), "data") for found, use in facts.uses if use == "whole"]
        for found in facts.allocated:
            pending += [(_key(found), "data"), (_key(found), "association")]
        for pointer, target in facts.pointed:
            pending.append((_key(pointer), "association"))
            implies[_key(pointer), "data"] += [(_key(target), "data")] if target else []
        for dummy, actual in facts.associated:
            if not dummy.has("value"):
                implies[dummy, "data"].append((_key(actual), "data"))
            if dummy.has("pointer"):
                implies[dummy, "association"].append((_key(actual), "association"))
            if dummy.has("pointer") and not dummy.has("intent(in)"):
                implies[_key(actual), "data"].append((dummy, "data"))
    reached: set[_Change] = set()
    for change in pending:
        if change not in reached and change[0]:
            reached.add(change)
            pending += implies.get(change, ())
    return reached


def moved_pointers(usage: Usage) -> set[str]:
    """The names of all that may get another target, or other storage."""
    keys = {key for key, kind in _changes(usage) if kind == "association"}
    for facts in usage.all_facts:
        replaced = [*facts.allocated, *(found for found, use in facts.uses if use == "whole")]
        for derived in {found.type for found in replaced if found.type}:
            for each in derived.family(polymorphic=True):
                keys |= {s.name for s in each.nested_components(through_pointers=False)}
    return {key if isinstance(key, str) else key.name for key in keys if key}


def written_names(usage: Usage) -> list[str]:
    """Of data that outlives the call. Each covers what is inside it, and `*` covers everything."""
    if not all(facts.is_complete for facts in usage.all_facts):
        return ["*"]
    changed = {key for key, _ in _changes(usage)}
    names = {key for key in changed if isinstance(key, str)}
    own = usage.target.interface.declarations.symbols.values()
    names |= {s.name for s in own if s.has("dummy", "result") and s in changed}
    variables = [variable for variable, _ in usage.variables()]
    passed = {symbol for facts in usage.all_facts for symbol in facts.passed}
    # Storage has other names in another view of a COMMON block, and under EQUIVALENCE.
    views: dict[str, set[tuple[object, ...]]] = defaultdict(set)
    touched: set[str] = set()
    for symbol, scope, _ in variables:
        declared = scope.declarations
        sharing = {name for each in declared.equivalences if symbol.name in each for name in each}
        names |= {symbol.name, *sharing} if symbol in changed else set()
        for block, members in declared.commons.items():
            if not sharing.union([symbol.name]).isdisjoint(members):
                symbols = [declared.symbols[name] for name in members]
                views[block].add(tuple((s.name, s.bounds, s.type) for s in symbols))
                if symbol in changed:
                    touched.add(block)
                    views[block] |= {()} if sharing or symbol in passed else set()
    is_blind = any("has no source" in what and not what.startswith("mpi_") for what in usage.unseen)
    is_indirect = any(what.startswith("the procedure that") for what in usage.unseen)
    for symbol, scope, home in variables:
        blocks = touched.intersection(scope.declarations.commons)
        is_overlaid = any(len(views[block]) > 1 for block in blocks)
        if is_indirect or (home == "common" and (is_blind or is_overlaid)):
            names.add(symbol.name)
    return sorted(names)
