"""Which files the launcher must edit for the sake of routines in other files.

Finding out takes a plan of the whole program. It is made once and kept, so that a file which
needs no edit reaches its compiler without the parser.
"""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from fortap import cache
from fortap.build.command import Command
from fortap.settings import Settings, is_pattern
from fortap.source.flags import Flags, read_flags
from fortap.source.search import may_define
from fortap.source.text import read_text


class Roster(NamedTuple):
    owners: frozenset[tuple[str, str]] = frozenset()  # kind and scope
    stems: frozenset[str] = frozenset()  # of the files that may hold one, or a main program
    rests_on: tuple[tuple[str, tuple[int, ...]], ...] = ()
    missed: frozenset[str] = frozenset()  # a file that mentions one of these may change the plan
    rivals: frozenset[str] = frozenset()  # the stems of files that define the same thing
    made_at: int = 0
    include_dirs: tuple[str, ...] = ()
    modules: tuple[tuple[str, str], ...] = ()  # and their files, so that an edit needs no index


def stem_of(path: str) -> str:
    """A build may compile a preprocessed copy, under a longer name."""
    return os.path.basename(path).partition(".")[0].lower()


def may_hold_target(path: str, settings: Settings, flags: Flags) -> bool:
    names = [request.rpartition("::")[2] for request in settings.routine if not is_pattern(request)]
    is_granule = stem_of(path) in map(stem_of, settings.granule)
    return is_granule or (bool(names) and may_define(path, names, flags))


def remember_preprocessing(command: Command) -> None:
    """With Ninja, CMake gives the defines only to a separate preprocessing step."""
    if (output := command.value("-o")) and command.value("-E") is not None:
        cache.remember("preprocessed", os.path.abspath(output), command.flags.macros)
        remember_built(command.sources)


def earlier_macros(path: str, flags: Flags) -> tuple[str, ...]:
    return cache.recall("preprocessed", os.path.abspath(path)) if flags.preprocess is False else ()


def remember_built(paths: list[str], is_built: bool = True) -> None:
    for path in paths:
        cache.remember("built", os.path.realpath(path), (True,) * is_built)


def was_built(path: str) -> bool:
    return bool(cache.recall("built", os.path.realpath(path)))


def flags_for_others(command: Command, settings: Settings | None) -> Flags:
    """The best guess at how the build reads the files that this command does not compile."""
    flags, given = command.flags, read_flags(settings.fflags if settings else ())
    first = command.sources[0] if command.sources else ""
    return flags._replace(
        macros=(*earlier_macros(first, flags), *flags.macros, *given.macros),
        include_dirs=tuple(map(os.path.abspath, (*flags.include_dirs, *given.include_dirs))),
        others=tuple(word for word in flags.others if not word.startswith(("-O", "-m", "-fP"))),
        fixed_for=os.path.splitext(first)[1] if flags.fixed is not None else "",
        preprocess=flags.preprocess or None,
        detect_directives=True,
    )


def defines_any(path: str, names: frozenset[str]) -> bool:
    """A guess from the text, which errs towards yes."""
    text = read_text(path).lower()
    named = re.findall(r"(?=(?:module|subroutine|function|entry|extends)[\s&(]+(\w+))", text)
    return not names.isdisjoint(named)


def _is_current(roster: Roster, sources: list[str]) -> bool:
    if any(cache.signature(path) != known for path, known in roster.rests_on):
        return False
    edited = (path for path in sources if (cache.signature(path) or (0,))[0] >= roster.made_at)
    return not any(
        stem_of(path) not in roster.stems and defines_any(path, roster.missed) for path in edited
    )


def kept_roster(key: object, sources: list[str], make: Callable[[], Roster]) -> Roster:
    def kept() -> Roster | None:
        roster = Roster(*fields) if (fields := cache.recall("rosters", key)) else None
        return roster if roster and _is_current(roster, sources) else None

    if roster := kept():
        return roster
    with cache.Lock(cache.entry("rosters", key)):
        if not (roster := kept()):
            cache.remember("rosters", key, tuple(roster := make()))
    return roster


def roster_for(command: Command, settings: Settings) -> Roster:
    def make() -> Roster:
        from fortap.build.planning import shared_roster

        return shared_roster(command, settings, key[:-1])

    key = cache.signature(__file__), settings, command.words[0], flags_for_others(command, settings)
    return kept_roster(key, command.sources, make)
