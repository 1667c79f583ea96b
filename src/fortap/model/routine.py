"""A routine whose whole body has been checked, with the ways into it and out of it."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.source.directives import directives
from fortap.source.file import SourceFile
from fortap.source.outline import SYNTAX_REMEDY, Header
from fortap.source.spelling import NAME, flatten, squeeze
from fortap.source.statements import Statement
from fortap.source.syntax import Syntax, descendants, text_of

_RETURN = re.compile(r"\s*".join("return"))
_SCOPED_CONSTRUCTS = ("block", "associate", "select")


class Return(NamedTuple):
    statement: Statement
    offset: int  # of the word RETURN in the statement's code
    alternate: str  # the expression after it


class Step(NamedTuple):
    statement: Statement
    syntax: Syntax
    constructs: tuple[str, ...]  # those around it, outermost first


def steps(scope: Scope) -> list[Step]:
    """Every statement of the unit, parsed. Refuses one that is not, and broken nesting."""
    result: list[Step] = []
    open_constructs: list[tuple[str, Statement, int]] = []
    around: tuple[str, ...] = ()
    for statement in scope.unit.statements:
        if scope.is_prose(statement):
            continue
        syntax = scope.syntax(statement)
        if syntax is None or syntax.kind == "include_statement":
            raise scope.parse_error(statement)
        result.append(Step(statement, syntax, around))
        if syntax.role == "open":
            label = re.match(rf"(?:{NAME}:)?do(\d+)", squeeze(statement.code))
            open_constructs.append((syntax.kind, statement, int(label[1]) if label else 0))
        elif syntax.role:
            if not open_constructs or open_constructs[-1][0] not in syntax.kind.split():
                raise scope.source.error(
                    open_constructs[-1][1] if open_constructs else statement,
                    f"this {open_constructs[-1][0].upper()} is still open at "
                    f"{scope.source.location(statement)}"
                    if open_constructs
                    else "this belongs to no open construct",
                    SYNTAX_REMEDY,
                )
            if syntax.role == "close":
                open_constructs.pop()
        while statement.label and open_constructs and open_constructs[-1][2] == statement.label:
            open_constructs.pop()
        if len(open_constructs) > 1000:
            raise scope.source.error(statement, "constructs nest over 1,000 deep", SYNTAX_REMEDY)
        if len(around) != len(open_constructs):
            around = tuple(kind for kind, _, _ in open_constructs)
    if open_constructs:
        kind, statement, _ = open_constructs[-1]
        raise scope.source.error(statement, f"this {kind.upper()} is never closed", SYNTAX_REMEDY)
    return result


@dataclass(eq=False)
class Routine:
    """One entry point of a subroutine or function: its header, or one of its ENTRYs."""

    scope: Scope
    position: int = 0  # among the unit's headers

    @property
    def source(self) -> SourceFile:
        return self.scope.source

    @property
    def header(self) -> Header:
        return self.scope.headers[self.position]

    @property
    def qualified_name(self) -> str:
        return self.scope.unit.qualified(self.header.name)

    @cached_property
    def steps(self) -> list[Step]:
        steps(self.scope.interface)
        return steps(self.scope)

    @property
    def is_pure(self) -> bool:
        prefix = self.scope.headers[0].prefix
        return "impure" not in prefix and any(w in prefix for w in ("pure", "elemental", "simple"))

    @property
    def restores_modes(self) -> bool:
        """Whether the compiler undoes, on its return, what it does to the floating-point modes."""
        if self.source.compiler.family == "gnu":
            return any(use.module.startswith("ieee_") for use in self.scope.declarations.uses)
        return any("callieee_set_" in squeeze(s.code) for s in self.scope.unit.statements)

    @property
    def device_kind(self) -> str:
        """What makes it code for an accelerator in this build; empty if nothing does."""
        flags = self.source.flags
        marks = self._device_marks
        for mark, active, what in [
            ("cuda", True, "a CUDA Fortran device routine"),
            ("openacc", flags.openacc, "an OpenACC device routine (!$acc routine)"),
            ("openmp", flags.openmp, "an OpenMP device routine (!$omp declare target)"),
        ]:
            if active and mark in marks:
                return what
        return ""

    @property
    def _device_marks(self) -> set[str]:
        """Which of "openacc", "openmp" and "cuda" mark it as code for an accelerator."""
        unit = self.scope.unit
        marks = {"cuda"} if re.search("device|global", self.scope.headers[0].prefix) else set()
        outermost = unit.parent.contains or unit.parent.last if unit.parent else None
        spans = [(unit.first.line, self.scope.first_executable.line, rf"(\({unit.name}\))?")]
        if unit.parent and outermost:
            spans.append((unit.parent.first.line, outermost.line, rf".*\b{unit.name}\b"))
        for first, end, naming in spans:
            for directive in directives(self.source, first, end):
                text = re.sub(r" ?([()]) ?", r"\1", directive.text)
                if mark := re.match(rf"\$(acc routine|omp declare target){naming}(?!\()", text):
                    marks.add("openacc" if mark[1].startswith("acc") else "openmp")
        return marks

    @property
    def arguments(self) -> list[Symbol]:
        """The dummies, then a function's result."""
        names = list(self.header.dummies)
        if self.scope.interface.unit.kind == "function":
            names.append(self.header.result or self.header.name)
        return [self.scope.interface.declarations.symbols[name] for name in dict.fromkeys(names)]

    def is_procedure(self, symbol: Symbol) -> bool:
        """A dummy needs no EXTERNAL to be a procedure: being called is enough."""
        return symbol.has("procedure") or (not symbol.bounds and symbol.name in self._called)

    @cached_property
    def _called(self) -> set[str]:
        scope, called = self.scope, set()
        scalars = {s.name for s in self.arguments if s.has("dummy") and not s.bounds}
        inner = [scope.modules.scope(self.source, unit) for unit in scope.unit.routines()]
        for user in inner:
            names = scalars if user is scope else scalars - user.declarations.symbols.keys()
            if not names:
                continue
            either = "|".join(map(re.escape, names))
            mention = re.compile(rf"call({either})$|(?<!%)({either})\(")
            for statement, syntax, around in self.steps if user is scope else steps(user):
                if mention.search(squeeze(statement.code)):
                    found = _called_names(syntax) & names
                    called |= found and found - _shadowed(user, statement, around)
        return called

    @property
    def returns(self) -> list[Return]:
        found = []
        for statement, syntax, around in self.steps:
            if syntax.kind != "return_statement":
                continue
            word = _RETURN.search(flatten(statement.code))
            assert word
            alternate = self.source.text(statement)[word.end() :].strip()
            names = set(re.findall(NAME, alternate.lower()))
            if names and names & _shadowed(self.scope, statement, around):
                raise self.source.error(
                    statement,
                    "an alternate RETURN that depends on a construct's own name is not supported",
                    "Copy the value to a variable of the routine first.",
                )
            found.append(Return(statement, word.start(), alternate))
        return found


def _called_names(syntax: Syntax) -> set[str]:
    names = set()
    for root in filter(None, (syntax.node, syntax.condition)):
        for node in descendants(root):
            if node.type in ("call_expression", "subroutine_call"):
                callee, *rest = node.named_children
                substring = rest and any(
                    argument.type == "extent_specifier" for argument in rest[0].named_children
                )
                if callee.type == "identifier" and not substring:
                    names.add(text_of(callee))
    return names


def _shadowed(scope: Scope, statement: Statement, around: tuple[str, ...]) -> set[str]:
    """Names that the constructs around a statement give another meaning."""
    names: set[str] = set()
    if not any(kind in _SCOPED_CONSTRUCTS for kind in around):
        return names
    depth = len(around)
    for step in reversed(steps(scope)):
        if step.statement.index >= statement.index or len(step.constructs) > depth:
            continue
        if len(step.constructs) < depth:
            depth = len(step.constructs)
            names.update(re.findall(rf"({NAME})\s*=>", step.statement.code))
        elif depth and step.syntax.node and step.syntax.kind == "variable_declaration":
            for entity in step.syntax.node.children_by_field_name("declarator"):
                names.update(re.findall(NAME, text_of(entity))[:1])
    return names
