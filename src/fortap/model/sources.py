"""Finds the files that a list of SOURCE arguments stands for."""

import os
from collections.abc import Callable, Sequence

from fortap.errors import FortapError, Location
from fortap.source.flags import FORTRAN_SUFFIXES, is_fortran

OUTPUT_MARK = ".fortap-output"  # in a directory of rewritten sources, which searches pass over


def is_compilable(path: str) -> bool:
    return is_fortran(path) or path.endswith(".c")


def find_files(
    sources: Sequence[str], wanted: Callable[[str], bool] = is_fortran, skip: str | None = None
) -> dict[str, str]:
    """Each file's path, and its name below the SOURCE that led to it."""
    found: dict[str, str] = {}
    seen = {os.path.realpath(skip)} if skip else set()

    def is_new(path: str) -> bool:
        real = os.path.realpath(path)
        known = real in seen
        seen.add(real)
        return not known

    for source in sources:
        if not os.path.exists(source):
            raise FortapError("no such file or directory", "Check the path.", Location(source))
        if not os.path.isdir(source):
            if not is_compilable(source):
                raise FortapError(
                    "this is not a Fortran source file",
                    f"Its name must end in one of {' '.join(sorted(FORTRAN_SUFFIXES))}. Put a "
                    "pattern in quotes, and a program to replay with after --.",
                    Location(source),
                )
            if wanted(source) and is_new(source):
                found[source] = os.path.basename(source)
            continue
        for folder, folders, names in os.walk(source, followlinks=True):
            # CMakeFiles holds preprocessed copies of the sources.
            visible = (f for f in sorted(folders) if f[0] != "." and f != "CMakeFiles")
            visible = (f for f in visible if not os.path.exists(f"{folder}/{f}/{OUTPUT_MARK}"))
            folders[:] = [name for name in visible if is_new(os.path.join(folder, name))]
            for name in sorted(names):
                path = os.path.join(folder, name).removeprefix("./")
                if name[0] != "." and wanted(name) and os.path.isfile(path) and is_new(path):
                    found[path] = os.path.relpath(path, source)
    return found


def find_c_files(sources: Sequence[str]) -> list[str]:
    return list(find_files(sources, lambda name: name.endswith(".c")))
