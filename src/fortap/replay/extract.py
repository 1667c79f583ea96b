"""Writes a kernel out as a folder that builds and checks itself with make alone."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from fortap.build.linking import symbols_in
from fortap.build.runtime import FORTRAN_FILES, SOURCES, fortran_flags
from fortap.drafts import exists_already, publish, scratch_in
from fortap.model.sources import OUTPUT_MARK
from fortap.replay.kernel import DRIVER, Kernel
from fortap.replay.process import fill_variables
from fortap.replay.recorded import Call, together
from fortap.replay.script import Offsets, script_for
from fortap.replay.trial import FILLS
from fortap.source.flags import arguments
from fortap.source.text import reachable_texts
from fortap.store.savepoint import Savepoint

Unset = Mapping[Savepoint, Mapping[str, int]]  # for each call and field: bytes that are never set
_PARTS = {"memory": "fortap_memory_", "outofcore": "fortap_ooc_"}  # and a symbol of each
_TEMPLATES = Path(__file__).parent / "templates"


def check_destination(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise exists_already(str(directory))


def _for_make(words: Iterable[str]) -> str:
    text = shlex.join(re.sub(r"[\r\n]", " ", word) for word in words)
    return text.replace("$", "$$").replace("#", r"\#")


class _Layout:
    """The sources and their includes keep their places among each other, below src/."""

    def __init__(self, kernel: Kernel) -> None:
        program, objects = kernel.job.program, kernel.objects
        own = [path for path in objects.made if Path(path).stem != DRIVER] + kernel.c_files
        system = tuple(
            os.path.join(d, "") for d in ("/usr/include", *program.compiler.own_include_dirs()) if d
        )
        found = (
            p
            for path in own
            for p, text in reachable_texts(path, program.flags.include_dirs)
            if text is not None
        )
        self.files = sorted(
            {p for p in map(os.path.abspath, found) if not p.startswith(system)}
            | set(map(os.path.abspath, own))
        )
        self.root = os.path.commonpath([os.path.dirname(path) for path in self.files])

    def place(self, path: str) -> str:
        if Path(path).stem == DRIVER:
            return "driver.f90"
        # make cannot take blanks and punctuation in a path.
        relative = os.fsencode(os.path.relpath(path, self.root))
        safe = re.sub(rb"[^\w./+-]", lambda found: b"_%02x" % found[0][0], relative).decode()
        return os.path.normpath(f"src/{safe}")

    def include_flag(self, folder: str, outside_modules: set[str]) -> list[str]:
        inside = os.path.join(folder, "")
        if inside.startswith(os.path.join(self.root, "")) and any(
            f.startswith(inside) for f in self.files
        ):
            return [f"-I{self.place(folder)}"]
        has_modules = any(os.path.isfile(f"{inside}{module}.mod") for module in outside_modules)
        return [f"-I{folder}"] if has_modules or folder.startswith("/usr/include") else []


def _write_sources(kernel: Kernel, layout: _Layout, folder: Path) -> list[str]:
    """Returns the Makefile's rules for them."""
    objects, rules = kernel.objects, []
    for path in layout.files:
        (target := folder / layout.place(path)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    names = {
        path: f"build/{n}-{Path(layout.place(path)).stem}.o"
        for n, path in enumerate([*objects.made, *kernel.c_files])
    }
    for path, name in names.items():
        if path in objects.rewritten:
            (folder / layout.place(path)).write_bytes(objects.rewritten[path])
        if path in kernel.c_files:
            needs, recipe = [], "$(CC) $(CFLAGS)"
        else:
            includes = map(os.path.abspath, objects.summaries[path].includes)
            needs = [layout.place(include) for include in includes if include in layout.files]
            needs += [
                "build/fortap_runtime.o",
                *sorted(names[p] for p in objects.prerequisites(path)),
            ]
            recipe = " ".join(["$(FC) $(FFLAGS) $(MODULES)", *objects.own_flags(path)])
        rules.append(
            f"{name}: {' '.join([layout.place(path), *needs])} | build\n\t{recipe} -c $< -o $@"
        )
    return ["OBJECTS = " + " \\\n  ".join(names.values()), *rules]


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
            title = _for_make([str(group[0])]).replace(r"\#", "#")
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
    program, layout = kernel.job.program, _Layout(kernel)
    used = {name for path in kernel.objects.made for name, _ in kernel.objects.summaries[path].uses}

    def flags(words: Sequence[str]) -> str:
        outside = used - program.module_paths.keys()
        return _for_make(
            word
            for option, value, spelled in arguments(words)
            for word in (
                layout.include_flag(os.path.abspath(value), outside) if option == "-I" else spelled
            )
        )

    directory.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(directory.parent, directory) as scratch:
        (folder := Path(scratch, "kernel")).mkdir()
        (folder / OUTPUT_MARK).touch()
        values = {
            **_write_runtime(kernel, folder),
            "RULES": "\n\n".join(_write_sources(kernel, layout, folder)),
            "CHECKS": "\n\t".join(_write_data(calls, unset, folder / "data")),
            "FC": _for_make([program.compiler.name]),
            "FFLAGS": flags(kernel.objects.compile_flags),
            "MODULES": " ".join(program.compiler.module_output("build")),
            "CFLAGS": flags(kernel.objects.c_flags),
            "LIBS": _for_make(kernel.link_flags),
            "ROUTINES": ", ".join(dict.fromkeys(call.routine.name for call in calls)),
        }
        for template in _TEMPLATES.iterdir():
            text = re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], template.read_text())
            (folder / template.stem).write_text(text, errors="surrogateescape")
        publish(str(folder), str(directory))
    return len(kernel.objects.made) + len(kernel.c_files)
