import click

from fortap.cli.printing import json_option, print_json
from fortap.errors import say
from fortap.memory.report.sections import terminal_lines
from fortap.memory.report.summary import memory_report


@click.command("report")
@click.argument("path", metavar="STORE")
@click.option("--html", metavar="FILE", help="Also write a page with pictures.")
@click.option("--rank", type=int, help="Only this MPI rank.")
@click.option("--run", type=int, help="This run. [default: the newest]")
@click.option(
    "--top", type=click.IntRange(0), default=10, help="Rows in a table; 0: all. [default: 10]"
)
@json_option
def command(
    path: str, html: str | None, rank: int | None, run: int | None, top: int, as_json: bool
) -> None:
    """Report on the memory profile that a run with --memory wrote to STORE."""
    report = memory_report(path, rank, run)
    for problem in report["problems"]:
        say(f"warning: the profile is incomplete: {problem}")
    if html:
        from fortap.memory.report.page import write_report

        write_report(html, report)
    if as_json:
        print_json(report)
    else:
        print(*terminal_lines(report, top), sep="\n")
