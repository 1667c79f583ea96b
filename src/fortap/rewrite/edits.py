"""Edits to the lines that the compiler sees, and the places where they can go."""

import itertools
import re
from typing import NamedTuple

from fortap.source.directives import directives
from fortap.source.file import SourceFile
from fortap.source.listing import Inclusion
from fortap.source.statements import Statement, fixed_columns


class Place(NamedTuple):
    inclusion: Inclusion
    number: int  # of the line in that file
    column: int = 0
    line: int | None = None  # in the listing, if the column matters


class Insert(NamedTuple):
    place: Place
    statements: list[str]
    indent: int


class Replace(NamedTuple):
    """Replaces the end of a statement, or the part of it that is on one line."""

    place: Place
    end: int | None  # None: with the rest of the line
    text: str


class RemoveLabel(NamedTuple):
    place: Place
    end: int


Edit = Insert | Replace | RemoveLabel


def _place(source: SourceFile, line: int, column: int) -> Place:
    return Place(source.listing.inclusions[line], source.listing.numbers[line], column, line)


def _start_of_line(source: SourceFile, line: int, must_follow: int) -> Place:
    """Prefers the line that includes a file to the top of that file, which needs inlining."""
    inclusion, number = _place(source, line, 0)[:2]
    around = source.listing.inclusions[must_follow].chain()
    while inclusion.parent and inclusion not in around:
        inclusion, number = inclusion.parent, inclusion.line_in_parent
    return Place(inclusion, number)


def _top(source: SourceFile) -> Place:
    """Below the line markers, which must open a file that is preprocessed already."""
    root = source.listing.root
    markers = itertools.takewhile(re.compile(r'# \d+ "[^"]*"\s*$').match, root.lines)
    return Place(root, len(list(markers)) + 1)


def before(source: SourceFile, statement: Statement, *, with_directives: bool = False) -> Place:
    """Just before a statement, or also before the executable directives that precede it."""
    if statement.index == 0:  # a main program with no PROGRAM statement
        return _top(source)
    previous = source.statements[statement.index - 1].pieces[-1].line
    if previous == statement.line:
        return _place(source, previous, (statement.label_piece or statement.pieces[0]).start)
    line, must_follow = statement.line, previous
    for directive in directives(source, previous + 1, statement.line):
        if directive.is_declarative or not with_directives:
            line, must_follow = statement.line, directive.line
        else:
            line = min(line, directive.line)
    return _start_of_line(source, line, must_follow)


def after(source: SourceFile, statement: Statement) -> Place:
    return before(source, source.statements[statement.index + 1], with_directives=True)


def after_header(source: SourceFile, header: Statement) -> Place:
    """For a USE, which must come before any directive that declares something."""
    end, following = header.pieces[-1].line, source.statements[header.index + 1]
    between = directives(source, end + 1, following.line)
    return _start_of_line(source, between[0].line, end) if between else after(source, header)


def replace_end(source: SourceFile, statement: Statement, offset: int, text: str) -> list[Edit]:
    """Replaces the statement's code from `offset` on."""
    first = max(at for at, piece in enumerate(statement.pieces) if piece.offset <= offset)
    edits: list[Edit] = []
    for piece in statement.pieces[first:]:
        start = 0 if edits else piece.start + offset - piece.offset
        end = None
        if piece is statement.pieces[-1]:
            end = max(piece.start + len(statement.code) - piece.offset, piece.start)
        edits.append(Replace(_place(source, piece.line, start), end, "" if edits else text))
    return edits


def remove_label(source: SourceFile, statement: Statement) -> list[Edit]:
    piece = statement.label_piece
    return [RemoveLabel(_place(source, piece.line, piece.start), piece.end)] if piece else []


def indent_of(source: SourceFile, statement: Statement) -> int:
    line = source.listing.lines[statement.pieces[0].line]
    margin = fixed_columns(line, source.flags.fixed_width)[0] if source.fixed else 0
    return len(line[margin:]) - len(line[margin:].lstrip())
