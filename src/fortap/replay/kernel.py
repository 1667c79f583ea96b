"""Builds captured routines from their sources, with no more files than they need."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fortap import cache
from fortap.build.copies import heap_flags, portable_flags
from fortap.build.job import Job, job_for
from fortap.build.linking import binaries_in, unit_of
from fortap.build.manifest import Manifest, decoded_manifest, program_digest
from fortap.build.objects import LINK_ONLY, Objects
from fortap.build.roster import was_built
from fortap.build.runtime import SER_MODULES
from fortap.capture.instrument import duties_for
from fortap.capture.targets import definitions_of, doubts_of, planned_in, requested_paths
from fortap.errors import say
from fortap.model.program import Program
from fortap.model.scope import INTRINSIC_MODULES
from fortap.model.sources import find_c_files, find_files
from fortap.model.usage import Analysis
from fortap.parallel import worker_count
from fortap.replay.recorded import Routine, is_mpi_name
from fortap.replay.toolchain import compiler_for, flags_for, run_paths, without_archives
from fortap.settings import Settings, make_settings
from fortap.source.compiler import c_compiler, check, execute
from fortap.source.flags import arguments, is_fortran
from fortap.source.text import read_text
from fortap.store.index import Index
from fortap.store.origin import manifest_text

DRIVER = "fortap_driver"
_UNDEFINED = re.compile(r"undefined (?:reference to|symbol:) [`']?([\w.$]+)")


class Kernel(NamedTuple):
    job: Job
    objects: Objects
    c_files: list[str]
    link_flags: list[str]
    executable: Path
    gone: dict[str, str]  # the routines that the sources no longer have, and what to say of each
    as_captured: bool  # every file, flag, compiler and library is as in the captured program
    digest: str  # of all of those


def _settings(routines: Sequence[Routine], sources: Sequence[str]) -> Settings:
    given: dict[str, object] = {
        key: [pattern for routine in routines for pattern in routine.listed(key)]
        for key in ("include", "exclude")
    }
    given["routine"] = [f"::{routine.name}" for routine in routines]
    given["extent"] = [f"::{r.name}:{item}" for r in routines for item in r.listed("extent")]
    given["all_components"] = any("all_components" in routine.site for routine in routines)
    return make_settings({"source": sources, **given})


def _unbuildable(program: Program) -> set[str]:
    """Files that lack a module, as a tree's tests may. The captured program did not have them."""
    users: dict[str, set[str]] = {}
    for summary in program.index:
        for module, _ in summary.uses:
            users.setdefault(module, set()).add(summary.path)
    folders = (*program.flags.include_dirs, *program.compiler.own_include_dirs())
    outside = users.keys() - program.module_paths.keys() - INTRINSIC_MODULES - set(SER_MODULES)
    outside = {module for module in outside if not module.startswith("fortap_")}
    lacking = {m for m in outside if not any(os.path.isfile(f"{d}/{m}.mod") for d in folders)}
    found: set[str] = set()
    while new := {path for module in lacking for path in users.get(module, ())} - found:
        found |= new
        lacking = {module for module, path in program.module_paths.items() if path in new}
    return found


def _gone(program: Program, requests: Sequence[str]) -> dict[str, str]:
    """One routine that was deleted or renamed must not keep the others from being replayed."""
    lacking = [request for request, found in definitions_of(program, requests).items() if not found]
    if len(lacking) == len(requests):
        raise program.unknown_routine(lacking[0])
    errors = {request.lstrip(":"): program.unknown_routine(request) for request in lacking}
    return {
        name: f"{error.where}: {error.cause}"
        if error.where
        else "it is not in the sources; name them all, or capture again if it was renamed or moved"
        for name, error in errors.items()
    }


def _plan(
    routines: Sequence[Routine], sources: Sequence[str], words: list[str], driver: Path
) -> tuple[Job, set[str], dict[str, str]]:
    """The job, the files that the routines are known to need, and the routines that are gone."""
    settings = _settings(routines, sources)
    job = job_for(settings, words, compiler_for(routines))
    job.program.was_built = was_built
    job.names[str(driver)] = driver.name
    job.program.not_extending = _unbuildable(job.program)
    gone = _gone(job.program, settings.routine)
    settings = _settings([routine for routine in routines if routine.name not in gone], sources)
    analysis = Analysis(job.types)
    paths = requested_paths(job.program, settings)
    targets = [t for path in paths for t in planned_in(analysis, path, settings).targets]
    job = job._replace(settings=settings, targets=targets)
    # The linker asks for a stand-in for MPI only if it has no real one.
    reached = (scope for target in job.targets for scope in target.state.usage.routines)
    callees = {scope.source for scope in reached if not is_mpi_name(scope.name)}
    needed = {*duties_for(job.targets), *(os.path.realpath(source.path) for source in callees)}
    return job, {s.path for s in job.program.index if os.path.realpath(s.path) in needed}, gone


