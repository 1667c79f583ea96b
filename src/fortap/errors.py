"""The one error that users see, and how messages reach them."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple


class Location(NamedTuple):
    path: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class FortapError(Exception):
    """Bad input: what is wrong, what to do about it, and where."""

    def __init__(
        self, cause: str, remedy: str = "", where: Location | None = None, excerpt: str = ""
    ) -> None:
        super().__init__(cause, remedy, where, excerpt)
        self.cause = cause
        self.remedy = remedy
        self.where = where
        self.excerpt = excerpt

    def __str__(self) -> str:
        return self.render("")

    def render(self, severity: str) -> str:
        lines = [(f"{self.where}: " if self.where else "") + severity + self.cause]
        if self.excerpt:
            lines.append(f"    {self.excerpt}")
        if self.remedy:
            lines.append(f"  {self.remedy}")
        return "\n".join(lines)


def say(message: str) -> None:
    """Standard output belongs to the user's program and to reports."""
    print(f"fortap: {message}", file=sys.stderr, flush=True)


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    import difflib

    nearest = difflib.get_close_matches(word, sorted(set(known)), n=5, cutoff=cutoff)
    return f"Nearest: {', '.join(nearest)}." if nearest else ""


def optional(module: str, extra: str) -> Any:
    """Imports a module that needs the packages of one of fortap's extras."""
    from importlib import import_module

    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        remedy = f"Install it, or fortap with its extra: pip install '.[{extra}]'"
        raise FortapError(f"this needs the {package} package", remedy) from None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
