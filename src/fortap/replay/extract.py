"""Writes a kernel out as a folder that builds and checks itself with make alone."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from fortap.build.linking import symbols_in
from fortap.build.runtime import FORTRAN_FILES, SOURCES, fortran_flags
from fortap.compare.fields import Options
from fortap.drafts import exists_already, publish, scratch_in
from fortap.model.sources import OUTPUT_MARK
from fortap.replay.checks import write_checks
from fortap.replay.kernel import Kernel
from fortap.replay.makefile import for_make, write_sources
from fortap.replay.trial import Result

_PARTS = {"memory": "fortap_memory_", "outofcore": "fortap_ooc_"}  # and a symbol of each
_TEMPLATES = Path(__file__).parent / "templates"


def check_destination(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise exists_already(str(directory))


def _write_runtime(kernel: Kernel, folder: Path) -> dict[str, str]:
    """Only the parts that the kernel is linked with. Returns values for the Makefile."""
    held = " ".join(symbols_in([str(kernel.executable)]).defined)
    parts = [part for part, sign in _PARTS.items() if sign in held]
    unused = (part.name for part in SOURCES.iterdir() if part.is_dir() and part.name not in parts)
    shutil.copytree(SOURCES, folder / "runtime", ignore=shutil.ignore_patterns(*unused))
    modules = ["fortap_runtime.f90", *(n for n in FORTRAN_FILES if n.partition("/")[0] in parts)]
    own = [*fortran_flags(kernel.job.program.compiler), "-Iruntime/outofcore"]
    return {
        "RUNTIME": " ".join(f"runtime/{name}" for name in modules),
        "RUNTIMEFLAGS": " ".join(own if "outofcore" in parts else ["-O2"]),
    }


def write_kernel(
    kernel: Kernel, results: Sequence[Result], options: Options, directory: Path
) -> int:
    """Returns the number of source files."""
    program = kernel.job.program
    directory.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(directory.parent, directory) as scratch:
        (folder := Path(scratch, "kernel")).mkdir()
        (folder / OUTPUT_MARK).touch()
        values = {
            **_write_runtime(kernel, folder),
            **write_sources(kernel, folder),
            "CHECKS": "\n".join(write_checks(kernel, results, options, folder / "data")),
            "FC": for_make([program.compiler.name]),
            "MODULES": " ".join(program.compiler.module_output("build/modules")),
            "LIBS": for_make(kernel.link_flags),
            "ROUTINES": ", ".join(dict.fromkeys(r.call.routine.name for r in results)),
        }
        for template in _TEMPLATES.iterdir():
            text = re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], template.read_text())
            (folder / template.stem).write_text(text, errors="surrogateescape")
        publish(str(folder), str(directory))
    return len(kernel.objects.made) + len(kernel.c_files)
