"""The compiler, flags and libraries for a kernel, from what a capture records."""

import functools
import os
import re
import shlex
from collections.abc import Container, Sequence

from fortap.build.copies import PATH_OPTIONS, portable_flags, spelled_absolute
from fortap.errors import FortapError, Location, say
from fortap.model.includes import include_dirs
from fortap.model.sources import is_compilable
from fortap.replay.recorded import Routine
from fortap.replay.trees import Tree
from fortap.replay.vetting import Vetter, macro_name
from fortap.settings import find_config, read_config
from fortap.source.compiler import Compiler, fortran_compiler, named_compiler
from fortap.source.flags import Argument, arguments, is_fortran, read_flags
from fortap.source.text import reachable_texts

_COMPILERS = re.compile(
    r"(?!fortap-)([\w.]+-)*(gfortran|flang(-new)?|f95|ifort|ifx|nvfortran|nagfor|ftn|mpi(f90|f77|fort|ifort|ifx))"
    r"([-.][\w.]+)?"
)


def compiler_for(routines: Sequence[Routine]) -> Compiler:
    """A capture is data, so it may name only a compiler, and only flags that run nothing."""
    recorded = routines[0].site.get("fc", "")
    if os.environ.get("FC") or not _COMPILERS.fullmatch(recorded):
        return fortran_compiler()
    return named_compiler([recorded])


class Flagging:
    """The flags for each file: those that the capture records, vetted, and then the user's."""

    def __init__(self, routines: Sequence[Routine], tree: Tree, given: list[str]) -> None:
        self.tree, self.given, self.compiler = tree, given, compiler_for(routines)
        self.passed_over: dict[str, None] = {}  # recorded flags that may name others' files
        self.withheld: dict[str, str] = {}  # recorded macros that may hold code, and their names
        self._owners = {0, os.getuid(), *(os.stat(p).st_uid for p in self.compiler.programs[:1])}
        self._placed = functools.cache(lambda path: tree.place(path, self._owners))
        files = list(tree.files)
        self.compilable = list(filter(is_compilable, files))
        units = {path: tree.unit_of(path) for path in self.compilable}
        own = {path: tuple(u.flags) for path, u in units.items() if u and u.flags is not None}
        first = tuple(_recorded_flags(routines))
        self._recorded = {"": first, **own}
        located = {words: self.located(words) for words in {first, *own.values()}}
        folders = read_flags([*given, *(w for each in located.values() for w in each)]).include_dirs
        self.vetter = Vetter(self.compilable, list(dict.fromkeys(folders)))
        fortran = {first, *(words for path, words in own.items() if is_fortran(path))}
        refused = _refused_by(self.compiler, [w for words in fortran for w in located[words]])
        final = {
            recorded: [w for a in arguments(words) if self._keeps(a, refused) for w in a.words]
            for recorded, words in located.items()
        }
        # The first directory that has a file wins, and the last of any other flag.
        searched = [w for a in arguments(given) if a.option in ("-I", "-L") for w in a.words]
        given = [w for a in arguments(given) if a.option not in ("-I", "-L") for w in a.words]
        self.words = [*searched, *final[first], *given]
        known = read_flags(self.words).include_dirs
        needed = include_dirs(known, files, list(filter(is_fortran, files)))
        #: For files that the capture does not know, and for includes that an edit adds.
        self.guessed = [f"-I{os.path.abspath(folder)}" for folder in needed if folder not in known]
        self.words += self.guessed
        for_c = [w for a in arguments(given) if a.option in ("-D", "-U") for w in a.words]
        for_c += read_flags(given).others
        self.own = {
            path: [*searched, *final[words], *(given if is_fortran(path) else for_c), *self.guessed]
            for path, words in own.items()
        }

    def located(self, recorded: Sequence[str]) -> list[str]:
        """Without flags that run a program, and with paths as they are for this user."""
        words = []
        for option, value, spelled in arguments(recorded):
            if option in PATH_OPTIONS:
                if path := self._placed(value):
                    words += spelled_absolute(option, path)
                elif os.path.exists(value) and not self._is_given(option, value):
                    self.passed_over[option + value] = None
            elif option != "-l" or re.fullmatch(r":?\w[\w.+-]*", value):
                words += portable_flags(spelled)
        return words

    def _is_given(self, option: str, path: str) -> bool:
        named = (os.path.realpath(a.value) for a in arguments(self.given) if a.option == option)
        return os.path.realpath(path) in named

    @functools.cached_property
    def _agreed(self) -> tuple[str, ...]:
        """The macros in the user's own settings."""
        path = find_config(".")
        return read_flags(read_config(path).fflags if path else ()).macros

    def _keeps(self, argument: Argument, refused: Container[tuple[str, ...]]) -> bool:
        if argument.option not in ("-D", "-U"):
            return argument.words not in refused
        name, flag = macro_name(argument.value), argument.option + argument.value
        if not name or name in read_flags(self.given).macro_names():
            return False
        if self.vetter.is_value(argument.value) or flag in self._agreed:
            return True
        self.withheld[flag] = name
        return False

    def check_needs_no_withheld_macro(self, path: str) -> None:
        recorded = self._recorded.get(path, self._recorded[""])
        if not (
            flags := sorted(
                self.withheld.keys() & {a.option + a.value for a in arguments(recorded)}
            )
        ):
            return
        own = read_flags(self.own.get(path, self.words))
        texts = [*own.macros, *(text or "" for _, text in reachable_texts(path, own.include_dirs))]
        for flag in flags:
            if re.search(rf"\b{self.withheld[flag]}\b", "\n".join(texts)):
                raise FortapError(
                    f"the capture records {_shown(flag)}, which could put code into this file",
                    "If you trust it, give the same -D option yourself; if not, give "
                    f"--fflags=-U{self.withheld[flag]}.",
                    Location(path),
                )

    @property
    def advice(self) -> str:
        """For a build that fails."""
        used = [flag for flag, name in self.withheld.items() if self.vetter.texts_with(name)]
        listed = " ".join(map(_shown, [*used, *self.passed_over]))
        remedy = "If you trust them, give them in --fflags."
        return listed and f"These recorded flags could bring in other code: {listed}. {remedy}"


def _shown(flag: str) -> str:
    return shlex.quote("".join(c if c.isprintable() else "?" for c in flag))


def _recorded_flags(routines: Sequence[Routine]) -> list[str]:
    first = routines[0].fflags
    others = (a for routine in routines[1:] for a in arguments(routine.fflags))
    return first + list(
        dict.fromkeys(
            f"-I{a.value}" for a in others if a.option == "-I" and a.words[0] not in first
        )
    )


def _refused_by(compiler: Compiler, words: list[str]) -> list[tuple[str, ...]]:
    """Another compiler than the capture's may not know all of its flags."""
    certain = ("-D", "-U", "-I", "-l", "-L", "-include")
    doubtful = sorted({a.words for a in arguments(words) if a.option not in certain})
    if not doubtful or compiler.takes([word for flag in doubtful for word in flag]):
        return []
    if refused := [flag for flag in doubtful if not compiler.takes(flag)]:
        listed = " ".join(word for flag in refused for word in flag)
        say(f"warning: {compiler.name} does not take {listed}; give its own in --fflags")
    return refused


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
