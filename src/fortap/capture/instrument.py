"""From what one file must do for the capture to its changes."""

import itertools
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fortap.cache import short_hash
from fortap.capture import symbols
from fortap.capture.backends.choice import backend_code
from fortap.capture.backends.native.owners import locals_hook, saved_hook, state_procedures
from fortap.capture.backends.native.plans import links, marker, plan_procedure
from fortap.capture.backends.native.replay import obstacle, replay_code
from fortap.capture.backends.native.savepoints import capture_hook, stencil_code
from fortap.capture.backends.native.writer import Writer
from fortap.capture.frontends.boundary import pointer_targets, prelude
from fortap.capture.frontends.parallelism import asks_whether_mpi_runs, leaves_messages, team_use
from fortap.capture.frontends.state import why_not_editable
from fortap.capture.frontends.stencil.regions import Stencil
from fortap.capture.plan import LeftOut, Region, leaves
from fortap.capture.targets import Target
from fortap.errors import FortapError
from fortap.model.scope import Scope
from fortap.model.symbols import Symbol
from fortap.model.types import Types
from fortap.model.writes import moved_pointers, written_names
from fortap.rewrite.changes import Changes
from fortap.rewrite.folding import literal
from fortap.rewrite.hooks import start_edit, use_edit
from fortap.rewrite.site import site_text
from fortap.rewrite.spans import span_edits
from fortap.rewrite.speller import block, if_
from fortap.settings import Settings


@dataclass
class Duties:
    """Of one file."""

    targets: list[Target] = field(default_factory=list)
    owners: set[tuple[str, str]] = field(default_factory=set)  # kind and scope
    stencils: list[Stencil] = field(default_factory=list)
    fills_locals: set[str] = field(default_factory=set)  # routines, to find one that is unset


class Build(NamedTuple):
    """How the rewritten files are compiled and linked."""

    fflags: Sequence[str] = ()
    plan_id: str = ""  # under the launcher, which ties the generated procedures together itself
    by_user: bool = False  # so the defines may not be those that fortap was given
    plans: Sequence[str] = ()  # the routines that the main program is sure to be linked with
    markers: bool = True  # messages name the original file, not the copy
    out_of_core: bool = False  # the program may have such arrays

    @property
    def is_portable(self) -> bool:
        """Generated code may not count on the compiler's names for module procedures."""
        return self.by_user or not self.markers or "-fwhole-program" in self.fflags


def duties_for(
    targets: Iterable[Target], stencils: Iterable[Stencil] = (), fills_locals: bool = False
) -> dict[str, Duties]:
    """By each file's real path."""
    duties: dict[str, Duties] = {}
    for source, found in itertools.groupby(stencils, lambda stencil: stencil.scope.source):
        duties[os.path.realpath(source.path)] = Duties(stencils=list(found))
    for target in targets:
        duties.setdefault(os.path.realpath(target.routine.source.path), Duties()).targets.append(
            target
        )
        for owner in target.region.owners:
            duties.setdefault(os.path.realpath(owner.path), Duties()).owners.add(
                (owner.kind, owner.name)
            )
        for scope in target.state.usage.routines if fills_locals else ():
            if not why_not_editable(scope):
                own = duties.setdefault(os.path.realpath(scope.source.path), Duties())
                own.fills_locals.add(scope.name)
    return duties


def add_capture(
    changes: Changes, path: str, duties: Duties, types: Types, settings: Settings, build: Build
) -> None:
    """A main program always gets its hook."""
    file = _File(types, settings, build, changes)
    for target in duties.targets:
        file.add_target(target)
    for scope in types.program.scopes_in(path):
        if ("saved", scope.name) in duties.owners:
            file.add_saved(scope)
        if scope.name in duties.fills_locals:
            changes.touched.append(scope)
            changes.hooks.append(locals_hook(scope, types))
        if ("state", scope.name) in duties.owners:
            changes.place(scope, state_procedures(scope, types))
        if scope.unit.kind == "program":
            file.add_main(scope, duties.targets)
    if duties.stencils:
        file.add_stencils(duties.stencils)


