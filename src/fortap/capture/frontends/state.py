"""All that a routine needs besides the bare arguments: components, and variables that last."""

import fnmatch
import functools
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from fortap.capture.frontends.members import member
from fortap.capture.frontends.parallelism import directives_in
from fortap.capture.plan import Field, LeftOut, Owner, Root
from fortap.errors import FortapError
from fortap.model.routine import Routine, steps
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType
from fortap.model.usage import EVERYTHING, EXCLUDED, Selection, Usage, Variable
from fortap.model.variables import shared_variables
from fortap.settings import Settings


class State:
    def __init__(self, routine: Routine, usage: Usage, settings: Settings) -> None:
        self.routine, self.usage, self.types = routine, usage, usage.types
        self.unreachable: dict[str, str] = {}  # variables that no generated code can name
        self.left_out: dict[str, str] = {}  # variables and components that cannot be captured
        self._pointers: set[str] = set()
        self.matched: set[str] = set()  # of the --include and --exclude patterns
        self.why = {
            Variable(symbol, routine.scope.interface, "argument"): "an argument"
            for symbol in routine.arguments
            if symbol.name != "*" and not routine.is_procedure(symbol)
        }
        self.why |= {v: f"used at {where}" for v, where in usage.variables() if self._can_reach(v)}
        self.selections = {
            variable: EVERYTHING
            if settings.all_components or variable.symbol.has("result")
            else usage.selection(variable)
            for variable in self.why
        }
        for pattern in settings.include:
            self._add_included_variables(pattern.split("%")[0])
        for patterns, choice in [(settings.include, EVERYTHING), (settings.exclude, EXCLUDED)]:
            for pattern in patterns:
                self._apply(pattern, choice)

    def _can_reach(self, variable: Variable) -> bool:
        symbol, scope, home = variable
        reason = ""
        if scope.unit.kind == "block":
            reason = "it is saved inside a BLOCK"
        elif home == "host" and self.routine.scope.resolve(symbol.name).symbol is not symbol:
            reason = f"a name of {self.routine.header.name} hides it"
        elif home == "host" and (symbol.is_assumed_size or symbol.is_assumed_rank):
            reason = "the host's array has no known size"
        elif home == "saved":
            reason = why_not_editable(scope)
        if reason:
            self.unreachable[_qualified(variable)] = reason
        return not reason

    def _add_included_variables(self, pattern: str) -> None:
        module, _, name = pattern.rpartition("::")
        scope = (
            self.types.program.module(module) if module else self.routine.scope.lookup(name).scope
        )
        if scope and scope.unit.is_module:
            for symbol in shared_variables(scope):
                variable = Variable(symbol, scope, "module")
                if fnmatch.fnmatchcase(symbol.name, name) and variable not in self.why:
                    self.why[variable], self.selections[variable] = "--include", Selection()

    def _apply(self, pattern: str, choice: Selection) -> None:
        first, *rest = pattern.split("%")
        for variable, selection in self.selections.items():
            if fnmatch.filter([variable.symbol.name, _qualified(variable)], first):
                changed = self._changed(variable.scope, variable.symbol, selection, rest, choice)
                if changed:
                    self.selections[variable] = changed
                    self.matched.add(pattern)

    def _changed(
        self, scope: Scope, symbol: Symbol, old: Selection, path: list[str], choice: Selection
    ) -> Selection | None:
        """A copy of `old` with `choice` at the end of the path; None if there is no such path."""
        if not path:
            return choice
        new, found = Selection(dict(old.members), old.others), False
        for owner in self.family(scope, symbol):
            for name in fnmatch.filter(owner.components, path[0]):
                inner = old.members.get(name, old.others)
                changed = self._changed(
                    owner.scope, owner.components[name], inner or Selection(), path[1:], choice
                )
                found |= changed is not None
                if changed and (inner or choice is not EXCLUDED):
                    new.members[name] = changed
        return (old if old is EXCLUDED else new) if found else None

    def family(self, scope: Scope, symbol: Symbol) -> list[DerivedType]:
        declared = scope.type_of(symbol)
        if isinstance(member(scope, symbol, self.types), LeftOut) or not declared:
            return []
        if str(declared) == "class(*)":
            return [each for guessed in self.usage.selected_types for each in guessed.family(True)]
        derived = self.types.of(scope, declared)
        return derived.family(declared.category == "class") if derived else []

    def selected(
        self, scope: Scope, symbol: Symbol, selection: Selection
    ) -> Iterator[tuple[DerivedType, Symbol, Selection]]:
        for owner in self.family(scope, symbol) if selection is not EXCLUDED else ():
            for name, component in owner.components.items():
                if inner := selection.members.get(name, selection.others):
                    yield owner, component, inner

    def leads_to_pointers(self, argument: Symbol) -> bool:
        """INTENT(IN) does not protect their targets."""
        variable = Variable(argument, self.routine.scope.interface, "argument")
        pending, seen = [(variable.scope, argument, self.selections[variable])], set()
        for scope, symbol, selection in pending:
            for owner, component, inner in self.selected(scope, symbol, selection):
                if component.has("pointer") and not component.has("procedure"):
                    return True
                if (component, inner) not in seen:
                    seen.add((component, inner))
                    pending.append((owner.scope, component, inner))
        return False

    @cached_property
    def _types(self) -> dict[DerivedType, bool]:
        """Each type that the walk can meet, and whether a declaration names it."""
        found: dict[DerivedType, bool] = {}
        pending = [(v.scope, v.symbol, s, True) for v, s in self.selections.items()]
        seen = set()
        for scope, symbol, selection, certain in pending:
            item = member(scope, symbol, self.types)
            if isinstance(item, Field) and item.role == "pointer":
                self._pointers.add(symbol.name)
            if (
                isinstance(item, LeftOut)
                and not symbol.has("dummy", "result")
                and selection is not EXCLUDED
            ):
                self.left_out[f"{scope.name}::{symbol.name}"] = item.reason
            declared = self.types.of(scope, scope.type_of(symbol))
            for each in self.family(scope, symbol):
                found[each] = found.get(each, False) or (
                    certain and bool(declared and each in declared.lineage)
                )
            for owner, component, inner in self.selected(scope, symbol, selection):
                if (component, inner) not in seen:
                    seen.add((component, inner))
                    pending.append((owner.scope, component, inner, certain and found[owner]))
        return found

    @property
    def pointers(self) -> set[str]:
        """The names of the variables and components among it that are pointers to data."""
        self._types  # noqa: B018 (it meets them all)
        return self._pointers

    @cached_property
    def roots(self) -> dict[Variable, Root]:
        """A stored name starts with `::` if its short form would be ambiguous."""
        views: dict[tuple[str, object], Variable] = {}
        selections = dict(self.selections)
        for variable in self.selections:  # shared by alike views of COMMON, and by rival routines
            place = _place_in_common(variable) if variable.home == "common" else variable.home
            first = views.setdefault((_qualified(variable), place), variable)
            if first is not variable:
                selections[first] = (
                    selections[first]
                    if selections.pop(variable) is selections[first]
                    else EVERYTHING
                )
        short = Counter(variable.symbol.name for variable in selections)
        full = Counter(map(_qualified, selections))
        roots = {}
        for variable, selection in selections.items():
            stored = _qualified(variable)
            if full[stored] > 1:
                stored = f"{variable.scope.name}::{variable.symbol.name}"
            if short[variable.symbol.name] > 1 and variable.home != "argument":
                stored = f"::{stored}"
            roots[variable] = Root(variable.symbol.name, stored, selection, self.why[variable])
        return roots

    @property
    def host_variables(self) -> list[Variable]:
        return [variable for variable in self.roots if variable.home == "host"]

    @property
    def in_sight(self) -> tuple[Root, ...]:
        return tuple(root for v, root in self.roots.items() if v.home in ("argument", "host"))

    @cached_property
    def owners(self) -> tuple[Owner, ...]:
        roots: dict[tuple[str, Scope], list[Root]] = {}
        namesakes: dict[str, Scope] = {}  # rival routines, of which a program has one
        certain = {each.scope for each, is_named in self._types.items() if is_named}
        for each in self._types:
            roots.setdefault(("state", each.scope), [])
        for (_, scope, home), root in self.roots.items():
            if home not in ("argument", "host") and root.selection is not EXCLUDED:
                key = (
                    "saved" if home == "saved" else "state",
                    namesakes.setdefault(scope.name, scope),
                )
                roots.setdefault(key, []).append(root)
        return tuple(
            Owner(
                kind,
                scope.name,
                scope.source.path,
                scope.outermost.unit.key,
                tuple(found),
                kind == "state" and scope in certain,
            )
            for (kind, scope), found in roots.items()
        )

    @cached_property
    def gaps(self) -> dict[str, str]:
        """State that is missing in whole or in part, which no savepoint can name."""
        gaps = dict(self.unreachable)
        routines = self.usage.routines if self.routine.source.flags.openmp else []
        is_parallel = any(
            d.text.startswith("$omp parallel") for s in routines for d in directives_in(s)
        )
        for variable in self.roots:
            symbol, scope, home = variable
            if home == "common" and symbol.bounds[-1:] == ("1",):
                gaps[_qualified(variable)] = "all past its declared size, if 1 stands for any"
            if is_parallel and home != "argument":
                names = {symbol.name, f"/{_place_in_common(variable)[0]}/"}
                texts = (directive.text for directive in directives_in(scope))
                marked = (t for t in texts if t.startswith("$omp threadprivate"))
                if any(names.intersection(re.split("[(,)]", t.replace(" ", ""))) for t in marked):
                    gaps[_qualified(variable)] = "the other threads' threadprivate copies"
        return gaps


@functools.cache
def why_not_editable(scope: Scope) -> str:
    try:
        steps(scope)
    except FortapError as error:
        return f"{error.where}: {error.cause}"
    return "its routine runs on an accelerator" if Routine(scope).device_kind else ""


def _place_in_common(variable: Variable) -> tuple[str, tuple[str, ...]]:
    for block, names in variable.scope.declarations.commons.items():
        if variable.symbol.name in names:
            symbols = variable.scope.declarations.symbols
            before = names[: names.index(variable.symbol.name) + 1]
            return block, tuple(
                f"{n}{symbols[n].bounds}{variable.scope.type_of(symbols[n])}" for n in before
            )
    return "", (variable.scope.name,)  # it is only equivalenced to a member


def _qualified(variable: Variable) -> str:
    symbol, scope, home = variable
    if home == "argument":
        return symbol.name
    owner = f"/{_place_in_common(variable)[0]}/" if home == "common" else scope.name
    return f"{owner}::{symbol.name}"
