"""What the commands that read captures share."""

from typing import Any

import click

from fortap.errors import say
from fortap.store.capture import Store, load_store
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

rank_option = click.option("--rank", type=int, help="Only this MPI rank.")


def opened(path: str, rank: int | None) -> Store:
    store = load_store(path, rank)
    for problem in store.problems:
        say(f"warning: the capture is incomplete: {problem}")
    return store


def savepoint_json(savepoint: Savepoint) -> dict[str, Any]:
    return {"name": savepoint.name, "rank": savepoint.rank, "meta": savepoint.meta}


def record_json(record: Record) -> dict[str, Any]:
    described = {"name": record.name, "type": record.type_name, "shape": record.shape}
    return described | {"bounds": record.bounds, "bytes": record.nbytes}
