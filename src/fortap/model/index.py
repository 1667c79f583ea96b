"""What each file defines and uses, cached by its content and flags."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fortap import cache
from fortap.errors import FortapError, Location
from fortap.source import file as source_file
from fortap.source.compiler import Compiler
from fortap.source.digest import code_digest
from fortap.source.flags import Flags
from fortap.source.outline import extended_name
from fortap.source.preprocess import needs_preprocessing, preprocess_together
from fortap.source.search import declares_out_of_core
from fortap.source.spelling import flatten, squeeze
from fortap.source.statements import Statement
from fortap.source.text import reachable_texts, read_text

_COMPUTED = re.compile(r"#[ \t]*include[ \t]+\w")
_PARALLEL_FROM = 16
# Enough for all cores, and small, as one bad file has its whole batch preprocessed again.
_FEWEST_BATCHES, _LARGEST_BATCH = 100, 8


class Definition(NamedTuple):
    # "module", "submodule", "program", "blockdata", "routine", "extension", "outofcore", or
    # "common" for a block that BLOCK DATA initialises
    kind: str
    name: str  # qualified, for a routine; for an extension, the name of the type that it extends
    where: Location


class Summary(NamedTuple):
    path: str
    definitions: list[Definition]
    uses: list[tuple[str, Location]]
    includes: list[str]
    preprocessed: bool = False
    commons: Sequence[str] = ()  # the blocks that it declares, as "/name/"
    digest: str = ""  # of its code, without comments and layout
    inputs: str = ""  # a digest of each file that the compiler reads for it, or looks for
    problem: FortapError | None = None  # why the file could not be read


def _out_of_core(path: str, text: str) -> list[Definition]:
    return [Definition("outofcore", "", Location(path))] if declares_out_of_core(text) else []


def _commons(statements: Sequence[Statement]) -> list[str]:
    codes = [squeeze(s.code) for s in statements if s.code[0] == "c" and "/" in s.code]
    lists = (flatten(code) for code in codes if code.startswith("common"))
    return sorted({name for text in lists for name in re.findall(r"/[\w$]+/", text)})


def definitions(source: source_file.SourceFile) -> list[Definition]:
    found = _out_of_core(source.path, "\n".join(source.listing.lines))
    for unit in source.units:
        if unit.kind in ("module", "submodule", "program", "blockdata"):
            found.append(Definition(unit.kind, unit.key, source.location(unit.first)))
        for block in _commons(unit.statements) if unit.kind == "blockdata" else ():
            found.append(Definition("common", block, source.location(unit.first)))
        for child in unit.children:
            if child.kind == "type" and (parent := extended_name(child)):
                renames = (s.code.replace(" ", "") for s in unit.statements if "=>" in s.code)
                renamed = re.findall(rf"[,:]{re.escape(parent)}=>(\w+)", " ".join(renames))
                where = source.location(child.first)
                found += [Definition("extension", name, where) for name in (parent, *renamed)]
        for routine in unit.routines():
            for header in routine.headers:
                where = source.location(header.statement)
                found.append(Definition("routine", routine.qualified(header.name), where))
    return found


def global_names(summary: Summary) -> list[str]:
    """Those of which a program can have only one."""
    return [
        name
        for kind, name, _ in summary.definitions
        if kind in ("module", "submodule", "common") or (kind == "routine" and "::" not in name)
    ]


def rivals(index: Sequence[Summary]) -> list[set[str]]:
    """The sets of files that define the same thing."""
    homes: dict[str, set[str]] = {}
    for summary in index:
        for name in global_names(summary):
            homes.setdefault(name, set()).add(summary.path)
    return [paths for paths in homes.values() if len(paths) > 1]


def _summarise(path: str, compiler: Compiler, flags: Flags, preprocessed: str) -> Summary:
    try:
        source = source_file.read_source(path, compiler, flags, preprocessed)
    except FortapError as error:
        return _rough_summary(path, error)
    uses = [(name, source.location(statement)) for name, statement in source.uses]
    uses += [(unit.ancestor, source.location(unit.first)) for unit in source.units if unit.ancestor]
    listing = source.listing
    summary = Summary(
        path,
        definitions(source),
        uses,
        sorted(listing.included - {path}),
        listing.preprocessed,
        _commons(source.statements),
        code_digest(source),
    )
    for unit in source.units:  # or a tree's statements pile up for the garbage collector
        unit.dissolve()
    return summary


def _rough_summary(path: str, problem: FortapError) -> Summary:
    """Enough to compile the file in its turn: the compiler may well accept it."""
    text, where = read_text(path).lower(), Location(path)
    modules = re.findall(r"^[ \t]*module[ \t]+(\w+)[ \t]*(?:[!;\r].*)?$", text, re.M)
    used = re.findall(r"^[ \t]*use[ \t:]+(\w+)", text, re.M)
    defined = [Definition("module", name, where) for name in modules] + _out_of_core(path, text)
    uses = [(name, where) for name in used]
    preprocessed = bool(re.search(r"^#", text, re.M))
    return Summary(path, defined, uses, [], preprocessed, problem=problem)


def _shadows(summary: Summary, compiler: Compiler, flags: Flags) -> set[str]:
    """Its includes, and the paths at which a new file would take the place of one."""
    if not summary.includes:
        return set()
    folders = {os.path.dirname(path) for path in (summary.path, *summary.includes)}
    folders |= {*flags.include_dirs, *filter(None, compiler.own_include_dirs())}
    starts = [os.path.join(folder, "") for folder in folders]
    names = {p[len(start) :] for p in summary.includes for start in starts if p.startswith(start)}
    return {*summary.includes, *(os.path.join(f, name) for f in folders for name in names)}


def _write_entries(job: tuple[dict[str, str], Compiler, Flags]) -> list[Summary]:
    entries, compiler, flags = job
    made, contents, with_macros, computing = [], {}, [], set()
    for path in entries:
        try:
            texts = dict(reachable_texts(path, flags.include_dirs))
        except FortapError as error:
            made.append(Summary(path, [], [], [], problem=error))
            continue
        # Before reading the file, so that an edit meanwhile makes the entry stale, not wrong.
        contents[path] = {name: cache.content(name) for name in texts}
        if "-include" in flags.others or any(_COMPUTED.search(t) for t in texts.values() if t):
            computing.add(path)
        with_macros += [path] * needs_preprocessing(path, texts[path] or "", flags)
    preprocessed = preprocess_together(with_macros, compiler, flags)
    for path, before in contents.items():
        summary = _summarise(path, compiler, flags, preprocessed.get(path, ""))
        more = sorted(_shadows(summary, compiler, flags) - before.keys())
        rests_on = before | {name: cache.content(name) for name in more}
        inputs = cache.digest(rests_on)
        if summary.problem and path in computing:
            # There is no telling what it includes, so nothing that is made of it can be kept.
            unique = os.urandom(12).hex()
            made.append(summary._replace(digest=unique, inputs=unique))
            continue
        texts_only = cache.digest(sorted(set(filter(None, rests_on.values()))), flags.macros)
        summary = summary._replace(digest=summary.digest or texts_only, inputs=inputs)
        made.append(summary)
        problem = summary.problem and summary.problem.args
        cache.write(entries[path], json.dumps([rests_on, *summary[1:-1], problem]).encode())
    return made


def _read_entry(path: str, entry: str, known: dict[str, str | None]) -> Summary | None:
    try:
        with open(entry, "rb") as file:
            contents, defined, uses, *plain, problem = json.loads(file.read())
    except (OSError, ValueError):
        return None
    for name, content in contents.items():
        if name not in known:
            known[name] = cache.content(name)
        if known[name] != content:
            return None
    if problem:
        cause, remedy, where, excerpt = problem
        problem = FortapError(cause, remedy, where and Location(*where), excerpt)
    return Summary(
        path,
        [Definition(kind, name, Location(*where)) for kind, name, where in defined],
        [(name, Location(*where)) for name, where in uses],
        *plain,
    )._replace(problem=problem)


def summaries(paths: Sequence[str], compiler: Compiler, flags: Flags) -> list[Summary]:
    folder = cache.directory("index")
    code = cache.files_digest(Path(source_file.__file__).parent), Path(__file__).read_bytes()
    relative = not all(map(os.path.isabs, (*paths, *flags.include_dirs)))
    setting = cache.digest(
        *code, compiler.identity, flags, relative and os.getcwd(), os.environ.get("CPATH")
    )
    entries = {path: f"{folder}/{cache.digest(setting, path)}" for path in paths}
    known: dict[str, str | None] = {}
    found = {path: _read_entry(path, entry, known) for path, entry in entries.items()}
    stale = [(path, entry) for path, entry in entries.items() if found[path] is None]
    size = min(len(stale) // _FEWEST_BATCHES + 1, _LARGEST_BATCH)
    jobs = [(dict(stale[at : at + size]), compiler, flags) for at in range(0, len(stale), size)]
    if len(jobs) < _PARALLEL_FROM:
        made = list(map(_write_entries, jobs))
    else:
        from fortap.parallel import process_map

        made = process_map(_write_entries, jobs, "indexing")
    found.update((summary.path, summary) for batch in made for summary in batch)
    return [summary for summary in found.values() if summary]
