"""How a rewritten copy is compiled in place of its original."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fortap.source.flags import arguments

PATH_OPTIONS = ("-I", "-L", "-isystem", "-idirafter", "-iquote", "-include")
# What decides the code and how the source is read. Nothing here runs a program or names an output.
_PORTABLE = re.compile(
    r"-([DUIlL]$|isystem$|idirafter$|iquote$|include$|O\w*$|g\w?$|std=\w+$|(no)?[cf]pp$|pthread$"
    r"|[ri][48]$|(?:q|no-)?openmp$|x(?:Host|CORE-\w+)$|fp-model=\w+$|[KM][a-z]+(=\w+)?$"
    r"|[fm](?!plugin|pass-plugin|profile|dump|opt-info|use-ld|preprocessed|syntax|odule|llvm|mlir"
    r"|intrinsic-modules|diagnostics|test-coverage)[\w=,.+-]+$)"
)
_DEPENDENCY_OPTIONS = ("-MD", "-MMD", "-MP")


def portable_flags(words: Sequence[str]) -> list[str]:
    """Those with which to build the routine again, from any directory."""
    return [
        word
        for option, value, _ in arguments(words)
        if _PORTABLE.match(option) and option not in _DEPENDENCY_OPTIONS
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
