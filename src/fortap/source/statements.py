"""Cuts lines of either source form into statements."""

import re
from typing import NamedTuple

from fortap.source.flags import Flags

_SPECIAL = re.compile(r"""["'!]""")
_HOLLERITH_ARGUMENT = re.compile(r"[(,/=][ \t]*(\d{1,3})h")
_FREE_LABEL = re.compile(r"(\d{1,5})[ \t]+")
_FIXED_CONDITIONAL = re.compile(r"[!cC*]\$(?:[ \d]{3}|[ \d]*\t)")


class Piece(NamedTuple):
    """The part of a statement that stands on one line."""

    offset: int  # in the statement's code
    line: int  # index into the listing
    start: int
    end: int


# No dataclasses here: loading them would be a sixth of the time of `fortap pp-ser`.
class Statement:
    __slots__ = ("code", "conditional", "index", "label", "label_piece", "pieces")

    def __init__(
        self,
        index: int,
        code: str,
        pieces: list[Piece],
        label: int = 0,
        label_piece: Piece | None = None,
        conditional: bool = False,
    ) -> None:
        self.index, self.pieces, self.label, self.label_piece = index, pieces, label, label_piece
        self.code = code  # lower case, no label, and underscores in place of the text of literals
        self.conditional = conditional  # stands wholly on OpenMP's `!$` lines

    @property
    def line(self) -> int:
        return (self.label_piece or self.pieces[0]).line

    def text(self, lines: list[str]) -> str:
        """The same characters as `code`, as the user spelled them."""
        text = ""
        for offset, line, start, end in self.pieces:
            text = text.ljust(offset) + lines[line][start:end]
        return text[: len(self.code)]


def mask(code: str, quote: str = "", hollerith: bool = False) -> tuple[str, str]:
    """Cuts off a comment and hides literals. Takes and gives the quote that is open."""
    masked, at = "", 0
    while True:
        if quote:
            close = code.find(quote, at)
            if close < 0:
                return masked + "_" * (len(code) - at), quote
            masked += "_" * (close - at) + quote
            at, quote = close + 1, ""
        found = _SPECIAL.search(code, at)
        if hollerith:
            count = _HOLLERITH_ARGUMENT.search(code, max(at - 1, 0))
            if count and (not found or count.start() < found.start()):
                end = min(count.end() + int(count[1]), len(code))
                masked += code[at : count.start(1)] + f"'{'_' * (end - count.start(1) - 2)}'"
                at = end
                code = code[: at - 1] + "_" + code[at:]
                continue
        if not found:
            return masked + code[at:], ""
        if found[0] == "!":
            return masked + code[at : found.start()], ""
        masked += code[at : found.end()]
        at, quote = found.end(), found[0]


class _Builder:
    def __init__(self, free: bool) -> None:
        self.free, self.statements = free, list[Statement]()
        self.parts, self.pieces = list[str](), list[Piece]()
        self.length, self.label, self.conditional = 0, 0, False
        self.label_piece: Piece | None = None

    def add(self, code: str, line: int, start: int, conditional: bool) -> None:
        if ";" in code:
            *whole, code = code.split(";")
            for part in whole:
                self.add(part, line, start, conditional)
                self.finish()
                start += len(part) + 1
        if not self.pieces:
            start += len(code) - len(code := code.lstrip())
            if self.free and code[:1].isdigit() and (label := _FREE_LABEL.match(code)):
                self.label = int(label[1])
                self.label_piece = Piece(0, line, start, start + label.end(1))
                code, start = code[label.end() :], start + label.end()
            if not code:
                return
            self.conditional = conditional
        self.parts.append(code)
        self.pieces.append(Piece(self.length, line, start, start + len(code)))
        self.length += len(code)

    def add_whole(self, code: str, line: int, start: int, conditional: bool) -> None:
        """Ends the statement. Most have one line to themselves, and need no assembling."""
        if self.pieces or self.label_piece or ";" in code or not code[:1].isalpha():
            self.add(code, line, start, conditional)
            self.finish()
        else:
            pieces = [Piece(0, line, start, start + len(code))]
            self.statements.append(
                Statement(len(self.statements), code.rstrip(), pieces, 0, None, conditional)
            )

    def finish(self) -> None:
        if self.pieces:
            code, index = "".join(self.parts).rstrip(), len(self.statements)
            self.statements.append(
                Statement(index, code, self.pieces, self.label, self.label_piece, self.conditional)
            )
            self.parts, self.pieces, self.length = [], [], 0
        self.label, self.label_piece = 0, None


def scan_free(lines: list[str], flags: Flags) -> list[Statement]:
    builder, quote, continued = _Builder(free=True), "", False
    for index, line in enumerate(lines):
        code = line.lstrip(" \t\f")
        if not code or code[0] == "#":
            continue
        conditional = code[0] == "!"
        if conditional:
            if not code.startswith(("!$ ", "!$\t", "!$&")):
                continue
            # Whole `!$` statements are always read, so that edits suit builds with and
            # without OpenMP. Part of another statement can only follow the flags.
            if not flags.openmp and (not builder.conditional if continued else code[2] == "&"):
                continue
            code = code[2:].lstrip()
            if not code or code[0] == "!":
                continue
        elif continued and builder.conditional and not flags.openmp:
            builder.finish()  # the `!$` line was prose
            continued, quote = False, ""
        if continued and code[0] == "&":
            code = code[1:]
        elif continued and not quote:
            builder.parts.append(" ")
            builder.length += 1
        start = len(line) - len(code)
        code = code.rstrip().lower()
        if quote or "'" in code or '"' in code or "!" in code:
            masked, quote = mask(code, quote)
            code = masked[:-1] + code[-1:] if quote else masked.rstrip()
        if continued := code.endswith("&"):
            builder.add(code[:-1], index, start, conditional)
        else:
            builder.add_whole(code, index, start, conditional)
            quote = ""
    builder.finish()
    return builder.statements


def fixed_columns(line: str, width: int) -> tuple[int, int]:
    """Where the statement field of a fixed-form line starts and ends."""
    tab = line.find("\t", 0, 6)
    start = 6 if tab < 0 else tab + 1 + ("1" <= line[tab + 1 : tab + 2] <= "9")
    return start, start + width - 6


def scan_fixed(lines: list[str], flags: Flags) -> list[Statement]:
    builder, quote = _Builder(free=False), ""
    for index, line in enumerate(lines):
        conditional = bool(_FIXED_CONDITIONAL.match(line))
        if conditional:
            line = "  " + line[2:]
        elif line[:1] in "dD" and flags.debug_lines:
            line = " " + line[1:]
        start, end = fixed_columns(line, flags.fixed_width)
        margin, visible = line[:start], line[:end].lstrip(" \t\f")
        continues = len(margin) == start and margin[-1] not in " \t0"
        if not visible or line[0] in "cCdD*#":
            continue
        if visible[0] in "!#" and not (continues and not margin[:-1].strip()):
            continue
        if not continues:
            builder.finish()
            quote, label = "", margin[:-1].replace(" ", "").strip("\t\f")
            if label.isascii() and label.isdigit():
                builder.label, builder.label_piece = int(label), Piece(0, index, 0, start - 1)
            elif label:
                start = 0  # not fixed form at all: keep the text, so that parsing it fails
        elif conditional and not builder.conditional and not flags.openmp:
            continue
        code, quote = mask(line[start:end].lower(), quote, hollerith=True)
        builder.add(code.rstrip(), index, start, conditional)
    builder.finish()
    return builder.statements
