"""What `run`, `instrument` and `plan` have in common: from arguments to planned targets."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from fortap.build.copies import portable_flags
from fortap.capture.instrument import Build, Duties, duties_for, instrument
from fortap.capture.targets import Target, all_targets, warnings_for
from fortap.errors import FortapError, say
from fortap.model.program import Program
from fortap.model.sources import find_files
from fortap.model.types import Types
from fortap.model.usage import Analysis
from fortap.settings import (
    CONFIG_NAME,
    Settings,
    find_config,
    make_settings,
    read_config,
    split_words,
)
from fortap.source.compiler import Compiler, fortran_compiler
from fortap.source.flags import read_flags


class Job(NamedTuple):
    settings: Settings
    fflags: list[str]
    names: dict[str, str]  # of each source file, below its SOURCE
    types: Types
    targets: list[Target]

    @property
    def program(self) -> Program:
        return self.types.program

    def warn(self) -> None:
        for warning in warnings_for(self.targets, self.program):
            say(warning)

    def rewritten(self, mains: Sequence[str], **build: Any) -> dict[str, bytes]:
        """The files that the targets need changed, and those of `mains`."""
        duties = {os.path.realpath(path): Duties() for path in mains} | duties_for(self.targets)
        # With several main programs, there is no telling which routines each is linked with.
        plans = [target.region.name for target in self.targets] if len(mains) == 1 else []
        how = Build(portable_flags(self.fflags), plans=plans, **build)
        return {
            summary.path: result.text
            for summary in self.program.index
            if (own := duties.get(os.path.realpath(summary.path)))
            if (result := instrument(summary.path, own, self.types, self.settings, how))
        }


def flag_words(defines: Sequence[str], includes: Sequence[str], fflags: Sequence[str]) -> list[str]:
    words = [*(f"-D{name}" for name in defines), *(f"-I{folder}" for folder in includes)]
    return words + [word for text in fflags for word in split_words("--fflags", text)]


def _settings(given: dict[str, Any]) -> Settings:
    """The file applies only if the command line names no routine: then flags override it."""
    given = {key: value for key, value in given.items() if value not in (None, ())}
    settings = make_settings(given)
    if not settings.routine and not settings.granule and (path := find_config(".")):
        say(f"reading {path}")
        settings = read_config(path)._replace(**{key: getattr(settings, key) for key in given})
    if not settings.routine and not settings.granule:
        remedy = f"Give --routine NAME or --granule FILE, or write them in {CONFIG_NAME}."
        raise FortapError("nothing to capture", remedy)
    return settings


def job_for(
    settings: Settings, words: list[str], compiler: Compiler, output: str | None = None
) -> Job:
    """With no targets yet."""
    names = find_files([*settings.source, *settings.granule], skip=output)
    if not names:
        raise FortapError("no Fortran sources", "Name the files, or directories that hold them.")
    program = Program(names.keys, compiler, read_flags(words, detect_directives=True))
    return Job(settings, words, names, Types(program), [])


def plan_job(
    defines: Sequence[str],
    includes: Sequence[str],
    fflags: Sequence[str],
    output: str | None = None,
    **given: Any,
) -> Job:
    settings = _settings(given)
    words = [*settings.fflags, *flag_words(defines, includes, fflags)]
    job = job_for(settings, words, fortran_compiler(), output)
    return job._replace(targets=all_targets(Analysis(job.types), settings))
