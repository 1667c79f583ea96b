"""All the variables that a scope can name."""

import functools

from fortap.model.scope import INTRINSIC_MODULES, Scope
from fortap.model.symbols import Symbol
from fortap.model.variables import is_variable

_Meanings = dict[str, set[tuple[Symbol, Scope]]]


def _declared_or_used(scope: Scope) -> _Meanings:
    found: _Meanings = {}
    uses = scope.declarations.uses
    for use in uses:
        is_own = use.intrinsic or use.module in INTRINSIC_MODULES
        module = None if is_own else scope.modules.module(use.module)
        if module is None:
            continue
        offered = _exported(module)
        renamed = {r for u in uses if u.module == use.module for n, r in u.names.items() if n != r}
        names = {} if use.only else {name: name for name in offered if name not in renamed}
        for local, remote in (names | use.names).items():
            found.setdefault(local, set()).update(offered.get(remote, ()))
    for name, symbol in (scope.interface.declarations.symbols | scope.declarations.symbols).items():
        if symbol.type or symbol.bounds or symbol.attributes - {"public", "private"}:
            found[name] = found.get(name, set()) or {(symbol, scope)}
    return found


_in_progress: set[Scope] = set()


@functools.lru_cache(maxsize=4096)
def _exported(module: Scope) -> _Meanings:
    if module in _in_progress:  # modules that use each other
        return {}
    _in_progress.add(module)
    try:
        return {n: each for n, each in _declared_or_used(module).items() if module.exports(n)}
    finally:
        _in_progress.remove(module)


def visible_variables(scope: Scope) -> dict[str, tuple[Symbol, Scope]]:
    """Each with the scope that declares it. A name that two modules give is of no use."""
    meanings: _Meanings = {}
    current: Scope | None = scope
    while current:
        meanings = _declared_or_used(current) | meanings
        current = current.host
    single = ((name, next(iter(each))) for name, each in meanings.items() if len(each) == 1)
    return {name: found for name, found in sorted(single) if is_variable(found[0])}
