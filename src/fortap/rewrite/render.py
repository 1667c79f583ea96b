"""Applies edits to the user's own text. Every other line comes out as it went in."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from fortap.rewrite.edits import Edit, Insert, RemoveLabel, Replace
from fortap.rewrite.folding import Form, fold, line_marker
from fortap.rewrite.shielding import shield
from fortap.source.file import SourceFile
from fortap.source.listing import Inclusion
from fortap.source.preprocess import macro_definitions
from fortap.source.statements import fixed_columns, mask


def render(
    source: SourceFile,
    edits: list[Edit],
    prologue: list[str],
    epilogue: list[str],
    markers: bool = True,
) -> bytes:
    """`prologue` is lines of text; `epilogue` is statements that follow the last unit."""
    width = source.flags.fixed_width if source.fixed else source.flags.free_width
    macros = {name for name, _ in macro_definitions(source.path, source.flags)}
    writer = _Writer(source, Form(source.fixed, width), frozenset(macros), markers)
    for edit in edits:
        writer.edits[edit.place.inclusion][edit.place.number].append(edit)
    writer.add(*prologue)
    writer.write_file(source.listing.root, _to_inline(source, list(writer.edits)))
    for statement in epilogue:
        writer.write_statement(statement, 0)
    return "".join(line + "\n" for line in writer.lines).encode("latin-1")


def _to_inline(source: SourceFile, edited: list[Inclusion]) -> dict[tuple[object, int], Inclusion]:
    """The includes with edits, and all that they include: their search path would change."""
    outermost = {inclusion.chain()[-2] for inclusion in edited if inclusion.parent}
    return {
        (link.parent, link.line_in_parent): link
        for inclusion in set(source.listing.inclusions)
        if not outermost.isdisjoint(inclusion.chain())
        for link in inclusion.chain()
    }


@dataclass
class _Writer:
    source: SourceFile
    form: Form
    macros: frozenset[str]
    markers: bool
    edits: dict[Inclusion, dict[int, list[Edit]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    lines: list[str] = field(default_factory=list)
    folded: dict[tuple[str, int], list[str]] = field(default_factory=dict)  # most come many times

    def __post_init__(self) -> None:
        self.ending = "\r" if "\r\n" in self.source.listing.root.text else ""

    def add(self, *lines: str) -> None:
        self.lines += (line + self.ending for line in lines)

    def mark(self, inclusion: Inclusion, number: int) -> None:
        if self.markers:
            self.add(line_marker(inclusion.location(number)))

    def write_file(self, inclusion: Inclusion, inline: dict[tuple[object, int], Inclusion]) -> None:
        in_step, skip_until = False, 0
        for number, raw in enumerate(inclusion.text.removesuffix("\n").split("\n"), 1):
            if number < skip_until:
                continue
            edits = sorted(self.edits[inclusion].get(number, []), key=lambda e: e.place.column)
            within = [e for e in edits if e.place.line is not None]
            for edit in edits:
                if isinstance(edit, Insert) and edit.place.line is None:
                    self.write_insert(edit)
                    in_step = False
            if (inclusion, number) in inline:
                self.write_file(inline[inclusion, number], inline)
                in_step = False
            elif within:
                skip_until = self.write_edited(inclusion, number, within)
                in_step = False
            else:
                if not in_step:
                    self.mark(inclusion, number)
                self.lines.append(self.shielded(raw) if inclusion.by_statement else raw)
                in_step = True

    def shielded(self, line: str) -> str:
        if not self.source.listing.preprocessed and not self.source.flags.preprocesses(
            self.source.path
        ):
            return line
        return shield(line, self.macros, self.form.fixed)

    def write_insert(self, insert: Insert) -> None:
        for statement in insert.statements:
            self.write_statement(statement, insert.indent)

    def write_statement(self, statement: str, indent: int) -> None:
        if (key := (statement, indent)) not in self.folded:
            lines = fold(shield(statement, self.macros), self.form, indent)
            self.folded[key] = [line + self.ending for line in lines]
        self.lines += self.folded[key]

    def write_edited(self, inclusion: Inclusion, number: int, edits: list[Edit]) -> int:
        """Returns the number of the next line to write."""
        index = edits[0].place.line
        assert index is not None
        seen, original = self.source.listing.lines[index], inclusion.lines[number - 1]
        spans = [span_in(original, seen, edit) for edit in edits]
        text, following, protect = original, number + 1, inclusion.by_statement
        if None in spans:  # a macro hides it, so its expansion takes the place of the line
            text, following, protect = seen, self._next_visible(index), True
            spans = [span_in(seen, seen, edit) for edit in edits]
        growth = max(len(seen.rstrip()) - len(text.rstrip()), 0)
        if self.form.fixed:
            text = text[: fixed_columns(text, self.form.width)[1]]

        def write(code: str) -> None:
            code = re.sub(r";\s*$", "", code).rstrip()
            if code.strip(" \t;") and code != _margin(text, 0, self.form).rstrip():
                self.mark(inclusion, number)
                self.add(*(self.shielded(part) if protect else part for part in code.split("\n")))

        current, done = "", 0
        for edit, span in zip(edits, spans, strict=True):
            assert span
            current += text[done : span[0]]
            done = span[1]
            if isinstance(edit, RemoveLabel):
                current += re.sub(r"\d", " ", text[span[0] : done])
                continue
            if isinstance(edit, Replace) and edit.text:
                current = self._extended(current, shield(edit.text, self.macros), growth, text)
                if not mask(text[done:])[0].strip():
                    continue  # at most a comment follows
            write(current)
            if isinstance(edit, Insert):
                self.write_insert(edit)
            done += len(text[done:]) - len(text[done:].lstrip(" \t;"))
            current = _margin(text, done, self.form)
        write(current + text[done:])
        return following

    def _extended(self, code: str, addition: str, growth: int, line: str) -> str:
        start, end = (
            fixed_columns(line, self.form.width) if self.form.fixed else (0, self.form.width)
        )
        if len(code) + growth + len(addition) <= end:
            return code + addition
        margin = _margin(line, start, self.form)
        if code.rstrip().endswith(";"):
            return f"{code.rstrip('; ')}\n{margin}{addition}"
        if self.form.fixed:
            return f"{code.rstrip()}\n{margin[:5]}&{addition}"
        if not code.strip(" \t&!$"):
            return f"{code.strip()} {addition}"
        return f"{code.rstrip()}&\n{margin}  & {addition}"

    def _next_visible(self, index: int) -> int:
        """A macro call can take up further lines, which the preprocessor left blank."""
        listing = self.source.listing
        inclusion, number = listing.inclusions[index], listing.numbers[index] + 1
        visible = next(
            (
                listing.numbers[at]
                for at in range(index + 1, len(listing.lines))
                if listing.inclusions[at] is inclusion and listing.lines[at].strip()
            ),
            len(inclusion.lines) + 1,
        )
        directive = re.compile(r"\s*(#|include\s*['\"])", re.I)
        while number < visible and not directive.match(inclusion.lines[number - 1]):
            number += 1
        return number


def _margin(line: str, column: int, form: Form) -> str:
    """What precedes the rest of a line, from `column` on, once it stands alone."""
    if form.fixed:
        column = max(column + 6 - fixed_columns(line, form.width)[0], 6)
    conditional = re.match(r"[!cC*]\$" if form.fixed else r"\s*!\$", line)
    return ("!$ " if conditional else "").ljust(column)


def span_in(original: str, seen: str, edit: Edit) -> tuple[int, int] | None:
    """The columns of an edit in the line as the user wrote it, if macros leave them visible."""
    start = edit.place.column
    end = start if isinstance(edit, Insert) else len(seen) if edit.end is None else edit.end
    if original == seen:
        return start, end
    original, seen = original.rstrip(), seen.rstrip()
    end = min(end, len(seen))
    if original.startswith(seen[:end]):
        shift = 0
    elif original.endswith(seen[start:]):
        shift = len(original) - len(seen)
    else:
        return None
    # Equal text proves nothing if it is only a part of a macro's name or call.
    around = (
        original[max(at + shift - 1, 0) : at + shift + 1] for at in (start, end) if at + shift
    )
    if any(re.fullmatch(r"\w\w", pair) for pair in around):
        return None
    if isinstance(edit, Insert):
        visible = original[: start + shift].rstrip().endswith(";")
    else:
        rest = mask(original[end + shift :])[0].strip()
        visible = isinstance(edit, RemoveLabel) or not rest or rest[0] == ";"
    return (start + shift, end + shift) if visible else None
