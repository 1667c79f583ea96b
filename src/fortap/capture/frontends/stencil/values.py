"""What the declarations say of an expression in a directive: its guards, type and bounds."""

import functools
import re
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
_DESIGNATOR = re.compile(f"(?:{_PART.pattern})+")
_LEADING = re.compile(rf"{NAME}(?:(?:\(_*\))?%{NAME})*")
_LITERAL = re.compile(
    r"(?P<character>['\"])_*['\"]$|[-+]?(?:(?P<real>\d*\.\d|\d+[.ed])\d*(?:[ed]?[-+]?\d+)?(?:_\w+)?$)"
)
_VARIABLE = re.compile(rf"(?<![\w$%.'\"]){NAME}(?![\w$'\"]|=[^=]|\.(?![a-z]+\.))")
_DOT_WORDS = re.compile(r"\.[a-z]+\.")


@functools.lru_cache(maxsize=1 << 12)
def variables_in(code: str) -> list[str]:
    """The names that it starts a reference with."""
    return _VARIABLE.findall(_DOT_WORDS.sub("+", squeeze(mask(code)[0].lower())))


class Values:
    """For one routine or main program."""

    def __init__(self, scope: Scope, types: Types) -> None:
        self.scope, self._types = scope, types
        self._known: dict[tuple[str, str], tuple[Value, tuple[Test, ...]]] = {}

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
        if (name, code) not in self._known:
            self._known[name, code] = self._follow(name, code)
        return self._known[name, code]

    def _follow(self, key: str, code: str) -> tuple[Value, tuple[Test, ...]]:
        text = squeeze(code)
        flat = flatten(mask(text)[0].lower())
        if not _DESIGNATOR.fullmatch(flat):
            kind = literal.lastgroup if (literal := _LITERAL.match(flat)) else ""
            return Value(key, code, kind or "", None), self._guards_in(code)
        found, tests = self._base(re.split(r"[(%]", flat)[0]), list[Test]()
        lower: tuple[str | tuple[str, int], ...] = ()
        is_component = is_whole = False
        for part in _PART.finditer(flat):
            reference, is_component = text[: part.end(1)], bool(lower)
            if part.start():
                found = self._component(*found, part[1]) if found else None
            symbol = found[0] if found else None
            tests += guards_of(symbol, reference) if symbol and not lower else ()
            if part[2] and (not symbol or symbol.bounds):
                lower = _lower_bounds(reference, text[part.start(2) + 1 : part.end(2) - 1]) or lower
            elif symbol and symbol.bounds:
                lower = tuple((reference, d) for d in range(1, len(symbol.bounds) + 1))
                is_whole = part.end() == len(flat)
        declared = found[1].type_of(found[0]) if found and not found[0].has("procedure") else None
        rank = len(lower) if found and declared and not found[0].is_assumed_rank else None
        kind, lower = declared.category if declared else "", () if is_whole else lower
        value = Value(
            key, code, kind, rank, is_component=is_component, is_whole=is_whole, lower=lower
        )
        return value, tuple(tests)

    def _guards_in(self, code: str) -> tuple[Test, ...]:
        """An expression that makes an inquiry itself is trusted."""
        text, tests = _DOT_WORDS.sub("+", squeeze(mask(code)[0].lower())), list[Test]()
        for start in _VARIABLE.finditer(text):
            rest = text[start.start() :]
            if self._base(start[0]) and (parts := _LEADING.match(flatten(rest))):
                tests += self.of("", rest[: parts.end()])[1]
        return tuple(test for test in dict.fromkeys(tests) if test.inquiry not in code.lower())

    def _base(self, name: str) -> tuple[Symbol, Scope] | None:
        symbol, home, _, _ = self.scope.lookup(name)
        return (symbol, home) if symbol and home and name not in self._local_names else None

    def _component(self, symbol: Symbol, home: Scope, name: str) -> tuple[Symbol, Scope] | None:
        derived = self._types.of(home, home.type_of(symbol))
        owners = (each for each in derived.lineage if name in each.components) if derived else ()
        return next(((owner.components[name], owner.scope) for owner in owners), None)


def _lower_bounds(array: str, subscripts: str) -> tuple[str | tuple[str, int], ...]:
    """A section keeps the indices that its elements have in the array, unless it has a stride."""
    lower: list[str | tuple[str, int]] = []
    for dimension, subscript in enumerate(split_commas(subscripts), 1):
        first, *rest = flatten(subscript).split(":")
        if rest:
            lower.append("1" if len(rest) > 1 else subscript[: len(first)] or (array, dimension))
    return tuple(lower)
