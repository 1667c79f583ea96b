"""The calls in a capture, and what it says about the routines that made them."""

import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fortap.errors import FortapError, Location, suggestion
from fortap.replay.aliasing import blocks_of, unrestored
from fortap.settings import names_routine
from fortap.store.capture import Store
from fortap.store.contents import NO_STORAGE, STEP, UNKNOWN_TYPE
from fortap.store.index import Index, site_values
from fortap.store.meta import MetaValue
from fortap.store.savepoint import Savepoint
from fortap.store.writes import may_write

_MOST_NAMES = 10
_MODES = "modes@entry"


def is_mpi_name(name: str) -> bool:
    """MPI's own, or that of a stand-in which sources hold for builds without it."""
    return bool(re.fullmatch(r"mpi_\w+", name))


class Routine(NamedTuple):
    name: str
    site: Mapping[str, str]  # see "Routines" in docs/format.md
    libs: list[str]
    fflags: list[str]
    mpi_size: int
    program: str

    def listed(self, key: str) -> list[str]:
        return self.site.get(key, "").splitlines()

    @property
    def needs_mpi(self) -> bool:
        return "communicates" in self.site and self.mpi_size > 0


class Call(NamedTuple):
    routine: Routine
    start: Savepoint
    end: Savepoint | None  # None if the routine did not return

    @property
    def missing(self) -> dict[str, str]:
        """On entry, and why. Unlike the savepoint's own list, this has intent(out) data too."""
        hidden = {name: why for name, why in self._hidden.items() if not name.endswith("@entry")}
        return {**self.start.missing, **hidden}

    @property
    def _hidden(self) -> dict[str, str]:
        entries = (e for e in self.start.entries[0] if e.get("hidden") and "missing" in e)
        return {entry["name"]: str(entry["missing"]) for entry in entries}

    @property
    def modes(self) -> dict[str, int]:
        """On entry; see "Modes" in docs/state.md."""
        given = re.findall(r";(\w+)=(\d{1,18})", self._hidden.get(_MODES, ""))
        return {name: int(value) for name, value in given}

    @property
    def finalisable(self) -> list[str]:
        """The intent(out) arguments of derived type. A final procedure runs before the capture."""
        objects = (e for e in self.start.entries[0] if e.get("hidden") and "object" in e)
        return [entry["name"] for entry in objects if entry.get("role") == "argument"]

    @property
    def may_not_repeat(self) -> bool:
        """It reaches state that the capture does not hold."""
        is_random = "random_number" in self.routine.listed("unseen")
        return is_random or "gaps" in self.routine.site or self.modes.get("omp_team", 1) > 1

    @property
    def gaps(self) -> list[str]:
        """What may explain a failure."""
        missing = self.start.missing.items()
        lacking = [
            f"{name} ({why})" for name, why in missing if why not in NO_STORAGE and name != "*"
        ]
        lacking += self.routine.listed("gaps")
        more = f" and {len(lacking) - _MOST_NAMES} more" * (len(lacking) > _MOST_NAMES)
        hints = [f"not captured: {', '.join(lacking[:_MOST_NAMES])}{more}"] if lacking else []
        if names := ", ".join(self.routine.listed("open_ended")):
            hints.append(f"it may reach past what was captured of {names}; see --extent")
        unseen = [name for name in self.routine.listed("unseen") if not is_mpi_name(name)]
        if "random_number" in unseen:
            unseen.remove("random_number")
            hints.append(
                "it may call random_number, whose generator's state is not captured; "
                "pass the numbers in, or --ignore the fields that depend on them"
            )
        if names := ", ".join(unseen):
            hints.append(f"it uses what fortap cannot see into: {names}")
        if (threads := self.modes.get("omp_team", 1)) > 1:
            hints.append(
                f"it was called in a team of {threads} threads, and the others may have changed "
                "shared data meanwhile; capture with OMP_NUM_THREADS=1, or replay the caller"
            )
        if "does_io" in self.routine.site:
            hints.append(
                "it does I/O: no unit is open in a replay, and --cwd says where its files are"
            )
        return hints

    def __str__(self) -> str:
        return str(self.start).replace(self.start.name, self.routine.name, 1)


def _routine(index: Index, line: bytes) -> Routine:
    entry = index.parse(line)
    try:
        site = site_values(entry["routine"])
        libs = shlex.split(os.fsdecode(entry["libs"].encode("latin-1")))
        fflags = shlex.split(site.get("fflags", ""))
        return Routine(
            site["routine"], site, libs, fflags, int(entry["mpi_size"]), entry.get("program", "")
        )
    except (KeyError, AttributeError, TypeError, ValueError):
        raise index.malformed() from None