@dataclass
class _File:
    types: Types
    settings: Settings
    build: Build
    changes: Changes

    def add_saved(self, scope: Scope) -> None:
        self.changes.touched.append(scope)
        self.changes.hooks.append(saved_hook(scope, self.types))
        self.changes.external += marker(symbols.owner_symbol("saved", scope.name))

    def add_target(self, target: Target) -> None:
        routine, region, state, _ = target
        settings, plan_id, scope = self.settings, self.build.plan_id, routine.scope
        has_state = bool(region.owners or settings.exclude or state.host_variables)
        site = self._site(region, scope, region, has_state)
        self.changes.touched.append(scope)
        self.changes.hooks.append(capture_hook(routine, region, site))
        why_not = obstacle(routine, region)
        entry = "" if why_not or _is_in_main(scope) else symbols.entry_symbol(region.name)
        if entry:
            writer = Writer(scope, may_change=True)
            self.changes.place(scope, writer.exported(entry, *replay_code(writer, region, state)))
        unseen = sorted(state.usage.unseen, key=lambda what: not what.startswith("random_number"))
        items = leaves(region.start.contents + region.end.contents)
        left_out = {leaf.name for leaf, tests in items if isinstance(leaf, LeftOut) and tests}
        earlier, moved = prelude(state), state.pointers & moved_pointers(state.usage)
        on_files = Counter(word for facts in state.usage.all_facts for word in facts.on_files)
        about = site_text(
            entry=entry,
            obstacle=why_not,
            gaps="\n".join(f"{name} ({why})" for name, why in list(state.gaps.items())[:10]),
            unseen="\n".join(what.partition(",")[0] for what in unseen[:10]),
            writes=",".join(written_names(state.usage)) or "-",
            does_io="yes" if state.usage.does_io else "",
            opens_files="yes" if any(f.opens_files for f in state.usage.all_facts) else "",
            dummies=",".join(map(_dummy_text, routine.arguments)),
            file_statements=",".join(f"{word}:{n}" for word, n in sorted(on_files.items())),
            calls_unseen="yes" if any("than variables" not in what for what in unseen) else "",
            communicates="yes" if region.communicates else "",
            leaves_messages="yes" if leaves_messages(state.usage) else "",
            asks_mpi="yes" if asks_whether_mpi_runs(state.usage) else "",
            prelude=" or ".join(earlier),
            prelude_code=short_hash(repr(sorted(earlier.values()))) if earlier else "",
            targets=" ".join(pointer_targets(state.usage)),
            pointers="yes" if state.pointers else "",
            moved=f",{','.join(sorted(moved))}," if moved else "",
            team=team_use(state.usage),
            keeps_modes="yes" if routine.restores_modes else "",
            left_out="\n".join(sorted(left_out)),
            extent="\n".join(f"{k}={code}" for k, code in region.extents),
            open_ended="\n".join(s.name for s in routine.arguments if s.takes_extent),
            all_components="yes" if settings.all_components else "",
            include="\n".join(p for p in settings.include if p in state.matched),
            exclude="\n".join(p for p in settings.exclude if p in state.matched),
            fc=routine.source.compiler.name,
            fflags=shlex.join(self.build.fflags),
        )
        owners = [symbols.owner_symbol("state", o.name) for o in region.owners if o.kind == "state"]
        linked = [entry] * bool(entry) + ([] if plan_id else owners)
        self._add_plan(scope, [region], site + about, linked, region.name)

    def _site(
        self, region: Region, scope: Scope, planned: Region, has_state: bool, **more: str
    ) -> str:
        settings = self.settings
        exports = settings.backend != "native"
        return site_text(
            routine=region.name,
            calls=settings.calls,
            when="yes" if region.when else "",
            store=settings.store,
            ranks=settings.ranks,
            rank_from="yes" if region.rank else "",
            plan=self.build.plan_id,
            symbol=symbols.plan_symbol(planned.name),
            state="yes" if has_state or exports else "",
            prefix=settings.prefix,
            backend=settings.backend if exports else "",
            **more,
        )

    def _add_plan(
        self, scope: Scope, regions: list[Region], text: str, linked: list[str], stamped: str
    ) -> None:
        planner, backend, region = Writer(scope), self.settings.backend, regions[0]
        declarations, statements, procedure = backend_code(planner, regions, backend)
        interfaces, calls = links(planner, linked)
        self.changes.external += plan_procedure(
            planner, region, text, declarations + interfaces, statements + calls
        )
        (self.changes.directives if backend == "pp_ser" else self.changes.external).extend(
            procedure
        )
        if self.build.plan_id:
            needs = (symbols.needs_symbol(region.name, o) for o in region.owners)
            for symbol in (symbols.stamp_symbol(self.build.plan_id, stamped), *needs):
                self.changes.external += marker(symbol)

    def add_stencils(self, stencils: list[Stencil]) -> None:
        """They share one plan, as it holds nothing but the backend."""
        first, writers, sites = stencils[0], dict[Scope, Writer](), []
        for stencil in stencils:
            scope, region = stencil.scope, stencil.region
            writer = writers.setdefault(scope, Writer(scope, module="fortap_stencil_1"))
            sites.append(
                self._site(
                    region, scope, first.region, False, stencil=stencil.name, dims=stencil.dims
                )
            )
            start, end = stencil_code(writer, region, sites[-1], stencil.span.as_team)
            self.changes.late_edits += span_edits(scope.source, stencil.span, start, end)
        self.changes.edits[:0] = [
            use_edit(scope, writer.uses()) for scope, writer in writers.items()
        ]
        self.changes.touched += writers
        stamped = f"{first.region.name}::{symbols.stencil_name(first.name)}"
        self._add_plan(first.scope, [stencil.region for stencil in stencils], sites[0], [], stamped)

    def add_main(self, main: Scope, targets: list[Target]) -> None:
        try:
            if not main.is_readable or not main.first_executable:
                return
        except FortapError:
            return  # capturing does not need the hook, and a replay says that it is missing
        writer, code = Writer(main), []
        if self.build.plans:
            own = Writer(main)
            name = f"{own.prefix}link_{short_hash(main.name)}"
            declarations, body = links(own, [symbols.plan_symbol(r) for r in self.build.plans])
            self.changes.external += own.procedure(name, declarations, body, external=False)
            code.append(f"call {name}()")
        code.append(writer.call("main", literal(symbols.MAIN_MARK)))
        for routine, region, state, _ in targets:
            if routine.scope.host is main and not obstacle(routine, region):
                inner = Writer(routine.scope, may_change=True)
                declarations, body = replay_code(inner, region, state)
                declarations = [d for d in declarations if not d.lower().startswith("implicit")]
                replay = block(inner.uses(), declarations, body)
                code += if_(writer.function("replays", literal(region.name)), replay)
        self.changes.edits.append(start_edit(main, block(writer.uses(), code)))


def _dummy_text(symbol: Symbol) -> str:
    marks = {"out": symbol.has("intent(out)"), "value": symbol.has("value")}
    marks["bare"] = not symbol.has("intent(in)", "intent(out)", "intent(inout)", "value")
    return ":".join([symbol.name, *(mark for mark, holds in marks.items() if holds)])


def _is_in_main(scope: Scope) -> bool:
    return bool(scope.unit.parent and scope.unit.parent.kind == "program")
