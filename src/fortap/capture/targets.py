"""Which routines the settings ask for, and the plan for each."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from fortap.capture.frontends.granule import given_for, is_granule_routine, plan_routine
from fortap.capture.frontends.state import State
from fortap.capture.frontends.stencil.regions import Stencil
from fortap.capture.plan import LeftOut, Region, leaves
from fortap.errors import FortapError, Location, suggestion
from fortap.model.index import Definition
from fortap.model.program import Program
from fortap.model.routine import Routine
from fortap.model.usage import Analysis
from fortap.settings import Settings, names_routine

_MOST_WARNINGS = 3


class Target(NamedTuple):
    routine: Routine
    region: Region
    state: State

    def warnings(self) -> list[str]:
        contents = self.region.start.contents + self.region.end.contents
        left_out = dict.fromkeys(leaf for leaf, _ in leaves(contents) if isinstance(leaf, LeftOut))
        notes = [f"{leaf.name} is left out ({leaf.reason})" for leaf in left_out]
        more = {**self.state.gaps, **self.state.left_out}
        notes += [f"{name} is left out ({reason})" for name, reason in more.items()][
            :_MOST_WARNINGS
        ]
        if len(more) > _MOST_WARNINGS:
            notes.append(
                f"{len(more) - _MOST_WARNINGS} more are left out; `fortap plan` lists them"
            )
        name, where = self.routine.header.name, self.region.where
        return [f"warning: {name} ({where}): {note}" for note in (*notes, *self.region.notes)]


def doubts_of(program: Program) -> list[str]:
    return [
        f"warning: {name} is defined in {paths[0]}, which the plan follows, and in "
        f"{', '.join(paths[1:])}; name only the sources of one program"
        for name, paths in program.doubts.items()
    ]


def warnings_for(targets: Sequence[Target], program: Program) -> list[str]:
    return [warning for target in targets for warning in target.warnings()] + doubts_of(program)


def _is_granule(path: str, settings: Settings) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, settings.granule)


def targets_in(analysis: Analysis, path: str, settings: Settings) -> list[Target]:
    """The launcher's view: one file, which may well hold none."""
    program = analysis.types.program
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
            targets.append(Target(routine, *plan_routine(routine, settings, analysis)))
    return targets


def definitions_of(
    program: Program, requests: Sequence[str]
) -> dict[str, list[tuple[str, Definition]]]:
    """For each request, the routines that it names and their files."""
    by_name: dict[str, list[tuple[str, Definition]]] = {}
    for summary in program.index:
        for definition in summary.definitions:
            if definition.kind == "routine":
                by_name.setdefault(definition.name.rpartition("::")[2], []).append(
                    (summary.path, definition)
                )
    return {
        request: [
            (p, d)
            for p, d in by_name.get(request.rpartition("::")[2], [])
            if names_routine(request, d.name)
        ]
        for request in requests
    }


def granule_paths(program: Program, settings: Settings) -> list[str]:
    return [s.path for s in program.index if settings.granule and _is_granule(s.path, settings)]


def requested_paths(program: Program, settings: Settings) -> list[str]:
    """Every request must name exactly one routine of the program."""
    paths = granule_paths(program, settings)
    for request, found in definitions_of(program, settings.routine).items():
        if not found:
            raise program.unknown_routine(request)
        if len(found) > 1:
            places = [
                str(d.where) if d.where.path == path else f"{d.where}, through {path}"
                for path, d in found
            ]
            raise ambiguous(
                request, [(d.name, place) for (_, d), place in zip(found, places, strict=True)]
            )
        paths.append(found[0][0])
    return list(dict.fromkeys(paths))


def all_targets(
    analysis: Analysis, settings: Settings, stencils: Sequence[Stencil] = ()
) -> list[Target]:
    paths = requested_paths(analysis.types.program, settings)
    targets = [t for path in paths for t in targets_in(analysis, path, settings)]
    _check_settings_are_used([target.routine for target in targets], stencils, settings)
    for option in ("include", "exclude"):
        for pattern in getattr(settings, option):
            if not any(pattern in target.state.matched for target in targets):
                known = [root.name for target in targets for root in target.state.roots.values()]
                remedy = "`fortap plan --all-components` lists the names. " + suggestion(
                    pattern.split("%")[0], known
                )
                raise FortapError(f"--{option} {pattern} matches nothing", remedy.strip())
    return targets


def ambiguous(request: str, found: Sequence[tuple[str, str]]) -> FortapError:
    listed = "".join(f"\n    {n if '::' in n else '::' + n}  {where}" for n, where in found)
    distinct = len({name for name, _ in found}) > 1
    remedy = "Name one of them in full" if distinct else "Leave one of the files out"
    return FortapError(f"{request.lstrip(':')} names more than one routine", f"{remedy}:{listed}")


def _check_settings_are_used(
    routines: list[Routine], stencils: Sequence[Stencil], settings: Settings
) -> None:
    for option in ("when", "meta", "extent"):
        for entry in getattr(settings, option):
            reached = [routine for routine in routines if given_for(routine, (entry,))]
            if option != "extent" and any(s.is_named_by(entry) for s in stencils):
                continue
            if not reached:
                raise FortapError(
                    f"--{option} is for {entry.routine or 'a routine'}, which is not captured",
                    suggestion(entry.routine, (routine.header.name for routine in routines), 0),
                )
            sized = [s.name for routine in reached for s in routine.arguments if s.takes_extent]
            if option == "extent" and entry.key not in sized:
                raise FortapError(
                    f"--extent {entry.key}: no captured routine has such an assumed-size array",
                    suggestion(entry.key, sized, 0) or "Drop the option.",
                    reached[0].source.location(reached[0].header.statement),
                )
