"""The user's compilers, and what fortap asks them."""

import contextlib
import functools
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from fortap import cache
from fortap.errors import FortapError, Location

WRAPPED = ".compiler"  # beside the launcher's one-word script: the command that it stands for


def execute(command: Sequence[str], cwd: str | None = None) -> subprocess.CompletedProcess[bytes]:
    """Runs a tool with its output captured and its messages untranslated."""
    try:
        return subprocess.run(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LANGUAGE": "C"},
            check=False,
        )
    except OSError as error:
        raise FortapError(
            f"cannot run {command[0]}: {error.strerror}",
            "Install it, or name your Fortran and C compilers in FC and CC.",
        ) from None


def check(result: subprocess.CompletedProcess[bytes], cause: str, where: Location | None) -> None:
    """Passes the tool's messages on."""
    sys.stderr.buffer.write(result.stdout + result.stderr)
    sys.stderr.flush()
    if result.returncode:
        remedy = "See the messages above. The build's own flags and libraries go in --fflags."
        raise FortapError(cause, remedy, where)


class Compiler(NamedTuple):
    command: tuple[str, ...]

    @property
    def name(self) -> str:
        """Of the compiler itself, among the programs that wrap it and its flags."""
        programs = itertools.takewhile(lambda word: not word.startswith("-"), self.command[1:])
        return os.path.basename([self.command[0], *programs][-1])

    @property
    def version(self) -> str:
        return _version(self.command)

    @property
    def family(self) -> str:
        for family, sign in [("gnu", "GNU Fortran"), ("flang", "flang"), ("cray", "Cray")]:
            if sign in self.version:
                return family
        return "other"

    @property
    def identity(self) -> tuple[object, ...]:
        """Changes when another program comes to stand behind the name."""
        return (*self.command, self.behaviour(), *map(cache.signature, self.programs))

    @property
    def programs(self) -> list[str]:
        """The files that run when it compiles, as far as it tells."""
        passes = re.findall(r'^ "?(/[^"\s]+)', self._passes(), re.M)
        return [*filter(None, map(shutil.which, self.command)), *passes]

    def behaviour(self, flags: Sequence[str] = ()) -> str:
        """A digest that is the same wherever the same compiler is installed in the same way."""
        return _behaviour(self, tuple(flags))

    def _passes(self, flags: Sequence[str] = ()) -> str:
        """The commands that its driver would run, with the flags that a wrapper adds."""
        plan = _plan((*self.command, *flags)) if self.family in ("gnu", "flang") else ""
        return "\n".join(line for line in plan.splitlines() if line.startswith(" "))

    def module_output(self, directory: str) -> list[str]:
        return ["-module" if self.family == "other" else "-J", directory]

    def takes(self, flag: Sequence[str]) -> bool:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="fortap-") as scratch:
            with open(f"{scratch}/probe.f90", "w") as probe:
                probe.write("      end\n")
            return not execute([*self.command, *flag, "-c", "probe.f90"], scratch).returncode

    def library(self, name: str) -> str:
        """The path of a file on its own search path; empty if there is none."""
        path = os.fsdecode(execute([*self.command, f"-print-file-name={name}"]).stdout).strip()
        return path if os.path.isabs(path) else ""

    def own_include_dirs(self) -> tuple[str, ...]:
        """Where the compiler, or an MPI wrapper around it, finds omp_lib.h and mpif.h."""
        return _own_include_dirs(self.command)


@functools.cache
def _version(command: tuple[str, ...]) -> str:
    answer = execute([*command, "--version"])
    return os.fsdecode(answer.stdout + answer.stderr)


@functools.cache
def _plan(command: tuple[str, ...]) -> str:
    return os.fsdecode(execute([*command, "-###", "-fsyntax-only", "-x", "f95", os.devnull]).stderr)


@functools.cache
def _behaviour(compiler: Compiler, flags: tuple[str, ...]) -> str:
    scripts = []
    for path in filter(None, map(shutil.which, compiler.command)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            scripts += [file.read()] if file.read(2) == b"#!" else []
    options = [word for word in compiler.command if word.startswith("-")]
    return cache.digest(compiler.version, compiler._passes(flags), options, *scripts)


@functools.cache
def _own_include_dirs(command: tuple[str, ...]) -> tuple[str, ...]:
    plan = _plan(command)
    found = re.findall(r'\s"?(?:-I|-fintrinsic-modules-path)"?\s*"?([^"\s]+)', plan)
    return (*found, *os.environ.get("CPATH", "").split(os.pathsep))


def named_compiler(words: Sequence[str]) -> Compiler:
    if len(words) > 2 and os.path.basename(words[0]) == "fortap" and words[1] == "fc":
        words = words[2:]  # FC is often the launcher itself
    elif os.path.basename(words[0]).startswith("fortap-") and os.path.isfile(words[0] + WRAPPED):
        with open(words[0] + WRAPPED, "rb") as wrapped:
            words = [*shlex.split(os.fsdecode(wrapped.read())), *words[1:]]
    program = shutil.which(words[0])
    return Compiler((os.path.abspath(program) if program else words[0], *words[1:]))


def leading_compiler(words: Sequence[str], inputs: Sequence[str]) -> Compiler:
    """That of a command, with the programs that wrap it, as in `ccache gfortran`."""
    programs = [words[0]]
    for word in words[1:]:
        if word.startswith("-") or word in inputs or not shutil.which(word):
            break
        programs.append(word)
    return named_compiler(programs)


def _from_environment(variable: str, default: str) -> Compiler:
    try:
        return named_compiler(shlex.split(os.environ.get(variable, "")) or [default])
    except ValueError as error:
        raise FortapError(f"cannot read {variable}: {error}", "Close the quotation.") from None


def fortran_compiler() -> Compiler:
    return _from_environment("FC", "gfortran")


def c_compiler() -> Compiler:
    return _from_environment("CC", "cc")
