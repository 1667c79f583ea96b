"""The sources of an extracted kernel, and the parts of its Makefile that compile them."""

import graphlib
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fortap.build.copies import PATH_OPTIONS, spelled_absolute
from fortap.build.linking import library_files
from fortap.build.manifest import module_file
from fortap.replay.kernel import DRIVER, Kernel
from fortap.replay.trees import is_within
from fortap.source.flags import arguments, read_flags
from fortap.source.text import reachable_texts

_SYSTEM = ("/usr/include", "/usr/lib/gcc", "/usr/local/include")
_USE = re.compile(rb"(^|[;$])\s*(use|(sub)?module)\W", re.I)  # as in the Makefile
_FOR_MAKE = str.maketrans({"$": "$$", "#": "$(HASH)", "\n": "'\"$$NEWLINE\"'"})


def for_make(words: Iterable[str]) -> str:
    """Text that reaches the shell as these words, from a variable or a recipe."""
    return " ".join(shlex.quote(word).translate(_FOR_MAKE) for word in words)


def _reachable(path: str, folders: Sequence[str]) -> set[str]:
    return {os.path.abspath(p) for p, text in reachable_texts(path, folders) if text is not None}


class _Layout:
    """The sources and their includes keep their names and their places, below src/."""

    def __init__(self, kernel: Kernel) -> None:
        self.objects = objects = kernel.objects
        system = (*_SYSTEM, *filter(None, objects.program.compiler.own_include_dirs()))
        self.files: set[str] = set()
        searched: set[str] = set()
        for path in (*objects.made, *kernel.c_files):
            if Path(path).stem != DRIVER:
                is_c = path in objects.c_units
                read = objects.c_units[path][1] if is_c else objects.summaries[path].includes
                found = _reachable(path, self.folders_of(path)) | set(map(os.path.abspath, read))
                self.files |= {p for p in found if not any(is_within(p, d) for d in system)}
                self.files.add(os.path.abspath(path))
                searched.update(self.folders_of(path))
        self.folders = {d for d in searched if any(is_within(file, d) for file in self.files)}
        self.root = os.path.commonpath([*map(os.path.dirname, self.files), *self.folders])
        self.system = system

    def folders_of(self, path: str) -> list[str]:
        return list(map(os.path.abspath, read_flags(self.objects.flags_of(path)).include_dirs))

    def place(self, path: str) -> str:
        if Path(path).stem == DRIVER:
            return "driver.f90"
        return os.path.normpath(os.path.join("src", os.path.relpath(path, self.root)))

    def flags(self, words: Sequence[str]) -> tuple[list[str], list[str]]:
        """Those for the preprocessor, and the rest."""
        reading, rest = list[str](), list[str]()
        for option, value, spelled in arguments(words):
            if option in ("-D", "-U"):
                reading += spelled
            elif option not in PATH_OPTIONS:
                rest += spelled
            elif (path := os.path.abspath(value)) in self.folders or path in self.files:
                reading += [option, self.place(path)]
            elif any(is_within(path, folder) for folder in self.system):
                reading += spelled_absolute(option, path)
        return reading, rest


