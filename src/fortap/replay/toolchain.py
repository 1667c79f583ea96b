"""The compiler, flags and libraries for a kernel, from what a capture records."""

import os
import re
from collections.abc import Sequence

from fortap.build.copies import portable_flags
from fortap.errors import say
from fortap.model.includes import include_dirs
from fortap.replay.recorded import Routine
from fortap.source.compiler import Compiler, fortran_compiler, named_compiler
from fortap.source.flags import arguments, is_fortran, read_flags

_COMPILERS = re.compile(
    r"([\w.]+-)*(gfortran|flang(-new)?|f95|ifort|ifx|nvfortran|nagfor|ftn|mpi(f90|f77|fort|ifort|ifx))"
    r"([-.][\w.]+)?"
)


def compiler_for(routines: Sequence[Routine]) -> Compiler:
    """A capture is data, so it may name only a compiler, and only flags that run nothing."""
    recorded = routines[0].site.get("fc", "")
    if os.environ.get("FC") or not _COMPILERS.fullmatch(recorded):
        return fortran_compiler()
    return named_compiler([recorded])


def flags_for(routines: Sequence[Routine], files: Sequence[str], given: list[str]) -> list[str]:
    words = [*_taken_by(compiler_for(routines), _recorded_flags(routines)), *given]
    return words + _other_includes(words, files)


def _recorded_flags(routines: Sequence[Routine]) -> list[str]:
    first = portable_flags(routines[0].fflags)
    others = (a for routine in routines[1:] for a in arguments(portable_flags(routine.fflags)))
    return first + list(
        dict.fromkeys(a.words[0] for a in others if a.option == "-I" and a.words[0] not in first)
    )


def _taken_by(compiler: Compiler, words: list[str]) -> list[str]:
    """Another compiler than the capture's may not know all of its flags."""
    given = list(arguments(words))
    doubtful = [
        a.words for a in given if a.option not in ("-D", "-U", "-I", "-l", "-L", "-include")
    ]
    if not doubtful or compiler.takes([word for flag in doubtful for word in flag]):
        return words
    refused = [flag for flag in dict.fromkeys(doubtful) if not compiler.takes(flag)]
    if refused:
        listed = " ".join(word for flag in refused for word in flag)
        say(f"warning: {compiler.name} does not take {listed}; give its own in --fflags")
    return [word for a in given if a.words not in refused for word in a.words]


def _other_includes(words: Sequence[str], files: Sequence[str]) -> list[str]:
    """The recorded flags are those of the routine's own file."""
    given = read_flags(words).include_dirs
    needed = include_dirs(given, files, list(filter(is_fortran, files)))
    return [f"-I{os.path.abspath(folder)}" for folder in needed if folder not in given]


def without_archives(libraries: list[str]) -> list[str]:
    given = list(arguments(libraries))
    folders = [argument.value for argument in given if argument.option == "-L"]

    def holds(folder: str, name: str, suffix: str) -> bool:
        file = name[1:] if name.startswith(":") else f"lib{name}{suffix}"
        return suffix in file and os.path.exists(os.path.join(folder, file))

    names = [
        name
        for name in (argument.value for argument in given if argument.option == "-l")
        if any(holds(f, name, ".so") for f in folders)
        or not any(holds(f, name, ".a") for f in folders)
    ]
    used = (f for f in dict.fromkeys(folders) if any(holds(f, name, ".so") for name in names))
    return [*(f"-L{folder}" for folder in used), *(f"-l{name}" for name in names)]


def run_paths(libraries: list[str]) -> list[str]:
    folders = (a.value for a in arguments(libraries) if a.option == "-L" and "," not in a.value)
    return [f"-Wl,-rpath,{os.path.abspath(folder)}" for folder in dict.fromkeys(folders)]
