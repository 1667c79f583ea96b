"""From one file to the changes that describe its arrays."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fortap.errors import FortapError, Location
from fortap.memory.claims import Claims
from fortap.memory.describing import Describer
from fortap.memory.layouts import layout_procedure
from fortap.memory.regions import block_code, entry_code, own_lines, used_modules
from fortap.memory.selection import is_excluded, is_selected
from fortap.memory.views import is_question, view_code
from fortap.model.cursor import Cursor
from fortap.model.routine import Routine, Step, steps
from fortap.model.scope import Scope
from fortap.model.types import Types
from fortap.rewrite import edits
from fortap.rewrite.changes import Changes
from fortap.rewrite.edits import Edit, Insert
from fortap.rewrite.hooks import Hook, start_edit, use_edit
from fortap.rewrite.spans import Surroundings, sharing_edits
from fortap.settings import Settings
from fortap.source.spelling import action_offset, squeeze
from fortap.source.statements import Statement


class Omission(NamedTuple):
    where: Location
    what: str
    why: str

    def __str__(self) -> str:
        return f"{self.where}: {self.what} is not in the memory profile: {self.why}"


@dataclass
class Coverage:
    regions: dict[str, Location] = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)


def add_memory(changes: Changes, path: str, types: Types, settings: Settings) -> Coverage:
    """What cannot be read stays as it is: the compiler may well accept it."""
    coverage = Coverage()
    if is_excluded(settings, path):
        return coverage
    try:
        scopes = types.program.scopes_in(path)
    except FortapError as error:
        return Coverage({}, [Omission(error.where or Location(path), "this file", error.cause)])
    changes.follows_statements = True
    for scope in scopes:
        origin = scope.source.location(scope.unit.first)
        if scope.unit.kind == "blockdata" or is_excluded(settings, origin.path, scope.name):
            continue
        try:
            # A module describes its variables for whichever regions are chosen.
            if layout := layout_procedure(scope, types):
                changes.place(scope, layout)
            if not scope.unit.is_module and is_selected(settings, origin.path, scope.name):
                _Region(scope, types, settings, coverage).add_to(changes)
        except FortapError as error:
            coverage.omissions.append(Omission(error.where or origin, scope.name, error.cause))
    return coverage


@dataclass
class _Region:
    scope: Scope
    types: Types
    settings: Settings
    coverage: Coverage

    def __post_init__(self) -> None:
        self.source, self.writer = self.scope.source, Describer(self.scope)
        self.cursor = Cursor(self.scope, self.types, self.scope.unit.first)
        self.surroundings = Surroundings(self.source, self.scope.unit)
        self.edits: list[Edit] = []
        self.surrounded: list[tuple[Statement, int, list[str], list[str]]] = []

    def leave_out(self, what: str, why: str) -> None:
        self.coverage.omissions.append(Omission(self.cursor.where, what, why))

    def add_to(self, changes: Changes) -> None:
        scope, routine = self.scope, Routine(self.scope)
        is_main = scope.unit.kind == "program"
        if not is_main and (obstacle := self._obstacle(routine)):
            self.leave_out(scope.name, obstacle)
            return
        self._follow_statements(steps(scope) if is_main else routine.steps)
        own = own_lines(self.writer, scope, self.types)
        if not is_main and not any(own) and not self._needs_frame(routine):
            return
        positions = range(len(scope.unit.headers) or 1)
        starts = [
            entry_code(self.writer, scope, n, own, self.types, self.settings) for n in positions
        ]
        if is_main:
            changes.edits[:0] = [use_edit(scope, self.writer.uses())]
            changes.edits.append(start_edit(scope, starts[0]))
        else:
            routine.returns  # noqa: B018  it refuses what it cannot redirect
            leave = [self.writer.call("leave")]
            changes.hooks += [
                Hook(Routine(scope, n), self.writer.uses(), start, [], [] if n else leave)
                for n, start in enumerate(starts)
            ]
        changes.edits += self.edits
        for statement, offset, before, after in self.surrounded:
            changes.surround(self.source, statement, offset, before, after)
        changes.touched.append(scope)
        self.coverage.regions[scope.name] = self.source.location(scope.unit.first)

    def _obstacle(self, routine: Routine) -> str:
        if routine.device_kind:
            return f"it is {routine.device_kind}"
        if routine.is_pure and self.source.compiler.family not in ("gnu", "flang"):
            return "this compiler might drop calls that are added to a pure routine"
        return ""

    def _needs_frame(self, routine: Routine) -> bool:
        """With no arrays of its own. The others stay as they are, to be inlined and vectorised."""
        scope = self.scope
        if self.edits or self.surrounded:
            return True
        if self.settings.memory_accesses:
            has_arrays = any(s.bounds or (s.type and s.type.name) for s in routine.arguments)
            return "elemental" not in scope.headers[0].prefix and (
                has_arrays or not routine.is_pure
            )
        return not scope.module and not scope.unit.parent and bool(used_modules(scope))

    def _follow_statements(self, body: list[Step]) -> None:
        cursor, first = self.cursor, self.scope.first_executable.index
        claims = Claims(self.writer, cursor, self.leave_out)
        position = {statement: at for at, statement in enumerate(self.scope.unit.statements)}
        for statement, syntax, around in body:
            if statement.index < first or (statement.conditional and not self.source.flags.openmp):
                continue
            cursor.move_to(position[statement], statement)
            if syntax.kind == "block" and syntax.role == "open":
                self._add_block(cursor.innermost)
            if syntax.role or "where" in around or "forall" in around:
                continue
            offset = action_offset(statement.code)
            code = squeeze(statement.code[offset:])
            before = view_code(self.writer, cursor) if is_question(code, cursor) else []
            after = [] if before else claims.after(code)
            if not before and not after:
                continue
            if barred := self.surroundings.barred(statement.line):
                if before or code.startswith(("allocate(", "call")):
                    self.leave_out("this statement", f"no call can be added {barred}")
                continue
            self.surrounded.append((statement, offset, before, after))
            if before:
                strict = self.surroundings.take_strict_lines(statement.line)
                self.edits += sharing_edits(self.source, strict)

    def _add_block(self, block: Scope) -> None:
        if self.surroundings.barred(block.unit.first.line):
            return
        if code := block_code(self.writer, block, self.types):
            first = block.first_executable
            place = edits.before(self.source, first, with_directives=True)
            self.edits.append(Insert(place, code, edits.indent_of(self.source, first)))
