"""The entry that restores a routine's arguments and calls it, in place of the main program."""

import itertools
import re
from dataclasses import replace

from fortap.capture.backends.native.finalization import why_no_last_local
from fortap.capture.backends.native.writer import Writer
from fortap.capture.frontends.members import member
from fortap.capture.frontends.state import State
from fortap.capture.plan import Field, LeftOut, Region, leaves
from fortap.model.projection import project, type_text
from fortap.model.routine import Routine
from fortap.model.symbols import Symbol
from fortap.rewrite.folding import literal
from fortap.rewrite.speller import if_, indented, while_
from fortap.source.spelling import groups, split_commas

_MOST_VARIANTS = 7  # of the optional arguments that only leaving them out makes absent


def _arguments(region: Region) -> dict[str, Field | LeftOut]:
    return {leaf.name: leaf for leaf, _ in leaves(region.end.contents + region.start.contents)}


def _dummies(routine: Routine) -> list[Symbol]:
    return [symbol for symbol in routine.arguments if symbol.has("dummy") and symbol.name != "*"]


def _needs_variant(symbol: Symbol) -> bool:
    """Otherwise, an actual argument with no storage counts as absent."""
    is_polymorphic = bool(symbol.type and symbol.type.category == "class")
    is_text = bool(symbol.type and symbol.type.category == "character")
    return symbol.has("optional") and (
        symbol.has("allocatable", "pointer", "value") or is_polymorphic or is_text
    )


def obstacle(routine: Routine, region: Region) -> str:
    """Why the routine cannot be replayed; empty if it can."""
    host, arguments = routine.scope.unit.parent, _arguments(region)
    if host and not host.is_module and host.kind != "program":
        return f"it is internal to {host.name}; capture and replay that instead"
    if (
        host
        and host.kind == "program"
        and routine.scope.host
        and not routine.scope.host.is_readable
    ):
        return "the main program that holds it has a declaration that cannot be parsed"
    for symbol in routine.arguments:
        item = arguments[symbol.name]
        declared = routine.scope.interface.type_of(symbol)
        if isinstance(item, LeftOut):
            if symbol.name != "*" and not symbol.has("optional") and item.reason != "a C pointer":
                return f"{symbol.name} was left out: {item.reason}"
        elif symbol.has("cray"):
            return f"{symbol.name} is a Cray pointer, whose target is not captured"
        elif (
            item.role != "argument"
            and symbol.has("dummy")
            and routine.scope.interface.is_automatic(symbol)
        ):
            return f"the length of {symbol.name} depends on the call"
        elif item.rank is None or symbol.has("coarray"):
            return f"{symbol.name} is a coarray or has assumed rank"
        elif declared and declared.length == "*" and symbol.has("result", "allocatable", "pointer"):
            return f"{symbol.name} takes its length from the caller's declaration"
    if reason := why_no_last_local(routine, region):
        return reason
    if sum(map(_needs_variant, _dummies(routine))) > _MOST_VARIANTS:
        return (
            f"over {_MOST_VARIANTS} of its optional arguments are allocatable, pointers, VALUE, "
            "polymorphic or strings"
        )
    return ""


def _actual(routine: Routine, symbol: Symbol, item: Field) -> tuple[Field, str]:
    """What stands in for a dummy: a pointer where possible, so that aliasing can be restored."""
    declared = type_text(routine.scope.interface, symbol)
    is_whole = symbol.has("contiguous") or any(not b.endswith(":") for b in symbol.bounds)
    role = (
        item.role if item.role != "argument" else "allocatable" if item.stands_apart else "pointer"
    )
    if item.type == "character" and symbol.has("value"):  # gfortran passes only a plain one
        return replace(item, role=""), f"{declared or 'save'} :: {symbol.name}"
    if item.deferred_length and item.role == "argument":
        given = split_commas(groups(declared)[0]) if re.match(r"character\s*\(", declared) else []
        kinds = [p for n, p in enumerate(given) if p.startswith("kind=") or (n and "=" not in p)]
        declared = f"character({', '.join([':', *kinds])})"
    item = replace(
        item,
        role=role,
        hidden=False,
        constant=False,
        extent="",
        contiguous=role == "pointer" and is_whole and bool(item.rank),
    )
    attributes = [
        role,
        "save",
        *(["target"] if role == "allocatable" else []),
        *(["contiguous"] if item.contiguous else []),
    ]
    entity = symbol.name + (f"({', '.join(':' * item.rank)})" if item.rank else "")
    if not declared:  # implicitly typed, as it is in the routine
        return replace(item, contiguous=False), f"{role} :: {entity}"
    return item, f"{', '.join([declared, *attributes])} :: {entity}"


