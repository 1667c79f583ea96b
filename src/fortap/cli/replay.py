import contextlib
import shlex
from collections import Counter
from typing import Any

import click

from fortap.cli.comparing import options_from, report_json, tolerance_options
from fortap.cli.passes import WithWordsAfterDashes
from fortap.cli.printing import json_option, print_json
from fortap.cli.replaying import (
    chosen_calls,
    configured,
    kernel_for,
    print_result,
    replay_options,
    trial_for,
)
from fortap.compare.report import Status, verdict
from fortap.errors import FortapError, counted
from fortap.progress import with_progress
from fortap.replay.process import replayer_for
from fortap.replay.spread import Spreads
from fortap.replay.trial import Result, Trial
from fortap.tables import table


def _outcome(result: Result) -> str:
    return "error" if result.problem else str(result.status)


def _json(result: Result) -> dict[str, Any]:
    call = result.call
    about = {"routine": call.routine.name, "rank": call.start.rank, "meta": call.start.meta}
    outcome = {"status": _outcome(result), "problem": result.problem or None, "notes": result.notes}
    times = {"seconds": result.times, "restore_seconds": result.restores}
    return about | outcome | report_json(result.report) | times


def _print_spreads(spreads: Spreads) -> None:
    print("with each real input moved by up to one unit in the last place:")
    rows = [
        (
            name,
            f"{s.absolute:.2g}",
            f"{s.relative:.2g}",
            f"{s.jumps} beyond any tolerance" * bool(s.jumps),
        )
        for name, s in spreads.fields.items()
    ]
    print(
        *table([("field", "absolute", "relative", ""), *rows] if rows else [("no output moved",)]),
        sep="\n",
    )
    if options := spreads.options():
        print(f"suggested tolerances: {shlex.join(options)}")


def _summary(status: Status, counts: Counter[str]) -> str:
    if status is Status.EQUAL:
        return f"equal: {counted(counts['equal'], 'call')}"
    names = {
        "equal": "equal",
        "different": "different",
        "cannot tell": "in doubt",
        "error": "not replayed",
    }
    parts = (f"{counts[outcome]:,} {name}" for outcome, name in names.items() if counts[outcome])
    return f"{status}: {', '.join(parts)}"


@click.command("replay", cls=WithWordsAfterDashes)
@replay_options
@tolerance_options
@click.option(
    "--repeat",
    metavar="N",
    type=click.IntRange(1, 10**7),
    help="Time N calls, each on fresh inputs.",
)
@click.option("--perturb", is_flag=True, help="Add rounding noise, and suggest tolerances.")
@click.option("--all", "everything", is_flag=True, help="Show every difference.")
@json_option
@click.pass_obj
def command(program: list[str], /, everything: bool, as_json: bool, **given: Any) -> int:
    """Restore each call in STORE, run the routine alone, and compare its outputs.

    \b
    fortap replay STORE SOURCE...       builds the routine from these sources
    fortap replay STORE -- ./program    uses an instrumented executable

    Exits with 0 if all calls are equal, 1 if any differs, and 2 if that cannot be told.
    """
    if bool(program) == bool(given["source"]):
        raise click.UsageError("Give either the sources, or -- and the instrumented program.")
    if program and any(given[key] for key in ("defines", "includes", "fflags")):
        raise click.UsageError("Compiler flags apply only to a replay from sources.")
    calls, is_whole = chosen_calls(given)
    options, names = options_from(given), set[str]()
    results, spreads = [], Spreads() if given["perturb"] else None
    with contextlib.ExitStack() as stack:
        if program:
            trial = Trial(configured(replayer_for(program), given), options)
        else:
            trial = trial_for(calls, given, stack.enter_context(kernel_for(calls, given)), stack)
        trial.repeat, trial.spreads = given["repeat"] or 0, spreads
        found = trial.results(calls)
        for result in with_progress(found, len(calls), "replaying") if as_json else found:
            if not as_json:
                print_result(result, everything)
            results.append(_json(result) if as_json else {"status": _outcome(result)})
            names |= result.report.names
    counts = Counter(result["status"] for result in results)
    if not counts["error"]:
        options.check_patterns(names)
    status = verdict(counts["different"], counts["cannot tell"] + counts["error"], counts["equal"])
    if status is Status.EQUAL and not is_whole:
        cause = (
            f"the capture is incomplete; what is whole ({counted(len(results), 'call')}) is equal"
        )
        raise FortapError(cause, "Capture again to replay the rest.")
    if as_json:
        moved = spreads and {
            "spread": {name: s._asdict() for name, s in spreads.fields.items()},
            "tolerances": spreads.options(),
        }
        print_json(
            {
                "equal": status is Status.EQUAL,
                "status": str(status),
                "calls": results,
                **(moved or {}),
            }
        )
    else:
        if spreads:
            _print_spreads(spreads)
        print(_summary(status, counts))
    return status
