"""What the launcher appends to each object that it compiles, for the link to read.

Linkers pass over bytes that follow an ELF file, and `ar` keeps them. So a receipt stays with
its object, whatever becomes of the cache.
"""

import marshal
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fortap import cache
from fortap.build.command import Command
from fortap.build.roster import earlier_macros
from fortap.errors import FortapError
from fortap.source.text import reachable_texts

_MARK = b"\nfortap receipts 2\n"  # the number changes with the fields of Receipt and Plan
ELF = b"\x7fELF"

Checksums = tuple[tuple[str, int | None], ...]  # None: there is no such file


class Plan(NamedTuple):
    """Of the captured routines in one file."""

    digest: str
    rests_on: tuple[tuple[str, tuple[int, ...]], ...]  # the files read for it, and their signatures
    missed: frozenset[str]  # the names that no file defined
    doubts: tuple[tuple[str, ...], ...]  # the real paths of files between which it had to choose


class Receipt(NamedTuple):
    source: str
    folder: str  # in which the compiler ran
    compiler: tuple[str, ...]
    compiler_signatures: tuple[tuple[int, ...], ...]
    options: tuple[str, ...]
    read: Checksums  # taken before the compiler read them
    earlier: tuple[str, ...]  # the macros of a separate preprocessing step
    made_at: int = 0  # by the file system's clock; 0 while the command is still to run
    plan: tuple[Any, ...] = ()  # the fields of a Plan


def checksum(path: str) -> int | None:
    try:
        with open(path, "rb") as file:
            return zlib.crc32(file.read())
    except OSError:
        return None


def _program(word: str) -> str:
    """As `shutil.which`, which takes long to load."""
    paths = (os.path.join(folder, word) for folder in ([""] if "/" in word else os.get_exec_path()))
    found = next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), "")
    return found and os.path.abspath(found)


def receipts_for(command: Command) -> dict[str, Receipt]:
    """For each of its sources, in Fortran or C."""
    compiler, inputs = [], command.inputs
    for option, value, _ in command.arguments:
        if option or value in inputs or not _program(value):
            break
        compiler.append(_program(value))
    options = (word for a in command.arguments if a.option for word in a.words)
    common = os.getcwd(), tuple(compiler), tuple(map(cache.signature, compiler)), tuple(options)
    found = {}
    for path in (*command.sources, *(path for path in inputs if path.endswith(".c"))):
        try:
            names = [name for name, _ in reachable_texts(path, command.flags.include_dirs)]
        except FortapError:
            continue  # the link then knows the object only by its bytes
        read = tuple((os.path.abspath(name), checksum(name)) for name in names)
        earlier = earlier_macros(path, command.flags)
        found[path] = Receipt(os.path.abspath(path), *common, read, earlier)
    return found


def append(path: str, receipts: Sequence[Receipt]) -> None:
    if not os.path.isfile(path) or not os.access(path, os.W_OK) or os.stat(path).st_nlink > 1:
        return  # a compiler cache may share the file
    made_at = os.stat(path).st_ctime_ns
    data = marshal.dumps([tuple(r._replace(made_at=r.made_at or made_at)) for r in receipts])
    with open(path, "r+b") as file:
        if file.read(len(ELF)) == ELF:
            file.seek(0, os.SEEK_END)
            file.write(data + len(data).to_bytes(8, "little") + _MARK)


def append_to_objects(command: Command, receipts: Mapping[str, Receipt]) -> None:
    for path, receipt in receipts.items() if command.value("-c") is not None else ():
        stem = os.path.splitext(os.path.basename(path))[0]
        append(command.value("-o") or f"{stem}.o", [receipt])


def receipts_in(data: bytes) -> list[Receipt]:
    """Those of one object or shared library."""
    if not data.endswith(_MARK):
        return []
    end = len(data) - len(_MARK) - 8
    start = end - int.from_bytes(data[end : end + 8], "little")
    try:
        return [Receipt(*fields) for fields in marshal.loads(data[start:end])]
    except (ValueError, EOFError, TypeError):
        return []


def members(path: str) -> Iterator[bytes]:
    """The objects in an archive; or the file itself, if it is none."""
    with open(path, "rb") as file:
        if file.read(8) != b"!<arch>\n":
            file.seek(0)
            yield file.read()
        while (header := file.read(60))[48:58].strip().isdigit():
            size = int(header[48:58])
            data = file.read(size + size % 2)[:size]
            if header[:16].strip() not in (b"/", b"//", b"/SYM64/"):  # its tables
                yield data