def _interface(routine: Routine) -> list[str]:
    """An external routine may need an explicit one, and is never the worse for it."""
    header, scope = routine.header, routine.scope
    text = routine.source.text(header.statement)
    if header.kind == "entry":
        at = re.search(r"\s*".join("entry"), header.statement.code)
        text = f"{scope.unit.kind} {text[at.end() if at else 0 :]}"
    names = [symbol.name for symbol in routine.arguments]
    declarations = project(scope, names, {})
    declared = {n for n in names if n == "*" or scope.declarations.symbols[n].has("procedure")}
    declarations += [
        f"external {s.name}"
        for s in _dummies(routine)
        if routine.is_procedure(s) and s.name not in declared
    ]
    return [
        "interface",
        *indented([text, *indented(declarations), f"end {scope.unit.kind}"]),
        "end interface",
    ]


def _call(
    writer: Writer, routine: Routine, arguments: dict[str, Field | LeftOut], absent: set[str]
) -> str:
    actuals, by_keyword = [], False
    for name in routine.header.dummies:
        if name in absent:
            by_keyword = True
        else:
            actuals.append("*1" if name == "*" else f"{name}={name}" if by_keyword else name)
    called = f"{routine.header.name}({', '.join(actuals)})"
    if routine.scope.interface.unit.kind != "function":
        return f"call {called}"
    result = arguments[routine.arguments[-1].name]
    return writer.call(
        "discard" if isinstance(result, Field) and result.derived else "discard_data", called
    )


def replay_code(writer: Writer, region: Region, state: State) -> tuple[list[str], list[str]]:
    """Declarations and statements."""
    routine, arguments = state.routine, _arguments(region)
    declared: dict[str, str] = {}
    start, restore, never, variants = [], [], set(), []
    for symbol in _dummies(routine):
        item = arguments[symbol.name]
        if isinstance(item, LeftOut):
            if symbol.has("optional"):
                never.add(symbol.name)
            else:
                shape = f"({', '.join('1' * len(symbol.bounds))})" if symbol.bounds else ""
                declared[symbol.name] = (
                    f"{type_text(routine.scope.interface, symbol)} :: {symbol.name}{shape}"
                )
            continue
        actual, declared[symbol.name] = _actual(routine, symbol, item)
        start += [f"nullify ({symbol.name})"] if actual.role == "pointer" else []
        variants += [symbol.name] if _needs_variant(symbol) else []
        if not (symbol.has("intent(out)") and symbol.has("allocatable", "pointer")):
            restore += writer.visit(actual)
        elif symbol.has("pointer"):
            restore.append(f"nullify ({symbol.name})")
    for variable in (v for v in state.host_variables if not v.symbol.has("procedure")):
        restore += writer.visit(member(variable.scope, variable.symbol, state.types))
    calls = []
    for choice in itertools.product((True, False), repeat=len(variants)):
        tests = [
            ("" if gone else ".not. ") + writer.function("absent", literal(name))
            for name, gone in zip(variants, choice, strict=True)
        ]
        call = [
            _call(writer, routine, arguments, never | set(itertools.compress(variants, choice)))
        ]
        calls += if_(" .and. ".join(tests), call) if tests else call
    calls += ["1 continue"] if "*" in routine.header.dummies else []
    declarations = project(routine.scope.interface, (), declared)
    if routine.scope.unit.parent is None:
        declarations += _interface(routine)
    body = [*while_(writer.function("restoring"), restore), *calls]
    return declarations, start + while_(writer.function("replay_next"), body)
