import click

from fortap.cli.printing import json_option, print_json, table
from fortap.cli.stores import (
    opened,
    prefix_option,
    rank_option,
    record_json,
    savepoint_json,
    structure_json,
)
from fortap.errors import counted


@click.command("ls")
@click.argument("path", metavar="STORE")
@click.option("-s", "--short", is_flag=True, help="One line for each savepoint.")
@rank_option
@prefix_option
@json_option
def command(path: str, short: bool, rank: int | None, prefix: str | None, as_json: bool) -> None:
    """List the savepoints and fields of STORE's newest run, or of STORE/run-N."""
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
    ranks = f" of {counted(len(store.ranks), 'rank')}" if len(store.ranks) > 1 else ""
    runs = f" (the newest of {len(store.runs)} runs)" if len(store.runs) > 1 else ""
    print(f"{store.path}: {counted(len(store.savepoints), 'savepoint')}{ranks}{runs}")
    for line in table((key, f"= {value!r}") for key, value in store.meta.items() if not short):
        print(line)
    for savepoint in store.savepoints:
        print(savepoint)
        if not short:
            records = savepoint.contents.records.values()
            rows = [(r.name, f"{r.type_name:<11} {r.bounds_text}") for r in records]
            structures = savepoint.contents.structures.values()
            rows += [(s.name, f"the same as {s.same}") for s in structures if s.same]
            rows += [(s.name, f"goes on as {s.alias}") for s in structures if s.alias]
            rows += [(name, f"no data: {why}") for name, why in savepoint.missing.items()]
            for line in table(rows):
                print(line)
