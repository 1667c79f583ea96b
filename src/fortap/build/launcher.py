"""`fortap fc`: stands in for the compiler in an unchanged build.

Most commands need no edit. They must reach the compiler before the parser is imported.
"""

import os
import re
import signal
from collections.abc import Sequence
from typing import NoReturn

from fortap import cache
from fortap.build.command import Command, read_command
from fortap.build.marks import out_of_core_sources, tree_with_out_of_core
from fortap.build.receipts import append_to_objects, receipts_for
from fortap.build.roster import (
    Roster,
    may_hold_target,
    remember_built,
    remember_preprocessing,
    roster_for,
    stem_of,
)
from fortap.errors import FortapError
from fortap.settings import (
    CONFIG_NAME,
    Settings,
    find_config,
    from_plain_fields,
    plain_fields,
    read_config,
)
from fortap.source.flags import SERIALIZE
from fortap.source.search import may_be_main, may_have_directives, may_have_stencils

_MAKES_NO_CODE = frozenset(
    {"-E", "-M", "-MM", "-fsyntax-only", "-syntax-only", "--version", "-###"}
)
_C_COMPILER = re.compile(r"(\w+-)*(g?cc|clang|mpicc|ic[cx]|nvc)(-[\d.]+)?")
_PROBE = re.compile(r"/(CMakeFiles|meson-private)/|/conftest(\.\w+)?$")


_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def _cannot_run(program: str, error: OSError) -> FortapError:
    remedy = "Name the compiler after `fortap fc`, as in: fortap fc gfortran -c x.f90"
    return FortapError(f"cannot run {program}: {error.strerror}", remedy)


def _hand_over(words: Sequence[str]) -> NoReturn:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], list(words))
    except OSError as error:
        raise _cannot_run(words[0], error) from None


def _compile_unedited(command: Command, more: Sequence[str]) -> int:
    receipts, words = receipts_for(command), [*command.words, *more]
    try:
        child = os.posix_spawnp(words[0], words, os.environ, setsigdef=_IGNORED_BY_PYTHON)
    except OSError as error:
        raise _cannot_run(words[0], error) from None
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0:
        append_to_objects(command, receipts)
    return status if status >= 0 else 128 - status


def _is_probe(command: Command) -> bool:
    """Whether a build system is only trying the compiler out."""
    places = [f"{os.getcwd()}/", *(os.path.abspath(s) for s in command.sources if command.links)]
    output = os.path.abspath(command.value("-o") or "")
    return any(map(_PROBE.search, places)) or output.endswith(("/conftest", "/conftest.o"))


def _read_once(path: str) -> Settings:
    """Loading the TOML parser would take a quarter of the launcher's time."""
    key = path, cache.signature(path), cache.signature(__file__), Settings._fields
    if not (fields := cache.recall("settings", key)):
        cache.remember("settings", key, fields := plain_fields(read_config(path)))
    return from_plain_fields(fields)


def _has_out_of_core(command: Command, settings: Settings) -> bool:
    return bool(tree_with_out_of_core(command, *settings.source))


def _settings(command: Command) -> Settings | None:
    for start in (".", *(os.path.dirname(source) for source in command.sources)):
        if path := find_config(start):
            settings = _read_once(path)
            if (
                not settings.names_a_pass
                and not command.flags.ser
                and not _has_out_of_core(command, settings)
            ):
                remedy = 'Add a line such as: routine = ["relax"], or: memory = true'
                raise FortapError(f"{path} names nothing to capture", remedy)
            return settings
    if command.flags.ser and command.sources:
        return Settings()
    if command.sources and (folders := tree_with_out_of_core(command, ".")):
        return Settings(source=folders)
    if command.sources:
        raise FortapError(
            f"no {CONFIG_NAME} in or above {os.getcwd()} or the directory of the source",
            'Write one, with a line such as routine = ["relax"], or name it in FORTAP_CONFIG.',
        )
    return None  # a link step outside the source tree: the objects say what they hold


def _adds_define(command: Command) -> bool:
    """A separate preprocessing step must see the same #ifdef SERIALIZE as the compiler would."""
    starts = (".", *(os.path.dirname(source) for source in command.sources))
    path = next(filter(None, map(find_config, starts)), None) if command.sources else None
    return bool(path and _read_once(path).ser and not command.flags.ser)


def _module_flags(command: Command, settings: Settings | None) -> list[str]:
    """Any file may use m_serialize."""
    if not settings or not command.flags.ser or not command.sources:
        return []
    from fortap.build.runtime import runtime_for
    from fortap.source.compiler import leading_compiler

    return runtime_for(leading_compiler(command.words, command.inputs), settings.backend).fflags


def launch(words: list[str]) -> int:
    command = read_command(words)
    makes_code = _MAKES_NO_CODE.isdisjoint(argument.option for argument in command.arguments)
    if not command.inputs or _is_probe(command):
        _hand_over(words)
    if not makes_code:
        words = [*words, *[SERIALIZE] * _adds_define(command)]
        remember_preprocessing(read_command(words))
        _hand_over(words)
    if not command.sources and _C_COMPILER.fullmatch(os.path.basename(words[0])):
        return _compile_unedited(command, [])
    settings = _settings(command)
    if settings and settings.ser and not command.flags.ser:
        command = read_command([*words, SERIALIZE])
    roster, candidates = (
        Roster(),
        [s for s in command.sources if may_have_directives(s, command.flags)],
    )
    if settings and settings.captures_stencils:
        # The main program's hook makes a run even if no stencil is reached.
        candidates = [
            s
            for s in command.sources
            if s in candidates or may_have_stencils(s, command.flags) or may_be_main(s)
        ]
    if settings and settings.names_routines and command.sources:
        roster = roster_for(command, settings)
        remember_built([s for s in command.sources if stem_of(s) in roster.rivals])
        candidates = [
            s
            for s in command.sources
            if s in candidates
            or settings.sweeps
            or stem_of(s) in roster.stems
            or may_hold_target(s, settings, command.flags)
            or may_be_main(s)
        ]
    out_of_core = bool(out_of_core_sources(command))
    if (
        not candidates
        and not command.links
        and not out_of_core
        and not (settings and settings.profiles_memory)
    ):
        return _compile_unedited(command, _module_flags(command, settings))
    from fortap.build.launched import compile_and_link

    return compile_and_link(command, candidates, settings, roster, out_of_core)
