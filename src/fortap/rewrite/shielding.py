"""Protects text from a preprocessor that it was never meant for.

Generated code, and the text of an INCLUDE, may use a name that is also a macro. Fortran
ignores case and the preprocessor does not, so another spelling means the same to the one and
nothing to the other.
"""

import itertools
import re
from collections.abc import Set

from fortap.source.statements import mask


def _respelled(name: str, macros: Set[str]) -> str:
    spellings = itertools.product(*((letter.swapcase(), letter) for letter in name))
    return next((text for text in map("".join, spellings) if text not in macros), name)


def shield(line: str, macros: Set[str], fixed: bool = False) -> str:
    if not macros and "!" not in line and not fixed:
        return line
    is_comment = fixed and line[:1] in "cC*"
    code = "" if is_comment else mask(line)[0]
    comment = re.sub(r"\\(\s*)$", r"\1", line[len(code) :].replace("/*", "/+"))
    text = line[: len(code)]
    for found in re.finditer(r"(?<!\w)[A-Za-z]\w*", code) if macros else ():
        if found[0] in macros:
            text = text[: found.start()] + _respelled(found[0], macros) + text[found.end() :]
    if is_comment and (first := re.match(r"\w+", comment)) and first[0] in macros:
        comment = "!" + comment[1:]
    return text + comment
