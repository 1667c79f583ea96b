"""What the declarations say of an expression in a directive: its guards, type and bounds."""

import re
from dataclasses import replace
from functools import cached_property

from fortap.capture.frontends.expressions import guards_of
from fortap.capture.plan import Test, Value
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import Types
from fortap.source.intrinsics import INTRINSIC_FUNCTIONS
from fortap.source.spelling import NAME, flatten, split_commas, squeeze
from fortap.source.statements import mask

_PART = re.compile(rf"({NAME})(\(_*\))?(\(_*\))?(?:%|$)")
_VARIABLE = re.compile(rf"(?<![\w$%.'\"]){NAME}(?![\w$'\"]|=[^=]|\.(?![a-z]+\.))")
_DOT_WORDS = re.compile(r"\.[a-z]+\.")


def variables_in(code: str) -> list[str]:
    """The names that it starts a reference with."""
    return _VARIABLE.findall(_DOT_WORDS.sub("+", squeeze(mask(code)[0].lower())))


class Values:
    """For one routine or main program."""

    def __init__(self, scope: Scope, types: Types) -> None:
        self.scope, self._types = scope, types
        self._known: dict[str, tuple[Value, tuple[Test, ...]]] = {}

    @cached_property
    def _local_names(self) -> set[str]:
        """Those that ASSOCIATE, SELECT or BLOCK give a meaning somewhere."""
        start, names = self.scope.first_executable.index, set()
        for statement in self.scope.unit.statements:
            code = statement.code
            if statement.index > start and ("::" in code or code.startswith("use")):
                names.update(re.findall(NAME, code.rpartition("::")[2]))
            elif "=>" in code and re.search(r"\b(associate|select)", code):
                names.update(re.findall(rf"({NAME})\s*=>", code))
        return names

    def is_undeclared(self, name: str) -> bool:
        if name in self._local_names or name in INTRINSIC_FUNCTIONS:
            return False
        meaning = self.scope.lookup(name)
        return not meaning.symbol and not meaning.unseen

    def of(self, name: str, code: str) -> tuple[Value, tuple[Test, ...]]:
        if code not in self._known:
            self._known[code] = self._follow(code)
        value, tests = self._known[code]
        return replace(value, name=name), tests

    def _follow(self, code: str) -> tuple[Value, tuple[Test, ...]]:
        text = squeeze(code)
        flat = flatten(mask(text)[0].lower())
        value = Value("", code, "", None)
        if not re.fullmatch(f"(?:{_PART.pattern})+", flat):
            found = ((name, self._base(name)) for name in dict.fromkeys(variables_in(code)))
            return value, tuple(
                t
                for name, base in found
                if base
                for t in guards_of(base[0], name)
                if t.inquiry not in code.lower()
            )
        found_part, tests, rank = (
            self._base(flat[: len(re.split(r"[(%]", flat)[0])]),
            list[Test](),
            0,
        )
        for part in _PART.finditer(flat):
            reference = text[: part.end(1)]
            if part.start():
                found_part = self._component(*found_part, part[1]) if found_part else None
            symbol = found_part[0] if found_part else None
            subscripts = split_commas(text[part.start(2) + 1 : part.end(2) - 1]) if part[2] else []
            value = replace(value, is_component=True) if rank else value
            if symbol and not rank:
                tests += guards_of(symbol, reference)
            if (not symbol or symbol.bounds) and (lower := _lower_bounds(reference, subscripts)):
                value, rank = replace(value, lower=lower), len(lower)
            elif symbol and symbol.bounds and not subscripts:
                whole = tuple((reference, d) for d in range(1, len(symbol.bounds) + 1))
                is_last = part.end() == len(flat)
                value, rank = (
                    replace(value, is_whole=is_last, lower=() if is_last else whole),
                    len(symbol.bounds),
                )
        declared = found_part[1].type_of(found_part[0]) if found_part else None
        if found_part and declared and not found_part[0].has("procedure"):
            value = replace(
                value,
                type=declared.category,
                rank=None if found_part[0].is_assumed_rank else rank,
                declared=declared.name,
            )
        return value, tuple(tests)

    def _base(self, name: str) -> tuple[Symbol, Scope] | None:
        symbol, home, _, _ = self.scope.lookup(name)
        return (symbol, home) if symbol and home and name not in self._local_names else None

    def _component(self, symbol: Symbol, home: Scope, name: str) -> tuple[Symbol, Scope] | None:
        derived = self._types.of(home, home.type_of(symbol))
        owners = (each for each in derived.lineage if name in each.components) if derived else ()
        return next(((owner.components[name], owner.scope) for owner in owners), None)


def _lower_bounds(array: str, subscripts: list[str]) -> tuple[str | tuple[str, int], ...]:
    """A section keeps the indices that its elements have in the array, unless it has a stride."""
    lower: list[str | tuple[str, int]] = []
    for dimension, subscript in enumerate(subscripts, 1):
        first, *rest = flatten(subscript).split(":")
        if rest:
            lower.append("1" if len(rest) > 1 else subscript[: len(first)] or (array, dimension))
    return tuple(lower)
