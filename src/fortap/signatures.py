"""What a GT4Py program reads and writes. GT4Py is never imported here: its caller has done that."""

import sys
from typing import Any, NamedTuple


class Parameter(NamedTuple):
    dims: tuple[Any, ...]  # GT4Py's; none for a scalar
    scalar_kind: str  # such as "float64"
    is_input: bool
    is_output: bool


def is_program(candidate: object) -> bool:
    decorators = sys.modules.get("gt4py.next.ffront.decorator")
    return decorators is not None and isinstance(candidate, decorators.Program)


def _names(*nodes: Any) -> set[str]:
    found = (node for top in nodes for node in top.pre_walk_values())
    return {str(node.id) for node in found if type(node).__name__ == "Name"}


def parameters_of(program: Any) -> dict[str, Parameter]:
    node, inputs, outputs = program.past_stage.past_node, set[str](), set[str]()
    for call in node.body:
        # What an earlier step has written is not an input.
        inputs |= _names(*call.args, *(v for k, v in call.kwargs.items() if k != "out")) - outputs
        outputs |= _names(call.kwargs["out"])
    parameters = {}
    for parameter in node.params:
        name, dims = str(parameter.id), tuple(getattr(parameter.type, "dims", ()))
        kind = getattr(getattr(parameter.type, "dtype", parameter.type), "kind", None)
        is_output = name in outputs and bool(dims)
        parameters[name] = Parameter(
            dims, kind.name.lower() if kind else "", name in inputs or not is_output, is_output
        )
    return parameters
