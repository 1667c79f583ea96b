from typing import Any

import click

from fortap.build.job import plan_job
from fortap.capture.describe import describe
from fortap.cli.passes import pass_options
from fortap.cli.printing import json_option, print_json, table


@click.command("plan")
@pass_options
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Show what would be captured in SOURCE, what cannot be, and why."""
    job = plan_job(**options)
    regions = [describe(t.region, job.settings) for found in job.targets.values() for t in found]
    if as_json:
        print_json({"routines": regions})
        return
    for region in regions:
        print(f"{region['name']}  {region['file']}:{region['line']}")
        rows = [(key, region[key]) for key in ("calls", "when", "rank") if region[key]]
        rows += [("meta", f"{key} = {code}") for key, code in region["meta"].items()]
        print(*table([*rows, *(("note", note) for note in region["notes"])]), sep="\n")
        for savepoint in region["savepoints"]:
            rows = [(field["name"], field["summary"]) for field in savepoint["fields"]]
            rows += [(name, f"left out: {why}") for name, why in savepoint["left_out"].items()]
            print(f"  {savepoint['name']}", *table(rows, "    "), sep="\n")
