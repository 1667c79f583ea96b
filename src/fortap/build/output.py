"""Writes the sources into a directory, rewritten where they need it: all files or none."""

import os
import shutil
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path

from fortap.drafts import publish, scratch_in
from fortap.errors import FortapError, Location
from fortap.model.program import Program
from fortap.model.sources import OUTPUT_MARK


def _layout(program: Program, names: Mapping[str, str]) -> dict[str, str]:
    """The origin of each output file. Includes found beside a source stay beside it."""
    origins: dict[str, str] = {}

    def place(name: str, path: str) -> None:
        if not os.path.samefile(other := origins.setdefault(name, path), path):
            raise FortapError(
                f"this file and {other} would both be written as {name}",
                "Name a directory that holds both, so that they keep their places in it.",
                Location(path),
            )

    for summary in program.index:
        place(names[summary.path], summary.path)
    for summary in program.index:
        for include in summary.includes:
            relative = os.path.relpath(include, os.path.dirname(summary.path) or ".")
            name = os.path.normpath(os.path.join(os.path.dirname(names[summary.path]), relative))
            if not name.startswith(os.pardir) and os.path.isfile(include):
                place(name, include)
    return origins


def _move(scratch: str, names: Iterable[str], directory: Path) -> None:
    """Ctrl-C waits for the last file, so that old and new ones are not left mixed."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        for number, name in enumerate(names):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(Path(scratch, str(number)), directory / name)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def write_sources(
    program: Program, names: Mapping[str, str], rewritten: Mapping[str, bytes], directory: Path
) -> int:
    origins = _layout(program, names)
    own = {os.path.realpath(path) for path in origins.values()}
    for name in origins:
        target = directory / name
        if os.path.realpath(target) in own or target.is_dir():
            cause = "writing the output here would overwrite a source file or a directory"
            raise FortapError(cause, "Choose another directory with -o.", Location(str(target)))
    nearest = next(folder for folder in (directory, *directory.parents) if folder.exists())
    with scratch_in(nearest, directory) as scratch:
        for number, path in enumerate(origins.values()):
            if path in rewritten:
                Path(scratch, str(number)).write_bytes(rewritten[path])
            else:
                shutil.copyfile(path, Path(scratch, str(number)))
        if nearest != directory:
            (draft := Path(scratch, "draft")).mkdir()
            (draft / OUTPUT_MARK).touch()
            _move(scratch, origins, draft)
            directory.parent.mkdir(parents=True, exist_ok=True)
            publish(str(draft), str(directory))
        else:
            _move(scratch, origins, directory)
    return len(origins)
