"""What a compiler's arguments say about how it reads a source file."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

FIXED_SUFFIXES = frozenset({".f", ".for", ".ftn", ".f77", ".fpp"})
FORTRAN_SUFFIXES = FIXED_SUFFIXES | {".f90", ".f95", ".f03", ".f08", ".f18"}
UNLIMITED = 1_000_000
SERIALIZE = "-DSERIALIZE"

# Options whose value may be the next word.
_JOINABLE = ("-D", "-U", "-I", "-J", "-L", "-l", "-o", "-x", "-MF", "-MT", "-MQ")
_SEPARATE = (
    *("-include", "-isystem", "-idirafter", "-iquote", "-isysroot", "-module", "-module-dir"),
    *("-Xlinker", "-Xflang", "-Xpreprocessor", "-Xassembler", "-mllvm", "-mmlir", "--param"),
    *("-T", "-u", "-z", "-target", "-arch", "-framework", "-fintrinsic-modules-path"),
)
_SWITCHES: dict[str, tuple[str, bool]] = {
    flag: (name, value)
    for name, value, flags in [
        ("fixed", True, "-ffixed-form -fixed -FI -Mfixed -qfixed -ffixed"),
        ("fixed", False, "-ffree-form -free -FR -Mfree -Mfreeform -qfree -ffree"),
        ("preprocess", True, "-cpp -fpp -Mpreprocess -eZ -eT -qpreprocess"),
        ("preprocess", False, "-nocpp -nofpp -fpreprocessed"),
        ("openmp", True, "-fopenmp -qopenmp -fiopenmp -openmp -mp -homp -qsmp"),
        ("openmp", False, "-fno-openmp -qno-openmp -hnoomp"),
        ("openacc", True, "-fopenacc -acc -hacc"),
        ("saves_locals", True, "-fno-automatic -save -Msave"),
        ("debug_lines", True, "-fd-lines-as-code -d-lines -Mdlines"),
    ]
    for flag in flags.split()
}


class Argument(NamedTuple):
    option: str  # empty for a file
    value: str
    words: tuple[str, ...]


def arguments(words: Sequence[str]) -> Iterator[Argument]:
    rest = iter(words)
    for word in rest:
        if word in _JOINABLE or word in _SEPARATE:
            value = next(rest, "")
            yield Argument(word, value, (word, value))
        elif not word.startswith("-") or word == "-":
            yield Argument("", word, (word,))
        else:
            option = next((o for o in _JOINABLE if word.startswith(o)), word)
            if word in _SWITCHES or (option == "-x" and not word.startswith(("-xf9", "-xf7"))):
                option = word
            yield Argument(option, word[len(option) :], (word,))


def is_fortran(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in FORTRAN_SUFFIXES


class Flags(NamedTuple):
    macros: tuple[str, ...] = ()  # -D and -U words, in order
    include_dirs: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # words that can predefine a macro or force an include
    fixed: bool | None = None  # None: by suffix
    fixed_for: str = ""  # the one suffix that `fixed` is known to hold for
    preprocess: bool | None = None  # None: by suffix
    detect_directives: bool = False  # also preprocess a file that evidently needs it
    fixed_width: int = 72
    free_width: int = 132
    openmp: bool = False
    openacc: bool = False
    debug_lines: bool = False
    saves_locals: bool = False

    def is_fixed(self, path: str) -> bool:
        if self.fixed is None or not path.endswith(self.fixed_for):
            return os.path.splitext(path)[1].lower() in FIXED_SUFFIXES
        return self.fixed

    def preprocesses(self, path: str) -> bool:
        if self.preprocess is None:
            return os.path.splitext(path)[1].startswith((".F", ".fpp"))
        return self.preprocess

    @property
    def ser(self) -> bool:
        """Whether `!$ser` directives act."""
        given = [word for word in self.macros if word[2:].partition("=")[0] == SERIALIZE[2:]]
        return bool(given) and given[-1].startswith("-D")

    def macro_names(self) -> set[str]:
        return {re.split(r"[=(]", word[2:])[0] for word in self.macros}


def read_flags(words: Sequence[str], *, detect_directives: bool = False) -> Flags:
    flags = Flags(detect_directives=detect_directives)
    for option, value, spelled in arguments(words):
        switch = _SWITCHES.get(option.partition("=")[0])
        if option in ("-D", "-U"):
            flags = flags._replace(macros=(*flags.macros, option + value))
        elif option in ("-I", "-isystem", "-idirafter", "-iquote"):
            flags = flags._replace(include_dirs=(*flags.include_dirs, value))
        elif option == "-x" and value != "none":
            flags = flags._replace(preprocess=value.endswith("cpp-input") or flags.preprocess)
            flags = flags._replace(fixed=value.startswith("f77") or flags.fixed)
        elif length := re.fullmatch(r"-f(fixed|free)-line-length[-=](\d+|none)", option):
            width = UNLIMITED if length[2] in ("none", "0") else int(length[2])
            flags = flags._replace(**{f"{length[1]}_width": width})  # type: ignore[arg-type]
        elif option in ("-extend-source", "-extend_source", "-132", "-Mextend", "-N132"):
            flags = flags._replace(fixed_width=132)
        elif switch:
            flags = flags._replace(**{switch[0]: switch[1]})  # type: ignore[arg-type]
        if (switch and switch[0] in ("openmp", "openacc")) or re.match(
            r"-(O|m(?!odule|p)|fPI|fpi|ffast-math|pthread|include$)", option
        ):
            flags = flags._replace(others=(*flags.others, *spelled))
    return flags
