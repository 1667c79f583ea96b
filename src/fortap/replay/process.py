"""Starts the program that replays one call, and reads what it reports."""

import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fortap.capture.symbols import MAIN_MARK
from fortap.errors import FortapError
from fortap.replay.recorded import Call
from fortap.replay.script import script_for
from fortap.store.opening import load_store
from fortap.store.savepoint import Savepoint

_MPI_LAUNCHERS = re.compile(r"(mpirun|mpiexec|srun|aprun|jsrun|orterun)(\..*)?")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_MOST_NAMES = 10
_PROBLEMS = {
    "needs": "it now needs data that was not captured: {}. Capture again; --include and "
    "--all-components capture more than today's code uses",
    "changed": "the type or the shape of {} is not what was captured. Capture again",
    "damaged": "the captured data of {} is damaged or cut off",
    "tangled": "its pointers cannot be restored",
    "memory": "there is not enough memory for {}",
    "script": "the program cannot read its inputs. Is the capture whole, and the build current?",
    "absent": "the program was not built to capture {}",
    "obstacle": "{}",
}


class Replayer(NamedTuple):
    command: Sequence[str]
    launch: Sequence[str] = ()  # in place of mpirun
    cwd: str | None = None  # None: an empty directory, so that no file of the user's is at risk
    timeout: float | None = None


class Output(NamedTuple):
    """Of one rank."""

    end: Savepoint
    times: list[float]  # of the repeated calls, in seconds
    restores: list[float]
    remarks: dict[str, list[str]]


class ReplayError(FortapError):
    """One call could not be replayed. Others may well be."""


def _has_hook(path: str) -> bool:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(MAIN_MARK.encode()) >= 0


def replayer_for(words: Sequence[str]) -> Replayer:
    """A program with no hook would run the whole model, so it is not started."""
    for at, word in enumerate(words):
        if _has_hook(
            path := os.path.abspath(word if os.path.isfile(word) else shutil.which(word) or word)
        ):
            before = [
                os.path.abspath(w) if os.sep in w and os.path.exists(w) else w for w in words[:at]
            ]
            if before and _MPI_LAUNCHERS.fullmatch(os.path.basename(before[0])):
                return Replayer([path, *words[at + 1 :]], before)
            return Replayer([*before, path, *words[at + 1 :]])
    raise FortapError(
        f"{' '.join(words)} names no program that fortap has instrumented",
        "Name the executable itself, not a script. Its main program must be in Fortran, and "
        "compiled through `fortap fc` or `fortap instrument`; if not, replay from the sources.",
    )


def fill_variables(fill: int) -> dict[str, str]:
    """They make glibc and the runtime fill new memory with that byte."""
    return {"MALLOC_PERTURB_": str(~fill & 255), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


class Stage:
    """The scripts of one group of calls, which can be run many times."""

    def __init__(self, replayer: Replayer, group: Sequence[Call], folder: Path) -> None:
        self.replayer, self.group, self.folder = replayer, group, folder
        self.scripts, self.lost = [], []
        for rank, call in enumerate(group):
            script = script_for(call, f"data.{rank}")
            self.scripts.append(folder / (f"script.{rank}" if len(group) > 1 else "script"))
            self.scripts[-1].write_text(script.text)
            self.lost.append(script.lost)
            (folder / f"data.{rank}").symlink_to(call.start.index.data_path)

    def run(self, variables: dict[str, str], quiet: bool = True) -> list[Output]:
        """What it gives holds until the next run."""
        store, replayer = self.folder / "out", self.replayer
        shutil.rmtree(store, ignore_errors=True)
        for script in self.scripts:
            Path(f"{script}.report").write_bytes(b"")
        environment = {
            k: v
            for k, v in os.environ.items()
            if k not in _RANK_VARIABLES and not k.startswith("FORTAP_")
        }
        environment |= variables | {
            "FORTAP_REPLAY": str(self.folder / "script"),
            "FORTAP_STORE": str(store),
            "FORTAP_RANKS": "all",
            "FORTAP_JOB": "replay",
        }
        launch = replayer.launch or ["mpirun", "-np", str(len(self.group))]
        command = [*(launch if len(self.group) > 1 else ()), *replayer.command]
        with tempfile.TemporaryDirectory(dir=self.folder) as empty:
            status = _execute(command, replayer.cwd or empty, environment, replayer.timeout, quiet)
        reports = [_report(script) for script in self.scripts]
        for report in reports:
            for kind, message in _PROBLEMS.items():
                if names := list(dict.fromkeys(report.get(kind, []))):
                    more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
                    shown = ", ".join(name.lstrip(":") for name in names[:_MOST_NAMES])
                    hints = self.group[0].gaps if kind == "needs" else []  # of another way taken
                    raise ReplayError("; ".join([message.format(shown + more), *hints]))
        if not all("done" in report for report in reports):
            raise ReplayError(_ending(status, self.group[0], reports[0]))
        written = load_store(str(store))
        if written.problems or len(written.savepoints) != len(self.group):
            raise ReplayError(
                f"its outputs could not be written to {tempfile.gettempdir()}; set TMPDIR"
            )
        return [
            Output(end, _seconds(report, "time"), _seconds(report, "restored"), report)
            for end, report in zip(written.savepoints, reports, strict=True)
        ]


def _execute(
    command: list[str], cwd: str, environment: dict[str, str], timeout: float | None, quiet: bool
) -> int:
    output = subprocess.DEVNULL if quiet else sys.stderr
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    except OSError as error:
        remedy = "Name the MPI launcher with --launch." if command[0] == "mpirun" else ""
        raise FortapError(f"cannot run {command[0]}: {error.strerror}", remedy) from None
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        raise ReplayError(f"it did not end within {timeout:g} s; --timeout allows more") from None
    finally:
        if process.poll() is None:
            process.terminate()  # not SIGKILL, so that mpirun ends its ranks
            process.wait()


def _seconds(report: dict[str, list[str]], kind: str) -> list[float]:
    return [int(nanoseconds) / 1e9 for nanoseconds in report.get(kind, [])]


def _report(script: Path) -> dict[str, list[str]]:
    report: dict[str, list[str]] = {}
    for line in Path(f"{script}.report").read_text(errors="replace").splitlines():
        kind, _, rest = line.partition(" ")
        report.setdefault(kind, []).append(rest)
    return report


def _ending(status: int, call: Call, report: dict[str, list[str]]) -> str:
    how = f"with status {status}" if status >= 0 else f"by a signal ({signal.strsignal(-status)})"
    if call.finalisable and "restored" in report and "entered" not in report:
        return (
            f"the program ended {how} while finalising {', '.join(call.finalisable)}: an "
            "intent(out) argument is captured once it is finalised, and the call does that again; "
            "replay the caller instead"
        )
    hints = call.gaps
    if call.routine.needs_mpi:
        hints.append("only MPI's predefined handles, such as MPI_COMM_WORLD, hold in a replay")
    return "; ".join([f"the program ended {how} before the routine returned", *hints])