class _Linker:
    """Adds the files that define what the linker still lacks, until it lacks nothing."""

    def __init__(self, job: Job, objects: Objects, executable: Path) -> None:
        self.job, self.objects, self.executable = job, objects, executable
        self.c_files: dict[str, str] = {}

    @cached_property
    def c_homes(self) -> dict[str, str]:
        paths = find_c_files(self.job.settings.source)[::-1]
        with ThreadPoolExecutor(worker_count()) as pool:
            found = pool.map(lambda path: _functions_in(path, self.objects.c_flags), paths)
        return {name: path for path, names in zip(paths, found, strict=True) for name in names}

    def add_sources_of(self, lacking: set[str]) -> bool:
        program, units = self.job.program, {unit_of(symbol) for symbol in lacking}
        paths = [path for unit in units for path in program.files_defining("routine", unit)[:1]]
        paths += [
            summary.path
            for summary in program.index
            for kind, name, _ in summary.definitions
            if kind == "submodule" and name.partition(":")[0] in units
        ]
        if new := sorted(set(paths) - self.objects.made.keys()):
            self.objects.add(new)
            data = _block_data(self.objects, self.objects.made)
            self.objects.add(path for path in data if path not in program.mains)
            return True
        homes = {self.c_homes.get(s) or self.c_homes.get(s.rstrip("_")) for s in lacking}
        new = sorted(path for path in homes if path and path not in self.c_files)
        self.c_files |= {path: self.objects.compile_c(path) for path in new}
        return bool(new)

    def link(self, flags: list[str], libraries: list[str]) -> list[str]:
        """Returns the libraries that it took: the build's own may be gone, or out of date."""
        for attempt in ([], without_archives(libraries), libraries):
            chosen = [*attempt, *run_paths(attempt)]
            while True:
                result = self.objects.link(
                    [*self.c_files.values()], [*flags, *chosen], self.executable
                )
                if not result.returncode:
                    return chosen
                if not self.add_sources_of(set(_UNDEFINED.findall(os.fsdecode(result.stderr)))):
                    break
        check(result, "linking the routine on its own failed", None)
        return chosen


def _functions_in(c_file: str, flags: list[str]) -> set[str]:
    """Macros often make the names. If they cannot be expanded, compiling the file will say why."""
    expanded = execute([*c_compiler().command, *flags, "-E", "-P", os.path.abspath(c_file)])
    text = read_text(c_file) if expanded.returncode else os.fsdecode(expanded.stdout)
    defined = re.findall(r"(\w+)\s*\([^;{}()]*\)\s*\{", text)
    return set(defined) - {"main"}


def _blocks_in(objects: Objects, paths: Iterable[str]) -> set[str]:
    return {block for path in paths for block in objects.summaries[path].commons}


def _block_data(objects: Objects, paths: Iterable[str]) -> list[str]:
    """The files that initialise these files' COMMON blocks. No linker asks for them."""
    blocks = sorted(_blocks_in(objects, paths))
    return [path for block in blocks for path in objects.program.chosen_file("common", block)]


def _compare(
    objects: Objects, driver: str, link_flags: Sequence[str], captured: Manifest
) -> tuple[bool, str]:
    """Whether the kernel is built as the captured program was, and its digest."""
    paths = [path for path in objects.made if path != driver]
    units, known = list(map(objects.unit, paths)), {unit.digest for unit in captured.units}
    binaries = binaries_in(link_flags, objects.program.compiler)
    initialised = {block for unit in captured.units for block in unit.blocks}
    is_same = (
        all(unit.digest in known for unit in units)
        and all(
            unit.digest in known or cache.content(objects.object_of(path)) in captured.binaries
            for path, (unit, _) in objects.c_units.items()
        )
        and set(binaries) <= set(captured.binaries)
        and initialised & _blocks_in(objects, paths) <= {b for unit in units for b in unit.blocks}
    )
    units += [unit for unit, _ in objects.c_units.values()]
    return is_same, program_digest(units, binaries)


@contextlib.contextmanager
def built_kernel(
    routines: Sequence[Routine],
    index: Index,
    sources: Sequence[str],
    flags: list[str],
    markers: bool = True,
) -> Iterator[Kernel]:
    """The objects stay in the cache, so that after an edit only what changed is compiled."""
    files = list(find_files(sources, lambda _: True))  # the only walk of the tree
    captured = decoded_manifest(manifest_text(index))
    words = flags_for(routines, files, flags)
    compilable = [path for path in files if is_fortran(path) or path.endswith(".c")]
    key = cache.digest(
        os.getcwd(),
        sources,
        words,
        [r.name for r in routines],
        compiler_for(routines).identity,
    )
    folder = Path(cache.directory("kernels"), key)
    with cache.Lock(str(folder)):
        folder.mkdir(exist_ok=True)
        driver = folder / f"{DRIVER}.f90"
        driver.write_text(f"      program {DRIVER}\n      end program\n")
        job, needed, gone = _plan(routines, compilable, words, driver)
        for warning in doubts_of(job.program):
            say(warning)
        rewritten: dict[str, bytes] = {}
        # So that the linker drops the other routines in a file, and asks for none of their callees.
        sections = job.program.compiler.family == "gnu" and sys.platform == "linux"
        out_of_core = job.program.has_out_of_core
        words += heap_flags(words, job.program) if out_of_core else []
        objects = Objects(
            job.program,
            rewritten,
            words + ["-ffunction-sections", "-fdata-sections"] * sections,
            folder,
            more_flags=lambda path: ["-w"],  # the build has shown them
        )
        # A file that the routines need may hold a main program too, which then starts the replay.
        needed.update(_block_data(objects, objects.with_prerequisites(needed)))
        compiled = objects.with_prerequisites(needed)
        mains = [path for path in job.program.mains if path in compiled]
        rewritten |= job.rewritten(
            mains[:1] or [str(driver)], markers=markers, out_of_core=out_of_core
        )
        objects.add([*sorted(needed), *(mains[:1] or [str(driver)])])
        linker = _Linker(job, objects, folder / "kernel")
        libraries = [w for a in arguments(words) if LINK_ONLY.match(a.option) for w in a.words]
        common = [*objects.compile_flags, *(["-Wl,--gc-sections"] if sections else [])]
        common += ["-rdynamic"] * out_of_core
        taken = linker.link(common, libraries + portable_flags(routines[0].libs))
        link_flags = common[len(objects.compile_flags) :] + taken
        verdict = _compare(objects, str(driver), link_flags, captured)
        c_files = list(linker.c_files)
        yield Kernel(job, objects, c_files, link_flags, linker.executable, gone, *verdict)
