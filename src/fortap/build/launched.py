"""The launcher's slow path: commands that compile a captured routine, or that link."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from fortap import cache
from fortap.build.command import Command
from fortap.build.link_check import check_link
from fortap.build.runtime import SOURCES, runtime_for
from fortap.capture.instrument import instrument
from fortap.capture.targets import targets_in
from fortap.errors import FortapError
from fortap.model.program import Program
from fortap.model.sources import find_files
from fortap.settings import Settings
from fortap.source.compiler import Compiler, named_compiler


def _compiler(command: Command) -> Compiler:
    """With the programs that wrap it, as in `ccache gfortran`."""
    words = [command.words[0]]
    for word in command.words[1:]:
        if word.startswith("-") or word in command.inputs or not shutil.which(word):
            break
        words.append(word)
    return named_compiler(words)


def _plan_id(settings: Settings) -> str:
    portable = settings._replace(
        routine=tuple(sorted(settings.routine)),
        granule=tuple(sorted(map(os.path.realpath, settings.granule))),
        source=(),
    )
    return cache.digest(portable, cache.files_digest(SOURCES))[:12]


def compile_and_link(command: Command, candidates: list[str], settings: Settings | None) -> int:
    compiler = _compiler(command)
    roots = settings.source if settings else ()
    program = Program(lambda: find_files(roots), compiler, command.flags)
    with tempfile.TemporaryDirectory(prefix="fortap-") as scratch:
        copies: dict[str, str] = {}
        for path in candidates:
            assert settings
            if targets := targets_in(program, path, settings):
                copy = Path(scratch, str(len(copies)), os.path.basename(path))
                copy.parent.mkdir()
                copy.write_bytes(instrument(targets, settings, plan_id=_plan_id(settings)))
                copies[path] = str(copy)
        status = subprocess.call(_words(command, compiler, copies), close_fds=False)
    _restore_dependency_files(command, copies)
    output = command.value("-o") or "a.out"
    if status == 0 and command.links and os.path.isfile(output):
        try:
            check_link(output, command.inputs, program, settings, settings and _plan_id(settings))
        except FortapError:
            os.remove(output)  # or the next `make` would take it for good
            raise
    return status if status >= 0 else 128 - status


def _words(command: Command, compiler: Compiler, copies: dict[str, str]) -> list[str]:
    words = command.words
    if copies:
        given = [
            word if argument.option else copies.get(word, word)
            for argument in command.arguments
            for word in argument.words
        ]
        # A compiler looks for includes and modules beside the source first.
        homes = dict.fromkeys(f"-I{os.path.dirname(path) or '.'}" for path in copies)
        count = len(compiler.command)
        words = [*given[:count], *homes, *given[count:], *runtime_for(compiler).fflags]
    return [*words, *runtime_for(compiler).libs] if command.links else words


def _restore_dependency_files(command: Command, copies: dict[str, str]) -> None:
    """Under -MD, the compiler has named the copy, which is gone, as a prerequisite."""

    def spelled(path: str) -> bytes:
        return os.fsencode(path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#"))

    if not any(argument.option in ("-MD", "-MMD") for argument in command.arguments):
        return
    for path, copy in copies.items():
        stems = [command.value("-o") or "", os.path.basename(path)]
        for name in {command.value("-MF") or "", *(f"{os.path.splitext(s)[0]}.d" for s in stems)}:
            if os.path.isfile(name) and spelled(copy) in (rules := Path(name).read_bytes()):
                Path(name).write_bytes(rules.replace(spelled(copy), spelled(path)))
