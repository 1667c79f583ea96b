"""JSON for the commands that report."""

import json
import math
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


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
