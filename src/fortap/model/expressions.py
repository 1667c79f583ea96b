"""Checks a Fortran expression that the user gave, before it is put into their routine."""

from tree_sitter import Node

from fortap.source.spelling import flatten
from fortap.source.statements import mask
from fortap.source.syntax import descendants, parse_expression, text_of

MAX_LENGTH = 2000


def names_in(expression: str) -> dict[str, bool] | None:
    """Each name that it refers to, and whether it is always followed by brackets.

    None if the text is not exactly one expression.
    """
    code, open_quote = mask(expression.lower())
    if open_quote or len(code) != len(expression) or len(code) > MAX_LENGTH:
        return None
    if any(c in code for c in ";&#") or not expression.isprintable():
        return None
    root = parse_expression(code) if "," not in flatten(code) else None
    return names_under(root) if root else None


def names_under(*roots: Node | None) -> dict[str, bool]:
    names: dict[str, bool] = {}
    for node in (node for root in roots if root for node in descendants(root)):
        parent = node.parent
        if node.type == "identifier" and parent and parent.child_by_field_name("name") != node:
            name, callee = text_of(node), parent.type in ("call_expression", "subroutine_call")
            names[name] = names.get(name, True) and callee
    return names
