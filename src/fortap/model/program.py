"""A set of sources, read only as far as a question needs."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from fortap.errors import FortapError, suggestion
from fortap.model.index import Summary, rivals, summaries
from fortap.model.routine import Routine
from fortap.model.scope import Scope
from fortap.source.compiler import Compiler
from fortap.source.file import SourceFile, read_source
from fortap.source.flags import Flags
from fortap.source.outline import Unit
from fortap.source.search import may_define


@dataclass(eq=False)
class Program:
    list_paths: Callable[[], Iterable[str]]
    compiler: Compiler
    flags: Flags
    exact_flags: dict[str, Flags] = field(default_factory=dict)  # for some files, by real path
    known_modules: dict[str, str] = field(default_factory=dict)  # found without the index
    # Tells which of several files that define the same thing the user's build compiles.
    was_built: Callable[[str], bool] = field(default_factory=lambda: lambda path: False)
    # If a build's link decides between external routines of one name, a plan must suit them all.
    follows_rivals: bool = False
    # For the index too, by real path: how the captured program was built.
    recorded_flags: dict[str, Flags] = field(default_factory=dict)
    not_extending: set[str] = field(default_factory=set)  # files whose type extensions do not count
    missed: set[str] = field(default_factory=set)  # names that a new file could give more meaning
    doubts: dict[str, list[str]] = field(default_factory=dict)  # what several files define
    _sources: dict[str, SourceFile] = field(default_factory=dict)
    _scopes: dict[Unit, Scope] = field(default_factory=dict)
    _routines: dict[SourceFile, dict[str, Scope]] = field(default_factory=dict)
    _modules: dict[str, Scope | None] = field(default_factory=dict)

    def flags_of(self, path: str) -> Flags:
        recorded = self.recorded_flags
        return recorded.get(os.path.realpath(path), self.flags) if recorded else self.flags

    @cached_property
    def index(self) -> list[Summary]:
        """Files that other files include are not sources of their own."""
        listed, groups = list(self.list_paths()), dict[Flags, list[str]]()
        for path in listed:
            groups.setdefault(self.flags_of(path), []).append(path)
        found = {s.path: s for key in groups for s in summaries(groups[key], self.compiler, key)}
        everything = [found[path] for path in listed]
        paths = {path for summary in everything for path in summary.includes}
        included = {os.path.realpath(path) for path in paths}
        names = {os.path.basename(path) for path in paths}
        sources = [
            summary
            for summary in everything
            if os.path.basename(summary.path) not in names
            or os.path.realpath(summary.path) not in included
        ]
        passed_over, chosen = set(), set()
        for group in rivals(sources):
            if built := set(filter(self.was_built, group)):
                chosen |= built
                passed_over |= group
        return [s for s in sources if s.path in chosen or s.path not in passed_over]

    @cached_property
    def module_paths(self) -> dict[str, str]:
        return {
            definition.name: summary.path
            for summary in reversed(self.index)
            for definition in summary.definitions
            if definition.kind in ("module", "submodule")
        }

    @property
    def mains(self) -> list[str]:
        return [s.path for s in self.index if any(d.kind == "program" for d in s.definitions)]

    @property
    def has_out_of_core(self) -> bool:
        return bool(self.files_defining("outofcore", ""))

    @cached_property
    def _homes(self) -> dict[tuple[str, str], list[str]]:
        homes: dict[tuple[str, str], list[str]] = {}
        for summary in self.index:
            for kind, name, _ in summary.definitions:
                homes.setdefault((kind, name), []).append(summary.path)
        return homes

    def files_defining(self, kind: str, name: str) -> list[str]:
        return list(dict.fromkeys(self._homes.get((kind, name), [])))

    def _looked_up(self, kind: str, name: str, follows_all: bool = False) -> list[str]:
        paths = self.files_defining(kind, name)
        if not paths:
            self.missed.add(name.rpartition(":")[2])
        elif len(paths) > 1 and not follows_all:
            self.doubts[name] = paths
        return paths

    def chosen_file(self, kind: str, name: str) -> list[str]:
        """The one that defines it, if any does. A choice among several goes into `doubts`."""
        return self._looked_up(kind, name)[:1]

    def routines_named(self, qualified: str) -> list[Scope]:
        """An external routine, or the body of a module's separate procedure."""
        # The file in hand may be a preprocessed copy of one in the index.
        for source in filter(None, map(self._sources.get, reversed(self.exact_flags))):
            if in_hand := self._routines_of(source).get(qualified):
                return [in_hand]
        paths = self._looked_up("routine", qualified, follows_all=self.follows_rivals)
        found = [s for path in paths if (s := self._routines_of(self.source(path)).get(qualified))]
        return found if self.follows_rivals else found[:1]

    def _routines_of(self, source: SourceFile) -> dict[str, Scope]:
        if source not in self._routines:
            self._routines[source] = {
                unit.qualified(header.name): self.scope(source, unit)
                for top in reversed(source.units)
                for unit in top.routines()
                for header in unit.headers
            }
        return self._routines[source]

    @property
    def paths_read(self) -> set[str]:
        """Of the sources read so far, and their includes."""
        return {path for s in self._sources.values() for path in (s.path, *s.listing.included)}

    def source(self, path: str) -> SourceFile:
        real = os.path.realpath(path)
        if real not in self._sources:
            flags = self.exact_flags.get(real) or self.flags_of(path)
            source = self._sources[real] = read_source(path, self.compiler, flags)
            for unit in source.units:
                if unit.is_module:
                    self._modules.setdefault(unit.key, self.scope(source, unit))
        return self._sources[real]

    def scopes_in(self, path: str) -> list[Scope]:
        source = self.source(path)
        units = (unit for top in source.units for unit in (top, *top.routines()))
        return [self.scope(source, unit) for unit in dict.fromkeys(units)]

    def scope(self, source: SourceFile, unit: Unit) -> Scope:
        if unit not in self._scopes:
            self._scopes[unit] = Scope(source, unit, self)
        return self._scopes[unit]

    def module(self, key: str) -> Scope | None:
        if key not in self._modules and key in self.known_modules:
            self.source(self.known_modules[key])
        if key not in self._modules:
            for path in self._looked_up("submodule" if ":" in key else "module", key)[:1]:
                self.source(path)
        return self._modules.get(key)

    def routines_in(self, path: str) -> list[Routine]:
        source = self.source(path)
        return [
            Routine(self.scope(source, unit), position)
            for top in source.units
            for unit in top.routines()
            for position in range(len(unit.headers))
        ]

    def unknown_routine(self, wanted: str) -> FortapError:
        """Why no file defines it: a file that names it is unreadable, or it is misspelt."""
        name = wanted.rpartition("::")[2]
        for summary in self.index:
            if summary.problem and may_define(summary.path, [name], self.flags):
                return summary.problem
        known = [d for summary in self.index for d in summary.definitions]
        for definition in known:
            if definition.name == name and definition.kind in ("module", "program"):
                cause = f"{name} is a {definition.kind}, which has no arguments to capture"
                return FortapError(cause, "Name a subroutine or function.", definition.where)
        qualified = [definition.name for definition in known if definition.kind == "routine"]
        names = qualified if "::" in wanted else [q.rpartition("::")[2] for q in qualified]
        remedy = suggestion(wanted, names) or suggestion(wanted, names, cutoff=0)
        unread = [summary.problem for summary in self.index if summary.problem]
        remedy += " For a generic, name a specific routine; under #if, give the -D options."
        if unread:
            remedy += f"\n  {len(unread)} of the files could not be read. The first:\n{unread[0]}"
        return FortapError(f"no routine named {wanted.lstrip(':')} in the sources", remedy.strip())