def recorded_calls(
    store: Store, requests: Sequence[str] = (), meta: Mapping[str, MetaValue] | None = None
) -> list[Call]:
    """In the order in which they started, rank after rank."""
    routines = {
        (index, routine.name): routine
        for index in store.indexes
        for routine in (_routine(index, line) for line in index.routines)
    }
    routines = {key: each for key, each in routines.items() if "stencil" not in each.site}
    where, names = Location(store.path), {name for _, name in routines}
    if routines and any(index.container for index in store.indexes):
        remedy = f"Make one: fortap convert {shlex.quote(store.path)} native-capture --to native"
        raise FortapError("a replay needs a native capture", remedy, where)
    if not store.savepoints:
        raise FortapError("the run captured no call", "Name a routine that it calls.", where)
    if not routines:
        remedy = "Capture a routine with --routine; for a stencil, see fortap.testing."
        raise FortapError("the capture does not hold what a replay needs", remedy, where)
    for request in requests:
        if not any(names_routine(request, name) for name in names):
            raise FortapError(
                f"{request} is not in the capture", suggestion(request, names, 0), where
            )
    wanted = {n for n in names if not requests or any(names_routine(r, n) for r in requests)}
    calls: dict[tuple[Index, int], Call] = {}
    for savepoint in store.savepoints:
        key = savepoint.index, savepoint.pair
        if not savepoint.is_start and key in calls:
            calls[key] = calls[key]._replace(end=savepoint)
        routine = routines.get((savepoint.index, savepoint.routine))
        fits = all(savepoint.meta.get(name) == value for name, value in (meta or {}).items())
        if routine and fits and routine.name in wanted:
            calls[key] = Call(routine, savepoint, None)
    if not calls:
        raise FortapError("no captured call fits", "`fortap ls --short` lists the calls.", where)
    return list(calls.values())


def together(calls: Sequence[Call]) -> list[list[Call]]:
    """The calls of a routine that communicates are replayed on all ranks at once."""
    groups: dict[object, list[Call]] = {}
    for number, call in enumerate(calls):
        key = (call.routine.name, call.start.meta["call"], call.start.meta.get("jg"))
        groups.setdefault(key if call.routine.needs_mpi else number, []).append(call)
    return list(groups.values())


def _lacking_data(call: Call) -> str:
    assert call.end is not None
    missing = call.end.missing | call.missing
    for name in call.routine.listed("left_out"):
        if (why := missing.get(name, "absent")) != "absent":
            return f"{name} was present, but was left out: {why}; replay the caller instead"
    if name := next((n for n, why in missing.items() if why == "a procedure pointer"), ""):
        return (
            f"the target of the procedure pointer {name} is not known; capture again, with the "
            "pointer and its targets in modules, and the program's symbols not stripped"
        )
    if "*" in missing and "return@exit" not in call.end:
        return "an older fortap captured it, without the alternate return it took; capture again"
    return ""


def _lacking_surroundings(call: Call) -> str:
    assert call.end is not None
    routine, modes = call.routine, call.modes
    if modes.get("omp_team", 1) > 1 and "team" in routine.site:
        return (
            f"a team of {modes['omp_team']} threads called it, which matters to "
            f"{routine.site['team']}; replay the routine that holds the parallel region, or "
            "capture with OMP_NUM_THREADS=1"
        )
    is_running, ranks = modes.get("mpi") == 1, modes.get("mpi_ranks", 1)
    if "mpi@exit" in call.end and (is_running or ranks > 1):
        what = "ends MPI" if is_running else f"starts MPI on {ranks} ranks"
        return f"it {what}, which a replay does itself; replay the routines that it calls"
    if "mpi" in modes and "communicates" in routine.site and is_running != routine.needs_mpi:
        return "MPI started or ended since its first captured call; capture this call alone"
    return ""


def _lacking_overlap(call: Call) -> str:
    entries = [(n, entry) for n, line in enumerate(call.start.entries) for entry in line]

    @functools.cache
    def written() -> set[str]:
        """With the objects that hold them."""
        names = [name for name in blocks if may_write(call.routine.site, name)]
        return {*names, *(name[: step.start()] for name in names for step in STEP.finditer(name))}

    try:
        blocks = blocks_of(entries)
        pair = unrestored(list(blocks.values()), lambda block: block.name in written())
    except (KeyError, TypeError, ValueError, OverflowError):
        raise call.start.index.malformed() from None
    if not pair:
        return ""
    first, second = map(call.start.contents.shown, pair)
    return f"{first} and {second} share memory, which cannot be restored; replay the caller"


def obstacle(group: Sequence[Call]) -> str:
    """Why the capture alone rules a replay out; empty if it does not."""
    routine, ranks = group[0].routine, [call.start.rank for call in group]
    if routine.site.get("obstacle"):
        return routine.site["obstacle"]
    if any(call.end is None for call in group):
        lost = ", or the capture has lost its end" * bool(group[0].start.index.problems)
        return f"the call did not return{lost}, so there is nothing to compare with"
    for name, why in (item for call in group for item in call.missing.items()):
        if why == UNKNOWN_TYPE and name.isidentifier():
            return (
                f"the dynamic type of {name} is not one of a module that the plan names; "
                "if a main program or a routine defines it, move it to a module and capture again"
            )
        if why.startswith("assumed size") and f"{name}=*" in routine.listed("extent"):
            return f"{name} was left out: {why}; give --extent {name}=EXPRESSION"
    for call in group:
        if reason := _lacking_data(call) or _lacking_surroundings(call) or _lacking_overlap(call):
            return reason
    if routine.needs_mpi and (len(ranks) != routine.mpi_size or ranks != list(range(len(ranks)))):
        return (
            f"it communicates, so this call is needed from all {routine.mpi_size} ranks, "
            f"and there is only that of rank {', '.join(map(str, ranks))}"
        )
    return ""
