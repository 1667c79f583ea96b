"""Refuses a replay that would have to guess which code is meant, or fall back on old code."""

import os
from collections.abc import Iterable, Sequence

from fortap import cache
from fortap.build.objects import Objects
from fortap.errors import FortapError, Location
from fortap.replay.toolchain import Flagging
from fortap.source.text import from_source, included_names, read_text


def check_one(name: str, paths: Sequence[str], digests: Iterable[str | None]) -> None:
    """Copies of the same code are one candidate."""
    if len(set(digests)) > 1:
        raise FortapError(
            f"{name} could be that of {' or '.join(paths)}, and the capture does not settle which",
            "Name only the sources of one program; for an include, give its directory with -I.",
        )


def lost(name: str, where: Location | None = None) -> FortapError:
    return FortapError(
        f"{name} is not among the sources, though the captured program was built from its source",
        "Restore it, or name all of the sources. What the build left of it would be old code.",
        where,
    )


def _check_guessed_includes(objects: Objects, path: str, flagging: Flagging) -> None:
    words = flagging.own.get(path, flagging.words)
    guessed = {word[2:] for word in flagging.guessed if words.count(word) == 1}
    includes = [os.path.abspath(include) for include in objects.summaries[path].includes]
    for file in (path, *includes) if guessed and includes else ():
        for name in map(from_source, included_names(read_text(file))):
            is_beside = os.path.isfile(os.path.join(os.path.dirname(file), name))
            if not is_beside and any(os.path.join(folder, name) in includes for folder in guessed):
                paths = [other for other in flagging.tree.files if other.endswith(f"/{name}")]
                check_one(name, paths, map(cache.content, paths))


def check_sources(objects: Objects, paths: Iterable[str], flagging: Flagging) -> None:
    """For files that are about to be compiled."""
    program = objects.program
    for path in paths:
        flagging.check_needs_no_withheld_macro(path)
        summary = objects.summaries[path]
        for module, where in summary.uses:
            kind = "submodule" if ":" in module else "module"
            if not program.chosen_file(kind, module) and module in flagging.tree.asked_for:
                raise lost(f"{kind} {module}", where)
        for kind, name, _ in summary.definitions:
            if kind == "submodule":
                program.chosen_file(kind, name)
        _check_guessed_includes(objects, path, flagging)
    for name, rivals in program.doubts.items():
        check_one(name, rivals, (objects.summaries[path].digest for path in rivals))
