import math
from collections.abc import Callable
from typing import Any

import click

from fortap.cli.printing import json_option, print_json
from fortap.cli.stores import opened, rank_option, savepoint_json
from fortap.errors import FortapError, counted
from fortap.store.diff import Difference, Options, Report, diff

_SHOWN = 20


def _limits(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    limits = {}
    for text in texts:
        field, _, number = text.lower().rpartition("=")
        try:
            limit = int(number) if option.name == "ulp" else float(number.replace("d", "e"))
        except ValueError:
            limit = -1
        if not 0 <= limit < (2**63 if option.name == "ulp" else math.inf):
            raise click.BadParameter(f"{text!r} is not LIMIT or FIELD=LIMIT, with LIMIT >= 0.")
        limits[field.strip()] = limit
    return limits


def _limit_option(name: str, text: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    return click.option(name, metavar="[FIELD=]LIMIT", multiple=True, callback=_limits, help=text)


def _line(found: Difference) -> str:
    if found.kind != "values":
        return f"{found.field}: {found.detail}" if found.field else found.detail
    a, b = (
        repr(v.tolist()) if getattr(v, "dtype", "") and v.dtype.kind in "SU" else str(v)
        for v in found.values
    )
    values = f"{a} against {b}" + ("" if found.error is None else f" (off by {found.error:.3g})")
    if not found.index:
        return f"{found.field}: {values}"
    element = f"{found.field}({','.join(map(str, found.index))})"
    return f"{found.field}: {found.count} of {found.total} differ; worst {element}: {values}"


def _print(report: Report, everything: bool) -> None:
    previous = None
    for found in report.differences[: None if everything else _SHOWN]:
        if found.savepoint != previous:
            print(f"{'' if previous else 'first difference: '}{found.savepoint}")
        print(f"  {_line(found)}")
        if found.unset:
            print(f"    {found.unset} are as on entry in both runs; --ignore-unset passes them")
        previous = found.savepoint
    if not everything and len(report.differences) > _SHOWN:
        print(f"and {len(report.differences) - _SHOWN:,} more; --all shows them")
    for name, why in report.uncompared.items():
        print(f"not compared: {name} ({why})")
    if report.discounted:
        elements = counted(report.discounted, "intent(out) element")
        print(f"not compared: {elements} that neither run set")
    scope = f"{counted(report.fields, 'field')} in {counted(report.savepoints, 'savepoint')}"
    if not report.fields:
        print("different: the captures have no data in common")
    elif report.differences:
        print(f"different: {counted(len(report.differences), 'difference')}; compared {scope}")
    else:
        print(f"equal: {scope}")


def _json(found: Difference) -> dict[str, Any]:
    about: dict[str, Any] = {"savepoint": savepoint_json(found.savepoint)}
    about |= {"field": found.field, "kind": found.kind}
    if found.kind == "values":
        about |= {"count": found.count, "total": found.total, "unset": found.unset}
        about |= {
            "index": found.index,
            "a": found.values[0],
            "b": found.values[1],
            "error": found.error,
        }
    return about | {"message": _line(found)}


@click.command("diff")
@click.argument("a")
@click.argument("b")
@_limit_option("--atol", "Absolute tolerance. Repeatable; FIELD may hold *.")
@_limit_option("--rtol", "Tolerance relative to A's value.")
@_limit_option("--ulp", "Tolerance in units in the last place.")
@click.option("--pair-by", metavar="KEY", multiple=True, help="Pair by this metadata, not by call.")
@click.option("--ignore-unset", is_flag=True, help="Pass intent(out) elements that did not change.")
@click.option("--all", "everything", is_flag=True, help="Show every difference.")
@rank_option
@json_option
def command(
    a: str,
    b: str,
    pair_by: tuple[str, ...],
    ignore_unset: bool,
    everything: bool,
    rank: int | None,
    as_json: bool,
    **tolerances: dict[str, float],
) -> int:
    """Compare two captures, bit for bit unless given tolerances.

    Exits with 0 if they are equal, 1 if they differ, and 2 on an error.
    """
    stores = opened(a, rank), opened(b, rank)
    report = diff(*stores, Options(tolerances, pair_by, ignore_unset))
    if report.equal and any(store.problems for store in stores):
        raise FortapError(
            f"a capture is incomplete; what is whole ({report.savepoints:,} savepoints) is equal",
            "Capture again to compare the rest.",
        )
    if as_json:
        counts = {
            key: getattr(report, key)
            for key in ("equal", "savepoints", "fields", "discounted", "uncompared")
        }
        print_json(counts | {"differences": list(map(_json, report.differences))})
    else:
        _print(report, everything)
    return 0 if report.equal else 1
