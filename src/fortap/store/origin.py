"""What a capture says about the program that made it. See "Routines" in docs/format.md."""

import re

from fortap.store.index import Index


def _word(index: Index, option: bytes) -> str | None:
    found = (re.search(rb' --%s=([\w+/=]+)[ "]' % option, line) for line in index.routines)
    return next((match[1].decode() for match in found if match), None)


def manifest_text(index: Index) -> str:
    return _word(index, b"manifest") or ""


def have_same_code(a: Index, b: Index) -> bool:
    """False if the captures do not say. With no digest, only one executable is the same code."""
    first, second = (
        {
            _word(index, b"digest"),
            *(index.parse(line).get("program") for line in index.routines[:1]),
        }
        for index in (a, b)
    )
    return any(first & second)
