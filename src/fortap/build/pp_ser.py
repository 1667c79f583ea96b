"""`fortap pp-ser`: stands in for pp_ser.py in a build, with its flags.

A build starts it once for each file, so it loads the expander only for a file that needs it.
"""

import optparse
import os
import re
import sys

from fortap import cache
from fortap.errors import FortapError, Location, say
from fortap.source.flags import FIXED_SUFFIXES, FORTRAN_SUFFIXES
from fortap.source.text import read_text
from fortap.source.verbatim import mentions_ser

_SUFFIXES = FORTRAN_SUFFIXES | {".inc", ".incf"}
_SWITCHES = [
    ("-i", "--ignore-identical", "Leave an output alone if it would not change."),
    ("-r", "--recursive", "The arguments are directories; mirror them in the output directory."),
    ("-v", "--verbose", "Name each file."),
    ("-p", "--no-prefix", "Write OpenACC with the macro ACC_PREFIX, which the build defines."),
    ("-s", "--sp-as-var", "A savepoint's name is a variable."),
]
_VALUES = [
    ("-d", "--output-dir", "DIR", "Write the files here."),
    ("-o", "--output", "FILE", "Write the one file here. [default: standard output]"),
    ("-a", "--acc-if", "CONDITION", "Add this IF clause to each OpenACC update."),
    ("-m", "--module", "MODULES", "Also USE these, with commas between them."),
]


def _parse(words: list[str]) -> tuple[optparse.Values, list[str]]:
    about = "Expand !$ser directives, under #ifdef SERIALIZE."
    parser = optparse.OptionParser(
        "fortap pp-ser [OPTIONS] FILE...", prog="fortap pp-ser", description=about
    )
    for short, long, text in _SWITCHES:
        parser.add_option(short, long, action="store_true", default=False, help=text)
    for short, long, metavar, text in _VALUES:
        parser.add_option(short, long, metavar=metavar, default="", help=text)
    given, paths = parser.parse_args(words)
    if not paths:
        parser.error("name a source file")
    if given.output and len(paths) > 1:
        parser.error("-o takes one source file; for more, give -d")
    if given.recursive and not (given.output_dir and all(map(os.path.isdir, paths))):
        parser.error("-r takes directories, and needs -d")
    return given, paths


def _targets(given: optparse.Values, paths: list[str]) -> list[tuple[str, str]]:
    if not given.output_dir:
        return [(path, given.output) for path in paths]
    names = [(path, os.path.basename(path)) for path in paths if not given.recursive]
    for top in paths if given.recursive else ():
        for folder, folders, files in os.walk(top, followlinks=True):
            outside = (os.path.realpath(given.output_dir), os.path.realpath(folder))
            folders[:] = [
                f for f in sorted(folders) if not _leads_back(os.path.join(folder, f), *outside)
            ]
            sources = (
                os.path.join(folder, f)
                for f in sorted(files)
                if os.path.splitext(f)[1].lower() in _SUFFIXES
            )
            names += [(path, os.path.relpath(path, top)) for path in sources]
    origins: dict[str, str] = {}
    for path, name in names:
        target = os.path.join(given.output_dir, name)
        if origins.setdefault(target, path) != path or os.path.realpath(target) == os.path.realpath(
            path
        ):
            cause = f"writing it as {target} would overwrite a source, or the output for another"
            raise FortapError(cause, "Choose another directory with -d.", Location(path))
    return [(path, target) for target, path in origins.items()]


def _leads_back(path: str, output: str, parent: str) -> bool:
    real = os.path.realpath(path)
    return real == output or f"{parent}/".startswith(f"{real}/")


def _is_fixed(path: str, text: str) -> bool:
    """There are no flags to tell by, and builds do compile .f files as free form."""
    free_line = r"^(?:[ ]{0,4}[abe-z]|[^c*!#\n][^!\n]{0,70}&[ \t\r]*$)"
    return os.path.splitext(path)[1].lower() in FIXED_SUFFIXES and not re.search(
        free_line, text, re.I | re.M
    )


def _expanded(path: str, given: optparse.Values) -> bytes:
    text = read_text(path)
    if mentions_ser(text):
        from fortap.capture.frontends.ser.calls import Options
        from fortap.capture.frontends.ser.expand import expand

        fixed = _is_fixed(path, text)
        options = Options(
            fixed,
            132,
            guarded=True,
            for_serialbox=True,
            acc_prefix="ACC_PREFIX" if given.no_prefix else "!$acc",
            acc_if=given.acc_if,
            modules=tuple(filter(None, given.module.split(","))),
            savepoint_is_variable=given.sp_as_var,
        )
        text = expand(text, path, options)
    if "ACC_PREFIX" in text and not given.no_prefix:
        text = "#define ACC_PREFIX !$acc\n" + text
    return text.encode("latin-1")


def _write(path: str, target: str, content: bytes, ignore_identical: bool) -> None:
    """An output that is right already keeps its date, unless make would then make it again."""
    if os.path.isfile(target) and (
        ignore_identical or os.path.getmtime(target) > os.path.getmtime(path)
    ):
        with open(target, "rb") as file:
            if file.read() == content:
                return
    if os.path.exists(target) and not os.path.isfile(target):  # such as /dev/stdout
        with open(target, "wb") as stream:
            stream.write(content)
        return
    os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    cache.write(target, content)


def pp_ser(words: list[str]) -> int:
    given, paths = _parse(words)
    # All are expanded before any is written, so that an error leaves nothing half done.
    results = [(path, target, _expanded(path, given)) for path, target in _targets(given, paths)]
    for path, target, content in results:
        if given.verbose:
            say(f"{path} -> {target or 'standard output'}")
        if target:
            _write(path, target, content, given.ignore_identical)
        else:
            sys.stdout.buffer.write(content)
    return 0
