"""What `run`, `instrument` and `plan` have in common: from arguments to planned targets."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from fortap.build.copies import portable_flags
from fortap.build.counting import check_can_count
from fortap.build.rewriting import rewrite_all
from fortap.build.runtime import SER_MODULES
from fortap.capture.frontends.stencil.planning import all_stencils, stencil_warnings
from fortap.capture.frontends.stencil.regions import Stencil
from fortap.capture.instrument import Build, Duties, duties_for
from fortap.capture.targets import Refused, Target, all_targets, warnings_for
from fortap.errors import FortapError, say, suggestion
from fortap.memory.selection import matching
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
from fortap.source.flags import SERIALIZE, read_flags
from fortap.source.search import may_have_directives


class Job(NamedTuple):
    settings: Settings
    fflags: list[str]
    names: dict[str, str]  # of each source file, below its SOURCE
    types: Types
    targets: list[Target]
    refused: Refused
    stencils: Sequence[Stencil] = ()

    @property
    def program(self) -> Program:
        return self.types.program

    def warn(self) -> None:
        for warning in [
            *warnings_for(self.targets, self.refused, self.program),
            *stencil_warnings(self.stencils),
        ]:
            say(warning)

    def rewritten(
        self, mains: Sequence[str], fills_locals: bool = False, **build: Any
    ) -> dict[str, bytes]:
        """The files that the targets or their `!$ser` directives change, and those of `mains`."""
        flags = self.program.flags
        expanded = [s.path for s in self.program.index if may_have_directives(s.path, flags)]
        others = [*(mains if self.targets or self.stencils else []), *expanded]
        duties = {os.path.realpath(path): Duties() for path in others} | duties_for(
            self.targets, self.stencils, fills_locals
        )
        # With several main programs, there is no telling which routines each is linked with.
        plans = [target.region.name for target in self.targets] if len(mains) == 1 else []
        plans += [
            own.stencils[0].region.name
            for own in duties.values()
            if own.stencils and len(mains) == 1
        ]
        how = Build(portable_flags(self.fflags), plans=plans, **build)
        by_path = {s.path: duties.get(os.path.realpath(s.path)) for s in self.program.index}
        chosen = {
            p: own
            for p, own in by_path.items()
            if own or self.settings.profiles_memory or how.out_of_core
        }
        results = rewrite_all(chosen, self.types, self.settings, how)
        return {path: result.text for path, result in results.items()}


def flag_words(defines: Sequence[str], includes: Sequence[str], fflags: Sequence[str]) -> list[str]:
    words = [*(f"-D{name}" for name in defines), *(f"-I{folder}" for folder in includes)]
    return words + [word for text in fflags for word in split_words("--fflags", text)]


def _settings(given: dict[str, Any]) -> Settings:
    """The file applies only if the command line names no pass: then flags override it."""
    given = {key: value for key, value in given.items() if value not in (None, ())}
    settings = make_settings(given)
    if not settings.names_a_pass and (path := find_config(".")):
        say(f"reading {path}")
        settings = read_config(path)._replace(**{key: getattr(settings, key) for key in given})
    return settings


def job_for(
    settings: Settings, words: list[str], compiler: Compiler, output: str | None = None
) -> Job:
    """With no targets yet."""
    names = find_files([*settings.source, *settings.granule], skip=output)
    if not names:
        raise FortapError("no Fortran sources", "Name the files, or directories that hold them.")
    program = Program(names.keys, compiler, read_flags(words, detect_directives=True))
    return Job(settings, words, names, Types(program), [], {})


def _check_serializes(job: Job, remedy: str) -> None:
    index, flags = job.program.index, job.program.flags
    used = {module for summary in index for module, _ in summary.uses}
    if used.isdisjoint((*SER_MODULES, "fortap_arrays")) and not any(
        may_have_directives(s.path, flags) for s in index
    ):
        raise FortapError(
            "nothing to capture: no routine is named, and no source has !$ser", remedy
        )
    if job.settings.backend != "native":
        cause = f"--backend {job.settings.backend} is for routines, and none is named"
        raise FortapError(cause, "To get !$ser data in another format, use `fortap convert`.")


def _check_memory_settings(job: Job) -> None:
    if job.settings.memory_accesses:
        check_can_count(job.program.compiler)
    defined = [d for summary in job.program.index for d in summary.definitions]
    places = {(d.where.path, d.name) for d in defined} | {(path, "") for path in job.names}
    for option in ("include", "exclude"):
        for pattern in getattr(job.settings, f"memory_{option}"):
            if not any(matching([pattern], *place) for place in places):
                names = [d.name.rpartition("::")[2] for d in defined]
                remedy = "Give a routine, a module, a file, or a directory with its slash. "
                cause = f"--memory-{option} {pattern} matches nothing"
                raise FortapError(cause, (remedy + suggestion(pattern, names)).strip())


def plan_job(
    defines: Sequence[str],
    includes: Sequence[str],
    fflags: Sequence[str],
    output: str | None = None,
    ser_by_default: bool = False,
    **given: Any,
) -> Job:
    settings = _settings(given)
    words = [*settings.fflags, *flag_words(defines, includes, fflags)]
    if settings.ser or (ser_by_default and not settings.names_a_pass):
        words.append(SERIALIZE)
    remedy = (
        "Give --routine NAME, --granule FILE, --memory, --stencils or --ser, or write them in "
        f"{CONFIG_NAME}."
    )
    job = job_for(settings, words, fortran_compiler(), output)
    if not settings.names_a_pass and not job.program.flags.ser and not job.program.has_out_of_core:
        raise FortapError("nothing to capture", remedy)
    if settings.profiles_memory:
        _check_memory_settings(job)
    elif not settings.captures and not job.program.has_out_of_core:
        _check_serializes(job, remedy.replace(", --stencils or --ser", " or --stencils"))
    stencils = all_stencils(job.types, settings) if settings.captures_stencils else []
    targets, refused = all_targets(Analysis(job.types), settings, stencils)
    return job._replace(targets=targets, refused=refused, stencils=stencils)
