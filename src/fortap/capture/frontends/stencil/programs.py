"""Finds a stencil's GT4Py program. Importing its package is what loads GT4Py."""

import importlib
import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from fortap.errors import FortapError
from fortap.signatures import Parameter, is_program, parameters_of


class Programs:
    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    @cached_property
    def homes(self) -> dict[str, list[str]]:
        """For each name, the modules that may define it. Only those are imported."""
        homes: dict[str, list[str]] = {}
        for package in self._packages:
            folder, name = (
                os.path.split(package.removesuffix(".py"))
                if "/" in package
                else (os.getcwd(), package)
            )
            if folder not in sys.path:
                sys.path.insert(0 if "/" in package else len(sys.path), folder)
            module = _imported(name)
            for attribute in vars(module):
                homes.setdefault(attribute, []).append(name)
            for top in map(Path, getattr(module, "__path__", [])):
                for path in sorted(top.rglob("*.py")):
                    parts = [
                        part
                        for part in path.relative_to(top).with_suffix("").parts
                        if part != "__init__"
                    ]
                    for defined in re.findall(
                        rb"(?m)^(?:def[ \t]+(\w+)|(\w+)[ \t]*=)", path.read_bytes()
                    ):
                        homes.setdefault(b"".join(defined).decode(), []).append(
                            ".".join([name, *parts])
                        )
        return homes

    def parameters(self, stencil: str) -> dict[str, Parameter] | None:
        found = (getattr(_imported(home), stencil, None) for home in self.homes.get(stencil, []))
        program = next(filter(is_program, found), None)
        return None if program is None else parameters_of(program)


def _imported(name: str) -> object:
    try:
        return importlib.import_module(name)
    except Exception as error:  # the user's code can raise anything
        remedy = "Give an importable name or a path, and install what it needs, such as gt4py."
        raise FortapError(
            f"cannot import {name}: {type(error).__name__}: {error}", remedy
        ) from None
