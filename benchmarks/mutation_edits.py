"""The edits of the mutation benchmark. Each function yields those that fit one statement.

An edit is a list of changes, each a span counted from the statement's start and its new text.
An edit need not compile: the benchmark tries it.
"""

import re

from mutation_sources import FIXED, Statement, declared, items

NUMBER = re.compile(r"(?<![\w.])(\d+\.(?![a-z]+\.)\d*|\.\d+|\d+)([ed][-+]?\d+)?(?=_|\b|\W|$)")
REFERENCE = r"[a-z]\w*(?:\s*\((?:[^()]|\([^()]*\))*\))?"
ASSIGNMENT = re.compile(rf"{REFERENCE}(?:\s*%\s*{REFERENCE})*\s*=(?![=>])")
OPERATORS = {"+": "-", "-": "+", "*": "/", "/": "*", "**": "*", "min": "max", "max": "min"}
CONDITIONS = {
    **{"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "/=", "/=": "=="},
    **{".lt.": ".ge.", ".le.": ".gt.", ".gt.": ".le.", ".ge.": ".lt.", ".eq.": ".ne."},
    **{".ne.": ".eq.", ".and.": ".or.", ".or.": ".and.", ".not.": ""},
    **{".true.": ".false.", ".false.": ".true."},
}
TOKEN = re.compile(r"\*\*|[<>=/]=|=>|//|\(/|/\)|\.[a-z]+\.|[\d.][ed][-+]|\w+?\b|\S")


def _replaced(code, table):
    for token in TOKEN.finditer(code):
        if token[0] in table:
            yield [(*token.span(), table[token[0]])]


def operator(code):
    return _replaced(code, OPERATORS)


def condition(code):
    return _replaced(code, CONDITIONS)


def constant(code):
    for number in NUMBER.finditer(code):
        digits = number[1]
        changed = (
            str(int(digits) + 1) if digits.isdigit() else f"{float(digits) * 1.01 or 0.01:.12f}"
        )
        yield [(*number.span(1), changed)]


def bound(code):
    if loop := re.search(r"\bdo\s+(\d+[\s,]*)?\w+\s*=", code):
        for (_, end), shift in zip(items(code, loop.end()), ("+1", "-1"), strict=False):
            yield [(end, end, shift)]


def dropped(code):
    if ASSIGNMENT.match(code) or re.match(r"call\s", code):
        yield [(0, len(code), "continue")]


def zeroing(code):
    if re.search(r"=\s*(0[0.]*([ed]0)?(_\w+)?|\.false\.)$", code):
        yield from dropped(code)


def indices(code):
    for opening in re.finditer(r"\w\s*\(", code):
        spans = items(code, opening.end())
        first, second = [code[low:high].strip() for low, high in [*spans, spans[0]][:2]]
        if first != second:
            yield [(*spans[0], second), (*spans[1], first)]


def value(code):
    for edit in (constant, operator, condition):
        yield from edit(code)


def mutants(statement: Statement):
    """Yields the kind and the changes of each."""
    code = statement.code
    if statement.kind in ("value", "default") and "kind" not in code:
        kinds = [value]
    elif statement.kind == "action" and not re.search(r"\b(print|write|read|open)\b", code):
        kinds = [operator, condition, constant, bound, dropped, zeroing, indices]
    else:
        kinds = []
    return ((kind.__name__, changes) for kind in kinds for changes in kind(code))


def _renamed(name, statement, text):
    """From the declaration to the routine's end: code that did not run, and directives too."""
    rest = text[statement.start :]
    end = re.search(r"(?im)^\s*end\s*((subroutine|function)\b.*|\s*$)", rest)
    uses = re.finditer(rf"(?i)(?<![\w%.'\"]){name}\b", rest[: end.start() if end else None])
    return [(use.end(), use.end(), "_r") for use in uses]


def harmless(statement: Statement, routine: list[Statement], text: str):
    """As mutants. routine has the owner's statements in this file, whose text is given."""
    code, end = statement.code, len(statement.code)
    indent = " " * 6
    if statement.kind in ("action", "value", "default"):
        for number in NUMBER.finditer(code):
            digits = number[1]
            yield "spelling", [(*number.span(1), digits + "0" if "." in digits else "0" + digits)]
    if statement.kind == "action":
        yield "comment", [(0, 0, f"\n! x = 0; call nothing(x)\n{indent}")]
        yield "blank lines", [(0, 0, f"\n\n\n{indent}")]
        if found := ASSIGNMENT.match(code):
            fold = "\n     &" if statement.path.suffix.lower() in FIXED else " &\n  & "
            yield "layout", [(found.end(), found.end(), fold)]
            if len(statement.lines) == 1 and "'" not in code:
                yield "letter case", [(0, end, code.title())]
    if statement.kind != "declaration" or code.startswith(("data", "parameter")):
        return
    yield "unused variable", [(0, 0, f"real unused_local(3)\n{indent}")]
    dummies = " ".join(other.code for other in routine if other.kind == "header")
    for name in declared(statement):
        if not re.search(rf"\b{name}\b", dummies):
            yield "renamed local", _renamed(name, statement, text)
    after = routine[routine.index(statement) + 1 :][:1]
    if after and after[0].kind == "declaration" and "'" not in code + after[0].code:
        at = after[0].start - statement.start
        if len(statement.lines) == len(after[0].lines) == 1:
            yield "reordered", [(0, end, after[0].code), (at, at + len(after[0].code), code)]
