"""Writes a kernel out as a folder that builds and checks itself with make alone."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from fortap.build.linking import symbols_in
from fortap.build.runtime import FORTRAN_FILES, SOURCES, fortran_flags
from fortap.drafts import exists_already, publish, scratch_in
from fortap.model.sources import OUTPUT_MARK
from fortap.replay.kernel import Kernel
from fortap.replay.makefile import for_make, write_sources
from fortap.replay.process import fill_variables
from fortap.replay.recorded import Call, together
from fortap.replay.script import Offsets, script_for
from fortap.replay.trial import FILLS
from fortap.store.savepoint import Savepoint

Unset = Mapping[Savepoint, Mapping[str, int]]  # for each call and field: bytes that are never set
_PARTS = {"memory": "fortap_memory_", "outofcore": "fortap_ooc_"}  # and a symbol of each
_TEMPLATES = Path(__file__).parent / "templates"


def check_destination(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise exists_already(str(directory))


def _copy_data(call: Call, data: BinaryIO, places: dict[tuple[object, ...], int]) -> Offsets:
    for savepoint in filter(None, (call.start, call.end)):
        for record in (*savepoint.contents.records.values(), *savepoint.contents.hidden.values()):
            if (key := (record.file, record.offset, record.crc)) not in places:
                places[key] = data.tell()
                data.writelines(record.chunks())
    return lambda entry: places[call.start.index, entry["at"], entry["crc"]]


def _write_data(calls: Sequence[Call], unset: Unset, folder: Path) -> list[str]:
    """Returns the commands that check each call."""
    folder.mkdir()
    commands = []
    places: dict[tuple[object, ...], int] = {}
    with open(folder / "fields.bin", "wb") as data:
        for number, group in enumerate(together(calls), 1):
            stem = f"{number}-{re.sub(r'[^a-z0-9_]', '_', group[0].start.name.removesuffix('_in'))}"
            for rank, call in enumerate(group):
                script = script_for(
                    call, "fields.bin", _copy_data(call, data, places), unset[call.start]
                )
                (folder / (f"{stem}.{rank}" if len(group) > 1 else stem)).write_text(script.text)
            fill = fill_variables(FILLS[0]) if any(unset[call.start] for call in group) else {}
            words = [
                *(f"{key}={value}" for key, value in fill.items()),
                f"FORTAP_REPLAY=data/{stem}",
            ]
            words += [f"$(MPIRUN) -np {len(group)}"] if len(group) > 1 else []
            title = for_make([str(group[0])])
            commands.append(f"printf '%s\\n' {title}; {' '.join(words)} ./kernel || status=1; \\")
    return commands


def _write_runtime(kernel: Kernel, folder: Path) -> dict[str, str]:
    """Only the parts that the kernel is linked with. Returns values for the Makefile."""
    held = " ".join(symbols_in([str(kernel.executable)]).defined)
    parts = [part for part, sign in _PARTS.items() if sign in held]
    unused = (part.name for part in SOURCES.iterdir() if part.is_dir() and part.name not in parts)
    shutil.copytree(SOURCES, folder / "runtime", ignore=shutil.ignore_patterns(*unused))
    modules = ["fortap_runtime.f90", *(n for n in FORTRAN_FILES if n.partition("/")[0] in parts)]
    own = [*fortran_flags(kernel.job.program.compiler), "-Iruntime/outofcore"]
    return {
        "RUNTIME": " ".join(f"runtime/{name}" for name in modules),
        "RUNTIMEFLAGS": " ".join(own if "outofcore" in parts else ["-O2"]),
    }


def write_kernel(kernel: Kernel, calls: Sequence[Call], unset: Unset, directory: Path) -> int:
    """Returns the number of source files."""
    program = kernel.job.program
    directory.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(directory.parent, directory) as scratch:
        (folder := Path(scratch, "kernel")).mkdir()
        (folder / OUTPUT_MARK).touch()
        values = {
            **_write_runtime(kernel, folder),
            **write_sources(kernel, folder),
            "CHECKS": "\n\t".join(_write_data(calls, unset, folder / "data")),
            "FC": for_make([program.compiler.name]),
            "MODULES": " ".join(program.compiler.module_output("build/modules")),
            "LIBS": for_make(kernel.link_flags),
            "ROUTINES": ", ".join(dict.fromkeys(call.routine.name for call in calls)),
        }
        for template in _TEMPLATES.iterdir():
            text = re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], template.read_text())
            (folder / template.stem).write_text(text, errors="surrogateescape")
        publish(str(folder), str(directory))
    return len(kernel.objects.made) + len(kernel.c_files)
