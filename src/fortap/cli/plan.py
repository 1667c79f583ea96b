from typing import Any

import click

from fortap.build.job import plan_job
from fortap.capture.describe import describe, describe_stencil
from fortap.capture.targets import doubts_of
from fortap.cli.passes import pass_options
from fortap.cli.printing import json_option, print_json
from fortap.errors import say
from fortap.tables import table


@click.command("plan")
@pass_options
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Show what would be captured in SOURCE, what cannot be, and why."""
    job = plan_job(**options)
    regions = [describe(target, job.settings) for target in job.targets]
    stencils = [describe_stencil(stencil, job.settings) for stencil in job.stencils]
    for warning in doubts_of(job.program):
        say(warning)
    if as_json:
        print_json({"routines": regions, "stencils": stencils})
        return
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
