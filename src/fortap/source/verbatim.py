"""`!$ser verbatim` lines, which are Fortran whenever the directives act."""

import re

SENTINEL = {False: r"[ \t]*!\$ser", True: r"(?:[ \t]*!|[c*])\$ser"}  # for free and fixed form
_MENTION = re.compile(r"\$[sS][eE][rR]")


def mentions_ser(text: str) -> bool:
    return bool(_MENTION.search(text))


def uncovered(lines: list[str], fixed: bool) -> list[str]:
    """With blanks in place of their sentinels, so that all else keeps its column."""
    start = re.compile(rf"{SENTINEL[fixed]}[ \t]*ver(?:batim)?(?=\s|$)", re.I)
    more = re.compile(rf"{SENTINEL[fixed]}[ \t]*&", re.I)
    result, is_open = list(lines), False
    for number, line in enumerate(lines):
        if "$" not in line:
            continue
        if found := start.match(line):
            margin = " " * found.end()
        elif is_open and (found := more.match(line)):
            margin = "&".rjust(6 if fixed else found.end()).ljust(found.end())
        else:
            is_open = False
            continue
        code, is_open = line[found.end() :], True
        result[number] = margin + (code.rstrip().removesuffix("&") if fixed else code)
    return result
