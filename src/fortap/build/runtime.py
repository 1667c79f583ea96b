"""Builds the runtime library, once for each pair of compilers."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fortap import cache
from fortap.errors import FortapError
from fortap.source.compiler import Compiler, c_compiler, execute

SOURCES = Path(__file__).parent.parent / "runtime"
SER_MODULES = ("m_serialize", "utils_ppser", "utils_ppser_kbuff")
SERIALBOX_REMEDY = (
    "Give its flags, as in: --fflags '-I$ROOT/include -L$ROOT/lib -lSerialboxFortran -lSerialboxC "
    "-lSerialboxCore -lstdc++'"
)
_NETCDF_REMEDY = "Put the nf-config of a netcdf-fortran that was built with this compiler on PATH."
_COMPILERS_REMEDY = "It needs C11 and Fortran 2018 compilers; name them in CC and FC."
_C_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-I.")
_HEADER = "ISO_Fortran_binding.h"
FORTRAN_FILES = (
    "fortap_runtime.f90",
    "fortap_serialbox.f90",
    "fortap_stencil.F90",
    "ser/core.f90",
    "ser/typed.F90",
    "ser/directives.f90",
    "memory/memory_core.f90",
    "memory/fortap_memory.f90",
    "memory/dalib.f90",
    "outofcore/outofcore_core.f90",
    "outofcore/fortap_arrays.f90",
)


class Runtime(NamedTuple):
    fflags: list[str]
    libs: list[str]

    @property
    def libs_for_any_linker(self) -> list[str]:
        """Unless fortap ties the generated procedures together, the runtime looks them up."""
        return [*self.libs, "-rdynamic"]


def runtime_for(fortran: Compiler, backend: str = "native") -> Runtime:
    core = _built(fortran, "", _build)
    fflags, libs = [f"-I{core}"], [f"-L{core}", "-lfortap"]
    if backend != "serialbox":
        # Searched last, so that a Serialbox which the build names wins, whatever the order.
        last = ["-fintrinsic-modules-path"] if fortran.family in ("gnu", "flang") else ["-I"]
        fflags += [*last, f"{core}/names"]
    if backend == "netcdf":
        netcdf = _nf_config("--flibs")
        folder = _built(fortran, "netcdf", _build_netcdf, netcdf)
        libs = [f"-L{folder}", "-lfortap_netcdf", *libs, *netcdf]
    return Runtime(fflags, [*libs, "-lpthread", "-ldl", "-lm"])


def sources_digest() -> str:
    return cache.digest(
        *(
            cache.files_digest(SOURCES / part)
            for part in ("", "ser", "netcdf", "memory", "outofcore")
        )
    )


def _built(
    fortran: Compiler, part: str, build: Callable[[Path, Compiler, Compiler], None], *inputs: object
) -> Path:
    c, folder = c_compiler(), Path(cache.directory("runtime"))
    target = folder / cache.digest(sources_digest(), fortran.identity, c.identity, part, inputs)
    if target.is_dir():
        return target
    with cache.Lock(str(target)):  # it only saves work; the rename is what makes this safe
        if not target.is_dir():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch, "runtime")
                draft.mkdir()
                build(draft, fortran, c)
                try:
                    draft.rename(target)
                except OSError:
                    if not target.is_dir():
                        raise
    return target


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
    (folder / "names").mkdir()
    names = [
        *fortran.command,
        "-I.",
        *fortran.module_output("names"),
        "-c",
        str(SOURCES / "ser/names.f90"),
    ]
    c_files = [path for path in SOURCES.glob("**/*.c") if path.parent.name != "netcdf"]
    _make_library(
        folder / "libfortap.a", fortran, [SOURCES / name for name in FORTRAN_FILES], c, c_files, []
    )
    _step(names, folder, _COMPILERS_REMEDY)


def _build_netcdf(folder: Path, fortran: Compiler, c: Compiler) -> None:
    sources = [list(SOURCES.glob(f"netcdf/*.{suffix}")) for suffix in ("f90", "c")]
    _make_library(
        folder / "libfortap_netcdf.a", fortran, sources[0], c, sources[1], _nf_config("--fflags")
    )


def _nf_config(option: str) -> list[str]:
    if not shutil.which("nf-config"):
        raise FortapError("the netcdf backend needs netcdf-fortran", _NETCDF_REMEDY)
    return os.fsdecode(execute(["nf-config", option]).stdout).split()


def _make_library(
    library: Path,
    fortran: Compiler,
    modules: list[Path],
    c: Compiler,
    c_files: list[Path],
    fflags: list[str],
) -> None:
    from concurrent.futures import ThreadPoolExecutor, as_completed

    from fortap.progress import with_progress

    remedy = _NETCDF_REMEDY if fflags else _COMPILERS_REMEDY
    commands = [[*fortran.command, *fortran_flags(fortran), *fflags, "-c", *map(str, modules)]]
    commands += [
        [*c.command, *_C_FLAGS, *_own_flags(path), "-c", str(path), "-o", _object_of(path)]
        for path in c_files
    ]
    with ThreadPoolExecutor(4) as pool:
        steps = [pool.submit(_step, command, library.parent, remedy) for command in commands]
        for step in with_progress(as_completed(steps), len(steps), "building the runtime"):
            step.result()
    objects = sorted([*map(_object_of, c_files), *(f"{path.stem}.o" for path in modules)])
    _step(["ar", "rcs", library.name, *objects], library.parent, remedy)


def fortran_flags(fortran: Compiler) -> list[str]:
    """A block of an out-of-core MATMUL must go to the library, as the whole would."""
    return ["-O2", "-fPIC", *["-finline-matmul-limit=0"] * (fortran.family == "gnu")]


def _object_of(path: Path) -> str:
    return f"{path.parent.name}-{path.stem}.o"


def _own_flags(path: Path) -> list[str]:
    """The probes that count accesses run while the program's vector registers are live."""
    counts = path.parent.name == "memory" and os.uname().machine == "x86_64"
    return ["-mgeneral-regs-only"] if counts else []


def _step(command: list[str], folder: Path, remedy: str) -> None:
    result = execute(command, cwd=str(folder))
    if result.returncode:
        cause = f"cannot build the runtime with {command[0]}:\n{os.fsdecode(result.stderr)}"
        raise FortapError(cause, remedy)
