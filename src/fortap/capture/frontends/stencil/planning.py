"""Finds the stencils of a file, and gives each its name."""

import bisect
import os
import re
from collections.abc import Sequence
from functools import cached_property

from fortap.capture.frontends.stencil.directives import (
    Directive,
    error_at,
    stencil_pairs,
)
from fortap.capture.frontends.stencil.programs import Programs
from fortap.capture.frontends.stencil.regions import Regions, Stencil
from fortap.capture.plan import LeftOut, leaves
from fortap.errors import FortapError
from fortap.model.scope import Scope
from fortap.model.types import Types
from fortap.settings import Settings
from fortap.source.file import SourceFile
from fortap.source.search import may_have_stencils
from fortap.source.text import read_text

_START = re.compile(
    r"\$dsl\s+start\s+(?:fused\s+)?stencil\s*\((?:[^\n]*?|[^\n]*&\s*!\$dsl[^\n]*?)\bname\s*=\s*(\w+)"
)


def stencil_warnings(stencils: Sequence[Stencil]) -> list[str]:
    return [
        f"warning: {stencil.name} ({stencil.region.where}): {note}"
        for stencil in stencils
        for left_out in [
            dict.fromkeys(
                i
                for i, _ in leaves(stencil.region.start.contents + stencil.region.end.contents)
                if isinstance(i, LeftOut)
            )
        ]
        for note in (
            *(f"{item.name} is left out ({item.reason})" for item in left_out),
            *stencil.region.notes,
        )
    ]


def all_stencils(types: Types, settings: Settings) -> list[Stencil]:
    planner, program = Planner(types, settings), types.program
    paths = (s.path for s in program.index if may_have_stencils(s.path, program.flags))
    stencils = [stencil for path in paths for stencil in planner.stencils_in(path)]
    if not stencils and not settings.names_routines:
        raise FortapError(
            "no source has a !$DSL START STENCIL", "Add one; under #if, give the -D options."
        )
    return stencils


class Planner:
    def __init__(self, types: Types, settings: Settings) -> None:
        self.types, self.settings = types, settings
        self.programs = Programs(settings.stencil_package) if settings.stencil_package else None

    @cached_property
    def _places(self) -> dict[str, list[tuple[str, int]]]:
        """Where each name starts, in every file and under any defines: numbers must be stable."""
        places: dict[str, list[tuple[str, int]]] = {}
        for path in self.types.program.list_paths():
            text, line, at = read_text(path).lower(), 1, 0
            for found in _START.finditer(text):
                line, at = line + text.count("\n", at, found.start()), found.start()
                if text[text.rfind("\n", 0, at) + 1 : at].strip() in ("!", "c", "*"):
                    places.setdefault(found[1], []).append((os.path.realpath(path), line))
        return {name: sorted(found) for name, found in places.items()}

    def _label(self, source: SourceFile, start: Directive, taken: set[str]) -> str:
        """The second place that a name stands in is `name_2`."""
        name, where = start.name.lower(), source.listing.location(start.first)
        places = self._places.get(name, [])
        place = (os.path.realpath(where.path) if len(places) > 1 else "", where.line)
        number = min(bisect.bisect_left(places, place), max(len(places) - 1, 0)) + 1
        label = name if number == 1 else f"{name}_{number}"
        while label in taken or (label != name and label in self._places):
            label += "_2"
        taken.add(label)
        return label

    def stencils_in(self, path: str) -> list[Stencil]:
        source, taken = self.types.program.source(path), set[str]()
        scopes = [s for s in self.types.program.scopes_in(path) if not s.unit.is_module]
        ends = sorted(((s.unit.contains or s.unit.last).line, n) for n, s in enumerate(scopes))
        units: dict[Scope, Regions] = {}
        stencils = []
        for start, end in stencil_pairs(source):
            at = bisect.bisect_left(ends, (start.first, 0))
            scope = scopes[ends[at][1]] if at < len(ends) else None
            if not scope or not _is_among_code(scope, start.first):
                remedy = "Move it after the declarations of a routine or a main program."
                raise error_at(
                    source,
                    start.first,
                    f"{start.name} does not stand among executable code",
                    remedy,
                )
            if end.first > ends[at][0]:
                raise error_at(
                    source,
                    start.first,
                    f"{start.name} has no END in {scope.unit.name}",
                    "End it in the same routine.",
                )
            unit = units.get(scope) or units.setdefault(
                scope, Regions(scope, self.types, self.settings, self.programs)
            )
            stencils.append(unit.stencil(start, end, self._label(source, start, taken)))
        return stencils


def _is_among_code(scope: Scope, line: int) -> bool:
    first = scope.first_executable
    return scope.source.statements[first.index - 1].line < line if first.index else True
