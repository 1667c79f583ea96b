"""Tables and JSON for the commands that report."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def table(rows: Iterable[Sequence[str]], indent: str = "  ") -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def plain(value: Any) -> Any:
    """Strict JSON has no NaN, Inf, complex numbers or bytes."""
    if hasattr(value, "dtype"):
        code = value.dtype.char
        value = value.astype({"g": float, "G": complex}[code]) if code in "gG" else value
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, complex):
        return [plain(value.real), plain(value.imag)]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), allow_nan=False))
