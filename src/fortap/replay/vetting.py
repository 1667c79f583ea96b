"""Tells text in a capture that is only a value from text that could act as code."""

import re
from collections.abc import Sequence
from functools import cached_property

from fortap.errors import FortapError
from fortap.source.intrinsics import INTRINSIC_FUNCTIONS
from fortap.source.preprocess import NAME
from fortap.source.text import reachable_texts

_MACRO = re.compile(r"([A-Za-z_]\w*)(?:\(([\w, .]*)\))?(?:=(.*))?", re.S | re.A)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[de][-+]?\d+)?|\.(?:true|false)\.|", re.I | re.A)
_STRING = re.compile(r""""[^"\r\n]*(?<!\\)"|'[^'\r\n]*(?<!\\)'""")
_OPERATOR = re.compile(r"\.(?:true|false|not|and|or|n?eqv|eq|ne|[lg][te])\.|[=/<>]=")
_TYPE = re.compile(
    r"integer|real|double|precision|complex|logical|character|type|class|len|(?:real|int)\d+|c_\w+"
    r"|int|long|short|float|char|unsigned|signed|void|const|size_t"
)
_RUNNERS = r"system(?:qq)?|execute_command_line|exec[lv]p?e?|popen|dlopen"
_RUNS_A_PROGRAM = re.compile(rf"\b(?:{_RUNNERS})[\s&]*\(")
_HEADER = re.compile(r'"\w[\w.+-]*"|<\w[\w.+-]*>')
_ACTS = re.compile(
    rf"{_RUNNERS}|call|open|close|read|write|print|stop|return|goto|include|bind|asm|__asm__|fork|kill|signal"
    r"|unlink|remove|rename|(?:sym)?link|symlnk|chmod|chdir|fopen|putenv|setenv"
)


def macro_name(definition: str) -> str:
    """Empty if it is no definition: a compiler would read `@name` as a file of flags."""
    found = _MACRO.fullmatch(definition)
    return found[1] if found else ""


class Vetter:
    """Holds the user's sources, and reads them only if a value is more than a number."""

    def __init__(self, paths: Sequence[str], include_dirs: Sequence[str]) -> None:
        self._paths, self._include_dirs = paths, include_dirs
        self._mentions: dict[str, list[str]] = {}

    @cached_property
    def _texts(self) -> list[str]:
        """Of each source, with its includes."""
        texts = []
        for path in self._paths:
            try:
                found = reachable_texts(path, self._include_dirs)
                texts.append("\n".join(text for _, text in found if text).lower())
            except FortapError:
                continue  # the index reports it
        return texts

    def texts_with(self, name: str) -> list[str]:
        if (name := name.lower()) not in self._mentions:
            word = re.compile(rf"\b{name}\b")
            self._mentions[name] = [t for t in self._texts if name in t and word.search(t)]
        return self._mentions[name]

    def is_expression(self, text: str, given: Sequence[str] = ()) -> bool:
        """An expression or a type, made of constants, `given` names and those of the sources."""
        code = _OPERATOR.sub("+", _STRING.sub("0", text).lower())
        outer = code
        while (inner := re.sub(r"\([^()]*\)", "%", outer)) != outer:
            outer = inner
        if re.search(r"[^\w .+*/(),:%<>=-]|/\*|\) *\w", code, re.A) or re.search(r"[():=]", outer):
            return False
        for pair in re.findall(r"(?=\b(\w+) +(\w+))", code):
            if not all(map(_TYPE.fullmatch, pair)):
                return False
        names = set(re.findall(r"(?<![\w.])[a-z_]\w*|(?<=\.)[a-z_]\w*(?=\s*\()", code))
        return not any(map(_ACTS.fullmatch, names)) and all(
            name in INTRINSIC_FUNCTIONS or _TYPE.fullmatch(name) or self.texts_with(name)
            for name in names - set(given)
        )

    def is_value(self, definition: str) -> bool:
        """For what follows -D."""
        found = _MACRO.fullmatch(definition)
        assert found
        name, parameters, value = found[1].lower(), found[2] or "", found[3] or ""
        if _NUMBER.fullmatch(value):
            return True
        is_header = bool(_HEADER.fullmatch(value))  # found only where the user's own are
        if not is_header and not self.is_expression(value, re.findall(r"\w+", parameters.lower())):
            return False
        # It could be a command, or the name of a file to include or of a function in C.
        takes_code = "name\\s*=" if is_header else "include|name\\s*="
        names_code = re.compile(rf"\b(?:{takes_code})[ \t]*(?:&\s*&?\s*|\w+\()*{name}\b")
        is_text = _STRING.search(value) or not all(
            map(_TYPE.fullmatch, NAME.findall(value.lower()))
        )
        return not any(
            names_code.search(text) or (is_text and _RUNS_A_PROGRAM.search(text))
            for text in self.texts_with(name)
        )
