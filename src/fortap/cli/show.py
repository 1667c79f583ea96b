import sys

import click
import numpy as np

from fortap.cli.printing import json_option, print_json
from fortap.cli.stores import opened, rank_option, record_json, savepoint_json
from fortap.store.savepoint import MetaValue
from fortap.store.statistics import statistics


def _meta(text: str) -> tuple[str, MetaValue]:
    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not KEY=VALUE.", param_hint="--meta")
    for number in (int, float):
        try:
            return key, number(value)
        except ValueError:
            continue
    words = {"true": True, "false": False}
    return key, words.get(value.lower(), value.removeprefix("'").removesuffix("'"))


@click.command("show")
@click.argument("path", metavar="STORE")
@click.argument("name", metavar="SAVEPOINT")
@click.argument("field")
@click.option("--call", type=int, help="Choose the savepoint by its call.")
@click.option("--meta", metavar="KEY=VALUE", multiple=True, help="Choose it by other metadata.")
@click.option("--all", "whole", is_flag=True, help="Print every element.")
@rank_option
@json_option
def command(
    path: str,
    name: str,
    field: str,
    call: int | None,
    meta: tuple[str, ...],
    whole: bool,
    rank: int | None,
    as_json: bool,
) -> None:
    """Print a field's bounds, statistics and values. The first index runs down the rows."""
    wanted = dict(map(_meta, meta)) | ({} if call is None else {"call": call})
    savepoint = opened(path, rank).savepoint(name, **wanted)
    record, value = savepoint.record(field), savepoint[field]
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
