"""What the inputs of a link hold, and the file that ties their generated procedures together."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fortap import cache
from fortap.build.command import Command
from fortap.build.copies import portable_flags
from fortap.build.manifest import Manifest
from fortap.capture import symbols
from fortap.source.compiler import Compiler, c_compiler, check, execute
from fortap.source.flags import arguments

_SHARED = re.compile(r"\.(so(\.\d+)*|dylib)$")


class Symbols(NamedTuple):
    defined: dict[str, str]  # each symbol's file
    wanted_by: dict[str, list[str]]  # the undefined symbols of each file

    @property
    def undefined(self) -> set[str]:
        return {name for names in self.wanted_by.values() for name in names}


def symbols_in(paths: Sequence[str]) -> Symbols:
    found = Symbols({}, {})
    shared = [path for path in paths if _SHARED.search(path)]
    for options, files in [(["-D"], shared), (["-g"], [p for p in paths if p not in shared])]:
        listing = execute(["nm", "-A", "-P", *options, "--", *files]).stdout if files else b""
        for file, name, kind in re.findall(r"^(.*): (\S+) (\w)\b", os.fsdecode(listing), re.M):
            if kind == "U":
                found.wanted_by.setdefault(file, []).append(name)
            elif kind not in "wv":
                found.defined.setdefault(name, file)
    return found


def unit_of(symbol: str) -> str:
    """The module or external routine that compilers name a symbol after."""
    found = re.match(r"__(\w+?)(?:\.\w+)?_MOD_|_QM([a-z\d_]+)|(\w+?)_mp_", symbol)
    return next(filter(None, found.groups())) if found else symbol.removesuffix("_").lower()


def library_files(words: Sequence[str], compiler: Compiler | None = None) -> list[str]:
    """What each -l stands for. The system's libraries are found only if the compiler is given."""
    given, paths = list(arguments(words)), list[str]()
    folders = [a.value for a in given if a.option == "-L"]
    for name in dict.fromkeys(a.value for a in given if a.option == "-l"):
        names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        candidates = itertools.chain(
            (os.path.join(folder, each) for folder in folders for each in names),
            (compiler.library(each) for each in names if compiler),
        )
        paths += itertools.islice(filter(os.path.isfile, candidates), 1)
    return paths


def binaries_in(words: Sequence[str], compiler: Compiler) -> list[str]:
    """A digest of each library and object that these words give to the linker."""
    paths = [*library_files(words, compiler), *(a.value for a in arguments(words) if not a.option)]
    return sorted(set(filter(None, map(cache.content, paths))))


def link_inputs(command: Command) -> list[str]:
    """Objects and libraries, but not the system's."""
    paths = [path for path in command.inputs if path not in command.sources]
    paths += library_files([word for a in command.arguments for word in a.words])
    return [path for path in dict.fromkeys(paths) if not path.endswith(".c")]


def libraries_of(command: Command) -> list[str]:
    """For a replay from sources."""
    words = []
    for option, value, spelled in command.arguments:
        if option in ("-l", "-L"):
            words += portable_flags(spelled)
        elif not option and (value.endswith(".a") or _SHARED.search(value)):
            words += [
                f"-L{os.path.dirname(os.path.abspath(value))}",
                f"-l:{os.path.basename(value)}",
            ]
    return words


def _kept(command: Command, linked: Symbols, defined: Mapping[str, str]) -> list[str]:
    """The symbols that the linker must be told to keep, as nothing else need refer to a module that
    only defines types. A library's unused members stay out: what they call may not be there."""
    needs: dict[str, list[str]] = {}
    for symbol, file in defined.items():
        if (need := symbols.need_in(symbol)) and need.is_certain:
            needs.setdefault(file, []).append(need.symbol)
    files = [f for f in {*linked.wanted_by, *needs} if not f.endswith("]")]  # no `lib.a[member.o]`
    if command.sources:  # they have no symbols yet, so they may use any member
        files += needs
    files += filter(None, [defined.get("main")])
    reached, kept = set(files), set()
    for file in files:
        own = [name for name in needs.get(file, ()) if defined.get(name, file) != file]
        kept.update(own)
        homes = {defined.get(name, file) for name in (*own, *linked.wanted_by.get(file, ()))}
        files += homes - reached
        reached |= homes
    return sorted(kept)


def _compiled(lines: Sequence[str], folder: Path, name: str) -> str:
    source, target = folder / f"{name}.c", str(folder / f"{name}.o")
    source.write_text("\n".join([*lines, ""]))
    compiled = execute([*c_compiler().command, "-fPIC", "-c", str(source), "-o", target])
    check(compiled, f"compiling fortap's {source.name} failed", None)
    return target


def describe_build(libraries: Sequence[str], manifest: Manifest, folder: Path) -> list[str]:
    """Words to add to the link, so that captures say what the program was built from."""
    short = os.fsencode(f"{shlex.join(libraries)} --digest={manifest.digest}")
    start = "".join(f"\\{byte:03o}" for byte in short)
    lines = [
        f'const char fortap_link_flags[] = "{start}";',
        f'const char fortap_manifest[] = " --manifest={manifest.encoded()}";',
    ]
    return [_compiled(lines, folder, "manifest")]


def tie_together(
    command: Command,
    linked: Symbols,
    defined: Mapping[str, str],
    folder: Path,
    manifest: Callable[[], Manifest],
) -> list[str]:
    """Words to add to the link. References are weak: a library's member may go unused."""
    procedures = sorted(filter(symbols.is_procedure, defined))
    if not procedures or command.value("-shared") is not None:
        return []
    lines = [
        "void fortap_link_symbol(const char *, void (*)(void));",
        *(f"__attribute__((weak)) void {name}(void);" for name in procedures),
        "void fortap_link_all(void) {",
        *(f'  fortap_link_symbol("{name}", {name});' for name in procedures),
        "}",
    ]
    added = [_compiled(lines, folder, "links")]
    added += describe_build(libraries_of(command), manifest(), folder)
    kept = _kept(command, linked, defined)
    language = ["-x", "none"] if command.value("-x") else []
    return [*(f"-Wl,-u,{symbol}" for symbol in kept), *language, *added]
