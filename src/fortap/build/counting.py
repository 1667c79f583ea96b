"""The flags that make a compiler count accesses, by running an assembler that adds probes."""

import os
import shlex
import sys

from fortap import cache
from fortap.errors import FortapError
from fortap.source.compiler import Compiler, execute

# None of these changes any arithmetic. They keep the assembly in the shape that the probes need.
_FLAGS = (
    "-masm=intel",  # it spells out the size of each access
    "-fverbose-asm",  # it marks the spilled registers
    "-mno-red-zone",
    "-mstringop-strategy=libcall",
    "-fno-optimize-sibling-calls",
    "-fno-reorder-blocks-and-partition",
    "-fno-ipa-ra",
    "-fno-lto",
)


def check_can_count(compiler: Compiler) -> None:
    name = compiler.name
    remedy = "Build with gfortran for x86-64 Linux, or give --memory alone."
    if compiler.family != "gnu":
        version = compiler.version.strip().partition("\n")[0]
        raise FortapError(f"accesses cannot be counted with {name} ({version})", remedy)
    target = os.fsdecode(execute([*compiler.command, "-dumpmachine"]).stdout).strip()
    if not target.startswith("x86_64") or "linux" not in target:
        raise FortapError(f"accesses cannot be counted with {name} for {target}", remedy)


def counting_flags(compiler: Compiler, mode: str) -> list[str]:
    if not mode:
        return []
    folder = cache.directory(f"assemblers/{cache.digest(compiler.identity, sys.executable, mode)}")
    if not os.access(script := f"{folder}/as", os.X_OK):
        check_can_count(compiler)
        real = os.fsdecode(execute([*compiler.command, "-print-prog-name=as"]).stdout).strip()
        command = shlex.join([sys.executable, "-P", "-m", "fortap.memory.assembly", mode, real])
        cache.write(script, os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'), mode=0o777)
    return [f"-B{folder}/", *_FLAGS]
