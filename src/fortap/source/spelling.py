"""Views of a statement's code in which its shape is easy to match."""

import functools
import re
from collections.abc import Callable

NAME = r"[a-z][\w$]*"
LONGEST_DIRECTIVE, DEEPEST_DIRECTIVE = 100_000, 100  # in characters, and in brackets
NUMBER = r"[-+]?[\d.]+(?:[ed][-+]?\d+)?(?:_\w+)?"

_KEYWORD_ARGUMENT = re.compile(rf"\s*({NAME})\s*=(?![=>])")
_ONE_LINE_IF = re.compile(r"i\s*f\s*\(_*\)(?!\s*(?:t\s*h\s*e\s*n$|[=\d%(]))")
_BRACKET = re.compile(r"[(\[\])]")
_ASSIGNMENT = re.compile(rf"{NAME}(?:\(_*\)|\[_*\]|%{NAME})*=[^,]*$")
_TYPE = r"(?:double(?:precision|complex)|integer|real|complex|logical|character|byte)(?:\*\d+)?"
_KEYWORDS = (
    "allocatable assign associate asynchronous automatic backspace call common contiguous cycle "
    "data dimension endfile enumerator errorstop exit external final generic goto import "
    "intrinsic namelist optional pause pointer print private procedure protected public read "
    "return rewind save sequence static stop target use value volatile"
)
_LEADING_KEYWORD = re.compile(f"(implicit)?({_TYPE}|{_KEYWORDS.replace(' ', '|')}|(?<=implicit))")


def squeeze(code: str) -> str:
    return code.replace(" ", "").replace("\t", "")


@functools.lru_cache(maxsize=1 << 12)
def flatten(code: str) -> str:
    """Hides what stands between brackets, keeping every character's position."""
    parts, depth, at = [], 0, 0
    for bracket in _BRACKET.finditer(code):
        if bracket[0] in "([":
            depth += 1
            if depth == 1:
                parts.append(code[at : bracket.end()])
                at = bracket.end()
        else:
            depth -= 1
            if depth == 0:
                parts.append("_" * (bracket.start() - at))
                at = bracket.start()
    return "".join(parts) + code[at:]


def check_nesting(code: str, error: Callable[[int, str], Exception]) -> None:
    """Of a directive's brackets. `error` takes an offset and a cause."""
    depth = 0
    for bracket in _BRACKET.finditer(code):
        depth += 1 if bracket[0] in "([" else -1
        if depth > DEEPEST_DIRECTIVE:
            raise error(bracket.start(), f"brackets nest more than {DEEPEST_DIRECTIVE} deep")


def split_commas(code: str) -> list[str]:
    parts, at = [], 0
    for flat in flatten(code).split(","):
        parts.append(code[at : at + len(flat)])
        at += len(flat) + 1
    return parts


def split_keyword(argument: str) -> tuple[str, str]:
    """Its keyword, which may be empty, and the rest."""
    keyword = _KEYWORD_ARGUMENT.match(argument)
    return (keyword[1], argument[keyword.end() :]) if keyword else ("", argument)


def action_offset(code: str) -> int:
    """Where the action of a one-line IF starts; 0 for any other statement."""
    condition = _ONE_LINE_IF.match(flatten(code)) if code[:1] == "i" else None
    return condition.end() if condition else 0


def is_assignment(flat: str) -> bool:
    """For squeezed and flattened code."""
    return bool(_ASSIGNMENT.match(flat))


def groups(code: str) -> list[str]:
    """What stands in each outermost pair of brackets."""
    return [code[m.start(1) : m.end(1)] for m in re.finditer(r"[(\[](_*)[)\]]", flatten(code))]


def respace(squeezed: str) -> str:
    """Blanks mean nothing in fixed form. This puts back those that free form needs."""
    flat = flatten(squeezed)
    if is_assignment(flat):
        return squeezed
    if condition := re.match(r"if\(_*\)", flat):
        return f"{squeezed[: condition.end()]} {respace(squeezed[condition.end() :])}"
    keyword = _LEADING_KEYWORD.match(squeezed)
    if not keyword:
        return squeezed
    rest = squeezed[keyword.end() :]
    if keyword[2] == "assign":
        rest = rest.replace("to", " to ", 1)
    words = keyword[2].replace("double", "double ").replace("errorstop", "error stop")
    return f"{keyword[1] or ''} {words} {rest}".strip()
