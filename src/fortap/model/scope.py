"""Scopes, and what a name means in one: declared there, used from a module, or the host's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from fortap.errors import FortapError
from fortap.model.declarations import SPECIFICATION_KINDS, Declarations, type_spec
from fortap.model.expressions import names_under
from fortap.model.symbols import Symbol, TypeSpec, Use
from fortap.source.directives import directives
from fortap.source.file import SourceFile
from fortap.source.outline import SYNTAX_REMEDY, Header, Unit
from fortap.source.spelling import NAME, squeeze
from fortap.source.statements import Statement
from fortap.source.syntax import Syntax, parse_statement

INTRINSIC_MODULES = frozenset(
    {"iso_c_binding", "iso_fortran_env", "ieee_arithmetic", "ieee_exceptions", "ieee_features"}
    | {"omp_lib", "omp_lib_kinds", "openacc"}
)
MISSING_MODULE_REMEDY = "Add the file or directory that defines it to the sources."
_ALSO_AMONG_CODE = ("data_statement", "format_statement", "entry_statement")
_STATEMENT_FUNCTION = re.compile(rf"({NAME})\((?:{NAME}(?:,{NAME})*)?\)=(?!>)")


class Modules(Protocol):
    def module(self, key: str) -> "Scope | None": ...

    def scope(self, source: SourceFile, unit: Unit) -> "Scope": ...


class Meaning(NamedTuple):
    """What a lookup found. With no symbol, `unseen` is where the name may still come from."""

    symbol: Symbol | None = None
    scope: "Scope | None" = None
    unseen: FortapError | None = None
    named: bool = False  # a USE lists it, so it does come from the unseen module


@dataclass(eq=False)
class Scope:
    source: SourceFile
    unit: Unit
    modules: Modules
    _unreadable: list[Statement] = field(default_factory=list)
    _exported: dict[str, Meaning] = field(default_factory=dict)
    _meanings: dict[str, Meaning] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Unique in a program."""
        return self.unit.key if self.unit.is_module else self.unit.qualified(self.unit.name)

    @property
    def outermost(self) -> "Scope":
        unit = self.unit
        while unit.parent:
            unit = unit.parent
        return self.modules.scope(self.source, unit)

    @property
    def module(self) -> "Scope | None":
        """The module or submodule that it is, or stands in."""
        return self.outermost if self.outermost.unit.is_module else None

    @cached_property
    def contained(self) -> dict[str, Unit]:
        """Its routines, under each of their names."""
        return {header.name: child for child in self.unit.children for header in child.headers}

    def syntax(self, statement: Statement) -> Syntax | None:
        return parse_statement(statement.code, self.source.fixed)

    def is_prose(self, statement: Statement) -> bool:
        """Without OpenMP, a comment may start with `!$` and say anything."""
        return statement.conditional and not self.source.flags.openmp and not self.syntax(statement)

    def parse_error(self, statement: Statement) -> FortapError:
        if squeeze(statement.code).startswith(("include'", 'include"')):
            remedy = "Name its directory with -I."
            return self.source.error(statement, "cannot find this include", remedy)
        return self.source.error(statement, "cannot parse this statement", SYNTAX_REMEDY)

    @cached_property
    def host(self) -> "Scope | None":
        parent = self.unit.parent
        if parent and parent.kind != "interface":
            return self.modules.scope(self.source, parent)
        if parent and parent.parent:  # an interface body, for the sake of IMPORT
            return self.modules.scope(self.source, parent.parent)
        return self.modules.module(self.unit.ancestor) if self.unit.ancestor else None

    @cached_property
    def _specification(self) -> tuple[Declarations, int]:
        """The declarations, and the index of the last statement that must precede all code."""
        declarations, unit = Declarations(), self.unit
        self._declare_units(declarations)
        last = -1
        for statement in unit.statements:
            syntax = self.syntax(statement)
            if syntax is None or syntax.kind == "include_statement":
                if not self.is_prose(statement):
                    self._unreadable.append(statement)
            elif syntax.kind in SPECIFICATION_KINDS:
                declarations.read(statement, syntax)
                if syntax.kind not in _ALSO_AMONG_CODE:
                    last = statement.index
            elif not _STATEMENT_FUNCTION.match(squeeze(statement.code)):
                break
        return declarations, last

    def _declare_units(self, declarations: Declarations) -> None:
        for header in self.unit.headers:
            for name in header.dummies:
                declarations.symbol(name, header.statement).attributes.add("dummy")
            if self.unit.kind == "function":
                result = declarations.symbol(header.result or header.name, header.statement)
                result.attributes.add("result")
                result.type = type_spec(header.result_type) if header.result_type else None
        for child in self.unit.children:
            for unit in [child, *(child.children if child.kind == "interface" else [])]:
                for name in [header.name for header in unit.headers] or [unit.name]:
                    role = "type" if unit.kind == "type" else "procedure"
                    symbol = declarations.symbol(name, unit.first)
                    symbol.attributes |= {role, "generic"} if unit.kind == "interface" else {role}
                    if role == "type":
                        access = squeeze(unit.first.code).partition("::")[0].split(",")
                        symbol.attributes |= {"public", "private"}.intersection(access)

    @property
    def declarations(self) -> Declarations:
        return self._specification[0]

    @cached_property
    def first_executable(self) -> Statement:
        """CONTAINS or END if there is none."""
        unit = self.unit
        for statement in unit.statements:
            if statement.index <= self._specification[1] or self.is_prose(statement):
                continue
            syntax = self.syntax(statement)
            if syntax and syntax.kind in SPECIFICATION_KINDS:
                continue
            if not self._is_statement_function(statement):
                return statement
        return unit.contains or unit.last

    @cached_property
    def statement_functions(self) -> set[str]:
        end = self.first_executable.index
        codes = (squeeze(s.code) for s in self.unit.statements if s.index < end and "=" in s.code)
        own = {found[1] for code in codes if (found := _STATEMENT_FUNCTION.match(code))}
        in_routine = self.host and self.unit.parent and not self.host.unit.is_module
        return own | (self.host.statement_functions if self.host and in_routine else set())

    @cached_property
    def unchecked(self) -> set[str]:
        """The dummies that gfortran lets no statement use."""
        found = directives(self.source, self.unit.first.line, self.first_executable.line)
        texts = (d.text for d in found if re.match(r"gcc\$ attributes.*no_arg_check", d.text))
        return {name for text in texts for name in re.findall(NAME, text.partition("::")[2])}

    def is_automatic(self, symbol: Symbol) -> bool:
        """Whether its size may depend on the call."""
        sized_by = [*symbol.bounds, *(symbol.type.sized_by if symbol.type else ())]
        found = (self.lookup(name).symbol for text in sized_by for name in re.findall(NAME, text))
        return any(other and not other.has("parameter") for other in found)

    def _is_statement_function(self, statement: Statement) -> bool:
        match = _STATEMENT_FUNCTION.match(squeeze(statement.code))
        if not match:
            return False
        name = match[1]
        if name not in self.declarations.symbols and self.implicit_type(name) is None:
            return False  # it has no type of its own, so it is an array from elsewhere
        meaning = self.lookup(name)
        if meaning.symbol:
            return not meaning.symbol.bounds and not meaning.symbol.has("procedure", "dummy")
        if meaning.unseen and not meaning.named:
            raise meaning.unseen
        return not meaning.named

    @cached_property
    def interface(self) -> "Scope":
        """The scope that declares the dummies: for MODULE PROCEDURE, that of an ancestor."""
        if self.unit.kind != "procedure":
            return self
        scope = self.host
        while scope:
            for block in scope.unit.children:
                for body in block.children if block.kind == "interface" else []:
                    if body.name == self.unit.name:
                        return self.modules.scope(scope.source, body)
            if scope.unit.ancestor and not scope.host:
                raise scope._missing_module(scope.unit.first, scope.unit.ancestor)
            scope = scope.host
        raise self.source.error(
            self.unit.first,
            f"no ancestor of this submodule has an interface for {self.unit.name}",
            "Check the name, and give fortap the build's -D options.",
        )

    @property
    def headers(self) -> list[Header]:
        if self.unit.kind != "procedure":
            return self.unit.headers
        return [self.interface.unit.headers[0]._replace(statement=self.unit.first)]

    def implicit_type(self, name: str) -> TypeSpec | None:
        if name[0] in self.declarations.implicit:
            return self.declarations.implicit[name[0]]
        parent = self.unit.parent
        if parent and parent.kind != "interface" and self.host:
            return self.host.implicit_type(name)
        return TypeSpec("integer" if "i" <= name[0] <= "n" else "real")

    def type_of(self, symbol: Symbol) -> TypeSpec | None:
        return symbol.type or self.implicit_type(symbol.name)

    def lookup(self, name: str) -> Meaning:
        if name not in self._meanings:
            self._meanings[name] = self._lookup(name)
        return self._meanings[name]

    def generic_parts(
        self, name: str, seen: set[tuple["Scope", str]]
    ) -> Iterator[tuple["Scope", str]]:
        """Where a name is declared as a procedure. A generic may have parts in many modules."""
        if (self, name) in seen:
            return
        seen.add((self, name))
        symbol = self.declarations.symbols.get(name)
        if symbol and symbol.has("procedure"):
            yield self, name
            if not symbol.has("generic"):
                return
        for use in self.declarations.uses:
            if (name in use.names or not use.only) and (module := self._used_module(use)):
                remote = use.names.get(name, name)
                yield from module.generic_parts(remote, seen) if module.exports(remote) else ()
        yield from self.host.generic_parts(name, seen) if self.host else ()

    @cached_property
    def implicit_variables(self) -> dict[str, Symbol]:
        """The scalars that it uses without declaring them."""
        found = {
            name: Symbol(name, group.statement)
            for group in list(self.declarations.symbols.values())
            for name in group.members
            if self.implicit_type(name) and self.lookup(name) == Meaning()
        }
        for statement in self.unit.statements:
            syntax = self.syntax(statement)
            if not syntax or syntax.kind in SPECIFICATION_KINDS:
                continue
            for name, called in names_under(syntax.node, syntax.condition).items():
                if not called and self.implicit_type(name) and self.lookup(name) == Meaning():
                    found.setdefault(name, Symbol(name, statement))
        return found

    def uses_as_variable(self, name: str) -> bool:
        """Whether an undeclared name is one of its implicitly typed variables."""
        if not self.implicit_type(name) or not any(name in s.code for s in self.unit.statements):
            return False
        return name in self.implicit_variables

    def calls_as_function(self, symbol: Symbol) -> bool:
        """A scalar's declaration may be that of an external or statement function."""
        called = re.compile(rf"(?<![\w%]){re.escape(symbol.name)}\s*\((?![^()]*:)")
        start = self._specification[1]
        return any(called.search(s.code) for s in self.unit.statements if s.index > start)

    def resolve(self, name: str) -> Meaning:
        """As `lookup`, but a host's variable may also be one that it never declares."""
        meaning, host = self.lookup(name), self.host
        if meaning == Meaning() and host and not host.unit.is_module and host.implicit_type(name):
            return (
                Meaning(symbol, host) if (symbol := host.implicit_variables.get(name)) else meaning
            )
        return meaning

    @property
    def is_readable(self) -> bool:
        """Whether every statement up to the first executable one could be parsed."""
        return bool(self.declarations) and not self._unreadable

    def _used_module(self, use: Use) -> "Scope | None":
        intrinsic = use.intrinsic or use.module in INTRINSIC_MODULES
        return None if intrinsic else self.modules.module(use.module)

    def _lookup(self, name: str) -> Meaning:
        here = self._lookup_here(name, frozenset())
        if here.symbol or here.named:
            return here
        if self.unit.kind == "procedure":
            dummy = self.interface.declarations.symbols.get(name)
            if dummy and dummy.has("dummy", "result"):
                return Meaning(dummy, self.interface)
        outer = self.host.lookup(name) if self.host else Meaning()
        if self.unit.ancestor and not self.host:
            outer = Meaning(unseen=self._missing_module(self.unit.first, self.unit.ancestor))
        return outer if outer.symbol or outer.unseen else here

    def _lookup_here(self, name: str, visiting: frozenset["Scope"]) -> Meaning:
        symbol = self.declarations.symbols.get(name)
        if symbol and (symbol.type or symbol.bounds or symbol.attributes - {"public", "private"}):
            return Meaning(symbol, self)
        found = Meaning()
        for statement in self._unreadable:
            if name in re.findall(NAME, statement.code):
                raise self.parse_error(statement)
            if "'" in statement.code or '"' in statement.code:
                found = Meaning(unseen=self.parse_error(statement))  # a missing include
        uses = self.declarations.uses
        for use in sorted(uses, key=lambda use: name not in use.names):
            renamed = any(name in u.names.values() for u in uses if u.module == use.module)
            if name in use.names or not (use.only or renamed):
                meaning = self._lookup_used(use, name, visiting | {self})
                if meaning.symbol or meaning.named:
                    return meaning
                found = found if found.unseen else meaning
        return found

    def _lookup_used(self, use: Use, name: str, visiting: frozenset["Scope"]) -> Meaning:
        named, remote = name in use.names, use.names.get(name, name)
        module = self._used_module(use)
        if module is None:
            if (
                (use.intrinsic or use.module in INTRINSIC_MODULES)
                and not named
                and not may_be_intrinsic(name)
            ):
                return Meaning()
            return Meaning(unseen=self._missing_module(use.statement, use.module), named=named)
        if module in visiting or not module.exports(remote):
            return Meaning()
        if remote not in module._exported:
            module._exported[remote] = module._lookup_here(remote, visiting)
        meaning = module._exported[remote]
        return meaning._replace(named=True) if named and meaning.unseen else meaning

    def exports(self, name: str) -> bool:
        symbol = self.declarations.symbols.get(name)
        if symbol and symbol.has("public", "private"):
            return symbol.has("public")
        return "private" not in self.declarations.defaults

    def _missing_module(self, statement: Statement, module: str) -> FortapError:
        cause = f"module {module} is not among the sources"
        return self.source.error(statement, cause, MISSING_MODULE_REMEDY)


def may_be_intrinsic(name: str) -> bool:
    """Whether one of the compiler's own modules could define it."""
    return bool(
        re.match(
            r"(c|ieee|omp|acc|openmp|openacc|compiler|iostat|stat|atomic)_|(int|real)\d+$"
            r"|\w+_(unit|kinds|storage_size|type)$",
            name,
        )
    )
