"""Starts the program that replays one call, and reads what it reports."""

import contextlib
import hashlib
import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fortap.capture.symbols import MAIN_MARK
from fortap.compare.survey import survey_of
from fortap.errors import FortapError
from fortap.replay.fills import FILL_VARIABLES, PLAIN, Fill, inputs_of
from fortap.replay.recorded import Call
from fortap.replay.script import script_for
from fortap.store.index import site_values
from fortap.store.opening import load_store
from fortap.store.savepoint import Savepoint

_MPI_LAUNCHERS = re.compile(r"(mpirun|mpiexec|srun|aprun|jsrun|orterun)(\..*)?")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_OF_THE_SYSTEM = re.compile(r"(PATH|TMPDIR)$|(LD|DYLD|OMP|GOMP|KMP|MKL|OPENBLAS|GFORTRAN|FORT)_")
_MOST_NAMES = 10
_SPARE_SECONDS = 10
_LARGE = 2 << 30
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
    remarks: dict[str, list[str]]
    printed: str  # a digest of what the run printed and wrote to files; empty if nothing
    folder: Path

    @property
    def site(self) -> dict[str, str]:
        """What is known of the routine as it was replayed."""
        return site_values(self.remarks["site"][0])

    def is_of(self, call: Call) -> bool:
        """Whether the program that was run is the one that was captured."""
        return bool(call.routine.program) and self.remarks.get("program") == [call.routine.program]

    def seconds(self, kind: str) -> list[float]:
        """That each repeated call took, for "time", or each restoration, for "restored"."""
        return [int(nanoseconds) / 1e9 for nanoseconds in self.remarks.get(kind, [])]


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


class Setup(NamedTuple):
    """Of one run."""

    fill: Fill | None = None
    filled: Sequence[Collection[str]] = ()  # the fields of each rank
    locals_: range = range(0)
    variables: Mapping[str, str] = {}
    is_elsewhere: bool = False  # with clocks that jump, and without the user's own variables


