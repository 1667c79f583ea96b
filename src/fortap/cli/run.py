import tempfile
from pathlib import Path
from typing import Any

import click

from fortap.build.job import plan_job, split_words
from fortap.build.run import build_program, run_program
from fortap.cli.passes import pass_options
from fortap.model.sources import find_files


class _WithProgramArguments(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.obj = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@click.command("run", cls=_WithProgramArguments)
@pass_options
@click.option("-o", "--store", metavar="STORE", help="Where to capture to. [default: capture]")
@click.option("--launch", metavar="COMMAND", default="", help="Start it with this: 'mpirun -np 2'.")
@click.pass_obj
def command(arguments: list[str], /, launch: str, **options: Any) -> int:
    """Instrument, compile and link SOURCE, and run it in this directory.

    A SOURCE is a file or a directory. Words after -- go to the program. FC and CC choose the
    compilers. The program's output and exit status pass through.
    """
    starter = split_words("--launch", launch)
    job = plan_job(**options)
    c_files = list(find_files(job.settings.source, lambda name: name.endswith(".c")))
    with tempfile.TemporaryDirectory(prefix="fortap-") as scratch:
        rewritten = job.rewritten(guard_defines=False)
        executable = build_program(job.program, rewritten, c_files, job.fflags, Path(scratch))
        return run_program([*starter, str(executable), *arguments])
