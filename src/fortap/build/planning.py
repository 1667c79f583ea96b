"""The launcher's view of the whole program, from inside one compiler command."""

import contextlib
import os
import time

from fortap import cache
from fortap.build.command import Command
from fortap.build.roster import Roster, flags_for_others, kept_roster, stem_of, was_built
from fortap.capture.targets import Target, definitions_of, granule_paths, planned_in
from fortap.errors import FortapError
from fortap.model.includes import include_dirs
from fortap.model.index import rivals
from fortap.model.program import Program
from fortap.model.sources import find_files
from fortap.model.types import Types
from fortap.model.usage import Analysis
from fortap.settings import Settings
from fortap.source.compiler import Compiler, leading_compiler
from fortap.source.flags import is_fortran


def compiler_of(command: Command) -> Compiler:
    return leading_compiler(command.words, command.inputs)


def _sources(command: Command, settings: Settings | None) -> tuple[list[str], list[str]]:
    """All files, and the Fortran among them."""
    files = list(find_files(settings.source if settings else (), lambda _: True))
    # Of two files that define the same thing, the build more likely uses the one nearby.
    near = [os.path.dirname(os.path.abspath(path)) for path in command.sources]
    return files, sorted(
        filter(is_fortran, files), key=lambda path: os.path.dirname(path) not in near
    )


def program_for(command: Command, settings: Settings | None, roster: Roster) -> Program:
    """The command's own sources are read with its flags, exactly."""
    flags = flags_for_others(command, settings)

    def sources() -> list[str]:
        files, paths = _sources(command, settings)
        if not roster.made_at:
            program.flags = flags._replace(
                include_dirs=include_dirs(flags.include_dirs, files, paths)
            )
        return paths

    exact = {os.path.realpath(path): command.flags for path in command.sources}
    known = flags._replace(include_dirs=roster.include_dirs)
    modules = dict(roster.modules)
    program = Program(
        sources, compiler_of(command), known, exact, modules, was_built, follows_rivals=True
    )
    return program


def shared_roster(command: Command, settings: Settings, key: tuple[object, ...]) -> Roster:
    """Commands whose flags differ only in directories that hold no includes have the same."""
    flags, (files, paths) = flags_for_others(command, settings), _sources(command, settings)
    flags = flags._replace(include_dirs=include_dirs(flags.include_dirs, files, paths))
    program = Program(lambda: paths, compiler_of(command), flags, follows_rivals=True)
    return kept_roster(
        (*key, "shared", flags), command.sources, lambda: _make_roster(program, settings)
    )


def _make_roster(program: Program, settings: Settings) -> Roster:
    """A routine that cannot be planned is passed over: compiling its own file reports why."""
    started = time.time_ns()
    analysis, targets = Analysis(Types(program)), list[Target]()
    defined = definitions_of(program, settings.routine)
    paths = [path for found in defined.values() for path, _ in found]
    for path in dict.fromkeys([*paths, *granule_paths(program, settings)]):
        with contextlib.suppress(FortapError):
            targets += planned_in(analysis, path, settings).targets
    owners = {owner for target in targets for owner in target.region.owners}
    homes = [owner.path for owner in owners] + program.mains
    for unit in {owner.unit for owner in owners}:
        homes += program.files_defining("module", unit) + program.files_defining("routine", unit)
    read = program.paths_read
    unknown = {request.rpartition("::")[2] for request, found in defined.items() if not found}
    return Roster(
        frozenset((owner.kind, owner.name) for owner in owners),
        frozenset(map(stem_of, homes)),
        tuple((path, cache.signature(path)) for path in map(os.path.abspath, {*read, *paths})),
        frozenset(program.missed | unknown),
        frozenset(stem_of(path) for group in rivals(program.index) for path in group),
        started,
        program.flags.include_dirs,
        tuple(
            (key, path)
            for key, path in program.module_paths.items()
            if key not in program.doubts and path in read
        ),
    )
