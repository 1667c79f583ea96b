"""Builds captured routines from their sources, with no more files than they need."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fortap import cache
from fortap.build.copies import ORIGIN, heap_flags
from fortap.build.job import Job, job_for
from fortap.build.linking import binaries_in, symbols_in, unit_of
from fortap.build.manifest import Manifest, c_unit, decoded_manifest, program_digest
from fortap.build.objects import LINK_ONLY, Objects
from fortap.build.runtime import SER_MODULES
from fortap.capture.instrument import duties_for
from fortap.capture.targets import definitions_of, planned_in, requested_paths
from fortap.errors import FortapError
from fortap.model.program import Program
from fortap.model.scope import INTRINSIC_MODULES
from fortap.model.sources import find_files
from fortap.model.usage import Analysis
from fortap.parallel import worker_count
from fortap.replay.candidates import check_one, check_sources, lost
from fortap.replay.recorded import Routine, is_mpi_name
from fortap.replay.toolchain import Flagging, run_paths, without_archives
from fortap.replay.trees import Tree
from fortap.settings import Settings, make_settings
from fortap.source.compiler import c_compiler, check, execute
from fortap.source.flags import arguments, is_fortran, read_flags
from fortap.source.text import read_text
from fortap.store.index import Index
from fortap.store.origin import manifest_text

DRIVER = "fortap_driver"
_NEEDS_LIBRARY = re.compile(r"-(?:[fq]open(?:mp|acc)$|fsanitize=|pthread$)")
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
    flags = {program.flags, *program.recorded_flags.values()}
    folders = {*program.compiler.own_include_dirs(), *(d for f in flags for d in f.include_dirs)}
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
    routines: Sequence[Routine], flagging: Flagging, driver: Path
) -> tuple[Job, set[str], dict[str, str]]:
    """The job, the files that the routines are known to need, and the routines that are gone."""
    sources = flagging.compilable
    settings = _settings(routines, sources)
    for _, name, extent in settings.extent:
        if extent not in ("*", "*:1") and not flagging.vetter.is_expression(extent):
            cause = f"the capture gives {name} the extent {extent!a}, which could be code"
            raise FortapError(cause, "Capture again, with an --extent made of the routine's names.")
    job = job_for(settings, flagging.words, flagging.compiler)
    program, read = job.program, functools.cache(lambda w: read_flags(w, detect_directives=True))
    program.was_built = flagging.tree.may_be_built
    program.recorded_flags = {os.path.realpath(p): read(tuple(w)) for p, w in flagging.own.items()}
    job.names[str(driver)] = driver.name
    program.not_extending = _unbuildable(program)
    gone = _gone(program, settings.routine)
    settings = _settings([routine for routine in routines if routine.name not in gone], sources)
    analysis = Analysis(job.types)
    paths = requested_paths(program, settings)
    targets = [t for path in paths for t in planned_in(analysis, path, settings).targets]
    job = job._replace(settings=settings, targets=targets)
    # The linker asks for a stand-in for MPI only if it has no real one.
    reached = (scope for target in job.targets for scope in target.state.usage.routines)
    callees = {scope.source for scope in reached if not is_mpi_name(scope.name)}
    program.doubts = {name: p for name, p in program.doubts.items() if not is_mpi_name(name)}
    needed = {*duties_for(job.targets), *(os.path.realpath(source.path) for source in callees)}
    return job, {s.path for s in program.index if os.path.realpath(s.path) in needed}, gone


class _Linker:
    """Adds the files that define what the linker still lacks, until it lacks nothing."""

    def __init__(self, flagging: Flagging, objects: Objects, executable: Path) -> None:
        self.flagging, self.objects, self.executable = flagging, objects, executable
        self.c_files: dict[str, str] = {}

    @functools.cached_property
    def c_homes(self) -> dict[str, list[str]]:
        paths = [path for path in self.flagging.compilable if path.endswith(".c")]
        with ThreadPoolExecutor(worker_count()) as pool:
            found = pool.map(lambda path: _functions_in(path, self.objects.flags_of(path)), paths)
        homes: dict[str, list[str]] = {}
        for path, names in zip(paths, found, strict=True):
            for name in names:
                homes.setdefault(name, []).append(path)
        return homes

    def _c_home(self, symbol: str) -> list[str]:
        paths = self.c_homes.get(symbol) or self.c_homes.get(symbol.rstrip("_"), [])
        paths = list(filter(self.flagging.tree.may_be_built, paths)) or paths
        if len(paths) > 1:
            units = (c_unit(path, self.objects.flags_of(path), c_compiler())[0] for path in paths)
            check_one(symbol, paths, (unit.digest for unit in units))
        return paths[:1]

    def add(self, paths: Iterable[str]) -> None:
        check_sources(
            self.objects, self.objects.with_prerequisites(paths := list(paths)), self.flagging
        )
        self.objects.add(paths)

    def add_sources_of(self, lacking: set[str]) -> bool:
        program, units = self.objects.program, {unit_of(symbol) for symbol in lacking}
        paths = [path for unit in units for path in program.chosen_file("routine", unit)]
        paths += [
            summary.path
            for summary in program.index
            for kind, name, _ in summary.definitions
            if kind == "submodule" and name.partition(":")[0] in units
        ]
        if new := sorted(set(paths) - self.objects.made.keys()):
            data = _block_data(self.objects, self.objects.with_prerequisites(new))
            self.add([*new, *(path for path in data if path not in program.mains)])
            return True
        new = sorted({path for s in lacking for path in self._c_home(s)} - self.c_files.keys())
        for path in new:
            self.flagging.check_needs_no_withheld_macro(path)
        self.c_files |= {path: self.objects.compile_c(path) for path in new}
        return bool(new)

    def _old_code(self) -> set[str]:
        """The symbols that the build's own libraries supplied, though the sources should."""
        own = symbols_in([*self.objects.made.values(), *self.c_files.values()]).defined
        linked, asked = symbols_in([str(self.executable)]), self.flagging.tree.asked_for
        supplied = {*linked.defined, *linked.undefined} - own.keys()
        return {symbol for symbol in supplied if symbol != unit_of(symbol) in asked}

    def link(self, flags: list[str], libraries: list[str]) -> list[str]:
        """Returns the libraries that it took: the build's own may be gone, or out of date."""
        for attempt in ([], without_archives(libraries), libraries):
            chosen = [*attempt, *run_paths(attempt)]
            while True:
                result = self.objects.link(
                    [*self.c_files.values()], [*flags, *chosen], self.executable
                )
                if result.returncode:
                    lacking = set(_UNDEFINED.findall(os.fsdecode(result.stderr)))
                elif not attempt or not (lacking := self._old_code()):
                    return chosen
                if not self.add_sources_of(lacking):
                    if not result.returncode:
                        raise lost(unit_of(min(lacking)))
                    break
        check(result, "linking the routine on its own failed", None)
        return chosen


