"""Checks that a link holds the whole of the current plan, and nothing else."""

import os
from collections.abc import Iterable, Iterator, Mapping

from fortap.build.linking import unit_of
from fortap.cache import short_hash
from fortap.capture import symbols
from fortap.capture.frontends.stencil.directives import stencil_pairs
from fortap.capture.targets import ambiguous, check_skips, definitions_of, granule_definitions
from fortap.errors import FortapError, Location, say
from fortap.model.index import Definition
from fortap.model.program import Program
from fortap.settings import CONFIG_NAME, Settings
from fortap.source.search import may_have_stencils

_REBUILD = "Touch that source file, or run `make clean`, and build again."
_THROUGH = "It must be compiled through `fortap fc`"


def _definitions(program: Program, *kinds: str) -> Iterator[Definition]:
    return (d for summary in program.index for d in summary.definitions if d.kind in kinds)


def _stamps(defined: Iterable[str]) -> dict[symbols.Stamp, str]:
    return {stamp: symbol for symbol in defined if (stamp := symbols.stamp_in(symbol))}


def check_inputs(
    defined: Mapping[str, str],
    program: Program,
    settings: Settings | None,
    plan_id: str,
    output: str,
) -> None:
    """`defined` gives the file of each symbol."""
    stamps = _stamps(defined)
    for stamp, symbol in stamps.items():
        if stamp.plan_id != (plan_id or next(iter(stamps)).plan_id):
            routines = _definitions(program, "routine")
            known = next((d for d in routines if short_hash(d.name) == stamp.routine), None)
            raise FortapError(
                f"stale object: {defined[symbol]} was compiled for another plan, before "
                f"{CONFIG_NAME} or fortap changed",
                _REBUILD,
                known.where if known else None,
            )
    units = {unit_of(symbol) for symbol in defined}
    _check_owners(defined, units, program)
    if settings is None:
        if stamps:
            say(f"warning: no {CONFIG_NAME} to check {output} against; name it in FORTAP_CONFIG")
        return
    if settings.captures_stencils:
        _check_stencils(stamps, units, program, output)
    held = {name for stamp in stamps for name in (stamp.routine, stamp.short_name)}
    unsure = [r for r in settings.routine if short_hash(r.lstrip(":")) not in held]
    for request, found in definitions_of(program, unsure).items() if unsure else ():
        if not found:
            raise program.unknown_routine(request)
        _check_not_linked([d for _, d in found], settings, held, units, output)
    for path in settings.granule:
        if not os.path.isfile(path):
            raise FortapError("no such granule", f"Correct {CONFIG_NAME}.", Location(path))
        _check_not_linked(granule_definitions(program, path), settings, held, units, output)
    check_skips(program, settings)


def _check_stencils(
    stamps: Iterable[symbols.Stamp], units: set[str], program: Program, output: str
) -> None:
    """A file's stamp is named for the first of its stencils that the defines leave in it."""
    held = {stamp.short_name for stamp in stamps}
    for summary in program.index:
        if may_have_stencils(summary.path, program.flags) and not summary.problem:
            names = [
                symbols.stencil_name(start.name)
                for start, _ in stencil_pairs(program.source(summary.path))
            ]
            is_linked = any(d.name.partition("::")[0] in units for d in summary.definitions)
            if names and is_linked and held.isdisjoint(map(short_hash, names)):
                raise FortapError(
                    f"stale object: its stencils are linked into {output} without instrumentation",
                    f"{_REBUILD} {_THROUGH}.",
                    Location(summary.path),
                )


def _check_not_linked(
    asked: list[Definition], settings: Settings, held: set[str], units: set[str], output: str
) -> None:
    """A build may make several programs, so a routine may be absent, but not uninstrumented."""
    routines = [routine for routine in asked if not settings.skips(routine.name)]
    if any(short_hash(routine.name) in held for routine in routines):
        return
    for _, name, where in routines:
        if name.partition("::")[0] in units:
            raise FortapError(
                f"stale object: {name} is linked into {output} without instrumentation",
                f"{_REBUILD} {_THROUGH}, with defines that keep it.",
                where,
            )
    if routines:
        say(f"note: {output} does not hold {routines[0].name}")


def _check_owners(defined: Mapping[str, str], units: set[str], program: Program) -> None:
    lacking = [n for n in map(symbols.need_in, defined) if n and n.symbol not in defined]
    linked = {symbols.unit_hash(unit) for unit in units} if lacking else set()
    stale = {need.unit for need in lacking if need.is_certain or need.unit in linked}
    if not stale:
        return
    defining = (d for d in _definitions(program, "module", "routine") if "::" not in d.name)
    places = [d for d in defining if symbols.unit_hash(d.name) in stale]
    names = sorted({d.name for d in places} | {u for u in units if symbols.unit_hash(u) in stale})
    files = "".join(f"\n    {path}" for path in dict.fromkeys(d.where.path for d in places))
    raise FortapError(
        f"stale object: the captured routines need the variables or types of "
        f"{', '.join(names) or 'a module'}, compiled before they did",
        f"{_THROUGH}; if the build's defines vary, give them as fflags in {CONFIG_NAME}.\n"
        f"  Run `make clean`, or touch these files, and build again:{files}",
    )


def check_output(defined: Iterable[str], program: Program, settings: Settings) -> None:
    """Each name must stand for one routine of this program."""
    by_name: dict[str, set[str]] = {}
    for stamp in _stamps(defined):
        by_name.setdefault(stamp.short_name, set()).add(stamp.routine)
    for request in settings.routine:
        held = by_name.get(short_hash(request.rpartition("::")[2]), set())
        defining = definitions_of(program, [request])[request] if len(held) > 1 else []
        found = {d.name: str(d.where) for _, d in defining if short_hash(d.name) in held}
        if len(found) > 1:
            raise ambiguous(request, list(found.items()))
