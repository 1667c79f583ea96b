"""Follows an array's ALIGN directives to its DISTRIBUTE. The runtime does the arithmetic."""

import re
from typing import NamedTuple

from fortap.errors import suggestion
from fortap.model.expressions import names_in
from fortap.model.scope import Scope
from fortap.outofcore import MAX_RANK
from fortap.outofcore.directives import Clause, directives_of
from fortap.source.spelling import DEEPEST_DIRECTIVE, NAME, flatten, split_commas

_FORMAT = re.compile(r"\*|(block|cyclic)(?:\((.+)\))?")
_CALL = re.compile(r"(?<![\w$])[\w$]*(\([^()]*\))")


class Axis(NamedTuple):
    """One dimension of the template. Index i of the array is at stride*i + offset in it."""

    dimension: int  # of the array, from 1; 0 if it has one place in this one
    stride: str = "1"
    offset: str = "0"
    is_relative: bool = False  # i counts from 0 at the array's lower bound
    bounds: tuple[str, str] | None = None  # None: they are those of the array's dimension
    format: str = "*"
    block: str = ""


class Mapping(NamedTuple):
    axes: tuple[Axis, ...] = ()  # none if the array is not distributed
    grid: tuple[str, ...] = ()  # none for the default

    @property
    def expressions(self) -> list[str]:
        parts = (e for a in self.axes for e in (a.stride, a.offset, a.block, *(a.bounds or ())))
        return list(filter(None, (*parts, *self.grid)))


def _reachable(scope: Scope) -> list[Scope]:
    """Itself, its hosts, and the modules that they use."""
    scopes = [scope]
    for each in scopes:
        used = (
            each.modules.module(use.module) for use in each.declarations.uses if not use.intrinsic
        )
        scopes += [other for other in (each.host, *used) if other and other not in scopes]
    return scopes


def find_clause(scope: Scope, keyword: str, name: str) -> tuple[Clause, Scope] | None:
    found = ((directives_of(each).of(keyword).get(name), each) for each in _reachable(scope))
    return next(((clause, home) for clause, home in found if clause), None)


def _colons(code: str) -> list[str]:
    return split_commas(
        "".join("," if f == ":" else c for c, f in zip(code, flatten(code), strict=True))
    )


def _bounds(code: str) -> tuple[str, str] | None:
    *lower, upper = _colons(code)
    return (lower[0] if lower else "1", upper) if upper not in ("", "*") else None


def _target(scope: Scope, clause: Clause) -> tuple[list[tuple[str, str] | None], Scope]:
    if template := find_clause(scope, "template", clause.target):
        return list(map(_bounds, template[0].items)), template[1]
    symbol, home, _, _ = scope.lookup(clause.target)
    if not symbol or not home or not symbol.bounds:
        known = [name for each in _reachable(scope) for name in directives_of(each).of("template")]
        remedy = suggestion(clause.target, known) or "Declare it with TEMPLATE."
        raise clause.directive.error(f"{clause.target} is neither a template nor an array", remedy)
    return list(map(_bounds, symbol.bounds)), home


def _linear(clause: Clause, code: str, dummy: str) -> tuple[str, str]:
    """The stride and the offset."""
    mention = rf"(?<![\w$%]){re.escape(dummy)}(?![\w$])"
    flat, before = code, ""  # with each bracket that lacks the dummy reduced to 1
    while flat != before:
        before, flat = flat, _CALL.sub(lambda m: m[0] if re.search(mention, m[1]) else "1", flat)
    terms = [flat] if "(" in flat else re.split(r"[-+]", flat)
    term = next((term for term in terms if re.search(mention, term)), "")
    if not term or re.search(r"/|\*\*|[\w$]\(", term) or len(re.findall(mention, code)) > 1:
        cause = f"{code} is not of the form stride*{dummy} + offset"
        raise clause.directive.error(cause, "Use each align dummy once, with +, - and *.")
    offset, next_one = (re.sub(mention, value, code) for value in "01")
    return ("1", "0") if code == dummy else (f"({next_one})-({offset})", offset)


def _aligned(
    clause: Clause, name: str, rank: int, bounds: list[tuple[str, str] | None]
) -> list[Axis]:
    """Against the dimensions of the directive's own target."""
    sources = clause.items or (":",) * rank
    subscripts = clause.subscripts or (":",) * len(bounds)
    colons = [d for d, source in enumerate(sources, 1) if source == ":"]
    triplets = sum(len(_colons(subscript)) > 1 for subscript in subscripts)
    if len(sources) != rank or len(subscripts) != len(bounds) or len(colons) != triplets:
        cause = f"this does not fit {name} of rank {rank} and {clause.target} of rank {len(bounds)}"
        raise clause.directive.error(
            cause, "Give a subscript for each dimension, and as many colons on each side."
        )
    dummies = {s: d for d, s in enumerate(sources, 1) if re.fullmatch(NAME, s)}
    if len(dummies) + len(colons) + sources.count("*") != rank:
        raise clause.directive.error(
            "cannot read the align dummies", "Give distinct names, : or *."
        )
    axes = []
    for t, (subscript, known) in enumerate(zip(subscripts, bounds, strict=True), 1):
        span = known or (f"lbound({clause.target},{t})", f"ubound({clause.target},{t})")
        used = [dummy for dummy in dummies if dummy in re.findall(NAME, subscript)]
        first, *rest = _colons(subscript)
        if rest:
            axis = Axis(colons.pop(0), (*rest, "")[1] or "1", first or span[0], True, span)
        elif used:
            axis = Axis(dummies.pop(used[0]), *_linear(clause, subscript, used[0]), bounds=span)
        else:  # a replicated array is stored once
            axis = Axis(0, "0", span[0] if subscript == "*" else subscript, bounds=span)
        if any(source in re.findall(NAME, axis.offset) for source in sources):
            raise clause.directive.error(
                "an align dummy is used twice, or with another", "Give each a subscript of its own."
            )
        # An allocatable target may have no bounds yet, and is taken to have the array's.
        axes.append(axis._replace(bounds=None) if not known and subscript in (":", *used) else axis)
    return axes


