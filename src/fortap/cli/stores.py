"""What the commands that read captures share."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from fortap.errors import Location, counted, say
from fortap.store.capture import Store
from fortap.store.contents import Structure
from fortap.store.index import DAMAGED, DamagedStoreError
from fortap.store.meta import MetaValue
from fortap.store.opening import load_store
from fortap.store.record import Record
from fortap.store.savepoint import Savepoint

rank_option = click.option("--rank", type=int, help="Only this MPI rank.")
prefix_option = click.option("--prefix", help="Which of the captures in one directory.")


def opened(path: str, rank: int | None, prefix: str | None = None) -> Store:
    store = load_store(path, rank, prefix=prefix)
    for problem in store.problems:
        say(f"warning: the capture is incomplete: {problem}")
    return store


def end_if_damaged(stores: Sequence[Store], errors: Sequence[DamagedStoreError], done: str) -> None:
    """For a command that has done the rest of its work: names what it had to pass over."""
    sys.stdout.flush()
    for error in errors:
        print(f"{error.where}: error: {error.cause}", file=sys.stderr)
    indexes = (index for store in stores for index in store.indexes)
    places = [error.where for error in errors]
    places += [Location(i.path) for i in indexes if any(p.startswith(DAMAGED) for p in i.problems)]
    if places:
        cause = f"{counted(len(places), 'part')} of the capture cannot be read; the rest was {done}"
        raise DamagedStoreError(cause, "", places[0])


def savepoint_json(savepoint: Savepoint) -> dict[str, Any]:
    return {"name": savepoint.name, "rank": savepoint.rank, "meta": savepoint.meta}


def structure_json(structure: Structure) -> dict[str, Any]:
    described = {"name": structure.name, "type": structure.type_name, "bounds": structure.bounds}
    return described | {"same": structure.same or None, "alias": structure.alias or None}


def record_json(record: Record) -> dict[str, Any]:
    described = {"name": record.name, "type": record.type_name, "shape": record.shape}
    return described | {"bounds": record.bounds, "bytes": record.nbytes}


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


def wanted_meta(call: int | None, meta: tuple[str, ...]) -> dict[str, MetaValue]:
    return dict(map(_meta, meta)) | ({} if call is None else {"call": call})
