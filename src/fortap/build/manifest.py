"""What a program was built from. The link puts it into the program, and so into its captures."""

import base64
import json
import os
import re
import zlib
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from fortap import cache
from fortap.build.copies import portable_flags
from fortap.model.index import Summary, global_names
from fortap.source.compiler import Compiler, execute
from fortap.source.flags import arguments

_MOST_BYTES = 64 << 20
# These say where files are, what is reported, or what the text already shows.
_LEAVES_CODE_ALONE = re.compile(
    r"-([cowvsDUIJLlx]|M[DPFTQ]|MMD|g(?!en|pu).*|W(?![pa],).*|pedantic.*|pipe|(no)?[cf]pp|Xlinker"
    r"|i(system|dirafter|quote|nclude)|module(-dir)?|shared|static|rdynamic"
    r"|f(preprocessed|fixed-form|free-form|free-line-length.*|(function|data)-sections"
    r"|(no-|color-)?diagnostics.*|max-errors.*))$"
)


class Unit(NamedTuple):
    """One compiled source."""

    path: str
    digest: str  # of its code, its flags, its compiler and the libraries' modules that it uses
    flags: Sequence[str] | None = None  # those with which to compile it again, if known
    defines: Sequence[str] = ()  # modules, external routines, and /blocks/ that it initialises


class Manifest(NamedTuple):
    digest: str = ""
    units: Sequence[Unit] = ()
    binaries: Sequence[str] = ()  # digests of libraries, and of objects of unknown origin
    folder: str = ""  # in which the program was linked
    unused: Sequence[str] = ()  # the sources in the tree that it was not built from

    def encoded(self) -> str:
        flags: dict[tuple[str, ...], int] = {}
        units = [
            (path, digest, None if w is None else flags.setdefault(tuple(w), len(flags)), defines)
            for path, digest, w, defines in self.units
        ]
        text = json.dumps([list(flags), units, *self[2:]], separators=(",", ":"))
        return base64.b64encode(zlib.compress(text.encode())).decode()


def program_digest(units: Iterable[Unit], binaries: Iterable[str]) -> str:
    return cache.digest(sorted(unit.digest for unit in units), sorted(binaries))


def decoded_manifest(text: str) -> Manifest:
    """Empty if the text is none that this version wrote."""

    def string(item: object) -> str:
        return os.fsdecode(os.fsencode(str(item)).replace(b"\0", b""))

    def strings(items: Iterable[object]) -> list[str]:
        return list(map(string, items))

    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES)
        flags, rows, binaries, folder, unused = json.loads(data)
        tables = list(map(strings, flags))
        units = [
            Unit(string(path), str(digest), None if n is None else tables[n], strings(defines))
            for path, digest, n, defines in rows
        ]
        return Manifest("", units, strings(binaries), string(folder), strings(unused))
    except (ValueError, TypeError, LookupError, RecursionError, zlib.error):
        return Manifest()


def _code_flags(words: Sequence[str], compiler: Compiler) -> tuple[object, ...]:
    given = (a for a in arguments(words) if a.option and not _LEAVES_CODE_ALONE.match(a.option))
    kept = [word for argument in given for word in argument.words]
    return *kept, compiler.behaviour([word for word in kept if word.endswith("=native")])


def module_file(module: str, folders: Iterable[str]) -> str | None:
    """The first that the compiler would find. A submodule reads its parent's .smod."""
    stem = module.replace(":", "@")
    names = (f"{stem}.mod", f"{stem}.smod", f"{module.replace(':', '-')}.mod")
    paths = (os.path.join(folder, name) for folder in folders if folder for name in names)
    return next(filter(os.path.isfile, paths), None)


def fortran_unit(
    summary: Summary,
    words: Sequence[str],
    compiler: Compiler,
    folders: Sequence[str],
    own_modules: Container[str],
) -> Unit:
    """`folders` are searched for the modules that the program does not define."""
    outside = sorted({name for name, _ in summary.uses if name not in own_modules})
    files = filter(None, (module_file(name, folders) for name in outside))
    digest = cache.digest(summary.digest, _code_flags(words, compiler), *map(cache.content, files))
    path = os.path.realpath(summary.path)
    return Unit(path, digest[:16], portable_flags(words), global_names(summary))


def c_unit(path: str, words: Sequence[str], compiler: Compiler) -> tuple[Unit, list[str]]:
    """And the files that the preprocessor read."""
    path, given = os.path.abspath(path), portable_flags(words)
    result = execute([*compiler.command, *given, "-E", path])
    markers = re.compile(rb'^# \d+ "((?:[^"\\\n]|\\.)*)".*', re.M)
    names = {re.sub(rb"\\(.)", rb"\1", name) for name in markers.findall(result.stdout)}
    text = markers.sub(b"", result.stdout)
    for name in names:  # what __FILE__ stands for
        text = text.replace(b'"%s"' % name, b'"%s"' % os.path.basename(name))
    lines = [line.strip() for line in text.split(b"\n") if line.strip()]
    failure = result.returncode and os.urandom(8)  # equal to nothing
    digest = cache.digest(b"\n".join(lines), _code_flags(words, compiler), failure)
    read = sorted(filter(os.path.isfile, map(os.fsdecode, names)))
    return Unit(os.path.realpath(path), digest[:16], given), read
