"""The options that `run`, `instrument` and `plan` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from fortap.settings import BACKENDS

Command = TypeVar("Command", bound=Callable[..., Any])

_REPEATABLE = [
    ("--routine", "NAME", "Capture NAME or MODULE::NAME; * matches any."),
    ("--granule", "FILE", "Capture the file's *_init and *_run routines."),
    ("--skip-routine", "PATTERN", "Leave these out of what a pattern or a granule gives."),
    ("--stencil-package", "PACKAGE", "Match the stencils with the GT4Py programs there."),
    ("--when", "CONDITION", "Only calls for which this Fortran is true."),
    ("--meta", "KEY=EXPRESSION", "Add metadata to the savepoints."),
    ("--extent", "NAME=EXPRESSION", "The last extent of an assumed-size array."),
    ("--include", "PATTERN", "Also capture this component or module variable; * matches any."),
    ("--exclude", "PATTERN", "Leave out this variable or component."),
    ("--memory-include", "PATTERN", "Profile only these routines, modules or files."),
    ("--memory-exclude", "PATTERN", "Do not profile these."),
]
_SINGLE = [
    ("--calls", "SPEC", "all, or numbers and ranges: 1,5-8,10-:10. [default: the first]"),
    ("--ranks", "SPEC", "The MPI ranks that capture, from 0. [default: all]"),
    ("--rank-from", "EXPRESSION", "Take the rank from the program, not from its launcher."),
    ("--backend", "NAME", f"One of: {', '.join(BACKENDS)}. [default: native]"),
    ("--prefix", "NAME", "Name the capture's files in the store with this."),
    ("--memory-accesses", "MODE", "Also count reads and writes: exact or sampled."),
]
_PARAMETERS = [
    click.argument("source", nargs=-1),
    *(
        click.option(n, metavar=m, multiple=True, help=f"{h} Repeatable.")
        for n, m, h in _REPEATABLE
    ),
    *(click.option(name, metavar=metavar, help=text) for name, metavar, text in _SINGLE),
    click.option(
        "--all-components", is_flag=True, default=None, help="Also those that are not used."
    ),
    click.option("--stencils", is_flag=True, default=None, help="Capture the !$DSL stencils."),
    click.option("--ser", is_flag=True, default=None, help="Let !$ser directives act."),
    click.option("--memory", is_flag=True, default=None, help="Profile the arrays' memory."),
]
_COMPILER = [
    click.option("-D", "defines", metavar="NAME[=VALUE]", multiple=True, help="Define a macro."),
    click.option("-I", "includes", metavar="DIR", multiple=True, help="Search for includes."),
    click.option("--fflags", metavar="FLAGS", multiple=True, help="The Fortran compiler's flags."),
]


class WithWordsAfterDashes(click.Command):
    """Puts them in the context's object."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.obj = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


def compiler_options(command: Command) -> Command:
    for parameter in reversed(_COMPILER):
        command = parameter(command)
    return command


def pass_options(command: Command) -> Command:
    command = compiler_options(command)
    for parameter in reversed(_PARAMETERS):
        command = parameter(command)
    return command
