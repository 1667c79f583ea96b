"""Which routines the settings ask for, and the plan for each."""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from fortap.capture.frontends.granule import (
    given_for,
    has_granule_name,
    is_granule_routine,
    plan_routine,
)
from fortap.capture.frontends.state import State
from fortap.capture.frontends.stencil.regions import Stencil
from fortap.capture.plan import LeftOut, Region, leaves
from fortap.errors import FortapError, Location, counted, suggestion
from fortap.model.index import Definition
from fortap.model.program import Program
from fortap.model.routine import Routine
from fortap.model.usage import Analysis
from fortap.progress import with_progress
from fortap.settings import Settings, is_pattern, names_routine

_MOST_WARNINGS = 3

Refused = dict[str, FortapError]  # routines and files that only a pattern asks for, and why not


class Target(NamedTuple):
    routine: Routine
    region: Region
    state: State
    is_named: bool = True  # not merely matched by a pattern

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


class Planned(NamedTuple):
    targets: list[Target]
    refused: Refused


def doubts_of(program: Program) -> list[str]:
    return [
        f"warning: {name} is defined in {paths[0]}, which the plan follows, and in "
        f"{', '.join(paths[1:])}; name only the sources of one program"
        for name, paths in program.doubts.items()
    ]


def warnings_for(targets: Sequence[Target], refused: Refused, program: Program) -> list[str]:
    warnings = [warning for target in targets if target.is_named for warning in target.warnings()]
    warnings += [
        f"warning: passed over {name}: {error.where}: {error.cause}"
        for name, error in refused.items()
    ]
    if partial := sum(not target.is_named and bool(target.warnings()) for target in targets):
        warnings.append(
            f"warning: data is left out for {counted(partial, 'routine')}; `fortap plan` says which"
        )
    return warnings + doubts_of(program)


def _is_granule(path: str, settings: Settings) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, settings.granule)


def planned_in(analysis: Analysis, path: str, settings: Settings) -> Planned:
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
    targets, refused, requests = [], Refused(), _by_last_name(settings.routine)
    for routine in routines:
        own = routine.scope.unit.headers[routine.position].name
        name = routine.scope.unit.qualified(own)
        if settings.skips(name):
            continue
        asking = [r for r in (*requests.get(own, ()), *requests["*"]) if names_routine(r, name)]
        is_named = not all(map(is_pattern, asking)) or (granule and is_granule_routine(routine))
        try:
            if asking or is_named:
                region, state = plan_routine(routine, settings, analysis)
                targets.append(Target(routine, region, state, is_named))
        except FortapError as error:
            if is_named:
                raise
            refused[name] = error
    return Planned(targets, refused)


@functools.lru_cache(maxsize=1)
def _by_last_name(requests: tuple[str, ...]) -> dict[str, list[str]]:
    """The requests by the name that they end in, and all patterns under `*`."""
    found: dict[str, list[str]] = {"*": []}
    for request in requests:
        key = "*" if is_pattern(request) else request.rpartition("::")[2]
        found.setdefault(key, []).append(request)
    return found


def definitions_of(
    program: Program, requests: Sequence[str]
) -> dict[str, list[tuple[str, Definition]]]:
    """For each request, the routines that it names and their files."""
    found: dict[str, list[tuple[str, Definition]]] = {request: [] for request in requests}
    asking = _by_last_name(tuple(requests))
    for summary in program.index:
        for definition in (d for d in summary.definitions if d.kind == "routine"):
            for request in (*asking.get(definition.name.rpartition("::")[2], ()), *asking["*"]):
                if names_routine(request, definition.name):
                    found[request].append((summary.path, definition))
    return found


def granule_paths(program: Program, settings: Settings) -> list[str]:
    return [s.path for s in program.index if settings.granule and _is_granule(s.path, settings)]


def granule_definitions(program: Program, path: str) -> list[Definition]:
    real = os.path.realpath(path)
    routines = (d for summary in program.index for d in summary.definitions if d.kind == "routine")
    return [
        d for d in routines if has_granule_name(d.name) and os.path.realpath(d.where.path) == real
    ]


def check_skips(program: Program, settings: Settings) -> None:
    """Each must leave a routine out, and together they must leave one in."""
    if not settings.skip_routine:
        return
    found = definitions_of(program, settings.routine).values()
    asked = {definition.name for each in found for _, definition in each}
    asked |= {d.name for path in settings.granule for d in granule_definitions(program, path)}
    skipped = set(filter(settings.skips, asked))
    for request in settings.skip_routine:
        if not any(names_routine(request, name) for name in skipped):
            names = (name if "::" in request else name.rpartition("::")[2] for name in asked)
            remedy = "It applies to routines that only a --routine pattern or a granule asks for. "
            remedy += suggestion(request, set(names) - {request})
            raise FortapError(f"--skip-routine {request} leaves nothing out", remedy.strip())
    if skipped == asked:
        raise FortapError("--skip-routine leaves no routine to capture", "Skip fewer.")


def requested_paths(program: Program, settings: Settings) -> list[str]:
    """Every name must stand for exactly one routine of the program, and a pattern for some."""
    paths = granule_paths(program, settings)
    for request, found in definitions_of(program, settings.routine).items():
        if not found:
            raise program.unknown_routine(request)
        if len(found) > 1 and not is_pattern(request):
            places = [
                str(d.where) if d.where.path == path else f"{d.where}, through {path}"
                for path, d in found
            ]
            raise ambiguous(
                request, [(d.name, place) for (_, d), place in zip(found, places, strict=True)]
            )
        paths += [path for path, _ in found]
    return list(dict.fromkeys(paths))


def all_targets(analysis: Analysis, settings: Settings, stencils: Sequence[Stencil]) -> Planned:
    program, targets, refused = analysis.types.program, list[Target](), Refused()
    if settings.sweeps:
        refused |= {summary.path: summary.problem for summary in program.index if summary.problem}
    paths = requested_paths(program, settings)
    check_skips(program, settings)
    for path in with_progress(paths, len(paths), "planning"):
        planned = planned_in(analysis, path, settings)
        targets += planned.targets
        refused |= planned.refused
    if refused and not targets and not stencils:
        raise next(reversed(refused.values()))
    _check_settings_are_used([target.routine for target in targets], stencils, settings)
    for option in ("include", "exclude"):
        for pattern in getattr(settings, option):
            if not any(pattern in target.state.matched for target in targets):
                known = [root.name for target in targets for root in target.state.roots.values()]
                remedy = "`fortap plan --all-components` lists the names. " + suggestion(
                    pattern.split("%")[0], known
                )
                raise FortapError(f"--{option} {pattern} matches nothing", remedy.strip())
    return Planned(targets, refused)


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
