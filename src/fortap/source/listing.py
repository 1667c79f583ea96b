"""The lines that the compiler sees, each traced to the file and line that it came from."""

import bisect
import os
import re
from dataclasses import dataclass, field
from functools import cached_property

from fortap.errors import FortapError, Location
from fortap.source.compiler import Compiler
from fortap.source.flags import Flags
from fortap.source.preprocess import needs_preprocessing, preprocess
from fortap.source.text import from_source, include_candidates, read_text
from fortap.source.verbatim import uncovered

MAX_LINES = 5_000_000
MAX_INCLUDE_DEPTH = 100

_MARKER = r'#(?:line)? *(\d+)(?: +"((?:[^"\\\n]|\\.)*)")?([ \d]*)'
_INCLUDE = re.compile(r"""[ \t]*(?:[!c*]\$[ \t]+)?include[ \t]*(["'])(.+?)\1""", re.I)
_OPENS_WITH_INCLUDE = re.compile(r"""include[ \t]*["']""")


@dataclass(eq=False)
class Inclusion:
    """The main file, or one use of an include file."""

    path: str
    parent: "Inclusion | None" = None
    line_in_parent: int = 0
    by_statement: bool = False  # by INCLUDE, whose text the preprocessor never sees

    def chain(self) -> list["Inclusion"]:
        """Itself, then the files that include it."""
        return [self, *(self.parent.chain() if self.parent else [])]

    @cached_property
    def text(self) -> str:
        return read_text(self.path)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.replace("\r\n", "\n").split("\n")

    @cached_property
    def _markers(self) -> list[tuple[int, Location]]:
        """The file's own line markers, as fypp or a separate preprocessing step leaves them."""
        markers = [(1, Location(self.path, 1))]
        if re.search(r"\n#(?:line)? *\d", "\n" + self.text):
            for number, line in enumerate(self.lines, 1):
                if match := re.match(_MARKER, line):
                    path = _marker_path(match[2]) if match[2] else markers[-1][1].path
                    markers.append((number + 1, Location(path, int(match[1]))))
        return markers

    @property
    def names(self) -> set[str]:
        """Its path, and those in its own line markers."""
        return {named.path for _, named in self._markers}

    def location(self, number: int) -> Location:
        """The name that the compiler gives to a line of this file."""
        index = bisect.bisect_right(self._markers, number, key=lambda marker: marker[0])
        first, named = self._markers[max(index - 1, 0)]
        return Location(named.path, named.line + number - first)

    def number_of(self, location: Location, earliest: int) -> int:
        """The first line from `earliest` on that the compiler calls `location`."""
        if len(self._markers) > 1:
            start = bisect.bisect_right(self._markers, earliest, key=lambda marker: marker[0])
            for index in range(max(start - 1, 0), len(self._markers)):
                first, named = self._markers[index]
                number = first + location.line - named.line
                if number >= earliest and self.location(number) == location:
                    return number
        return location.line


@dataclass(eq=False)
class Listing:
    root: Inclusion
    preprocessed: bool = False
    lines: list[str] = field(default_factory=list)
    inclusions: list[Inclusion] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    included: set[str] = field(default_factory=set)  # even the files that give no line

    def location(self, index: int) -> Location:
        return self.inclusions[index].location(self.numbers[index])


def _marker_path(spelled: str) -> str:
    return from_source(re.sub(r"\\(.)", r"\1", spelled))


def read_listing(path: str, compiler: Compiler, flags: Flags, preprocessed: str = "") -> Listing:
    root = Inclusion(path)
    if "\0" in root.text[:200]:
        raise FortapError(
            "this is UTF-16 or binary data, which is not portable Fortran",
            "Save it as UTF-8.",
            Location(path, 1),
        )
    if "\r" in root.text[:-1] and "\n" not in root.text:
        cause = "its lines end in a carriage return alone, which compilers do not read"
        raise FortapError(cause, "Save it with Unix or Windows line ends.", Location(path, 1))
    reader = _Reader(Listing(root, needs_preprocessing(path, root.text, flags)), compiler, flags)
    if reader.listing.preprocessed:
        reader.add_preprocessed(preprocessed or preprocess(path, compiler, flags))
    else:
        reader.add(root, 1, root.lines)
    if flags.ser:
        reader.listing.lines = uncovered(reader.listing.lines, flags.is_fixed(path))
    return reader.listing


@dataclass
class _Reader:
    listing: Listing
    compiler: Compiler
    flags: Flags

    def add_preprocessed(self, output: str) -> None:
        current, number = self.listing.root, 1
        parts = re.split(f"\n{_MARKER}(?=\n)", "\n" + output.replace("\r\n", "\n"))
        for at in range(1, len(parts), 4):
            line, spelled, marks, text = parts[at : at + 4]
            named = Location(_marker_path(spelled or ""), int(line))
            if "1" in marks.split():
                current, number = Inclusion(named.path, current, number), 1
                if not named.path.startswith("<"):
                    self.listing.included.add(named.path)
            else:
                if "2" in marks.split() and current.parent:
                    number = current.parent.number_of(named, current.line_in_parent)
                    current.line_in_parent, current = number - 1, current.parent
                if named.path.startswith("<") or not text:
                    continue
                number = current.number_of(named, number)
            lines = text.split("\n")[1:]
            self.add(current, number, lines)
            number += len(lines)

    def add(self, inclusion: Inclusion, first: int, lines: list[str], depth: int = 0) -> None:
        """Adds consecutive lines, expanding INCLUDE, which the preprocessor leaves alone."""
        done = 0
        if _OPENS_WITH_INCLUDE.search("\n".join(lines).lower()):
            for at, line in enumerate(lines):
                if (match := _INCLUDE.match(line)) and self._is_active(line):
                    found = self._find(match[2], inclusion)
                    if found is None:
                        continue  # an error only if a routine that matters needs it
                    if depth >= MAX_INCLUDE_DEPTH:
                        raise FortapError(
                            f"includes are nested more than {MAX_INCLUDE_DEPTH} deep",
                            "Look for a file that includes itself.",
                            inclusion.location(first + at),
                        )
                    self._extend(inclusion, first + done, lines[done:at])
                    included = Inclusion(found, inclusion, first + at, by_statement=True)
                    self.listing.included.add(found)
                    self.add(included, 1, included.lines, depth + 1)
                    done = at + 1
        self._extend(inclusion, first + done, lines[done:])

    def _is_active(self, line: str) -> bool:
        return self.flags.openmp or line.lstrip()[1] != "$"

    def _find(self, name: str, inclusion: Inclusion) -> str | None:
        beside = [os.path.dirname(self.listing.root.path), os.path.dirname(inclusion.path)]
        if self.compiler.family != "gnu":
            beside.reverse()
        for directories in (
            lambda: [beside[0], *self.flags.include_dirs, beside[1]],
            self.compiler.own_include_dirs,
        ):
            for candidate in include_candidates(name, directories()):
                if os.path.isfile(candidate):
                    return candidate
        return None

    def _extend(self, inclusion: Inclusion, first: int, lines: list[str]) -> None:
        listing = self.listing
        listing.lines += lines
        listing.inclusions += [inclusion] * len(lines)
        listing.numbers += range(first, first + len(lines))
        if len(listing.lines) > MAX_LINES:
            raise FortapError(
                f"with its includes, the file has more than {MAX_LINES:,} lines",
                "Split it, or look for includes that repeat each other.",
                Location(listing.root.path),
            )
