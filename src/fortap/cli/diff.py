from typing import Any

import click

from fortap.cli.comparing import (
    apart_from,
    ignore_output_option,
    nothing_compared,
    options_from,
    print_report,
    report_json,
    tolerance_options,
)
from fortap.cli.printing import json_option, print_json
from fortap.cli.stores import end_if_damaged, opened, rank_option
from fortap.compare.diff import diff
from fortap.compare.report import Report
from fortap.errors import FortapError, counted, optional, say
from fortap.progress import progress


def _verdict(report: Report) -> str:
    scope = f"{counted(report.fields, 'field')} in {counted(report.savepoints, 'savepoint')}"
    if report.differences and not report.fields:
        return "different: the captures have no data in common"
    if report.differences:
        return f"different: {counted(len(report.differences), 'difference')}; compared {scope}"
    if nothing_compared(report):
        return "cannot tell: the captures have no data to compare"
    if report.doubts:
        return f"cannot tell: {len(report.doubts):,} in doubt; compared {scope}"
    return f"equal: {scope}{apart_from(report)}"


@click.command("diff")
@click.argument("a")
@click.argument("b")
@tolerance_options
@click.option("--pair-by", metavar="KEY", multiple=True, help="Pair by this metadata, not by call.")
@click.option("--ignore-unset", is_flag=True, help="Pass elements that may never have been set.")
@ignore_output_option
@click.option("--all", "everything", is_flag=True, help="Show every difference.")
@click.option("--prefix", multiple=True, help="The captures' prefix; twice, that of A and of B.")
@click.option("--html", metavar="FILE", help="Also write a page with pictures of the differences.")
@click.option("--scheduler", metavar="ADDRESS", help="Compare on the workers of this Dask cluster.")
@rank_option
@json_option
def command(
    a: str,
    b: str,
    everything: bool,
    html: str | None,
    scheduler: str | None,
    rank: int | None,
    prefix: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> int:
    """Compare two captures, bit for bit unless given tolerances.

    Exits with 0 if they are equal, 1 if they differ, and 2 if that cannot be told.
    """
    if len(prefix) > 2:
        raise click.UsageError("Give --prefix once for both captures, or once for each.")
    first, second = (prefix[0], prefix[-1]) if prefix else (None, None)
    stores = opened(a, rank, first), opened(b, rank, second)
    page = optional("fortap.pictures.page", "plot") if html else None
    spread = (
        optional("fortap.compare.cluster", "dask").spread_over(scheduler) if scheduler else None
    )
    with progress("comparing", lambda: len(stores[0].savepoints)) as advance:
        report = diff(*stores, options_from(given), spread, advance)
    if report.equal and any(store.problems for store in stores):
        raise FortapError(
            f"a capture is incomplete; what is whole ({report.savepoints:,} savepoints) is equal",
            "Capture again to compare the rest.",
        )
    if page:
        page.write_differences(html, *stores, report, _verdict(report))
        say(f"wrote {html}")
    if as_json:
        print_json(
            {"equal": report.equal, "status": str(report.status), "savepoints": report.savepoints}
            | report_json(report)
        )
    else:
        if any(len(store.runs) > 1 for store in stores):
            print(f"comparing the newest runs: {stores[0].path} and {stores[1].path}")
        print_report(report, everything)
        print(_verdict(report))
    if not report.differences:
        end_if_damaged(stores, report.damage, "compared")
    return report.status
