"""What a routine and all its callees refer to, as a selection inside each variable.

A variable that the code names is followed exactly, component by component. Once it is passed
on or pointed at, it takes every component of its type that any other name is used with. That
needs no flow analysis.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fortap.errors import FortapError, Location
from fortap.model.references import Designator, Facts, Use, facts_of
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType, Types

Home = Literal["argument", "host", "module", "common", "saved"]


@dataclass(eq=False)
class Selection:
    """Which components are wanted. Selections may form cycles, as types do."""

    members: dict[str, "Selection"] = field(default_factory=dict)
    others: "Selection | None" = None  # for every component that is not listed


EVERYTHING = Selection()
EVERYTHING.others = EVERYTHING
EXCLUDED = Selection()


class Variable(NamedTuple):
    symbol: Symbol
    scope: Scope
    home: Home


@dataclass(eq=False)
class _Path:
    children: dict[str, "_Path"] = field(default_factory=dict)
    escaped: bool = False
    whole: bool = False
    may_change: bool = False
    why: Location | None = None


class Analysis:
    """Shared by all the routines that are captured in one program."""

    def __init__(self, types: Types) -> None:
        self.types = types
        self._lasting: dict[Symbol, bool] = {}
        self._facts: dict[Scope, Facts] = {}

    def may_last(self, found: Designator) -> bool:
        """False for the many plain locals and dummies."""
        symbol, scope = found.symbol, found.scope
        if not symbol or not scope:
            return False
        if symbol not in self._lasting:
            in_common = scope.declarations.is_in_common(symbol.name)
            self._lasting[symbol] = scope.unit.is_module or in_common or is_saved(symbol, scope)
        return self._lasting[symbol]

    def facts(self, scope: Scope) -> Facts:
        if scope not in self._facts:
            try:
                self._facts[scope] = facts_of(scope, self.types)
            except FortapError as error:
                where = error.where or scope.source.location(scope.unit.first)
                self._facts[scope] = Facts(
                    unseen={f"{scope.name}: {error.cause}": where}, is_complete=False
                )
        return self._facts[scope]


class Usage:
    def __init__(
        self, analysis: Analysis, target: Scope, expressions: tuple[str, ...] = ()
    ) -> None:
        self.analysis, self.types, self.target = analysis, analysis.types, target
        self.routines = [target]
        reached = {target}
        all_facts = [facts_of(target, self.types, expressions)] if expressions else []
        for scope in self.routines:
            all_facts.append(facts := analysis.facts(scope))
            self.routines += [callee for callee in facts.calls if callee not in reached]
            reached.update(facts.calls)
        self.unseen = {what: where for f in reversed(all_facts) for what, where in f.unseen.items()}
        self.does_io = next((facts.does_io for facts in all_facts if facts.does_io), None)
        self.selected_types = list(dict.fromkeys(t for f in all_facts for t in f.selected_types))
        self.constants = [scope for facts in all_facts for scope in facts.constants_from]
        self.sources = list(dict.fromkeys(s.source for s in (*self.routines, *self.constants)))
        self._first_uses: dict[str, Location] = {}
        self._recursive = any(target in facts.calls for facts in all_facts)
        self._paths: dict[Variable, _Path] = {}
        self._by_type: dict[tuple[DerivedType | None, str], bool] = {}  # whether used whole
        self._whole_types: set[DerivedType] = set()
        self._selections: dict[tuple[object, ...], Selection] = {}
        for symbol in target.interface.declarations.symbols.values():
            if symbol.has("result") and (derived := self.types.of(target.interface, symbol.type)):
                self._whole_types.add(derived)  # a result is captured whole, so its source must be
        near = (target, target.interface, target.host)
        owners = [*([target] if expressions else []), *self.routines]
        for scope, facts in zip(owners, all_facts, strict=True):
            for (found, use), statement in facts.uses.items():
                if found.steps or found.type or analysis.may_last(found) or found.scope in near:
                    self._add(found, use, facts, scope.source.location(statement))
        self._add_aimed_at(all_facts)
        self.all_facts = all_facts

    def _add_aimed_at(self, all_facts: list[Facts]) -> None:
        """A pointer in what is taken whole brings all of its new target into the last savepoint.
        So the first needs all of that too."""
        if not (aimed := {derived for facts in all_facts for derived in facts.aimed}):
            return
        uses = (key for facts in all_facts for key in facts.uses)
        whole = {found.type for found, use in uses if found.type and use in ("read", "whole")}
        pending = list(within := whole | self._whole_types)
        for derived in pending:
            inner = {
                self.types.of(owner.scope, component.type)
                for owner in derived.family(True)
                for component in owner.components.values()
            }
            new = {each for each in inner if each} - within
            within |= new
            pending += new
        self._whole_types |= aimed & within

    def home_of(self, symbol: Symbol, scope: Scope) -> Home | None:
        """None for what lives only during the call."""
        if scope.unit.is_module:
            return "module"
        if symbol.has("dummy", "result") and scope in (self.target, self.target.interface):
            return "argument"
        if scope is self.target.host:
            return "host"
        if scope.declarations.is_in_common(symbol.name):
            return "common"
        return "saved" if is_saved(symbol, scope) else None

    def _add(self, found: Designator, use: Use, facts: Facts, where: Location) -> None:
        symbol, scope = found.symbol, found.scope
        home = self.home_of(symbol, scope) if symbol and scope else None
        for step in found.steps:
            self._first_uses.setdefault(step.name, where)
        whole = use in ("read", "whole") or not (found.type or found.opaque)
        if symbol and scope and home:
            sharing = next((s for s in scope.declarations.equivalences if symbol.name in s), set())
            if home == "common" and symbol in facts.passed:  # a callee may run on past its end
                blocks = (b for b in scope.declarations.commons.values() if symbol.name in b)
                sharing = sharing.union(
                    *(block[block.index(symbol.name) + 1 :] for block in blocks)
                )
            for other in sorted(sharing):
                path = self._path(Variable(scope.declarations.symbols[other], scope, home), where)
                path.whole = path.may_change = True
            path = self._path(Variable(symbol, scope, home), where)
            path.may_change |= use != "read"
            for step in found.steps:
                path = path.children.setdefault(step.name, _Path())
            path.whole |= whole
            path.escaped |= use == "escape"
        is_alias = not home or found.through_pointer or (home == "argument" and self._recursive)
        if is_alias or home == "host":
            for at, step in enumerate(found.steps, 1):
                is_whole = (whole or not step.owner) and at == len(found.steps)
                self._by_type[step] = self._by_type.get(step, False) or is_whole
            if (
                whole
                and found.type
                and not found.steps
                and symbol
                and symbol.has("dummy", "pointer")
            ):
                self._whole_types.add(found.type)

    def _path(self, variable: Variable, where: Location) -> _Path:
        if variable not in self._paths:
            self._paths[variable] = _Path(why=where)
        return self._paths[variable]

    def variables(self) -> Iterator[tuple[Variable, Location | None]]:
        """Those that outlive the call, and where each is first used."""
        for variable, path in self._paths.items():
            # A local that keeps its initial value is a constant: an edit to it must show.
            is_constant = variable.home == "saved" and not path.may_change
            if variable.home != "argument" and not (
                is_constant and not variable.symbol.has("pointer")
            ):
                yield variable, path.why

    def first_use(self, component: str) -> Location | None:
        return self._first_uses.get(component)

    def selection(self, variable: Variable) -> Selection:
        path = self._paths.get(variable) or _Path()
        return self._select(variable.symbol, variable.scope, path, escaped=False)

    def _select(self, symbol: Symbol, scope: Scope, path: _Path | None, escaped: bool) -> Selection:
        declared = scope.type_of(symbol)
        derived = self.types.of(scope, declared)
        if not declared or not derived or (path and path.whole):
            return EVERYTHING
        escaped |= bool(path and path.escaped)
        family = derived.family(declared.category == "class")
        if escaped and not self._whole_types.isdisjoint(family):
            return EVERYTHING
        key = (path, derived, declared.category, escaped)
        if key not in self._selections:
            selection = self._selections[key] = Selection()
            for owner in family:
                for name, component in owner.components.items():
                    inner = path.children.get(name) if path else None
                    uses = [self._by_type.get((each, name)) for each in (owner, None)]
                    if escaped and any(uses):
                        selection.members[name] = EVERYTHING
                    elif inner or (escaped and uses != [None, None]):
                        clash = name in selection.members  # two extensions have one of that name
                        chosen = self._select(component, owner.scope, inner, escaped)
                        selection.members[name] = EVERYTHING if clash else chosen
        return self._selections[key]


def is_saved(symbol: Symbol, scope: Scope) -> bool:
    """For a local variable."""
    if symbol.has("dummy", "result", "parameter", "namelist", "type", "pointee"):
        return False
    if symbol.has("save"):
        return True
    if "save" not in scope.declarations.defaults and not scope.source.flags.saves_locals:
        return False
    return not scope.is_automatic(symbol)