def _through(outer: Axis, inner: list[Axis]) -> Axis:
    """`inner` places the array in a target, and `outer` that target in the template."""
    if not outer.dimension:
        return outer
    axis = inner[outer.dimension - 1]
    if not outer.bounds:
        return axis._replace(format=outer.format, block=outer.block)
    if not axis.bounds:
        return outer._replace(dimension=axis.dimension)
    start = f"({axis.offset})-({axis.bounds[0]})" if outer.is_relative else axis.offset
    return outer._replace(
        dimension=axis.dimension,
        stride=f"({outer.stride})*({axis.stride})",
        offset=f"({outer.stride})*({start})+({outer.offset})",
        is_relative=axis.is_relative,
    )


def _grid(scope: Scope, clause: Clause, axes: int | None) -> tuple[str, ...]:
    declared = [
        c for each in _reachable(scope) for c in directives_of(each).of("processors").values()
    ]
    if clause.target:
        found = find_clause(scope, "processors", clause.target)
        if not found:
            raise clause.directive.error(
                f"there are no processors {clause.target}", "Declare them with PROCESSORS."
            )
        declared = [found[0]]
        if axes is not None and len(found[0].items) != axes:
            cause = (
                f"{axes} dimensions are distributed, and {clause.target} has {len(found[0].items)}"
            )
            raise clause.directive.error(cause, "Make them equal.")
    fitting = [each for each in declared if axes in (None, len(each.items))]
    spans = [_bounds(item) or ("1", "") for item in fitting[0].items] if len(fitting) == 1 else []
    return tuple(upper if lower == "1" else f"({upper})-({lower})+1" for lower, upper in spans)


def _distributed(scope: Scope, clause: Clause, name: str, rank: int) -> Mapping:
    formats = [_FORMAT.fullmatch(item) for item in clause.items or ("block",) * rank]
    if None in formats or len(formats) != rank or rank > MAX_RANK:
        remedy = "Give BLOCK, BLOCK(n), CYCLIC, CYCLIC(n) or * for each dimension."
        raise clause.directive.error(
            f"this does not distribute the {rank} dimensions of {name}", remedy
        )
    axes = [Axis(d, format=f[1] or "*", block=f[2] or "") for d, f in enumerate(formats, 1) if f]
    return Mapping(tuple(axes), _grid(scope, clause, sum(axis.format != "*" for axis in axes)))


def _check(clause: Clause, mapping: Mapping, scope: Scope) -> Mapping:
    for code in mapping.expressions:
        if (names := names_in(code)) is None:
            raise clause.directive.error(f"cannot read {code}", "Give an integer expression.")
        for name in (name for name, is_called in names.items() if not is_called):
            symbol, _, unseen, _ = scope.resolve(name)
            if not symbol and not unseen and not scope.uses_as_variable(name):
                raise clause.directive.error(
                    f"{name} has no value here", "Declare it, or make it public."
                )
            if (
                symbol
                and symbol.bounds
                and not re.search(rf"(size|bound)\({re.escape(name)}\b", code)
            ):
                raise clause.directive.error(f"{name} is an array", "Give a scalar integer.")
    return mapping


def mapping_of(scope: Scope, name: str, rank: int, seen: tuple[str, ...] = ()) -> Mapping:
    directives = directives_of(scope)
    for problem in directives.problems:
        raise problem
    if remapped := directives.of("dynamic").get(name):
        cause = f"{(*seen, name)[0]} is out of core, so its mapping cannot be DYNAMIC"
        raise remapped.directive.error(cause, "Close its file, and open that for another array.")
    aligned, distributed = (directives.of(keyword).get(name) for keyword in ("align", "distribute"))
    if aligned and (distributed or name in seen):
        cause = (
            f"{name} is both aligned and distributed"
            if distributed
            else f"{name} is aligned with itself"
        )
        raise aligned.directive.error(cause, "Remove one directive.")
    if distributed:
        return _check(distributed, _distributed(scope, distributed, name, rank), scope)
    if not aligned:
        return Mapping()
    if len(seen) >= DEEPEST_DIRECTIVE:
        cause = f"{seen[0]} is aligned through more than {DEEPEST_DIRECTIVE} others"
        raise aligned.directive.error(cause, "Align it with the template itself.")
    bounds, home = _target(scope, aligned)
    inner = _aligned(aligned, name, rank, bounds)
    outer = mapping_of(home, aligned.target, len(bounds), (*seen, name))
    return _check(
        aligned, outer._replace(axes=tuple(_through(a, inner) for a in outer.axes)), scope
    )
