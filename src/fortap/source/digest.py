"""A digest of the code that the compiler reads, whatever its comments, layout and location."""

import bisect
import os
import re

from fortap import cache
from fortap.source.file import SourceFile
from fortap.source.statements import Statement
from fortap.source.text import as_source

_LITERAL = re.compile(r"""('_*'?|"_*"?)""")
_HOLLERITH = re.compile(r"[*,(/ ]\d+h")
_SENTINEL = re.compile(r"(?:[c*]|[ \t]*!)(?:\$[a-z]|[a-z]+[$*]|ocl\b)", re.I)


def _spelled(statement: Statement, lines: list[str]) -> str:
    """With the text of its literals, in which case and blanks count."""
    parts, at, text = [], 0, statement.text(lines)
    for number, part in enumerate(_LITERAL.split(statement.code)):
        parts.append(text[at : at + len(part)] if number % 2 else "".join(part.split()))
        at += len(part)
    return "".join(parts)


def code_digest(source: SourceFile) -> str:
    lines, statements = source.listing.lines, source.statements
    codes = []
    for statement in statements:
        code = statement.code
        if "'" in code or '"' in code:
            code = _spelled(statement, lines)
        elif (source.fixed or statement.label) and _HOLLERITH.search(code):
            code = statement.text(lines)
        else:
            code = code.replace(" ", "").replace("\t", "")
        if statement.label or statement.conditional:
            code = f"{'!$' * statement.conditional}{statement.label} {code}"
        codes.append(code)
    directives = [
        (bisect.bisect(statements, number, key=lambda each: each.line), line.split())
        for number, line in enumerate(lines)
        if ("$" in line or "ocl" in line or "OCL" in line) and _SENTINEL.match(line)
    ]
    text = "\n".join(codes)
    # What __FILE__ stands for depends on where the tree is.
    for path in {name for each in set(source.listing.inclusions) for name in each.names}:
        text = text.replace(f'"{as_source(path)}"', f'"{as_source(os.path.basename(path))}"')
    return cache.digest(text.encode("latin-1", "replace"), directives)
