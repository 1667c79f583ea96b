from pathlib import Path
from typing import Any

import click

from fortap.cli.replaying import chosen_calls, configured, kernel_for, print_result, replay_options
from fortap.compare.diff import Options
from fortap.errors import FortapError, counted, say
from fortap.replay.extract import check_destination, write_kernel
from fortap.replay.process import Replayer
from fortap.replay.trial import Trial


@click.command("extract")
@replay_options
@click.option(
    "-o", "--output", metavar="DIR", required=True, help="A new directory for the kernel."
)
def command(output: str, **given: Any) -> int:
    """Write the sources that the routines in STORE need, their data and a Makefile to DIR.

    `make check` there replays each call, with no Python.
    """
    check_destination(Path(output))
    calls, _ = chosen_calls(given)
    with kernel_for(calls, given, markers=False) as kernel:
        trial = Trial(
            configured(Replayer([str(kernel.executable)]), given),
            Options(ignore_unset=given["ignore_unset"]),
            from_sources=True,
        )
        results = list(trial.results(calls, kernel.gone))
        for result in results:
            if result.problem:
                cause = f"{result.call} cannot be replayed: {result.problem}"
                raise FortapError(cause, "Choose other calls with --routine, --call or --rank.")
            if result.status == "different":
                print_result(result, everything=False)
                say("warning: these sources and flags do not reproduce the capture bit for bit")
        unset = {result.call.start: result.report.unset_bytes for result in results}
        count = write_kernel(kernel, calls, unset, Path(output))
    say(f"wrote {counted(count, 'source file')} and {counted(len(calls), 'call')} to {output}")
    say("run `make check` there")
    return 0
