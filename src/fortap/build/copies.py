"""How a rewritten copy is compiled in place of its original."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fortap.errors import FortapError, Location
from fortap.model.program import Program
from fortap.source.flags import SERIALIZE, arguments

PATH_OPTIONS = ("-I", "-L", "-isystem", "-idirafter", "-iquote", "-include")
# What decides the code and how the source is read. Nothing here runs a program or names an output.
_PORTABLE = re.compile(
    r"-([DUIlL]$|isystem$|idirafter$|iquote$|include$|O\w*$|g\w?$|std=\w+$|(no)?[cf]pp$|pthread$|w$"
    r"|[ri][48]$|(?:q|no-)?openmp$|x(?:Host|CORE-\w+)$|fp-model=\w+$|[KM][a-z]+(=\w+)?$"
    r"|[fm](?!.*plugin|.*profile|dump|opt-info|use-ld|preprocessed|syntax|odule|llvm|mlir"
    r"|intrinsic-modules|diagnostics|test-coverage|pre-include|compare-debug|self-test|.*[=,]-)"
    r"[\w=,.+-]+$)"
)
_NEWER_INTRINSIC = re.compile(
    r"\b(a(?:cos|sin|tan)h|bessel_\w+|b[gl][et]|d?shift[alr]|erfc?(?:_scaled)?|findloc|(?:log_)?gamma"
    r"|hypot|iall|iany|i?parity|leadz|trailz|mask[lr]|merge_bits|norm2|pop(?:cnt|par)|storage_size"
    r"|execute_command_line|get_command\w*|get_environment_variable|command_argument_count"
    r"|rank|reduce|co_\w+|move_alloc|new_line|is_iostat_\w+)\s*\("
)
ORIGIN = "--source="  # among the recorded flags: the file that they were given for
_DEPENDENCY_OPTIONS = ("-MD", "-MMD", "-MP")


def portable_flags(words: Sequence[str]) -> list[str]:
    """Those with which to build the routine again, from any directory."""
    return [
        word
        for option, value, _ in arguments(words)
        if _PORTABLE.match(option) and option not in _DEPENDENCY_OPTIONS
        if (option + value).partition("=")[0] != SERIALIZE  # a replay serializes nothing
        for word in spelled_absolute(option, value)
    ]


def spelled_absolute(option: str, value: str) -> list[str]:
    value = os.path.abspath(value) if option in PATH_OPTIONS else value
    return [option, value] if value and len(option) > 2 else [option + value]


def write_copy(folder: Path, path: str, text: bytes) -> str:
    """Under the original's name, which tells the compiler the source form."""
    folder.mkdir(exist_ok=True)
    (copy := folder / os.path.basename(path)).write_bytes(text)
    return str(copy)


def home_flag(path: str) -> str:
    """A compiler looks for includes and modules beside the source first."""
    return f"-I{os.path.dirname(path) or '.'}"


def standard_flags(words: Sequence[str], path: str, program: Program) -> list[str]:
    """Generated code is Fortran 2018. These lift an older -std, and keep what the file means."""
    standard = next((word for word in reversed(words) if word.startswith("-std=")), "")
    if standard not in ("-std=f95", "-std=f2003", "-std=f2008") or program.compiler.family != "gnu":
        return []
    source = program.source(path)
    code = "\n".join(statement.code for statement in source.statements)
    for name in set(_NEWER_INTRINSIC.findall(code)):
        is_declared = re.search(rf"(external|function|subroutine)\b.*\b{name}\b", code)
        if not is_declared and program.files_defining("routine", name):
            cause = f"the edited file needs -std=f2018, under which {name} is an intrinsic"
            raise FortapError(cause, f"Declare {name} EXTERNAL.", Location(path))
    # -Wno-error, as the later standard calls more of the user's code obsolescent.
    return ["-std=f2018", "-Wno-error", *(["-fno-realloc-lhs"] if standard == "-std=f95" else [])]


def heap_flags(words: Sequence[str], program: Program) -> list[str]:
    """The temporary for an out-of-core array gets a file only if it is not on the stack."""
    uses_stack = not {"-Ofast", "-fstack-arrays"}.isdisjoint(words)
    return ["-fno-stack-arrays"] * (uses_stack and program.compiler.family in ("gnu", "flang"))
