import contextlib
from pathlib import Path
from typing import Any

import click

from fortap.cli.comparing import ignore_option
from fortap.cli.replaying import (
    chosen_calls,
    kernel_for,
    print_result,
    replay_options,
    trial_for,
)
from fortap.errors import FortapError, counted, say
from fortap.replay.checks import can_check
from fortap.replay.extract import check_destination, write_kernel


@click.command("extract")
@replay_options
@ignore_option
@click.option(
    "-o", "--output", metavar="DIR", required=True, help="A new directory for the kernel."
)
def command(output: str, **given: Any) -> int:
    """Write the sources that the routines in STORE need, their data and a Makefile to DIR.

    `make check` there replays each call, with no Python.
    """
    check_destination(Path(output))
    calls, _ = chosen_calls(given)
    with contextlib.ExitStack() as stack:
        kernel = stack.enter_context(kernel_for(calls, given, markers=False))
        trial = trial_for(calls, given, kernel, stack)
        results = list(trial.results(calls))
        for result in results:
            if result.problem:
                cause = f"{result.call} cannot be replayed: {result.problem}"
                raise FortapError(cause, "Choose other calls with --routine, --call or --rank.")
            if not result.report.equal:
                print_result(result, everything=False)
            if not can_check(result):
                cause = f"a kernel could not tell whether {result.call} is equal"
                raise FortapError(cause, "Do as it says above, or choose other calls.")
        trial.options.check_patterns({name for result in results for name in result.report.names})
        if not all(result.report.equal for result in results):
            say("warning: these sources and flags do not reproduce the capture bit for bit")
        count = write_kernel(kernel, results, trial.options, Path(output))
    say(f"wrote {counted(count, 'source file')} and {counted(len(calls), 'call')} to {output}")
    say("run `make check` there")
    return 0
