"""Which files and regions a memory profile covers. The launcher asks before it loads the parser."""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from fortap.settings import Settings


def _endings(text: str, separator: str) -> list[str]:
    parts = text.split(separator)
    return [separator.join(parts[at:]) for at in range(len(parts))]


def matching(patterns: Iterable[str], path: str, scope: str = "") -> list[str]:
    """A pattern names a file or a directory by the end of its path, or a scope or its host."""
    folders = os.path.abspath(path).split("/")
    hosts = scope.split("::")
    paths = [e for n in range(len(folders)) for e in _endings("/".join(folders[: n + 1]), "/")]
    scopes = [e for n in range(len(hosts)) for e in _endings("::".join(hosts[: n + 1]), "::")]

    def matches(pattern: str) -> bool:
        if "/" in pattern or "." in pattern:
            return any(fnmatchcase(each, os.path.normpath(pattern)) for each in paths)
        return bool(scope) and any(fnmatchcase(each, pattern.lower()) for each in scopes)

    return list(filter(matches, patterns))


def is_excluded(settings: Settings, path: str, scope: str = "") -> bool:
    return bool(settings.memory_exclude and matching(settings.memory_exclude, path, scope))


def is_selected(settings: Settings, path: str, scope: str) -> bool:
    wanted: Sequence[str] = settings.memory_include
    return not is_excluded(settings, path, scope) and (
        not wanted or bool(matching(wanted, path, scope))
    )
