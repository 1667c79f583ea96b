"""Checks that a linked program holds the whole of the current plan, and nothing else."""

import os
import re
from collections.abc import Sequence

from fortap.capture.frontends.granule import has_granule_name
from fortap.capture.site import sites_in
from fortap.capture.targets import ambiguous
from fortap.errors import FortapError, Location, say
from fortap.model.index import Definition
from fortap.model.program import Program
from fortap.settings import CONFIG_NAME, Settings, names_routine
from fortap.source.compiler import execute

_REBUILD = "Touch that source file, or run `make clean`, and build again."


def check_link(
    output: str,
    inputs: Sequence[str],
    program: Program,
    settings: Settings | None,
    plan_id: str | None,
) -> None:
    sites = sorted((s for s in sites_in(output) if "plan" in s), key=lambda s: "file" not in s)
    for site in sites:
        if site["plan"] != (plan_id or sites[0]["plan"]):
            raise FortapError(
                f"stale object: {site['routine']} was compiled for another plan, before "
                f"{CONFIG_NAME} or fortap changed",
                _REBUILD,
                Location(site["file"]) if "file" in site else None,
            )
    held = {site["routine"]: site.get("file", "") for site in reversed(sites)}
    if settings is None:
        say(f"warning: no {CONFIG_NAME} to check {output} against; name it in FORTAP_CONFIG")
        return
    for request in settings.routine:
        found = [(name, path) for name, path in held.items() if names_routine(request, name)]
        if len(found) > 1:
            raise ambiguous(request, found)
        if not found:
            defined = [d for d in _routines(program) if names_routine(request, d.name)]
            if not defined:
                raise program.unknown_routine(request)
            _check_not_linked(defined, output, inputs)
    for path in settings.granule:
        if not os.path.isfile(path):
            raise FortapError("no such granule", f"Correct {CONFIG_NAME}.", Location(path))
        if os.path.basename(path) not in map(os.path.basename, held.values()):
            real = os.path.realpath(path)
            inside = [d for d in _routines(program) if os.path.realpath(d.where.path) == real]
            wanted = [d for d in inside if has_granule_name(d.name) and d.name not in held]
            _check_not_linked(wanted, output, inputs)


def _routines(program: Program) -> list[Definition]:
    return [d for summary in program.index for d in summary.definitions if d.kind == "routine"]


def _check_not_linked(routines: list[Definition], output: str, inputs: Sequence[str]) -> None:
    """A build may make several programs, so a routine may be absent, but not uninstrumented."""
    objects = [path for path in inputs if path.endswith((".o", ".obj"))]
    listing = os.fsdecode(execute(["nm", "-a", "-P", output, *objects]).stdout).lower()
    defined = "\n".join(re.findall(r"^(\S+) [abdrt] ", listing, re.M))
    for _, name, where in routines:
        unit, file = (
            re.escape(n.lower()) for n in (name.split("::")[0], os.path.basename(where.path))
        )
        # The source file's own symbol, an external routine, or a name mangled with its module.
        pattern = rf"^(?:{file}(?:-pp\.\w+)?$|{unit}_?$|__{unit}_mod_|_qm{unit}[pes]|{unit}_mp_)"
        if re.search(pattern, defined, re.M):
            raise FortapError(
                f"stale object: {name} is linked into {output} without instrumentation",
                f"{_REBUILD} It must be compiled through `fortap fc`, with defines that keep it.",
                where,
            )
    if routines:
        say(f"note: {output} does not hold {routines[0].name} itself")