def _functions_in(c_file: str, flags: list[str]) -> set[str]:
    """Macros often make the names. If they cannot be expanded, compiling the file will say why."""
    expanded = execute([*c_compiler().command, *flags, "-E", "-P", os.path.abspath(c_file)])
    text = read_text(c_file) if expanded.returncode else os.fsdecode(expanded.stdout)
    defined = set()
    for found in re.finditer(r"\b(\w+)\s*\([^;{}()]*\)\s*\{", text):
        before = text[max(found.start() - 200, 0) : found.start()]
        if not re.search(r"\bstatic\b[^;{}]*$", before):
            defined.add(found[1])
    return defined - {"main"}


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
    initialised = {name for unit in captured.units for name in unit.defines}
    is_same = (
        all(unit.digest in known for unit in units)
        and all(
            unit.digest in known or cache.content(objects.object_of(path)) in captured.binaries
            for path, (unit, _) in objects.c_units.items()
        )
        and set(binaries) <= set(captured.binaries)
        and initialised & _blocks_in(objects, paths) <= {b for unit in units for b in unit.defines}
    )
    units += [unit for unit, _ in objects.c_units.values()]
    return is_same, program_digest(units, binaries)


def _build(
    routines: Sequence[Routine], flagging: Flagging, folder: Path, markers: bool, fills_locals: bool
) -> Kernel:
    driver = folder / f"{DRIVER}.f90"
    driver.write_text(f"      program {DRIVER}\n      end program\n")
    job, needed, gone = _plan(routines, flagging, driver)
    rewritten: dict[str, bytes] = {}
    # So that the linker drops the other routines in a file, and asks for none of their callees.
    sections = job.program.compiler.family == "gnu" and sys.platform == "linux"
    out_of_core = job.program.has_out_of_core

    def completed(words: list[str]) -> list[str]:
        on_heap = heap_flags(words, job.program) if out_of_core else []
        return [*words, *on_heap, *["-ffunction-sections", "-fdata-sections"] * sections]

    objects = Objects(
        job.program,
        rewritten,
        completed(flagging.words),
        folder,
        more_flags=lambda path: ["-w"],  # the build has shown them
        file_flags={p: completed(w) if is_fortran(p) else w for p, w in flagging.own.items()},
    )
    needed.update(_block_data(objects, objects.with_prerequisites(needed)))
    # A file that the routines need may hold a main program too, which then starts the replay.
    compiled = objects.with_prerequisites(needed)
    mains = [path for path in job.program.mains if path in compiled][:1] or [str(driver)]
    rewritten |= job.rewritten(
        mains, fills_locals=fills_locals, markers=markers, out_of_core=out_of_core
    )
    linker = _Linker(flagging, objects, folder / "kernel")
    linker.add([*sorted(needed), *mains])
    libraries = [w for a in arguments(flagging.words) if LINK_ONLY.match(a.option) for w in a.words]
    runtimes = {w for words in flagging.own.values() for w in words if _NEEDS_LIBRARY.match(w)}
    for_linking = [*sorted(runtimes - {*flagging.words}), *["-Wl,--gc-sections"] * sections]
    for_linking += ["-rdynamic"] * out_of_core
    libraries += flagging.located(routines[0].libs)
    for_linking += linker.link([*objects.compile_flags, *for_linking], libraries)
    verdict = _compare(objects, str(driver), for_linking, flagging.tree.manifest)
    return Kernel(
        job, objects, list(linker.c_files), for_linking, linker.executable, gone, *verdict
    )


