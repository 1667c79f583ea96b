"""A compiler's command line, as the launcher needs to understand it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from fortap.source.flags import Argument, Flags, arguments, is_fortran, read_flags


class Command(NamedTuple):
    words: list[str]  # as given
    arguments: list[Argument]  # with response files read
    sources: list[str]
    flags: Flags

    @property
    def links(self) -> bool:
        return not any(argument.option in ("-c", "-S", "-r") for argument in self.arguments)

    @property
    def inputs(self) -> list[str]:
        """Sources, objects and libraries, but not a compiler that follows a wrapper."""
        files = (a.value for a in self.arguments[1:] if not a.option and os.path.isfile(a.value))
        return [f for f in files if f in self.sources or "." in os.path.basename(f)]

    def value(self, option: str) -> str | None:
        return next((a.value for a in reversed(self.arguments) if a.option == option), None)


def _expanded(words: Sequence[str]) -> list[str]:
    result = []
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            import shlex

            with open(word[1:], errors="surrogateescape") as file:
                result += shlex.split(file.read())
        else:
            result.append(word)
    return result


def read_command(words: list[str]) -> Command:
    expanded = _expanded(words)
    parsed, sources, language = list(arguments(expanded)), [], "none"
    for option, value, _ in parsed[1:]:
        if option == "-x":
            language = value
        elif not option and os.path.isfile(value):
            fortran = is_fortran(value) if language == "none" else language.startswith("f")
            sources += [value] if fortran else []
    return Command(words, parsed, sources, read_flags(expanded))
