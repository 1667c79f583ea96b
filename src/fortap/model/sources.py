"""Finds the files that a list of SOURCE arguments stands for, and their includes."""

import os
from collections.abc import Callable, Sequence

from fortap.errors import FortapError, Location
from fortap.source.flags import FORTRAN_SUFFIXES, is_fortran
from fortap.source.text import from_source, included_names, read_text

OUTPUT_MARK = ".fortap-output"  # in a directory of rewritten sources, which searches pass over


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
            if not is_fortran(source) and not source.endswith(".c"):
                raise FortapError(
                    "this is not a Fortran source file",
                    "To replay with a program, name it after --."
                    if os.access(source, os.X_OK)
                    else f"Its name must end in one of {' '.join(sorted(FORTRAN_SUFFIXES))}.",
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


def include_dirs(
    given: Sequence[str], files: Sequence[str], sources: Sequence[str]
) -> tuple[str, ...]:
    """Those that matter, and those that other parts of the build must be using."""
    by_name: dict[str, list[str]] = {}
    for path in files:
        by_name.setdefault(os.path.basename(path), []).append(path)
    used, guessed, pending, seen = set(), set(), list(sources), set(sources)
    found_in: dict[str, list[str]] = {}
    for path in pending:
        try:
            names = [from_source(name) for name in included_names(read_text(path))]
        except FortapError:
            continue  # the index reports it
        for name in names:
            if name not in found_in:
                found_in[name] = [d for d in given if os.path.isfile(os.path.join(d, name))]
                used.update(found_in[name])
            folders = [os.path.dirname(path), *found_in[name]]
            if not found_in[name] and not os.path.isfile(os.path.join(folders[0], name)):
                matches = by_name.get(os.path.basename(name), [])
                folders = [m[: -len(name) - 1] for m in matches if m.endswith(f"/{name}")][:1]
                guessed.update(folders)
            for included in (os.path.normpath(os.path.join(d, name)) for d in folders):
                if included not in seen and os.path.isfile(included):
                    seen.add(included)
                    pending.append(included)
    return (*(folder for folder in dict.fromkeys(given) if folder in used), *sorted(guessed))
