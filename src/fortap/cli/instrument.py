from pathlib import Path
from typing import Any

import click

from fortap.build.job import plan_job
from fortap.build.output import write_sources
from fortap.cli.passes import pass_options
from fortap.errors import counted, say


@click.command("instrument")
@pass_options
@click.option("-o", "--output", metavar="DIR", required=True, help="Where to write the sources.")
@click.option("--store", metavar="STORE", help="Where to capture to. [default: capture]")
def command(output: str, **options: Any) -> None:
    """Copy SOURCE to DIR, with the captured or profiled routines rewritten."""
    job = plan_job(output=output, **options)
    job.warn()
    rewritten = job.rewritten(
        job.program.mains, by_user=True, out_of_core=job.program.has_out_of_core
    )
    count = write_sources(job.program, job.names, rewritten, Path(output))
    say(f"wrote {counted(count, 'file')} to {output}, {len(rewritten)} of them rewritten")
    backend = job.settings.backend
    config = "fortap config" + " --backend netcdf" * (backend == "netcdf")
    if job.settings.memory_accesses:
        config += f" --memory-accesses {job.settings.memory_accesses}"
    if backend == "pp_ser":
        say("run pp_ser.py or `fortap pp-ser` on them, and define SERIALIZE")
    elif job.program.flags.ser:
        say("define SERIALIZE, as fortap did")
    more = ", beside Serialbox's own flags" * (backend in ("pp_ser", "serialbox"))
    say(f"compile with $({config} --fflags) and link with $({config} --libs){more}")
