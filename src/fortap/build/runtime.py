"""Builds the runtime library, once for each pair of compilers."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from fortap import cache
from fortap.errors import FortapError
from fortap.source.compiler import Compiler, c_compiler, execute

SOURCES = Path(__file__).parent.parent / "runtime"
_HEADER = "ISO_Fortran_binding.h"


class Runtime(NamedTuple):
    directory: Path

    @property
    def fflags(self) -> list[str]:
        return [f"-I{self.directory}"]

    @property
    def libs(self) -> list[str]:
        return [f"-L{self.directory}", "-lfortap", "-lpthread", "-ldl"]

    @property
    def libs_for_any_linker(self) -> list[str]:
        """Unless fortap ties the generated procedures together, the runtime looks them up."""
        return [*self.libs, "-rdynamic"]


def runtime_for(fortran: Compiler) -> Runtime:
    c, folder = c_compiler(), Path(cache.directory("runtime"))
    target = folder / cache.digest(cache.files_digest(SOURCES), fortran.identity, c.identity)
    if target.is_dir():
        return Runtime(target)
    with cache.Lock(str(target)):  # it only saves work; the rename is what makes this safe
        if not target.is_dir():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch, "runtime")
                draft.mkdir()
                _build(draft, fortran, c)
                try:
                    draft.rename(target)
                except OSError:
                    if not target.is_dir():
                        raise
    return Runtime(target)


def binding_header(fortran: Compiler) -> Path:
    """Each Fortran compiler lays out descriptors in its own way, so it must be its own."""
    answer = execute([*fortran.command, f"-print-file-name=include/{_HEADER}"])
    candidates = [Path(os.fsdecode(answer.stdout).strip())]
    programs = [Path(p) for p in re.findall(r"InstalledDir: (.*)", fortran.version)]
    programs.append(Path(shutil.which(fortran.command[0]) or "").resolve().parent)
    folders = ("include/flang", "include", "opt/compiler/include", "../compiler/include")
    candidates += [bin.parent / folder / _HEADER for bin in programs for folder in folders]
    candidates += [Path(folder, _HEADER) for folder in fortran.own_include_dirs()]
    for candidate in candidates:
        if candidate.is_absolute() and candidate.is_file():
            return candidate
    raise FortapError(
        f"cannot find the {_HEADER} of {fortran.command[0]}",
        "fortap needs a Fortran 2018 compiler. Add the header's directory to CPATH.",
    )


def _build(folder: Path, fortran: Compiler, c: Compiler) -> None:
    # The header's own directory may hold headers that suit no other C compiler.
    include = b'#include "%s"\n' % os.fsencode(binding_header(fortran))
    (folder / _HEADER).write_bytes(include)
    c_files, fortran_files = (sorted(SOURCES.glob(pattern)) for pattern in ("*.c", "*.f90"))
    objects = [f"{path.stem}.o" for path in (*c_files, *fortran_files)]
    for command in (
        [*c.command, "-std=gnu11", "-O2", "-fPIC", "-I.", "-c", *map(str, c_files)],
        [*fortran.command, "-O2", "-fPIC", "-c", *map(str, fortran_files)],
        ["ar", "rcs", "libfortap.a", *objects],
    ):
        result = execute(command, cwd=str(folder))
        if result.returncode:
            raise FortapError(
                f"cannot build the runtime with {command[0]}:\n{os.fsdecode(result.stderr)}",
                "It needs C11 and Fortran 2018 compilers; name them in CC and FC.",
            )
