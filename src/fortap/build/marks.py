"""Which files the launcher must read for the sake of out-of-core arrays.

Those are the files that mention one, and the users of their modules. A build compiles a module
before its users, so the launcher notes such modules as it goes.
"""

import os
import re

from fortap import cache
from fortap.build.command import Command
from fortap.source.search import may_declare_out_of_core, may_use_out_of_core
from fortap.source.text import reachable_texts

_USE = re.compile(r"(?:\buse\b(?:\s*,\s*non_intrinsic)?[\s:&]*|submodule\s*\(\s*)(\w+)")
_MODULE = re.compile(r"(?:^|;)[ \t]*module[ \t]+(\w+)", re.M)


def out_of_core_sources(command: Command) -> list[str]:
    folder, found = cache.directory("outofcore"), []
    marked = set(os.listdir(folder))
    for path in command.sources:
        is_own = may_use_out_of_core(path, command.flags)
        if not is_own and not marked:
            continue
        text = "\n".join(
            t or "" for _, t in reachable_texts(path, command.flags.include_dirs)
        ).lower()
        if is_own or not marked.isdisjoint(_USE.findall(text)):
            found.append(path)
            for module in (
                set(_MODULE.findall(text)) - marked - {"procedure", "subroutine", "function"}
            ):
                cache.write(f"{folder}/{module[:63]}", b"")
                marked.add(module)
    return found


def tree_with_out_of_core(command: Command, *roots: str) -> tuple[str, ...]:
    """Directives need no fortap.toml. Gives the directories to take as sources, if any has one."""
    from fortap.model.sources import find_files

    folders = tuple(
        dict.fromkeys(os.path.abspath(d) for d in (*roots, *map(os.path.dirname, command.sources)))
    )
    known = [path for path in cache.recall("trees", folders[0]) if os.path.isfile(path)]
    for paths in (lambda: [*command.sources, *known], lambda: find_files(folders)):
        if found := next((p for p in paths() if may_declare_out_of_core(p, command.flags)), None):
            cache.remember("trees", folders[0], (os.path.abspath(found),))
            return (*folders, os.path.dirname(os.path.abspath(found)))
    return ()