def _copy_sources(kernel: Kernel, layout: _Layout, folder: Path) -> Iterator[str]:
    """Gives a check for each include whose text had to go into a source, with fortap's edits."""
    for path in layout.files:
        (target := folder / layout.place(path)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    inlined: dict[str, str] = {}
    for path in kernel.objects.made.keys() & kernel.objects.rewritten.keys():
        copy, text = folder / layout.place(path), kernel.objects.rewritten[path]
        folders = [
            str(folder / layout.place(d)) for d in layout.folders_of(path) if d in layout.folders
        ]
        before = _reachable(str(copy), folders) if copy.exists() else set()
        copy.write_bytes(text)
        for include in before - _reachable(str(copy), folders):
            inlined[os.path.relpath(include, folder)] = layout.place(path)
    for number, (include, source) in enumerate(sorted(inlined.items()), 1):
        (folder / "inlined").mkdir(exist_ok=True)
        shutil.copyfile(folder / include, folder / f"inlined/{number}")
        message = f"{source} holds a copy of {include}: edit it there, or extract again"
        yield (
            f"@cmp -s {for_make([include])} inlined/{number} || "
            f"{{ printf '%s\\n' {for_make([message])}; exit 1; }}"
        )


def _outside_modules(kernel: Kernel) -> list[str]:
    objects, own = kernel.objects, kernel.job.program.module_paths
    found = (
        module_file(module, objects.module_folders(path))
        for path in objects.made
        for module, _ in objects.summaries[path].uses
        if module not in own
    )
    return list(dict.fromkeys(filter(None, found)))


def write_sources(kernel: Kernel, folder: Path) -> dict[str, str]:
    """Returns values for the Makefile."""
    objects, layout = kernel.objects, _Layout(kernel)
    inlined = list(_copy_sources(kernel, layout, folder))
    needs = {path: objects.prerequisites(path) for path in sorted(objects.made)}
    paths = [*graphlib.TopologicalSorter(needs).static_order(), *kernel.c_files]
    names = {
        path: f"build/{number}-{re.sub(r'[^A-Za-z0-9_]', '_', Path(path).stem)}"
        for number, path in enumerate(paths)
    }
    variables: dict[str, list[str]] = {"CPPFLAGS": [], "FFLAGS": [], "CFLAGS": []}

    def variable(name: str, words: list[str]) -> str:
        """Files that were built with other flags get a variable of their own."""
        if (text := for_make(words)) not in variables[name]:
            variables[name].append(text)
        return f"$({_numbered(name, variables[name].index(text))})"

    for name, words in zip(
        ("CPPFLAGS", "FFLAGS"), layout.flags(objects.compile_flags), strict=True
    ):
        variable(name, words)
    rules = ["OBJECTS = " + " \\\n  ".join(f"{name}.o" for name in names.values())]
    for path, name in names.items():
        reading, rest = layout.flags(objects.flags_of(path))
        words, before = [variable("CPPFLAGS", reading)], []
        if path in needs:
            own = [variable("FFLAGS", rest), "$(LIBRARY_MODULES)", *objects.own_flags(path)]
            words = ["$(FC) $(MODULES)", *words, *own]
            before = ["build/fortap_runtime.o", *sorted(f"{names[p]}.o" for p in needs[path])]
        else:
            words = ["$(CC)", *words, variable("CFLAGS", rest)]
        rules.append(
            f"{name}.o {name}.sum: SOURCE = {for_make([layout.place(path)])}\n"
            f"{name}.o: {' '.join([f'{name}.sum', 'build/inputs', *before])}\n"
            f"\t{' '.join(words)} -c $(SOURCE) -o $@"
        )
    modules, sources = _outside_modules(kernel), [layout.place(path) for path in paths]
    lines = (line for path in sources for line in (folder / path).read_bytes().split(b"\n"))
    (folder / "uses").write_bytes(b"".join(line + b"\n" for line in lines if _USE.search(line)))
    flags = {
        _numbered(name, n): text for name in variables for n, text in enumerate(variables[name])
    }
    return {
        "RULES": "\n\n".join(rules),
        "FLAGS": "\n".join(f"{name} = {text}" for name, text in flags.items()),
        "ALLFLAGS": " ".join(f"$({name})" for name in flags),
        "SOURCES": for_make(sources),
        "INLINED": "".join(f"\n\t{check}" for check in inlined),
        "LIBRARYMODULES": for_make(dict.fromkeys(f"-I{os.path.dirname(m)}" for m in modules)),
        "OUTSIDE": for_make([*modules, *library_files(kernel.link_flags)]),
    }


def _numbered(name: str, number: int) -> str:
    return f"{name}_{number + 1}" if number else name
