"""Which routines the settings ask for, and the plan for each."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from fortap.capture.frontends.granule import given_for, is_granule_routine, plan_routine
from fortap.capture.plan import LeftOut, Region, leaves
from fortap.errors import FortapError, Location, suggestion
from fortap.model.index import Definition
from fortap.model.program import Program
from fortap.model.routine import Routine
from fortap.settings import Settings, names_routine


class Target(NamedTuple):
    routine: Routine
    region: Region

    def warnings(self) -> list[str]:
        contents = self.region.start.contents + self.region.end.contents
        left_out = dict.fromkeys(leaf for leaf, _ in leaves(contents) if isinstance(leaf, LeftOut))
        notes = [f"{leaf.name} is left out ({leaf.reason})" for leaf in left_out]
        name, where = self.routine.header.name, self.region.where
        return [f"warning: {name} ({where}): {note}" for note in (*notes, *self.region.notes)]


def _is_granule(path: str, settings: Settings) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, settings.granule)


def targets_in(program: Program, path: str, settings: Settings) -> list[Target]:
    """The launcher's view: one file, which may well hold none."""
    routines = program.routines_in(path)
    source = program.source(path)
    # After a separate preprocessing step, only the line markers name the original.
    granule = any(
        _is_granule(name, settings)
        for name in [path, *(source.location(unit.first).path for unit in source.units)]
    )
    if granule and not any(map(is_granule_routine, routines)):
        raise FortapError(
            "the granule has no module routine whose name ends in _init or _run",
            "Name its routines with --routine.",
            Location(path),
        )
    targets = []
    for routine in routines:
        name = routine.scope.unit.qualified(routine.scope.unit.headers[routine.position].name)
        named = any(names_routine(request, name) for request in settings.routine)
        if named or (granule and is_granule_routine(routine)):
            targets.append(Target(routine, plan_routine(routine, settings)))
    return targets


def all_targets(program: Program, settings: Settings) -> dict[str, list[Target]]:
    """By file. Every request must name exactly one routine of the program."""
    by_name: dict[str, list[tuple[str, Definition]]] = {}
    for summary in program.index:
        for definition in summary.definitions:
            if definition.kind == "routine":
                name = definition.name.rpartition("::")[2]
                by_name.setdefault(name, []).append((summary.path, definition))
    paths = [s.path for s in program.index if settings.granule and _is_granule(s.path, settings)]
    for request in settings.routine:
        candidates = by_name.get(request.rpartition("::")[2], [])
        found = [(path, d) for path, d in candidates if names_routine(request, d.name)]
        if not found:
            raise program.unknown_routine(request)
        if len(found) > 1:
            raise ambiguous(request, [(d.name, str(d.where)) for _, d in found])
        paths.append(found[0][0])
    targets = {path: targets_in(program, path, settings) for path in dict.fromkeys(paths)}
    _check_settings_are_used([t.routine for found in targets.values() for t in found], settings)
    return targets


def ambiguous(request: str, found: Sequence[tuple[str, str]]) -> FortapError:
    listed = "".join(f"\n    {n if '::' in n else '::' + n}  {where}" for n, where in found)
    distinct = len({name for name, _ in found}) > 1
    remedy = "Name one of them in full" if distinct else "Leave one of the files out"
    return FortapError(f"{request} names more than one routine", f"{remedy}:{listed}")


def _check_settings_are_used(routines: list[Routine], settings: Settings) -> None:
    for option in ("when", "meta", "extent"):
        for entry in getattr(settings, option):
            reached = [routine for routine in routines if given_for(routine, (entry,))]
            if not reached:
                raise FortapError(
                    f"--{option} is for {entry.routine}, which is not captured",
                    suggestion(entry.routine, (routine.header.name for routine in routines), 0),
                )
            sized = [s.name for routine in reached for s in routine.arguments if s.takes_extent]
            if option == "extent" and entry.key not in sized:
                raise FortapError(
                    f"--extent {entry.key}: no captured routine has such an assumed-size array",
                    suggestion(entry.key, sized, 0) or "Drop the option.",
                    reached[0].source.location(reached[0].header.statement),
                )
