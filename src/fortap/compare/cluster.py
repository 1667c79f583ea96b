"""Compares on the workers of a Dask cluster, which read the captures from a shared disk."""

import asyncio
import pickle
from typing import Any

import distributed

from fortap.compare.diff import Spread, Task, compare_task
from fortap.compare.fields import Options
from fortap.compare.report import Report
from fortap.errors import FortapError

_TIMEOUT = 10  # seconds
_SHARES = 256  # that the work is cut into, at most


def _compare(share: bytes) -> dict[int, Report] | FortapError:
    """It unpacks its own share, so that a capture which it cannot read is an answer too."""
    try:
        tasks, options = pickle.loads(share)
        return {at: each for task in tasks for at, each in compare_task(task, options).items()}
    except FortapError as error:
        return error


async def _knock(address: str) -> None:
    """A client that fails to start takes long to give up, and ends in a traceback."""
    connect: Any = distributed.comm.core.connect
    await (await connect(address, timeout=_TIMEOUT)).close()


def spread_over(address: str) -> Spread:
    def spread(tasks: list[Task], options: Options) -> list[dict[int, Report]]:
        connect: Any = distributed.Client
        try:
            asyncio.run(_knock(address))
            with connect(address, timeout=_TIMEOUT, set_as_default=False) as client:
                client.wait_for_workers(1, timeout=6 * _TIMEOUT)
                count = min(len(tasks), _SHARES)
                shares = [pickle.dumps((tasks[n::count], options)) for n in range(count)]
                parts = client.gather(client.map(_compare, shares, pure=False))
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
