"""Spellings that compilers take and the grammar does not, and what the parser gets instead.

The result serves only to tell what kind of statement it is and which names are in it.
"""

import re

from fortap.source.spelling import NAME, flatten, split_commas

_PLAIN = [
    (re.compile(pattern), standard)
    for pattern, standard in [
        (r"(?<![\w)\s])\s*%\s*(val|ref|loc|descr)\b", r"\1"),
        (r"^end\s+file\b", "endfile"),
        (r"^(character\s*\*\s*(?:\d+|\([^)]*\)))\s*,(?!.*::)", r"\1 "),
        (r"^(character(?!.*::).*?\w\s*(?:\(.*\))?)\s*\*\s*\d+(?=\s*/)", r"\1"),
        (r"^type\s*(?=\*|\d+\s*(,|$))", "print "),
        (r"^parameter\s+(\w+\s*=.*)", r"parameter (\1)"),
        (r"(?<![\w%$])null(?=\s*\(\s*[^\s)])", "null$"),  # an array, or NULL with a mold
        (rf"^go\s*to\s*({NAME})$", r"goto \1, (1)"),
        (rf"(\[|\(/)\s*{NAME}\s*(?:\([^()]*\)\s*)?::(?=\s*(?:\]|/\)))", r"\g<1>0"),
        (rf"(\[|\(/)\s*{NAME}\s*(?:\([^()]*\)\s*)?::", r"\1"),
        (rf"^(allocate\s*\(\s*(?!character){NAME})\s*\([^()]*\)(?=\s*::)", r"\1"),
    ]
]
# For flattened code; the first group is replaced.
_OUTERMOST = [
    (("character",), re.compile(r"(\*\s*\(_*\))(?=\s*(?:[,/=]|$))"), "*1"),  # as in `name*(n)`
    (("read", "write"), re.compile(r"^(?:read|write)\s*\(_*\)\s*(,)"), " "),
]
_FORALL = re.compile(r"forall\s*\((_*)\)")


def respelled(code: str) -> str:
    for start, pattern, standard in _OUTERMOST:
        if code.startswith(start):
            for found in reversed(list(pattern.finditer(flatten(code)))):
                code = code[: found.start(1)] + standard + code[found.end(1) :]
    if code.startswith("forall") and (header := _FORALL.match(flatten(code))):
        *ranges, last = split_commas(code[header.start(1) : header.end(1)])
        if ":" not in flatten(last):  # a mask must look like a comparison
            inside = ",".join([*ranges, f"({last}) == 0"])
            code = code[: header.start(1)] + inside + code[header.end(1) :]
    for pattern, standard in _PLAIN:
        code = pattern.sub(standard, code)
    return code
