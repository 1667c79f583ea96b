"""Builds captured routines from their sources, with no more files than they need."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fortap import cache
from fortap.build.copies import portable_flags
from fortap.build.job import Job, job_for
from fortap.build.linking import symbols_in, unit_of
from fortap.build.objects import LINK_ONLY, Objects
from fortap.capture.instrument import duties_for
from fortap.capture.targets import doubts_of, requested_paths, targets_in
from fortap.errors import say
from fortap.model.sources import find_c_files
from fortap.model.usage import Analysis
from fortap.replay.recorded import Routine
from fortap.settings import Settings, make_settings
from fortap.source.compiler import Compiler, check, fortran_compiler, named_compiler
from fortap.source.flags import arguments
from fortap.source.text import read_text

DRIVER = "fortap_driver"
_COMPILERS = re.compile(
    r"([\w.]+-)*(gfortran|flang(-new)?|f95|ifort|ifx|nvfortran|nagfor|ftn|mpi(f90|f77|fort|ifort|ifx))"
    r"([-.][\w.]+)?"
)


class Kernel(NamedTuple):
    job: Job
    objects: Objects
    c_files: list[str]
    link_flags: list[str]
    executable: Path


def _compiler(routines: Sequence[Routine]) -> Compiler:
    """A capture is data, so it may name only a compiler, and only flags that run nothing."""
    recorded = routines[0].site.get("fc", "")
    if os.environ.get("FC") or not _COMPILERS.fullmatch(recorded):
        return fortran_compiler()
    return named_compiler([recorded])


def _settings(routines: Sequence[Routine], sources: Sequence[str]) -> Settings:
    given: dict[str, object] = {
        key: [pattern for routine in routines for pattern in routine.listed(key)]
        for key in ("include", "exclude")
    }
    given["routine"] = [f"::{routine.name}" for routine in routines]
    given["extent"] = [f"::{r.name}:{item}" for r in routines for item in r.listed("extent")]
    given["all_components"] = any("all_components" in routine.site for routine in routines)
    return make_settings({"source": sources, **given})


def _recorded_flags(routines: Sequence[Routine]) -> list[str]:
    first = portable_flags(routines[0].fflags)
    others = (a for routine in routines[1:] for a in arguments(portable_flags(routine.fflags)))
    return first + list(
        dict.fromkeys(a.words[0] for a in others if a.option == "-I" and a.words[0] not in first)
    )


def _plan(
    routines: Sequence[Routine], sources: Sequence[str], words: list[str], driver: Path
) -> tuple[Job, set[str]]:
    """The job, and the files that the routines certainly need."""
    settings = _settings(routines, sources)
    job = job_for(settings, words, _compiler(routines))
    job.names[str(driver)] = driver.name
    analysis = Analysis(job.types)
    paths = requested_paths(job.program, settings)
    job = job._replace(targets=[t for path in paths for t in targets_in(analysis, path, settings)])
    needed = set(duties_for(job.targets))
    return job, {s.path for s in job.program.index if os.path.realpath(s.path) in needed}


def _add_callees(job: Job, objects: Objects) -> list[str]:
    """Adds the files that define what the objects lack. Returns the C files among them."""
    program, c_texts = job.program, None
    c_files: dict[str, str] = {}
    while True:
        found = symbols_in([*objects.made.values(), *c_files.values()])
        lacking = sorted(found.undefined - found.defined.keys())
        units = {unit_of(symbol) for symbol in lacking}
        paths = [
            path for unit in sorted(units) for path in program.files_defining("routine", unit)[:1]
        ]
        paths += [
            summary.path
            for summary in program.index
            if any(
                d.kind == "submodule" and d.name.partition(":")[0] in units
                for d in summary.definitions
            )
        ]
        if paths := [path for path in paths if path not in objects.made]:
            objects.add(paths)
            continue
        if c_texts is None:
            c_texts = {path: _functions_in(path) for path in find_c_files(job.settings.source)}
        wanted = {s for s in lacking if not s.startswith(("fortap_", "_"))}
        homes = {
            next((p for p, names in c_texts.items() if s in names or s.rstrip("_") in names), "")
            for s in wanted
        }
        if not (new := sorted(homes - {""} - c_files.keys())):
            return list(c_files)
        c_files |= {path: objects.compile_c(path) for path in new}


def _functions_in(c_file: str) -> set[str]:
    defined = re.findall(r"(\w+)\s*\([^;{}()]*\)\s*\{", read_text(c_file))
    return set(defined) - {"main"}


@contextlib.contextmanager
def built_kernel(
    routines: Sequence[Routine], sources: Sequence[str], flags: list[str], markers: bool = True
) -> Iterator[Kernel]:
    """The objects stay in the cache, so that after an edit only what changed is compiled."""
    words = [*_recorded_flags(routines), *flags]
    key = cache.digest(
        os.getcwd(),
        sources,
        words,
        [r.name for r in routines],
        _compiler(routines).identity,
        markers,
    )
    folder = Path(cache.directory("kernels"), key)
    with cache.Lock(str(folder)):
        folder.mkdir(exist_ok=True)
        driver = folder / f"{DRIVER}.f90"
        driver.write_text(f"      program {DRIVER}\n      end program\n")
        job, needed = _plan(routines, sources, words, driver)
        for warning in doubts_of(job.program):
            say(warning)
        rewritten: dict[str, bytes] = {}
        objects = Objects(job.program, rewritten, words, folder)
        # A file that the routines need may hold a main program too, which then starts the replay.
        mains = [path for path in job.program.mains if path in objects.with_prerequisites(needed)]
        rewritten |= job.rewritten(mains[:1] or [str(driver)], markers=markers)
        objects.add([*sorted(needed), *(mains[:1] or [str(driver)])])
        c_files = _add_callees(job, objects)
        more, executable = [objects.object_of(path) for path in c_files], folder / "kernel"
        libraries = [w for a in arguments(words) if LINK_ONLY.match(a.option) for w in a.words]
        libraries += portable_flags(routines[0].libs)
        compiling = [w for a in arguments(words) if not LINK_ONLY.match(a.option) for w in a.words]
        # The build's libraries may be gone, or hold old copies of the sources: use them if need be.
        for link_flags in ([], [*libraries, *_run_paths(libraries)]):
            if not (result := objects.link(more, [*compiling, *link_flags], executable)).returncode:
                break
        check(result, "linking the routine on its own failed", None)
        yield Kernel(job, objects, c_files, link_flags, executable)


def _run_paths(libraries: list[str]) -> list[str]:
    folders = (a.value for a in arguments(libraries) if a.option == "-L" and "," not in a.value)
    return [f"-Wl,-rpath,{os.path.abspath(folder)}" for folder in dict.fromkeys(folders)]
