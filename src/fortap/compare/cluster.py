"""Compares on the workers of a Dask cluster, which read the captures from a shared disk."""

import asyncio
import pickle
from collections.abc import Callable
from typing import Any

import distributed

from fortap.compare.diff import Options, Pair, Part, compare_pairs
from fortap.errors import FortapError

_TIMEOUT = 10  # seconds


def _compare(task: bytes) -> Part | FortapError:
    """It unpacks its own task, so that a capture which it cannot read is an answer too."""
    try:
        return compare_pairs(*pickle.loads(task))
    except FortapError as error:
        return error


async def _knock(address: str) -> None:
    """A client that fails to start takes long to give up, and ends in a traceback."""
    connect: Any = distributed.comm.core.connect
    await (await connect(address, timeout=_TIMEOUT)).close()


def spread_over(address: str) -> Callable[[list[list[Pair]], Options], list[Part]]:
    def spread(groups: list[list[Pair]], options: Options) -> list[Part]:
        connect: Any = distributed.Client
        try:
            asyncio.run(_knock(address))
            with connect(address, timeout=_TIMEOUT, set_as_default=False) as client:
                client.wait_for_workers(1, timeout=6 * _TIMEOUT)
                tasks = [pickle.dumps((group, options)) for group in groups]
                parts = client.gather(client.map(_compare, tasks, pure=False))
        except (OSError, ValueError, distributed.KilledWorker, ImportError) as error:
            remedy = (
                "Give a running scheduler's address. Its workers need fortap, and the same paths."
            )
            raise FortapError(f"cannot compare on {address}: {error}", remedy) from None
        for part in parts:
            if isinstance(part, FortapError):
                raise part
        return list(parts)

    return spread
