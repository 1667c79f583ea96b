"""What `diff` and `replay` share: tolerances, and how differences are shown."""

import math
from collections.abc import Callable
from typing import Any

import click

from fortap.cli.stores import savepoint_json
from fortap.compare.diff import Difference, Report
from fortap.errors import counted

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


def tolerance_options(command: Callable[..., int]) -> Callable[..., int]:
    for name, text in [
        ("--ulp", "Tolerance in units in the last place."),
        ("--rtol", "Tolerance relative to the reference's value."),
        ("--atol", "Absolute tolerance. Repeatable; FIELD may hold *."),
    ]:
        option = click.option(
            name, metavar="[FIELD=]LIMIT", multiple=True, callback=_limits, help=text
        )
        command = option(command)
    return click.option(
        "--ignore",
        metavar="FIELD",
        multiple=True,
        callback=lambda context, option, names: [name.lower() for name in names],
        help="Do not compare this field, such as a timer. Repeatable; may hold *.",
    )(command)


def print_differences(report: Report, everything: bool, titles: bool = True) -> None:
    previous = None
    for found in report.differences[: None if everything else _SHOWN]:
        if titles and found.savepoint != previous:
            print(f"{'' if previous else 'first difference: '}{found.savepoint}")
        print(f"  {found.message}")
        if found.unset:
            print(f"    {found.unset} are as on entry in both runs; --ignore-unset passes them")
        previous = found.savepoint
    if not everything and len(report.differences) > _SHOWN:
        print(f"  and {len(report.differences) - _SHOWN:,} more; --all shows them")
    indent, uncompared = "" if titles else "  ", list(report.uncompared.items())
    for name, why in uncompared[: None if everything else _SHOWN]:
        print(f"{indent}not compared: {name} ({why})")
    if not everything and len(uncompared) > _SHOWN:
        print(f"{indent}not compared: {len(uncompared) - _SHOWN:,} more; --all shows them")
    if report.discounted:
        elements = counted(report.discounted, "element")
        print(f"{indent}not compared: {elements} that the routine never set")


def apart_from(report: Report) -> str:
    return f", apart from {len(report.uncompared):,} left out" if report.uncompared else ""


def report_json(report: Report) -> dict[str, Any]:
    counts = {key: getattr(report, key) for key in ("fields", "discounted", "uncompared")}
    return counts | {"differences": list(map(_json, report.differences))}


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
    return about | {"message": found.message}
