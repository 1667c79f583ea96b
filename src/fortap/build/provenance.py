"""Makes the manifest of a program that the launcher links, from the receipts in its objects."""

import os
from collections.abc import Iterator, Sequence
from functools import cache as memoised
from typing import NamedTuple

from fortap import cache
from fortap.build.copies import PATH_OPTIONS
from fortap.build.manifest import Manifest, Unit, c_unit, fortran_unit, module_file, program_digest
from fortap.build.receipts import Receipt, checksum, members, receipts_in
from fortap.model.index import Summary, rivals, summaries
from fortap.source.compiler import Compiler, named_compiler
from fortap.source.flags import arguments, read_flags

_MODULE_OPTIONS = ("-J", "-module", "-module-dir")


class Input(NamedTuple):
    """A source or an object that goes into a link."""

    receipt: Receipt | None
    file: str  # the object or library that holds it; empty for a source in the link's command
    is_in_library: bool = False


def inputs_in(paths: Sequence[str]) -> Iterator[Input]:
    for path in paths:
        for data in members(path):
            for receipt in receipts_in(data) or [None]:  # type: ignore[list-item]
                yield Input(receipt, path, not path.endswith(".o"))


def options_of(receipt: Receipt) -> list[str]:
    """As they would be given in any directory."""
    words: list[str] = []
    for option, value, spelled in arguments(receipt.options):
        if option in (*PATH_OPTIONS, *_MODULE_OPTIONS):
            words += option, os.path.normpath(os.path.join(receipt.folder, value))
        elif option not in ("-o", "-c", "-MF", "-MT", "-MQ"):
            words += spelled
    return words


@memoised
def _compiler(words: tuple[str, ...]) -> Compiler:
    return named_compiler(words)


def _summaries(receipts: Sequence[Receipt]) -> dict[Receipt, Summary]:
    groups: dict[tuple[Compiler, tuple[str, ...]], dict[str, Receipt]] = {}
    for receipt in receipts:
        key = _compiler(receipt.compiler), tuple(options_of(receipt))
        groups.setdefault(key, {})[receipt.source] = receipt
    return {
        group[summary.path]: summary
        for (compiler, words), group in groups.items()
        for summary in summaries(list(group), compiler, read_flags(words))
    }


def _module_folders(receipt: Receipt) -> list[str]:
    given = list(arguments(options_of(receipt)))
    return [
        receipt.folder,
        os.path.dirname(receipt.source),
        *(a.value for wanted in (("-I",), _MODULE_OPTIONS) for a in given if a.option in wanted),
        *_compiler(receipt.compiler).own_include_dirs(),
    ]


def manifest_of(inputs: Sequence[Input], libraries: Sequence[str]) -> Manifest:
    """An object whose sources have changed since it was compiled is known only by its bytes."""
    checksum_of, signature = memoised(checksum), memoised(cache.signature)

    def is_current(receipt: Receipt) -> bool:
        same_compiler = receipt.compiler_signatures == tuple(map(signature, receipt.compiler))
        return same_compiler and all(checksum_of(path) == crc for path, crc in receipt.read)

    def changed_since(receipt: Receipt, paths: Sequence[str]) -> bool:
        others = {*paths, *_compiler(receipt.compiler).programs} - dict(receipt.read).keys()
        return any(0 < receipt.made_at < (signature(path) or (0,))[0] for path in others)

    current = [i.receipt for i in inputs if i.receipt and i.receipt.compiler]
    current = list(filter(is_current, current))
    read = _summaries([receipt for receipt in current if not receipt.source.endswith(".c")])
    # The linker prefers an object to a library's member. Among members there is no telling.
    certain = {i.receipt.source for i in inputs if i.receipt and not i.is_in_library}
    doubtful = {path for group in rivals(list(read.values())) for path in group} - certain
    own = {d.name for s in read.values() for d in s.definitions if d.kind.endswith("module")}
    units: dict[Receipt | None, Unit] = {}
    for receipt in current:
        words, compiler = options_of(receipt), _compiler(receipt.compiler)
        if summary := read.get(receipt):
            folders = _module_folders(receipt)
            unit = fortran_unit(summary, words, compiler, folders, own)
            modules = (module_file(name, folders) for name in {name for name, _ in summary.uses})
            paths = [*summary.includes, *filter(None, modules)]
        elif receipt.source.endswith(".c"):
            unit, paths = c_unit(receipt.source, words, compiler)
        else:
            continue
        if receipt.source not in doubtful:
            units[receipt] = unit._replace(digest="") if changed_since(receipt, paths) else unit
    for each in inputs:
        if each.receipt and each.receipt not in units and each.receipt.source not in doubtful:
            units[each.receipt] = Unit(os.path.realpath(each.receipt.source), "")
    unknown = [i.file for i in inputs if not (i.receipt in units and units[i.receipt].digest)]
    binaries = {path: cache.content(path) or "" for path in {*unknown, *libraries} if path}
    # An archive whose members are all known adds nothing, and holds the time when it was made.
    telling = [
        content for path, content in binaries.items() if path in unknown or path[-2:] != ".a"
    ]
    digest = program_digest(list(units.values()), telling)
    return Manifest(digest, list(units.values()), sorted(binaries.values()), os.getcwd())
