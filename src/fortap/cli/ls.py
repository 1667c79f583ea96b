from typing import Any

import click

from fortap.cli.printing import json_option, print_json
from fortap.cli.stores import (
    end_if_damaged,
    opened,
    prefix_option,
    rank_option,
    record_json,
    savepoint_json,
    structure_json,
)
from fortap.outofcore.files.metadata import array_path
from fortap.store.index import DamagedStoreError
from fortap.store.listing import headline, savepoint_lines
from fortap.store.savepoint import Savepoint
from fortap.tables import table


def _json(savepoint: Savepoint) -> dict[str, Any]:
    described: dict[str, Any] = savepoint_json(savepoint) | {
        "fields": [],
        "structures": [],
        "missing": {},
    }
    described["damaged"] = [problem.cause for problem in savepoint.problems]
    try:
        contents = savepoint.readable
    except DamagedStoreError:
        return described
    return described | {
        "fields": list(map(record_json, contents.records.values())),
        "structures": list(map(structure_json, contents.structures.values())),
        "missing": contents.missing,
    }


@click.command("ls")
@click.argument("path", metavar="STORE")
@click.option("-s", "--short", is_flag=True, help="One line for each savepoint.")
@rank_option
@prefix_option
@json_option
def command(path: str, short: bool, rank: int | None, prefix: str | None, as_json: bool) -> None:
    """List the savepoints and fields of STORE's newest run, or of STORE/run-N.

    STORE may also be the name of an out-of-core array.
    """
    if name := array_path(path):
        from fortap.cli.arrays import list_array

        list_array(name, short, as_json)
        return
    store = opened(path, rank, prefix)
    savepoints, errors = [], []
    if not as_json:
        print(headline(store))
        for line in table((key, f"= {value!r}") for key, value in store.meta.items() if not short):
            print(line)
    for savepoint in store.savepoints:
        errors += savepoint.problems
        if as_json:
            savepoints.append(_json(savepoint))
        else:
            print(savepoint if short else "\n".join(savepoint_lines(savepoint)))
    if as_json:
        about = {"path": store.path, "runs": store.runs, "ranks": store.ranks, "meta": store.meta}
        print_json(about | {"problems": store.problems, "savepoints": savepoints})
    end_if_damaged([store], errors, "listed")
