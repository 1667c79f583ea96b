import re
import sys

import click
import numpy as np

from fortap.cli.printing import json_option, print_json
from fortap.cli.stores import (
    opened,
    prefix_option,
    rank_option,
    record_json,
    savepoint_json,
    wanted_meta,
)
from fortap.errors import optional, say
from fortap.store.statistics import statistics


@click.command("show")
@click.argument("path", metavar="STORE")
@click.argument("name", metavar="SAVEPOINT")
@click.argument("field")
@click.option("--call", type=int, help="Choose the savepoint by its call.")
@click.option("--meta", metavar="KEY=VALUE", multiple=True, help="Choose it by other metadata.")
@click.option("--all", "whole", is_flag=True, help="Print every element.")
@click.option(
    "--plot", metavar="[FILE]", is_flag=False, flag_value="", help="Draw it. [default: FIELD.png]"
)
@rank_option
@prefix_option
@json_option
def command(
    path: str,
    name: str,
    field: str,
    call: int | None,
    meta: tuple[str, ...],
    whole: bool,
    plot: str | None,
    rank: int | None,
    prefix: str | None,
    as_json: bool,
) -> None:
    """Print a field's bounds, statistics and values. The first index runs down the rows."""
    savepoint = opened(path, rank, prefix).savepoint(name, **wanted_meta(call, meta))
    record, value = savepoint.record(field), savepoint[field]
    if plot is not None:
        target = plot or re.sub(r"[^\w%-]", "_", field) + ".png"
        optional("fortap.pictures.figures", "plot").plot_field(
            target, str(savepoint), record, value
        )
        say(f"wrote {target}")
    figures = statistics(value)
    if as_json:
        described = {"savepoint": savepoint_json(savepoint), **record_json(record)}
        print_json(described | figures | {"values": value})
        return
    print(f"{savepoint}: {field}{record.bounds_text}  {record.type_name}")
    if figures:
        print("  ".join(f"{key} {figure!s}" for key, figure in figures.items()))
    with np.printoptions(
        threshold=sys.maxsize if whole else 200, floatmode="unique", linewidth=100
    ):
        print(repr(value) if isinstance(value, str) else str(value))
