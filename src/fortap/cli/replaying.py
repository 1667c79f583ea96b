"""What `replay` and `extract` share: choosing calls, building a kernel, and showing results."""

import functools
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import click

from fortap.cli.comparing import (
    apart_from,
    ignore_output_option,
    nothing_compared,
    options_from,
    print_report,
)
from fortap.cli.passes import compiler_options
from fortap.cli.stores import opened, rank_option, wanted_meta
from fortap.errors import FortapError, counted
from fortap.replay.process import Replayer
from fortap.replay.recorded import Call, recorded_calls
from fortap.replay.trial import Result, Trial
from fortap.settings import make_settings, split_words

if TYPE_CHECKING:
    from fortap.replay.kernel import Kernel

_OPTIONS = [
    click.argument("store"),
    click.argument("source", nargs=-1),
    click.option("--routine", metavar="NAME", multiple=True, help="Only this routine. Repeatable."),
    click.option("--call", type=int, help="Only this call."),
    click.option(
        "--meta", metavar="KEY=VALUE", multiple=True, help="Only calls with this metadata."
    ),
    rank_option,
    click.option(
        "--ignore-unset",
        is_flag=True,
        help="Pass elements that are not set, or come from unset memory.",
    ),
    ignore_output_option,
    compiler_options,
    click.option("--launch", metavar="COMMAND", default="", help="In place of 'mpirun -np N'."),
    click.option(
        "--cwd",
        type=click.Path(exists=True, file_okay=False),
        help="Run the routine here. [default: an empty directory]",
    ),
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, 1e7, min_open=True),
        default=600,
        show_default=True,
        help="For each call.",
    ),
]


def replay_options(command: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def chosen_calls(given: dict[str, Any]) -> tuple[list[Call], bool]:
    """And whether the capture is whole."""
    store = opened(given["store"], given["rank"])
    requests = make_settings({"routine": given["routine"]}).routine
    calls = recorded_calls(store, requests, wanted_meta(given["call"], given["meta"]))
    return calls, not store.problems


def kernel_for(
    calls: Sequence[Call], given: dict[str, Any], **how: bool
) -> "AbstractContextManager[Kernel]":
    from fortap.build.job import flag_words  # replaying an executable needs no parser
    from fortap.replay.kernel import built_kernel

    if not given["source"]:
        raise FortapError("no sources", "Name the program's sources after the capture.")
    routines = list({call.routine.name: call.routine for call in calls}.values())
    flags = flag_words(given["defines"], given["includes"], given["fflags"])
    return built_kernel(routines, calls[0].start.index, given["source"], flags, **how)


def configured(replayer: Replayer, given: dict[str, Any]) -> Replayer:
    launch = split_words("--launch", given["launch"]) or replayer.launch
    return replayer._replace(launch=launch, cwd=given["cwd"], timeout=given["timeout"])


def trial_for(
    calls: Sequence[Call], given: dict[str, Any], kernel: "Kernel", stack: ExitStack
) -> Trial:
    """`stack` keeps the second build, which is made only to name a local that is unset."""

    @functools.cache
    def with_locals() -> "Kernel":
        return stack.enter_context(kernel_for(calls, given, fills_locals=True))

    replayer = configured(Replayer([str(kernel.executable)]), given)
    return Trial(replayer, options_from(given), kernel, with_locals)


def _duration(seconds: float) -> str:
    unit, factor = next(
        u for u in [("s", 1), ("ms", 1e3), ("us", 1e6)] if seconds * u[1] >= 1 or u[0] == "us"
    )
    return f"{seconds * factor:.4g} {unit}"


def print_result(result: Result, everything: bool) -> None:
    report = result.report
    if result.problem:
        print(f"{result.call}: cannot be replayed: {result.problem}")
    elif report.equal:
        print(f"{result.call}: equal, {counted(report.fields, 'field')}{apart_from(report)}")
    else:
        why = ": it has no output to compare" * nothing_compared(report)
        print(f"{result.call}: {report.status}{why}")
    print_report(report, everything, titles=False)
    for note in result.notes:
        print(f"  note: {note}")
    if times := result.times:
        low, middle, high = map(_duration, (min(times), statistics.median(times), max(times)))
        print(f"  {counted(len(times), 'run')}: min {low}, median {middle}, max {high}")
    print(end="", flush=True)
