"""What the passes want changed in one file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fortap.model.scope import Scope
from fortap.rewrite.edits import Edit, Replace
from fortap.rewrite.hooks import Hook, hook_edits, module_edits
from fortap.rewrite.speller import Procedures, Speller, indented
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
    exported: list[tuple[Scope, str]] = field(default_factory=list)  # modules and symbols
    directives: list[str] = field(default_factory=list)  # external too, but with `!$ser`
    follows_statements: bool = False  # so every #if matters

    def place(self, scope: Scope, procedures: Procedures) -> None:
        self.touched.append(scope)
        self.external += procedures.external
        if module := scope.module:
            self.touched.append(module)
            self.exported += ((module, symbol) for symbol in procedures.exported)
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
        for module, (access, lines, *_) in self.in_modules.items():
            edits += module_edits(module, access, lines)
        exposed = (scope.module for scope in self.touched if _takes_any_type(scope))
        for module in filter(None, dict.fromkeys(exposed)):
            edits += module_edits(module, _own_type_table(module), [])
        return edits


def _takes_any_type(scope: Scope) -> bool:
    if scope.outermost.unit.kind != "module" or scope.unit.is_module:
        return False
    symbols = scope.declarations.symbols.values()
    return any(s.has("dummy", "result") and str(s.type) == "class(*)" for s in symbols)


def _own_type_table(module: Scope) -> list[str]:
    """Otherwise gfortran gives a CLASS(*) dummy the table that the routine's USE of the runtime
    brings, and leaves that out of the module file, so the module's users fail to link."""
    name = f"{Speller(module, '').prefix}any"
    body = [f"subroutine {name}(x)", "  class(*), intent(in) :: x", "end subroutine"]
    return ["abstract interface", *indented(body), "end interface", f"private :: {name}"]
