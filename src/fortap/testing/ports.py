"""Calls a port with what was captured: a plain function, or a GT4Py program."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fortap.errors import FortapError, counted, optional, suggestion
from fortap.signatures import Parameter
from fortap.testing.fields import AXES


class Arguments(NamedTuple):
    fields: dict[str, Any]
    lower: dict[str, tuple[int, ...]]
    meta: dict[str, Any]
    given: dict[str, Any]

    def domain(self, origins: Mapping[str, int]) -> dict[str, int]:
        """As Python counts: from 0, and with the end left out."""
        return {
            f"{axis}_{name}": self.meta[f"{axis}_{side}"] - origins.get(kind, 1) + past
            for kind, axis in AXES.items()
            for name, side, past in (("start", "lower", 0), ("end", "upper", 1))
            if f"{axis}_{side}" in self.meta
        }


def _lacking(name: str, known: Mapping[str, Any]) -> FortapError:
    remedy = f"{suggestion(name, known)} Give it as a keyword: check(port, {name}=...)".strip()
    return FortapError(f"the port takes {name}, which the capture does not have", remedy)


def _structures(fields: Mapping[str, Any]) -> dict[str, Any]:
    """So that a port reaches `grid%area` as `grid.area`."""
    top = SimpleNamespace()
    for name, value in fields.items():
        *path, last = name.split("%")
        owner = top
        for step in path:
            owner = vars(owner).setdefault(step, SimpleNamespace())
        vars(owner)[last] = value
    return vars(top)


def _is_structure(value: Any) -> bool:
    return isinstance(value, Mapping | SimpleNamespace) or is_dataclass(value)


def _flattened(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in (values if isinstance(values, Mapping) else vars(values)).items():
        if _is_structure(value):
            yield from _flattened(value, f"{prefix}{name}%")
        else:
            yield f"{prefix}{name}", value


def _named(returned: Any, orders: Sequence[Sequence[str]]) -> Mapping[str, Any]:
    """What the port returned, by name. It may leave out the outputs that `orders` leave out."""
    if returned is None or isinstance(returned, Mapping):
        return returned or {}
    values = returned if isinstance(returned, tuple) else (returned,)
    if any(map(_is_structure, values)):
        orders = [list(dict.fromkeys(n.partition("%")[0] for n in names)) for names in orders]
    for names in orders:
        if len(names) == len(values):
            return dict(zip(names, values, strict=True))
    outputs = ", ".join(orders[0]) or "none"
    cause = f"the port returns {counted(len(values), 'value')}, but the outputs are {outputs}"
    raise FortapError(cause, "Return a dict, with the fields' names as its keys.")


def run_function(
    port: Callable[..., Any],
    arguments: Arguments,
    orders: Sequence[Sequence[str]],
    origins: Mapping[str, int],
    names: Collection[str],
) -> dict[str, Any]:
    """It may change its arguments, and return a dict, or one value for each output."""
    structures = _structures(arguments.fields)
    known = arguments.meta | arguments.domain(origins) | structures | arguments.given
    positional, named = [], dict[str, Any]()
    for name, parameter in inspect.signature(port).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            named |= {key: value for key, value in known.items() if key not in named}
        elif name in known and parameter.kind == parameter.POSITIONAL_ONLY:
            positional.append(known.pop(name))
        elif name in known:
            named[name] = known[name]
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise _lacking(name, known)
    returned = port(
        *positional, **(named | {k: v for k, v in arguments.given.items() if k in known})
    )
    results = dict(_flattened(structures))
    results |= {name: value for name, value in arguments.given.items() if name in results}
    results |= _flattened(_named(returned, orders))
    for name in results.keys() - names:
        verb = "sets" if name in dict(_flattened(structures)) else "returns"
        cause = f"the port {verb} {name}, which the capture does not have"
        raise FortapError(cause, suggestion(name, names, 0))
    return results


def run_program(
    program: Any, parameters: Mapping[str, Parameter], arguments: Arguments
) -> dict[str, Any]:
    """A field's domain is its Fortran bounds less one, so that all fields line up as they did."""
    gtx = optional("gt4py.next", "gt4py")
    known = arguments.meta | arguments.domain({}) | arguments.fields | arguments.given
    passed, allocator = dict[str, Any](), getattr(program, "backend", None)
    for name, (dims, kind, _, _) in parameters.items():
        if known.get(name) is None:
            raise _lacking(name, known)
        value = known[name]
        if not dims:
            passed[name] = np.dtype(kind).type(value) if kind else value
        elif not isinstance(value, np.ndarray):
            passed[name] = value
        else:
            lower = arguments.lower.get(name, (1,) * value.ndim)
            if value.ndim == 2 and len(dims) == 1:  # a table of neighbours, in one dimension
                value, lower = value.reshape(-1), (1,)
            if value.ndim != len(dims):
                raise FortapError(
                    f"{name} has rank {value.ndim}, but the program takes rank {len(dims)}"
                )
            ranges = [
                (low - 1, low - 1 + extent) for low, extent in zip(lower, value.shape, strict=True)
            ]
            domain = gtx.domain(dict(zip(dims, ranges, strict=True)))
            passed[name] = gtx.as_field(domain, value.astype(kind), allocator=allocator)
    options = {key: value for key, value in arguments.given.items() if key not in parameters}
    program(**passed, **{"offset_provider": {}} | options)
    results = {name: known[name] for name in arguments.fields}
    for name in (name for name in results if name in parameters and parameters[name].is_output):
        before, now = np.asarray(arguments.fields[name]), passed[name].asnumpy()
        now = now.reshape(before.shape)
        # Converting to the program's precision is no change.
        is_kept = now.view(f"V{now.itemsize}") == before.astype(now.dtype).view(f"V{now.itemsize}")
        results[name] = np.where(is_kept, before, now)
    return results
