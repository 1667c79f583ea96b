"""Compiles loose sources in the order of their modules, and links them."""

import graphlib
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from fortap import cache
from fortap.build.copies import (
    PATH_OPTIONS,
    home_flag,
    spelled_absolute,
    standard_flags,
    write_copy,
)
from fortap.build.manifest import Unit, c_unit, fortran_unit
from fortap.build.runtime import SERIALBOX_REMEDY, runtime_for
from fortap.errors import FortapError, Location
from fortap.model.index import Summary
from fortap.model.program import Program
from fortap.model.scope import MISSING_MODULE_REMEDY
from fortap.parallel import worker_count
from fortap.progress import with_progress
from fortap.source.compiler import c_compiler, check, execute
from fortap.source.flags import arguments

LINK_ONLY = re.compile(r"-[lL]|-Wl,|-Xlinker|$")


def _for_compiling(words: Sequence[str]) -> list[str]:
    """The compiler runs in the objects' folder, which keeps module files out of the user's."""
    return [
        word
        for option, value, spelled in arguments(words)
        if not LINK_ONLY.match(option) and option not in ("-J", "-module")
        for word in (spelled_absolute(option, value) if option in PATH_OPTIONS else spelled)
    ]


@dataclass
class Objects:
    """An object that is in the folder already is kept, if all that went into it is the same."""

    program: Program
    rewritten: Mapping[str, bytes]
    fflags: Sequence[str]
    folder: Path
    backend: str = "native"
    more_flags: Callable[[str], list[str]] = field(default=lambda path: [])  # for each file
    file_flags: Mapping[str, Sequence[str]] = field(default_factory=dict)  # in place of `fflags`

    def __post_init__(self) -> None:
        self.runtime = runtime_for(self.program.compiler, self.backend)
        self.summaries = {summary.path: summary for summary in self.program.index}
        self.made: dict[str, str] = {}  # the object of each source
        self.c_units: dict[str, tuple[Unit, list[str]]] = {}  # and the files that each reads
        self._units: dict[str, Unit] = {}
        self._forget_lost_modules()
        self.compile_flags = _for_compiling(self.fflags)

    def _forget_lost_modules(self) -> None:
        known = {re.sub(":", "@", key) for key in self.program.module_paths}
        for file in self.folder.glob("*mod"):
            if file.stem.replace("-", "@") not in known:
                file.unlink()

    def prerequisites(self, path: str) -> set[str]:
        homes = self.program.module_paths
        return {homes[module] for module, _ in self.summaries[path].uses if module in homes} - {
            path
        }

    def flags_of(self, path: str) -> list[str]:
        """For a source in Fortran or C."""
        if path in self.file_flags:
            return _for_compiling(self.file_flags[path])
        return self.c_flags if path.endswith(".c") else self.compile_flags

    def own_flags(self, path: str) -> list[str]:
        flags, words = self.program.flags_of(path), self.flags_of(path)
        needs_cpp = self.summaries[path].preprocessed and not flags.preprocesses(path)
        lifted = standard_flags(words, path, self.program) if path in self.rewritten else []
        return ["-cpp", *lifted] if needs_cpp else lifted

    def object_of(self, path: str) -> str:
        return f"{self.folder}/{cache.digest(os.path.abspath(path))}.o"

    def _module_file(self, key: str) -> str | None:
        stems = [f"{key}.mod", f"{key}.smod"]
        if ":" in key:
            stems = [f"{key.replace(':', '@')}.smod", f"{key.replace(':', '-')}.mod"]
        return cache.digest(*(cache.content(f"{self.folder}/{stem}") for stem in stems))

    def module_folders(self, path: str) -> list[str]:
        """Where the compiler looks for a library's modules."""
        given = map(os.path.abspath, self.program.flags_of(path).include_dirs)
        home = os.path.dirname(os.path.abspath(path))
        return [home, *given, *self.program.compiler.own_include_dirs()]

    def unit(self, path: str) -> Unit:
        if path not in self._units:
            self._units[path] = fortran_unit(
                self.summaries[path],
                self.flags_of(path),
                self.program.compiler,
                self.module_folders(path),
                self.program.module_paths,
            )
        return self._units[path]

    def _compile(self, summary: Summary) -> None:
        path, target = os.path.abspath(summary.path), self.object_of(summary.path)
        options = [home_flag(path), *self.flags_of(summary.path), *self.runtime.fflags]
        options += [*self.own_flags(summary.path), *self.more_flags(summary.path)]
        text = self.rewritten.get(summary.path)
        stamp, unit = Path(f"{target}.from"), self.unit(summary.path)

        def ingredients() -> str:
            modules = [name for name, _ in summary.uses]
            modules += [d.name for d in summary.definitions if d.kind.endswith("module")]
            sources = summary.inputs, unit.digest, cache.content(target)
            return cache.digest(options, text, *sources, *map(self._module_file, modules))

        if stamp.exists() and stamp.read_text() == ingredients():
            return
        source = path if text is None else write_copy(Path(f"{target}.source"), path, text)
        command = [*self.program.compiler.command, *options, "-c", source, "-o", target]
        result = execute(command, cwd=str(self.folder))
        messages = os.fsdecode(result.stdout + result.stderr)
        for module, where in summary.uses if result.returncode else []:
            if module not in self.program.module_paths and f"{module}.mod" in messages.lower():
                raise FortapError(
                    f"module {module} is not among the sources",
                    f"{MISSING_MODULE_REMEDY} For a library's module, give -I in --fflags.",
                    where,
                )
        if result.returncode and self.backend == "serialbox" and "m_serialize.mod" in messages:
            raise FortapError("the serialbox backend needs Serialbox", SERIALBOX_REMEDY)
        check(result, "compiling failed", Location(summary.path))
        stamp.write_text(ingredients())

    def _compile_in_order(self, needs: dict[str, set[str]]) -> Iterator[None]:
        order = graphlib.TopologicalSorter({p: n & needs.keys() for p, n in needs.items()})
        try:
            order.prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            cause = f"these files use each other's modules: {' -> '.join(cycle)}"
            raise FortapError(cause, "Split one of them.", Location(cycle[0])) from None
        running: dict[Future[None], str] = {}
        pool = ThreadPoolExecutor(worker_count())
        try:
            while order.is_active():
                for path in order.get_ready():
                    running[pool.submit(self._compile, self.summaries[path])] = path
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    order.done(running.pop(future))
                    yield
        finally:
            pool.shutdown(cancel_futures=True)

    def with_prerequisites(self, paths: Iterable[str]) -> dict[str, set[str]]:
        needs: dict[str, set[str]] = {}
        pending = list(paths)
        for path in pending:
            if path not in needs and path not in self.made:
                needs[path] = self.prerequisites(path)
                pending += sorted(needs[path])
        return needs

    def add(self, paths: Iterable[str]) -> None:
        needs = self.with_prerequisites(paths)
        for _ in with_progress(self._compile_in_order(needs), len(needs), "compiling"):
            pass
        self.made |= {path: self.object_of(path) for path in needs}

    @property
    def c_flags(self) -> list[str]:
        flags = self.program.flags
        return [*flags.macros, *flags.others, *(f"-I{d}" for d in flags.include_dirs)]

    def compile_c(self, path: str) -> str:
        target, flags = self.object_of(path), self.flags_of(path)
        self.c_units[path] = c_unit(path, flags, compiler := c_compiler())
        command = [*compiler.command, *flags, "-c", os.path.abspath(path), "-o", target]
        stamp, sources = (
            Path(f"{target}.from"),
            (command, compiler.identity, self.c_units[path][0].digest),
        )
        if not stamp.exists() or stamp.read_text() != cache.digest(sources, cache.content(target)):
            check(execute(command), "compiling failed", Location(path))
            stamp.write_text(cache.digest(sources, cache.content(target)))
        return target

    def link(
        self, more: Sequence[str], flags: Sequence[str], output: Path
    ) -> "subprocess.CompletedProcess[bytes]":
        link_flags = [word for a in arguments(flags) if a.option != "-x" for word in a.words]
        inputs = [*self.made.values(), *more, *link_flags, *self.runtime.libs]
        return execute([*self.program.compiler.command, *inputs, "-o", str(output)])
