"""One source file, read as its compiler would read it."""

from dataclasses import dataclass, field

from fortap.errors import FortapError, Location
from fortap.source.compiler import Compiler
from fortap.source.flags import Flags
from fortap.source.listing import Listing, read_listing
from fortap.source.outline import Unit, outline
from fortap.source.statements import Statement, scan_fixed, scan_free
from fortap.source.text import from_source


@dataclass(eq=False)
class SourceFile:
    path: str
    compiler: Compiler
    flags: Flags
    fixed: bool
    listing: Listing
    statements: list[Statement]
    units: list[Unit] = field(default_factory=list)
    uses: list[tuple[str, Statement]] = field(default_factory=list)

    def location(self, statement: Statement) -> Location:
        return self.listing.location(statement.line)

    def text(self, statement: Statement) -> str:
        return statement.text(self.listing.lines)

    def error(self, statement: Statement, cause: str, remedy: str) -> FortapError:
        excerpt = " ".join(from_source(self.text(statement)).split())
        excerpt = "".join(c if c.isprintable() else "?" for c in excerpt[:200])
        return FortapError(cause, remedy, self.location(statement), excerpt)


def read_source(path: str, compiler: Compiler, flags: Flags, preprocessed: str = "") -> SourceFile:
    """`preprocessed` is the preprocessor's output, if the caller has it already."""
    listing = read_listing(path, compiler, flags, preprocessed)
    fixed = flags.is_fixed(path)
    statements = (scan_fixed if fixed else scan_free)(listing.lines, flags)
    source = SourceFile(path, compiler, flags, fixed, listing, statements)
    source.units, source.uses = outline(statements, flags.openmp, source.error)
    return source
