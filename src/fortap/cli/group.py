"""The commands, each imported only when it runs."""

import io
import sys
from importlib import import_module

import click

_COMMANDS = {
    "run": "Instrument, compile, link and run a program.",
    "fc": "Stand in for the compiler in an existing build.",
    "instrument": "Write the rewritten sources.",
    "config": "Print what a build of rewritten sources needs.",
    "pp-ser": "Expand !$ser directives, in place of pp_ser.py.",
    "plan": "Show what would be captured, and what cannot be.",
    "ls": "List a capture's savepoints and fields, or an out-of-core array.",
    "show": "Print one field.",
    "diff": "Compare two captures.",
    "convert": "Copy a capture or an array into another format.",
    "replay": "Run a captured routine on its own, and compare.",
    "extract": "Write a captured routine out as a stand-alone kernel.",
    "report": "Report on a memory profile.",
}


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS or cmd_name == "pp-ser":  # which reads its own flags
            return None
        command: click.Command = import_module(f"fortap.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fortap", prog_name="fortap")
def _fortap() -> None:
    """Capture what goes in and out of any routine of a Fortran program, and map its memory."""


def run_command(words: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _fortap.make_context("fortap", words) as context:
            return int(_fortap.invoke(context) or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return 2
