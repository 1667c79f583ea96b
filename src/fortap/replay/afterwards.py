"""Surveys the calls of a run while the program that made it is still at hand."""

import contextlib
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from fortap.errors import FortapError
from fortap.replay.process import Replayer, Stage
from fortap.replay.recorded import Call, obstacle, recorded_calls
from fortap.replay.surveying import keep_surveys, survey_captured_code
from fortap.settings import Settings
from fortap.store.opening import load_store

_MOST_CALLS = 32  # a count, since a limit in seconds would make later verdicts depend on the load
_MOST_BYTES, _SPARE_SECONDS = 256 << 20, 10


def _is_harmless(call: Call) -> bool:
    """Nobody asked for a replay, so it must not reach past its own process and folder."""
    site = call.routine.site
    return not ("opens_files" in site or "calls_unseen" in site or call.routine.needs_mpi)


def _size(call: Call) -> int:
    sides = (side for side in (call.start, call.end) if side and not side.problems)
    return max((sum(r.nbytes for r in s.contents.records.values()) for s in sides), default=0)


def _in_turns(calls: list[Call]) -> list[Call]:
    """Each routine's first call, then each one's second, and so on."""
    turns = Counter[str]()

    def turn(call: Call) -> int:
        turns[call.routine.name] += 1
        return turns[call.routine.name]

    return sorted(calls, key=turn)


def survey_run(settings: Settings, executable: Path, started: float) -> None:
    """A call that is passed over is surveyed by the first replay of its unedited code."""
    replayer = Replayer([str(executable)], timeout=_SPARE_SECONDS + 5 * (time.time() - started))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        path = os.environ.get("FORTAP_STORE") or settings.store
        calls = recorded_calls(load_store(path, prefix=settings.prefix or None))
    except FortapError:
        return
    room = _MOST_BYTES
    for call in _in_turns(list(filter(_is_harmless, calls)))[:_MOST_CALLS]:
        if (size := _size(call)) > room:
            continue
        room -= size
        with (
            contextlib.suppress(FortapError),
            tempfile.TemporaryDirectory(prefix="fortap-") as scratch,
        ):
            if not obstacle([call]):
                seen = survey_captured_code(Stage(replayer, [call], Path(scratch)))
                if seen[0].plain.is_of(call):
                    keep_surveys([call], seen)
