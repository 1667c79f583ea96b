"""What a designator stands for, at one statement of a routine."""

import re
from typing import NamedTuple

from fortap.model.references import PART, TYPE_GUARD, Facts, Reader
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType
from fortap.source.spelling import flatten, groups, is_assignment, squeeze
from fortap.source.statements import Statement

_CONSTRUCT = re.compile(r"(?:\w+:)?(?:associate\(|select|block$)|end(?:associate|select|block)")


class Part(NamedTuple):
    """Of a designator such as `grid%tiles(i)%u`."""

    name: str
    brackets: str
    symbol: Symbol | None  # None: an associate name, or of a type that is not in the sources
    scope: Scope | None  # that declares it
    derived: DerivedType | None


class Cursor(Reader):
    """Give it every statement of the scope in turn."""

    def move_to(self, position: int, statement: Statement) -> None:
        self.position, self.statement = position, statement
        flat = flatten(code := squeeze(statement.code))
        if (_CONSTRUCT.match(flat) or TYPE_GUARD.match(code)) and not is_assignment(flat):
            self.read(code)

    def add_finalizers(self, scope: Scope) -> None:
        """They are nothing to a designator."""

    @property
    def associate_names(self) -> set[str]:
        return {name for each in self.constructs if isinstance(each, dict) for name in each}

    def parts(self, code: str) -> list[Part]:
        """Empty if it is not a designator."""
        matches = list(PART.finditer(flat := flatten(code)))
        if not matches or "%".join(match[0] for match in matches) != flat:
            return []
        spelled = [(match[1], code[match.start(2) : match.end(2)]) for match in matches]
        found = self.start(*spelled[0], is_call=False)
        is_declared = found and spelled[0][0] not in self.associate_names
        result = [
            Part(*spelled[0], found.symbol, found.scope, found.type)
            if found and is_declared
            else Part(*spelled[0], None, None, found.type if found else None)
        ]
        for name, brackets in spelled[1:]:
            before, found = found, found and self.step(found, name)
            owner = (
                found.steps[-1].owner if found and before and found.steps != before.steps else None
            )
            symbol = owner.components[name] if owner else None
            derived = found.type if found else None
            result.append(Part(name, brackets, symbol, owner.scope if owner else None, derived))
        return result

    def _fresh_facts(self) -> Facts:
        self.facts = Facts()
        self.chains.clear()
        return self.facts

    def may_allocate(self, code: str) -> bool:
        """For what follows CALL: whether a callee can give an argument other storage."""
        facts = self._fresh_facts()
        self.chain(code, "escape", is_call=True)
        dummies = (
            s for callee in facts.calls for s in callee.interface.declarations.symbols.values()
        )
        return bool(facts.unseen) or any(
            s.has("dummy") and s.has("allocatable", "pointer") and not s.has("intent(in)")
            for s in dummies
        )

    def calls_functions(self, code: str) -> bool:
        """Other than intrinsic ones."""
        facts = self._fresh_facts()
        self.expression(code, "read")
        return bool(facts.calls or facts.unseen)

    def subscript_facts(self, parts: list[Part]) -> Facts:
        facts = self._fresh_facts()
        for group in (group for part in parts for group in groups(part.brackets)):
            self.arguments(group, "read")
        return facts
