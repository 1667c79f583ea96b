import tempfile
import time
from pathlib import Path
from typing import Any

import click

from fortap.build.job import plan_job
from fortap.build.run import build_program, run_program
from fortap.cli.passes import WithWordsAfterDashes, pass_options
from fortap.settings import split_words


@click.command("run", cls=WithWordsAfterDashes)
@pass_options
@click.option("-o", "--store", metavar="STORE", help="Where to capture to. [default: capture]")
@click.option("--launch", metavar="COMMAND", default="", help="Start it with this: 'mpirun -np 2'.")
@click.option("--no-survey", is_flag=True, help="Do not replay the calls to see what they set.")
@click.pass_obj
def command(arguments: list[str], /, launch: str, no_survey: bool, **options: Any) -> int:
    """Instrument, compile and link SOURCE, and run it in this directory.

    A SOURCE is a file or a directory. Words after -- go to the program. FC and CC choose the
    compilers. The program's output and exit status pass through. With no routine named, the
    sources' !$ser directives act.
    """
    starter = split_words("--launch", launch)
    job = plan_job(ser_by_default=True, **options)
    job.warn()
    with tempfile.TemporaryDirectory(prefix="fortap-") as scratch:
        executable = build_program(job, Path(scratch))
        started = time.time()
        status = run_program([*starter, str(executable), *arguments])
        if job.targets and job.settings.backend == "native" and not no_survey:
            from fortap.replay.afterwards import survey_run  # instrumenting needs no NumPy

            survey_run(job.settings, executable, started)
        return status
