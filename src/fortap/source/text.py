"""Source files as text.

Latin-1 maps each byte to one character, so any encoding survives a rewrite and a column is
a byte, as it is to a compiler.
"""

import os
import re
from collections.abc import Iterator, Sequence

from fortap.errors import FortapError, Location
from fortap.source.flags import is_fortran

MAX_FILE_BYTES = 256 << 20
_INCLUDE = re.compile(r"""include(?:_next)?[ \t(]*["'<]([^"'>\n]+)["'>]""")


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read()
    except OSError as error:
        raise FortapError(f"cannot read it: {error.strerror}", where=Location(path)) from None
    if too_large:
        raise FortapError(
            f"the file is larger than {MAX_FILE_BYTES >> 20} MiB", "Split it.", Location(path)
        )
    return data.removeprefix(b"\xef\xbb\xbf").decode("latin-1")


def as_source(text: str) -> str:
    """A path or a command-line word, as it is spelled inside a source file."""
    return os.fsencode(text).decode("latin-1")


def from_source(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def original_of(path: str, text: str, folder: str = "") -> str:
    """The real path of a source; for a preprocessed copy, that of the file it was made from."""
    marker = re.match(r'#(?:line)? *[01] +"([^"\\]+)"', text)
    named = os.path.join(folder, from_source(marker[1])) if marker else ""
    return os.path.realpath(named if is_fortran(named) and os.path.isfile(named) else path)


def included_names(text: str) -> list[str]:
    return [text[match.start(1) : match.end(1)] for match in _INCLUDE.finditer(text.lower())]


def include_candidates(name: str, directories: Sequence[str]) -> list[str]:
    return [os.path.join(directory, from_source(name)) for directory in directories]


def reachable_texts(path: str, include_dirs: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """The file, and every path that one of its includes could name under any defines.

    A path with no file gives None: it would matter if a file appeared there.
    """
    pending, seen = [path], {os.path.normpath(path)}
    while pending:
        current = pending.pop()
        text = read_text(current) if current == path or os.path.isfile(current) else None
        yield current, text
        if text is None:
            continue
        directories = [os.path.dirname(current), os.path.dirname(path), *include_dirs]
        for name in included_names(text):
            for candidate in include_candidates(name, directories):
                if (normal := os.path.normpath(candidate)) not in seen:
                    seen.add(normal)
                    pending.append(candidate)
