from typing import Any

import click

from fortap.build.job import Job, plan_job
from fortap.capture.describe import describe, describe_stencil
from fortap.capture.targets import doubts_of
from fortap.cli.passes import pass_options
from fortap.cli.printing import json_option, print_json
from fortap.errors import counted, say
from fortap.rewrite.changes import Changes
from fortap.tables import table


def _memory(job: Job) -> dict[str, list[dict[str, Any]]]:
    from fortap.memory.instrument import add_memory

    found = [add_memory(Changes(), s.path, job.types, job.settings) for s in job.program.index]
    return {
        "regions": [
            {"name": name, "file": where.path, "line": where.line}
            for each in found
            for name, where in each.regions.items()
        ],
        "left_out": [
            {"what": what, "file": where.path, "line": where.line, "why": why}
            for each in found
            for where, what, why in each.omissions
        ],
    }


def _out_of_core(job: Job) -> list[dict[str, Any]]:
    from fortap.outofcore.instrument import add_out_of_core

    return [
        {"name": f"{a.scope.name}::{a.symbol.name}", "storage": a.file}
        | {"file": a.where.path, "line": a.where.line}
        for summary in job.program.index
        for a in add_out_of_core(Changes(), summary.path, job.types)
    ]


@click.command("plan")
@pass_options
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Show what would be captured or profiled in SOURCE, what cannot be, and why."""
    job = plan_job(**options)
    regions = [describe(target, job.settings) for target in job.targets]
    stencils = [describe_stencil(stencil, job.settings) for stencil in job.stencils]
    for warning in doubts_of(job.program):
        say(warning)
    memory = _memory(job) if job.settings.profiles_memory else None
    arrays = _out_of_core(job) if job.program.has_out_of_core else []
    if as_json:
        refused = {name: f"{error.where}: {error.cause}" for name, error in job.refused.items()}
        print_json(
            {"routines": regions, "refused": refused, "stencils": stencils, "out_of_core": arrays}
            | ({"memory": memory} if memory else {})
        )
        return
    if arrays:
        rows = [
            (a["name"], f"{a['file']}:{a['line']}  {a['storage'] or 'a scratch file'}")
            for a in arrays
        ]
        print("out of core", *table(rows), sep="\n")
    if memory:
        print(f"memory profile: {counted(len(memory['regions']), 'region')}")
        rows = [(r["name"], f"{r['file']}:{r['line']}") for r in memory["regions"]]
        rows += [
            (o["what"], f"{o['file']}:{o['line']}  left out: {o['why']}")
            for o in memory["left_out"]
        ]
        print(*table(rows), sep="\n")
    for name, error in job.refused.items():
        print(f"{name}  {error.where}", *table([("refused", error.cause)]), sep="\n")
    for region in (*regions, *stencils):
        print(f"{region['name']}  {region['file']}:{region['line']}")
        rows = [(key, region[key]) for key in ("calls", "when", "rank") if region[key]]
        rows += [("meta", f"{key} = {code}") for key, code in region["meta"].items()]
        rows += [("note", note) for note in region["notes"]]
        rows += [
            ("unseen", f"{what} ({where}): all that it is given is captured")
            for what, where in region["unseen"].items()
        ]
        print(*table(rows), sep="\n")
        for savepoint in region["savepoints"]:
            rows = [(f["name"], f"{f['summary']:<20}  {f['why']}") for f in savepoint["fields"]]
            rows += [(name, f"left out: {why}") for name, why in savepoint["left_out"].items()]
            print(f"  {savepoint['name']}", *table(rows, "    "), sep="\n")
