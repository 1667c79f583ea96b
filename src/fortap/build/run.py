"""Compiles and links a program from loose sources, and runs it."""

import graphlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from fortap.build.runtime import runtime_for
from fortap.errors import FortapError, Location
from fortap.model.index import Summary
from fortap.model.program import Program
from fortap.model.scope import MISSING_MODULE_REMEDY
from fortap.parallel import with_progress, worker_count
from fortap.source.compiler import c_compiler, execute
from fortap.source.flags import arguments

_LINK_ONLY = re.compile(r"-[lL]|-Wl,|-Xlinker|$")
_PATH_OPTIONS = ("-I", "-isystem", "-idirafter", "-iquote", "-include")


def _check_units(program: Program) -> None:
    seen: dict[str, Location] = {}
    for kind, name, where in (d for summary in program.index for d in summary.definitions):
        unit = "the main program" if kind == "program" else f"{kind} {name}"
        if kind != "routine" and seen.setdefault(unit, where) != where:
            cause = f"{unit} is defined here and at {seen[unit]}"
            raise FortapError(cause, "Name only the sources of one program.", where)


def _dependency_order(program: Program) -> "graphlib.TopologicalSorter[str]":
    homes = program.module_paths
    order = graphlib.TopologicalSorter(
        {s.path: {homes[m] for m, _ in s.uses if m in homes} - {s.path} for s in program.index}
    )
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        cause = f"these files use each other's modules: {' -> '.join(cycle)}"
        raise FortapError(cause, "Split one of them.", Location(cycle[0])) from None
    return order


@dataclass
class _Build:
    program: Program
    rewritten: Mapping[str, bytes]
    fflags: Sequence[str]
    folder: Path

    def __post_init__(self) -> None:
        self.runtime = runtime_for(self.program.compiler)
        self.summaries = {summary.path: summary for summary in self.program.index}
        self.objects = {path: f"{self.folder}/{n}.o" for n, path in enumerate(self.summaries)}
        # Compiling in the scratch folder keeps module files out of the user's directory,
        # and their stale ones out of this build.
        self.compile_flags = [
            word
            for option, value, words in arguments(self.fflags)
            if not _LINK_ONLY.match(option) and option not in ("-J", "-module")
            for word in ((option, os.path.abspath(value)) if option in _PATH_OPTIONS else words)
        ]

    def compile(self, summary: Summary) -> None:
        path = os.path.abspath(summary.path)
        options = [f"-I{os.path.dirname(path)}", *self.compile_flags, *self.runtime.fflags]
        if summary.path in self.rewritten:
            copy = Path(f"{self.objects[summary.path]}.source", os.path.basename(path))
            copy.parent.mkdir()
            copy.write_bytes(self.rewritten[summary.path])
            path = str(copy)
        if summary.preprocessed and not self.program.flags.preprocesses(path):
            options.append("-cpp")
        command = [*self.program.compiler.command, *options, "-c", path]
        result = execute([*command, "-o", self.objects[summary.path]], cwd=str(self.folder))
        messages = os.fsdecode(result.stdout + result.stderr)
        for module, where in summary.uses if result.returncode else []:
            if module not in self.program.module_paths and f"{module}.mod" in messages.lower():
                raise FortapError(
                    f"module {module} is not among the sources",
                    f"{MISSING_MODULE_REMEDY} For a library's module, give -I in --fflags.",
                    where,
                )
        _check(result, "compiling failed", Location(summary.path))

    def compile_all(self) -> Iterator[None]:
        order = _dependency_order(self.program)
        running: dict[Future[None], str] = {}
        pool = ThreadPoolExecutor(worker_count())
        try:
            while order.is_active():
                for path in order.get_ready():
                    running[pool.submit(self.compile, self.summaries[path])] = path
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    order.done(running.pop(future))
                    yield
        finally:
            pool.shutdown(cancel_futures=True)

    def archive_c(self, paths: Sequence[str]) -> list[str]:
        """As a library, so that the linker passes over C files that the program does not use."""
        flags, archive = self.program.flags, f"{self.folder}/c.a"
        options = [*flags.macros, *flags.others, *(f"-I{d}" for d in flags.include_dirs)]
        for number, path in enumerate(paths):
            target = f"{self.folder}/c{number}.o"
            command = [*c_compiler().command, *options, "-c", os.path.abspath(path), "-o", target]
            _check(execute(command), "compiling failed", Location(path))
            _check(execute(["ar", "rcs", archive, target]), "archiving failed", Location(path))
        return [archive] if paths else []


def _check(
    result: "subprocess.CompletedProcess[bytes]", cause: str, where: Location | None
) -> None:
    sys.stderr.buffer.write(result.stdout + result.stderr)
    sys.stderr.flush()
    if result.returncode:
        remedy = "See the messages above. The build's own flags and libraries go in --fflags."
        raise FortapError(cause, remedy, where)


def build_program(
    program: Program,
    rewritten: Mapping[str, bytes],
    c_paths: Sequence[str],
    fflags: Sequence[str],
    folder: Path,
) -> Path:
    _check_units(program)
    build = _Build(program, rewritten, fflags, folder)
    for _ in with_progress(build.compile_all(), len(build.objects), "compiling"):
        pass
    executable = folder / "program"
    inputs = [*build.objects.values(), *build.archive_c(c_paths)]
    link_flags = [word for a in arguments(fflags) if a.option != "-x" for word in a.words]
    command = [*program.compiler.command, *inputs, *link_flags, *build.runtime.libs]
    result = execute([*command, "-o", str(executable)])
    has_main = any(d.kind == "program" for summary in program.index for d in summary.definitions)
    if result.returncode and not has_main:
        raise FortapError("the sources have no main program", "Add the file that holds it.")
    _check(result, "linking failed", None)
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