@contextlib.contextmanager
def built_kernel(
    routines: Sequence[Routine],
    index: Index,
    sources: Sequence[str],
    flags: list[str],
    markers: bool = True,
    fills_locals: bool = False,
) -> Iterator[Kernel]:
    """The objects stay in the cache, so that after an edit only what changed is compiled."""
    files = list(find_files(sources, lambda _: True))  # the only walk of the tree
    origins = [w.removeprefix(ORIGIN) for r in routines for w in r.fflags if w.startswith(ORIGIN)]
    capture = os.path.dirname(os.path.dirname(index.absolute_path))
    tree = Tree(sources, files, decoded_manifest(manifest_text(index)), origins, capture)
    flagging = Flagging(routines, tree, flags + ["-O0"] * fills_locals)  # or the fills are dropped
    names = [routine.name for routine in routines]
    key = cache.digest(
        os.getcwd(), sources, flagging.words, fills_locals, names, flagging.compiler.identity
    )
    folder = Path(cache.directory("kernels"), key)
    with cache.Lock(str(folder)):
        folder.mkdir(exist_ok=True)
        try:
            kernel = _build(routines, flagging, folder, markers, fills_locals)
        except FortapError as error:
            if "the capture records" in error.cause or not (advice := flagging.advice):
                raise
            remedy = f"{error.remedy}\n  {advice}".strip()
            raise FortapError(error.cause, remedy, error.where, error.excerpt) from None
        yield kernel
