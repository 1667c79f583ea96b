"""The launcher as one word, for build systems that take no more, such as fpm."""

import os
import shlex
import sys

from fortap import cache
from fortap.source.compiler import WRAPPED, Compiler


def wrapper_for(compiler: Compiler) -> str:
    """Its name ends in the compiler's, by which such systems tell what flags to give."""
    compiler.version  # noqa: B018 (refuses one that does not run)
    command = shlex.join([sys.executable, "-P", "-m", "fortap", "fc", *compiler.command])
    folder = cache.directory(f"launchers/{cache.digest(command)[:12]}")
    path = os.path.join(folder, f"fortap-{compiler.name}")
    cache.write(path + WRAPPED, os.fsencode(shlex.join(compiler.command)))
    cache.write(path, os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'), mode=0o777)
    return path
