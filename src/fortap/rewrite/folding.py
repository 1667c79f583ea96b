"""Lays out generated statements so that they fit the source form."""

import re
from typing import NamedTuple

from fortap.errors import Location
from fortap.source.statements import mask
from fortap.source.text import as_source

_FREE_WIDTH = 100
_FIXED_WIDTH = 72


class Form(NamedTuple):
    fixed: bool
    width: int  # the compiler's limit


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def line_marker(where: Location) -> str:
    spelled = re.sub(r'[\\"]', r"\\\g<0>", re.sub(r"[\r\n]", "?", as_source(where.path)))
    return f'# {where.line} "{spelled}"'


def _split(code: str, room: int) -> tuple[str, str]:
    """Never leaves a literal open at a line end: there, a preprocessor would expand macros."""
    hidden, _ = mask(code[:room])
    for boundary in (r".*, ", r".* ", r".*[(,*+%-]"):
        if (fit := re.match(boundary, hidden)) and fit.end() > room // 4:
            return code[: fit.end()], code[fit.end() :]
    at = room - 3
    while (quote := mask(code[:at])[1]) and code[at - 1] == quote and at > 1:
        at -= 1  # not at the start of the literal or within a doubled quote
    if not quote and code[at - 1] == code[at] and code[at] in "'\"":
        at, quote = at - 1, code[at]
    return (f"{code[:at]}{quote}//", quote + code[at:]) if quote else (code[:at], code[at:])


def fold(statement: str, form: Form, indent: int) -> list[str]:
    """`statement` may start with a label, or with blanks for its own indentation."""
    if statement.lstrip().startswith("!$"):
        return [statement.lstrip()]
    parts = re.fullmatch(r"(\d* *)(.*)", statement, re.S)
    assert parts
    label, code = parts[1].strip(), parts[2]
    indent = min(indent + (0 if label else len(parts[1])), 24)
    if form.fixed:
        margin, next_margin = f"{label:<5} " + " " * indent, "     &" + " " * (indent + 2)
        width, ending = min(form.width, _FIXED_WIDTH), ""
    else:
        margin, next_margin = f"{label} ".lstrip().ljust(indent), " " * (indent + 2) + "&"
        width, ending = min(form.width, _FREE_WIDTH) - 1, "&"
    lines = []
    while len(margin) + len(code) > width:
        head, code = _split(code, width - len(margin))
        lines.append((margin + head + ending).rstrip())
        margin = next_margin + " " * (head.endswith(" ") and not form.fixed)
    return [*lines, margin + code]