class _Run:
    """One start of the program, in a folder of its own."""

    def __init__(self, stage: "Stage", setup: Setup) -> None:
        self.stage, self.folder = stage, Path(tempfile.mkdtemp(dir=stage.folder))
        replayer, group = stage.replayer, stage.group
        self.scripts = [self.folder / name for name in stage.names]
        for rank, (call, script) in enumerate(zip(group, self.scripts, strict=True)):
            script.symlink_to(stage.folder / script.name)
            (self.folder / f"data.{rank}").symlink_to(call.start.index.data_path)
            Path(f"{script}.report").touch()
            if setup.fill:
                filled = setup.filled[rank] if setup.filled else ()
                Path(f"{script}.fill").write_text(setup.fill.text(call, filled, setup.locals_))
        environment = {
            k: v
            for k, v in os.environ.items()
            if k not in _RANK_VARIABLES and not k.startswith("FORTAP_")
        }
        if setup.is_elsewhere:
            environment = {k: v for k, v in environment.items() if _OF_THE_SYSTEM.match(k)}
            environment["FORTAP_JUMBLE_CLOCKS"] = "1"
        environment |= {**setup.variables, **(FILL_VARIABLES if setup.fill else {})} | {
            "FORTAP_REPLAY": str(self.folder / "script"),
            "FORTAP_FILL": "fill" if setup.fill else "",
            "FORTAP_STORE": str(self.folder / "out"),
            "FORTAP_RANKS": "all",
            "FORTAP_JOB": "replay",
        }
        launch = replayer.launch or ["mpirun", "-np", str(len(group))]
        command = [*(launch if len(group) > 1 else ()), *replayer.command]
        (empty := self.folder / "empty").mkdir()
        self.cwd = Path(replayer.cwd or empty)
        self.files_before = _files_in(self.cwd)
        with open(self.folder / "printed", "wb") as out, open(self.folder / "errors", "wb") as err:
            try:
                self.process = subprocess.Popen(
                    command,
                    cwd=self.cwd,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                )
            except OSError as error:
                remedy = "Name the MPI launcher with --launch." if command[0] == "mpirun" else ""
                raise FortapError(f"cannot run {command[0]}: {error.strerror}", remedy) from None

    def stop(self) -> None:
        if self.process.poll() is None:
            self.process.terminate()  # not SIGKILL, so that mpirun ends its ranks
            self.process.wait()

    def show(self) -> None:
        sys.stderr.flush()
        for name in ("printed", "errors"):
            with open(self.folder / name, "rb") as file:
                shutil.copyfileobj(file, sys.stderr.buffer)
        sys.stderr.flush()

    def _printed(self) -> str:
        """As a kernel's check.sh has it. Ranks print in any order; standard error is no result."""
        changed = sorted(
            name for name, _ in _files_in(self.cwd).items() - self.files_before.items()
        )
        printed = (self.folder / "printed").read_bytes()
        if len(self.scripts) > 1:
            printed = b"".join(line + b"\n" for line in sorted(printed.splitlines()))
        digest = hashlib.sha256(printed)
        for name in changed:
            digest.update(os.fsencode(name) + b"\n")
            with open(self.cwd / name, "rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest() if printed or changed else ""

    def outputs(self, timeout: float | None) -> list[Output]:
        group = self.stage.group
        overdue = threading.Event()

        def end() -> None:
            overdue.set()
            self.process.terminate()

        timer = threading.Timer(timeout or threading.TIMEOUT_MAX, end)
        timer.start()  # waiting with a timeout would poll
        try:
            status = self.process.wait()
            if overdue.is_set():
                raise ReplayError(f"it did not end within {timeout:g} s; --timeout allows more")
        finally:
            timer.cancel()
        reports = [_report(script) for script in self.scripts]
        for report in reports:
            for kind, message in _PROBLEMS.items():
                if names := list(dict.fromkeys(report.get(kind, []))):
                    more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
                    shown = ", ".join(name.lstrip(":") for name in names[:_MOST_NAMES])
                    hints = group[0].gaps if kind == "needs" else []  # of another way taken
                    raise ReplayError("; ".join([message.format(shown + more), *hints]))
        if not all("done" in report for report in reports):
            raise ReplayError(_ending(status, group[0], reports[0]))
        written = load_store(str(self.folder / "out"))
        if written.problems or len(written.savepoints) != len(group):
            raise ReplayError(
                f"its outputs could not be written to {tempfile.gettempdir()}; set TMPDIR"
            )
        printed = self._printed()
        return [
            Output(end, report, printed, self.folder)
            for end, report in zip(written.savepoints, reports, strict=True)
        ]


def _files_in(folder: Path) -> dict[str, tuple[int, int]]:
    found = ((entry.name, entry.stat()) for entry in os.scandir(folder) if entry.is_file())
    return {name: (about.st_size, about.st_mtime_ns) for name, about in found}


class Stage:
    """The scripts of one group of calls, which can be run many times."""

    def __init__(self, replayer: Replayer, group: Sequence[Call], folder: Path) -> None:
        self.replayer, self.group, self.folder = replayer, group, folder
        self.scripts = [script_for(call, f"data.{rank}") for rank, call in enumerate(group)]
        self.names = [f"script.{n}" for n in range(len(group))] if len(group) > 1 else ["script"]
        for name, script in zip(self.names, self.scripts, strict=True):
            (folder / name).write_text(script.text)
        self.seconds: float | None = None  # that the first run took

    @cached_property
    def _runs_at_once(self) -> int:
        """Runs that could meet, in a file or over the memory, go one after the other."""
        call, replayer = self.group[0], self.replayer
        size = sum(record.nbytes for record in inputs_of(call.start).values())
        may_meet = replayer.cwd or len(self.group) > 1 or "opens_files" in call.routine.site
        may_meet = may_meet or call.routine.needs_mpi or "mpi@exit" in (call.end or ())
        return 1 if may_meet or size > _LARGE else 3

    def run_all(
        self, setups: Sequence[Setup], show: bool = False
    ) -> list[list[Output] | ReplayError]:
        """The stage's first run must succeed. With `show`, what it prints is passed on."""
        results: list[list[Output] | ReplayError] = []
        step = self._runs_at_once if len(setups) > 1 else 1
        for at in range(0, len(setups), step):
            with contextlib.ExitStack() as stack:
                started, runs = time.monotonic(), []
                for setup in setups[at : at + step]:
                    runs.append(_Run(self, setup))
                    stack.callback(runs[-1].stop)
                for run, setup in zip(runs, setups[at:], strict=False):
                    try:
                        results.append(run.outputs(self._timeout(setup)))
                    except ReplayError as error:
                        if self.seconds is None:
                            raise
                        results.append(error)
                    finally:
                        if show and self.seconds is None:
                            run.show()
                    self.seconds = self.seconds or time.monotonic() - started
        return results

    def _timeout(self, setup: Setup) -> float | None:
        """A fill can send the call into an endless loop."""
        if self.seconds is None or (setup.fill in (None, PLAIN) and not setup.is_elsewhere):
            return self.replayer.timeout
        return round(_SPARE_SECONDS + 20 * self.seconds)

    def run(self, setup: Setup, show: bool = False) -> list[Output]:
        (result,) = self.run_all([setup], show)
        if isinstance(result, ReplayError):
            raise result
        return result


def discard(*results: list[Output] | ReplayError) -> None:
    """Gives back the room that runs took for their outputs."""
    for result in results:
        if not isinstance(result, ReplayError):
            shutil.rmtree(result[0].folder, ignore_errors=True)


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
    if call.end and survey_of(call.end):  # the captured code needed nothing more
        return f"the program ended {how} before the routine returned"
    hints = call.gaps
    if call.routine.needs_mpi:
        hints.append("only MPI's predefined handles, such as MPI_COMM_WORLD, hold in a replay")
    return "; ".join([f"the program ended {how} before the routine returned", *hints])
