"""What the inputs of a link hold, and the file that ties their generated procedures together."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fortap.build.command import Command
from fortap.build.copies import portable_flags
from fortap.capture import symbols
from fortap.source.compiler import c_compiler, check, execute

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


def link_inputs(command: Command) -> list[str]:
    """Objects and libraries, but not the system's."""
    folders = [a.value for a in command.arguments if a.option == "-L"]
    paths = [path for path in command.inputs if path not in command.sources]
    for name in (a.value for a in command.arguments if a.option == "-l"):
        names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        candidates = (os.path.join(folder, each) for folder in folders for each in names)
        paths += filter(None, [next(filter(os.path.isfile, candidates), None)])
    return [path for path in dict.fromkeys(paths) if not path.endswith(".c")]


def _libraries(command: Command) -> list[str]:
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


def tie_together(
    command: Command, linked: Symbols, defined: Mapping[str, str], folder: Path
) -> list[str]:
    """Words to add to the link. References are weak: a library's member may go unused."""
    procedures = sorted(filter(symbols.is_procedure, defined))
    if not procedures or command.value("-shared") is not None:
        return []
    libraries = "".join(f"\\{byte:03o}" for byte in os.fsencode(shlex.join(_libraries(command))))
    lines = [
        "void fortap_link_symbol(const char *, void (*)(void));",
        *(f"__attribute__((weak)) void {name}(void);" for name in procedures),
        f'const char fortap_link_flags[] = "{libraries}";',
        "void fortap_link_all(void) {",
        *(f'  fortap_link_symbol("{name}", {name});' for name in procedures),
        "}\n",
    ]
    source, target = folder / "links.c", str(folder / "links.o")
    source.write_text("\n".join(lines))
    compiled = execute([*c_compiler().command, "-fPIC", "-c", str(source), "-o", target])
    check(compiled, "compiling the table of generated procedures failed", None)
    kept = _kept(command, linked, defined)
    language = ["-x", "none"] if command.value("-x") else []
    return [*(f"-Wl,-u,{symbol}" for symbol in kept), *language, target]
