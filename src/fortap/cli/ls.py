import click

from fortap.cli.printing import json_option, print_json
from fortap.cli.stores import (
    opened,
    prefix_option,
    rank_option,
    record_json,
    savepoint_json,
    structure_json,
)
from fortap.outofcore.files.metadata import array_path
from fortap.store.listing import headline, savepoint_lines
from fortap.tables import table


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
    if as_json:
        savepoints = [
            savepoint_json(savepoint)
            | {"fields": [record_json(savepoint.record(name)) for name in savepoint]}
            | {"structures": list(map(structure_json, savepoint.contents.structures.values()))}
            | {"missing": savepoint.missing}
            for savepoint in store.savepoints
        ]
        about = {"path": store.path, "runs": store.runs, "ranks": store.ranks, "meta": store.meta}
        print_json(about | {"problems": store.problems, "savepoints": savepoints})
        return
    print(headline(store))
    for line in table((key, f"= {value!r}") for key, value in store.meta.items() if not short):
        print(line)
    for savepoint in store.savepoints:
        print(savepoint if short else "\n".join(savepoint_lines(savepoint)))
