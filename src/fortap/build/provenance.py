"""Makes the manifest of a program that the launcher links, from the receipts in its objects."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache as memoised
from typing import NamedTuple

from fortap import cache
from fortap.build.copies import PATH_OPTIONS
from fortap.build.manifest import Manifest, Unit, c_unit, fortran_unit, module_file, program_digest
from fortap.build.receipts import Receipt, checksum, members, receipts_in
from fortap.model.index import Summary, rivals, summaries
from fortap.source.compiler import Compiler, named_compiler
from fortap.source.flags import arguments, read_flags
from fortap.source.text import original_of, read_text

_SOURCE_SUFFIX = re.compile(rb"\.(?:c|[fF]\w{0,2})\0")
_MODULE_OPTIONS = ("-J", "-module", "-module-dir")


class Input(NamedTuple):
    """A source or an object that goes into a link."""

    receipt: Receipt | None
    file: str  # the object or library that holds it; empty for a source in the link's command
    is_in_library: bool = False
    names: frozenset[str] = frozenset()  # with no receipt: what its source may be called


def inputs_in(paths: Sequence[str]) -> Iterator[Input]:
    for path in paths:
        for data in members(path):
            receipts, is_in_library = receipts_in(data), not path.endswith(".o")
            yield from (Input(receipt, path, is_in_library) for receipt in receipts)
            if not receipts:
                suffixes = _SOURCE_SUFFIX.finditer(data)
                names = (data[data.rfind(b"\0", 0, s.start()) + 1 : s.end() - 1] for s in suffixes)
                yield Input(None, path, is_in_library, frozenset(map(os.fsdecode, names)))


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


def _as_original(unit: Unit, receipt: Receipt) -> Unit:
    """A replay is given the file that people edit, not a preprocessed copy."""
    path = original_of(receipt.source, read_text(receipt.source), receipt.folder)
    if path == unit.path:
        return unit
    flags = [*receipt.earlier, *(unit.flags or ())] if receipt.earlier else None
    return unit._replace(path=path, flags=flags)


def _units(inputs: Sequence[Input]) -> dict[Receipt | None, Unit]:
    """A unit has no digest if anything that it was made from has changed since."""
    checksum_of, signature = memoised(checksum), memoised(cache.signature)
    receipts = [each.receipt for each in inputs if each.receipt and each.receipt.compiler]
    receipts = [receipt for receipt in receipts if os.path.isfile(receipt.source)]
    read = _summaries([receipt for receipt in receipts if not receipt.source.endswith(".c")])
    # The linker prefers an object to a library's member. Among members there is no telling.
    certain = {each.receipt.source for each in inputs if each.receipt and not each.is_in_library}
    doubtful = {path for group in rivals(list(read.values())) for path in group} - certain
    own = {d.name for s in read.values() for d in s.definitions if d.kind.endswith("module")}
    units: dict[Receipt | None, Unit] = {}
    for receipt in receipts:
        words, compiler = options_of(receipt), _compiler(receipt.compiler)
        if summary := read.get(receipt):
            folders = _module_folders(receipt)
            unit = _as_original(fortran_unit(summary, words, compiler, folders, own), receipt)
            used = {name for name, _ in summary.uses}.difference(unit.defines)
            paths = [*summary.includes, *filter(None, (module_file(m, folders) for m in used))]
        elif receipt.source.endswith(".c"):
            unit, paths = c_unit(receipt.source, words, compiler)
        else:
            continue
        unchecked = {*paths, *compiler.programs} - dict(receipt.read).keys()
        is_known = (
            receipt.source not in doubtful
            and receipt.compiler_signatures == tuple(map(signature, receipt.compiler))
            and all(checksum_of(path) == crc for path, crc in receipt.read)
            and not any(0 < receipt.made_at < (signature(path) or (0,))[0] for path in unchecked)
        )
        units[receipt] = unit if is_known else unit._replace(digest="")
    return units


def manifest_of(inputs: Sequence[Input], libraries: Sequence[str], tree: Iterable[str]) -> Manifest:
    """`tree` is all the sources that the build could have compiled."""
    units = _units(inputs)
    unknown = {i.file for i in inputs if not (i.receipt in units and units[i.receipt].digest)}
    binaries = {path: cache.content(path) or "" for path in {*unknown, *libraries} if path}
    # An archive whose members are all known adds nothing, and holds the time when it was made.
    telling = [binaries[path] for path in binaries if path in unknown or not path.endswith(".a")]
    used, names = {unit.path for unit in units.values()}, {n for i in inputs for n in i.names}
    unused = sorted(
        p for p in set(map(os.path.realpath, tree)) - used if os.path.basename(p) not in names
    )
    found = list(units.values())
    digest = program_digest(found, telling)
    return Manifest(digest, found, sorted(binaries.values()), os.getcwd(), unused)
