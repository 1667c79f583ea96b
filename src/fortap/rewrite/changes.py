"""What the passes want changed in one file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fortap.model.scope import Scope
from fortap.rewrite.edits import Edit, Replace
from fortap.rewrite.hooks import Hook, hook_edits, module_edits
from fortap.rewrite.speller import Procedures
from fortap.rewrite.surrounding import Surround, surround_edits
from fortap.source.file import SourceFile
from fortap.source.statements import Statement


@dataclass
class Changes:
    touched: list[Scope] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)  # outermost first
    edits: list[Edit] = field(default_factory=list)
    surrounds: dict[Statement, Surround] = field(default_factory=dict)
    late_edits: list[Edit] = field(default_factory=list)  # after any hook at the same place
    in_modules: dict[Scope, Procedures] = field(default_factory=dict)
    external: list[str] = field(default_factory=list)
    directives: list[str] = field(default_factory=list)  # external too, but with `!$ser`
    follows_statements: bool = False  # so every #if matters

    def place(self, scope: Scope, procedures: Procedures) -> None:
        self.touched.append(scope)
        self.external += procedures.external
        if module := scope.module:
            self.touched.append(module)
            together = self.in_modules.setdefault(module, Procedures([], [], []))
            together.access.extend(procedures.access)
            together.in_module.extend(procedures.in_module)

    def surround(
        self,
        source: SourceFile,
        statement: Statement,
        offset: int = 0,
        before: Sequence[str] = (),
        after: Sequence[str] = (),
        instead: Sequence[str] = (),
        is_executable: bool = True,
    ) -> None:
        """Around what an earlier pass has made of the statement."""
        inner = self.surrounds.get(statement) or Surround(
            source, offset, is_executable=is_executable
        )
        self.surrounds[statement] = inner._replace(
            before=(*before, *inner.before),
            instead=inner.instead or tuple(instead),
            after=(*inner.after, *after),
        )

    def all_edits(self) -> list[Edit]:
        edits = [edit for each in self.surrounds.items() for edit in surround_edits(*each)]
        edits += [*self.edits, *hook_edits(self.hooks), *self.late_edits]
        # Two passes may relax the same directive.
        edits = list({e if isinstance(e, Replace) else id(e): e for e in edits}.values())
        for module, (access, lines, _) in self.in_modules.items():
            edits += module_edits(module, access, lines)
        return edits
