"""What `run`, `instrument` and `plan` have in common: from arguments to planned targets."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from fortap.capture.instrument import instrument
from fortap.capture.targets import Target, all_targets
from fortap.errors import FortapError, say
from fortap.model.program import Program
from fortap.model.sources import find_files
from fortap.settings import CONFIG_NAME, Settings, find_config, make_settings, read_config
from fortap.source.compiler import fortran_compiler
from fortap.source.flags import read_flags


class Job(NamedTuple):
    settings: Settings
    fflags: list[str]
    names: dict[str, str]  # of each source file, below its SOURCE
    program: Program
    targets: dict[str, list[Target]]

    def rewritten(self, *, guard_defines: bool) -> dict[str, bytes]:
        return {
            path: instrument(targets, self.settings, guard_defines=guard_defines)
            for path, targets in self.targets.items()
        }


def split_words(option: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise FortapError(f"cannot read {option}: {error}", "Close the quotation.") from None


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


def plan_job(
    defines: Sequence[str],
    includes: Sequence[str],
    fflags: Sequence[str],
    output: str | None = None,
    **given: Any,
) -> Job:
    settings = _settings(given)
    words = [*(f"-D{name}" for name in defines), *(f"-I{folder}" for folder in includes)]
    words += [word for text in fflags for word in split_words("--fflags", text)]
    names = find_files([*settings.source, *settings.granule], skip=output)
    if not names:
        raise FortapError("no Fortran sources", "Name the files, or directories that hold them.")
    program = Program(names.keys, fortran_compiler(), read_flags(words, detect_directives=True))
    return Job(settings, words, names, program, all_targets(program, settings))
