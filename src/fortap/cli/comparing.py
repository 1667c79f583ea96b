"""What `diff` and `replay` share: tolerances, and how differences are shown."""

import math
from collections.abc import Callable
from typing import Any

import click

from fortap.cli.stores import savepoint_json
from fortap.compare.fields import Options
from fortap.compare.report import Difference, Report, Status
from fortap.errors import counted

_SHOWN = 20
_OPTIONS = ("pair_by", "ignore", "ignore_unset", "ignore_output")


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
    return ignore_option(command)


ignore_option = click.option(
    "--ignore",
    metavar="FIELD",
    multiple=True,
    callback=lambda context, option, names: [name.lower() for name in names],
    help="Do not compare this field, such as a timer. Repeatable; may hold *.",
)


ignore_output_option = click.option(
    "--ignore-output", is_flag=True, help="Do not compare what a routine prints or writes."
)


def options_from(given: dict[str, Any]) -> Options:
    tolerances: dict[str, Any] = {
        kind: given[kind] for kind in ("atol", "rtol", "ulp") if kind in given
    }
    return Options(tolerances, **{key: given[key] for key in _OPTIONS if key in given})


def _print_findings(findings: list[Difference], everything: bool, first: str | None) -> None:
    """`first` starts the first title; None leaves the titles out. A reason is given once."""
    shown = findings[: None if everything else _SHOWN]
    for at, found in enumerate(shown):
        if first is not None and (not at or found.savepoint != shown[at - 1].savepoint):
            print(f"{'' if at else first}{found.savepoint}")
        print(f"  {found.message}")
        if found.reason and found.reason not in (other.reason for other in shown[at + 1 : at + 2]):
            print(f"    cannot tell: {found.reason}")
    if len(shown) < len(findings):
        print(f"  and {len(findings) - len(shown):,} more; --all shows them")


def print_report(report: Report, everything: bool, titles: bool = True) -> None:
    _print_findings(report.differences, everything, "first difference: " if titles else None)
    _print_findings(report.doubts, everything, "in doubt: " if titles else None)
    indent, uncompared = "" if titles else "  ", list(report.uncompared.items())
    for name, why in uncompared[: None if everything else _SHOWN]:
        print(f"{indent}not compared: {name} ({why})")
    if not everything and len(uncompared) > _SHOWN:
        print(f"{indent}not compared: {len(uncompared) - _SHOWN:,} more; --all shows them")
    if report.discounted:
        elements = counted(report.discounted, "element")
        print(f"{indent}not compared: {elements} that the routine never set or never read")


def nothing_compared(report: Report) -> bool:
    return report.status is Status.CANNOT_TELL and not report.doubts


def apart_from(report: Report) -> str:
    return f", apart from {len(report.uncompared):,} left out" if report.uncompared else ""


def report_json(report: Report) -> dict[str, Any]:
    counts = {key: getattr(report, key) for key in ("fields", "discounted", "uncompared")}
    return counts | {
        key: list(map(_json, getattr(report, key))) for key in ("differences", "doubts")
    }


def _json(found: Difference) -> dict[str, Any]:
    about: dict[str, Any] = {"savepoint": savepoint_json(found.savepoint)}
    about |= {"field": found.field, "kind": found.kind}
    if found.count:
        about |= {"count": found.count, "total": found.total, "index": found.index}
    if found.kind == "values":
        about |= {
            "a": found.values[0],
            "b": found.values[1],
            "error": found.error,
        }
    return about | {"message": found.message} | ({"reason": found.reason} if found.reason else {})
