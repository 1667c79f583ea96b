"""Builds a whole program from loose sources, and runs it."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fortap.build.copies import heap_flags
from fortap.build.counting import counting_flags
from fortap.build.job import Job
from fortap.build.linking import binaries_in, describe_build
from fortap.build.manifest import Manifest, program_digest
from fortap.build.objects import Objects
from fortap.errors import FortapError, Location
from fortap.memory.selection import is_excluded
from fortap.model.program import Program
from fortap.model.sources import find_c_files
from fortap.source.compiler import check, execute


def _check_units(program: Program) -> None:
    seen: dict[str, Location] = {}
    for kind, name, where in (d for summary in program.index for d in summary.definitions):
        unit = "the main program" if kind == "program" else f"{kind} {name}"
        if kind in ("program", "module", "submodule") and seen.setdefault(unit, where) != where:
            cause = f"{unit} is defined here and at {seen[unit]}"
            raise FortapError(cause, "Name only the sources of one program.", where)


def _archive_c(objects: Objects, paths: Sequence[str]) -> list[str]:
    """As a library, so that the linker passes over C files that the program does not use."""
    archive = f"{objects.folder}/c.a"
    for path in paths:
        check(execute(["ar", "rcs", archive, objects.compile_c(path)]), "archiving failed", None)
    return [archive] if paths else []


def _manifest(objects: Objects, job: Job) -> Manifest:
    units = [*map(objects.unit, objects.made), *(unit for unit, _ in objects.c_units.values())]
    binaries = binaries_in(job.fflags, job.program.compiler)
    return Manifest(program_digest(units, binaries), units, binaries, os.getcwd())


def build_program(job: Job, folder: Path) -> Path:
    program, executable = job.program, folder / "program"
    _check_units(program)
    settings, rewritten = (
        job.settings,
        job.rewritten(program.mains, out_of_core=program.has_out_of_core),
    )
    counting = counting_flags(program.compiler, settings.memory_accesses)
    on_heap = heap_flags(job.fflags, program) if program.has_out_of_core else []
    objects = Objects(
        program,
        rewritten,
        job.fflags,
        folder,
        settings.backend,
        lambda path: [*on_heap, *([] if is_excluded(settings, path) else counting)],
    )
    objects.add(objects.summaries)
    flags = [*job.fflags, *["-rdynamic"] * (settings.profiles_memory or program.has_out_of_core)]
    more = _archive_c(objects, find_c_files(settings.source))
    if job.targets or job.stencils:
        more += describe_build([], _manifest(objects, job), folder)
    result = objects.link(more, flags, executable)
    if result.returncode and not program.mains:
        raise FortapError("the sources have no main program", "Add the file that holds it.")
    check(result, "linking failed", None)
    return executable


def run_program(command: Sequence[str]) -> int:
    """Returns the exit status, as a shell would give it."""
    try:
        process = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        raise FortapError(f"cannot run {command[0]}: {error.strerror}") from None
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the program too
    signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
    status = process.wait()
    return status if status >= 0 else 128 - status
