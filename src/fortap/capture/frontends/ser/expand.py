"""Replaces the `!$ser` directives of a text. Every other line stays as it is."""

import re
from collections.abc import Callable, Iterator

from fortap.capture.frontends.ser.calls import Calls, Options
from fortap.capture.frontends.ser.directives import Directive, find_directives
from fortap.capture.frontends.ser.scopes import Outline
from fortap.errors import Location
from fortap.rewrite.folding import Form, fold, line_marker
from fortap.source.flags import Flags
from fortap.source.statements import Statement, mask, scan_fixed, scan_free
from fortap.source.verbatim import mentions_ser, uncovered

# pp_ser.py imports these wherever it imports anything, and code names them in OpenMP clauses.
_ALWAYS = (
    "ppser_savepoint ppser_serializer ppser_serializer_ref ppser_intlength ppser_reallength "
    "ppser_realtype ppser_zrperturb ppser_get_mode"
)
_INTENT = re.compile(r",[ \t]*intent[ \t]*\([ \t]*in[ \t]*\)|^intent.*")
_IFDEF = "#ifdef SERIALIZE"


def expand(text: str, path: str, options: Options) -> str:
    if not mentions_ser(text):
        return text
    lines, locate = text.removesuffix("\n").split("\n"), _locator(text, path)
    directives = list(find_directives(lines, options.fixed, locate))
    if not directives:
        return text
    flags = Flags(fixed_width=options.width)
    seen = uncovered([line.removesuffix("\r") for line in lines], options.fixed)
    outline = Outline((scan_fixed if options.fixed else scan_free)(seen, flags), seen)
    calls = Calls(outline, options)
    new = {directive.first: _lines_of(directive, calls) for directive in directives}
    gone = {
        number for directive in directives for number in range(directive.first, directive.last + 1)
    }
    new |= {
        number: [line]
        for number, line in _without_intent(lines, calls.intents).items()
        if number not in gone
    }
    uses = [line for use in _uses(calls, text) for line in _folded(use, 2, options)]
    before: dict[int, list[str]] = {}
    for unit in outline.scopes if uses else ():
        if unit.host or (unit.kind == "main" and not unit.is_closed):  # or an include's fragment
            continue
        if rest := outline.rest_of_header_line(unit):
            whole = new.get(rest.line, [lines[rest.line].removesuffix("\r")])[-1]
            head = whole[: rest.start].rstrip("; \t")
            new[rest.line] = [head, *uses, " " * rest.start + whole[rest.start :]]
        else:
            before[outline.line_for_uses(unit)] = uses
    ending = "\r" if lines[0].endswith("\r") else ""
    return "".join(
        line + ("\n" if is_old else f"{ending}\n")
        for line, is_old in _merged(lines, new, gone, before, locate, options)
    )


def _locator(text: str, path: str) -> Callable[[int], Location]:
    if not re.search(r"\n#(?:line)? *\d", "\n" + text):
        return lambda number: Location(path, number)
    from fortap.source.listing import Inclusion  # slow to load, and seldom needed

    inclusion = Inclusion(path)
    inclusion.text = text
    return inclusion.location


def _merged(
    lines: list[str],
    new: dict[int, list[str]],
    gone: set[int],
    before: dict[int, list[str]],
    locate: Callable[[int], Location],
    options: Options,
) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is the user's."""
    in_step = False
    for number, line in enumerate(lines):
        added = before.get(number, [])
        if options.guarded and added:
            added = [_IFDEF, *added, "#endif"]
        if number in new or number in gone:
            marker = [line_marker(locate(number + 1))] if options.markers and number in new else []
            body = [*marker, *new.get(number, [])]
            if options.guarded and number not in gone:
                body = [_IFDEF, *body, "#else", *marker, line.removesuffix("\r"), "#endif"]
            elif options.guarded:
                body = (
                    [_IFDEF] * (number - 1 not in gone)
                    + body
                    + ["#endif"] * (number + 1 not in gone)
                )
            yield from ((each, False) for each in (*added, *body))
            in_step = False
            continue
        yield from ((each, False) for each in added)
        if options.markers and (added or not in_step):
            yield line_marker(locate(number + 1)), False
        yield line, True
        in_step = not re.match(
            r"#\s*(?:el|endif)", line
        )  # markers in a skipped branch count for nothing


def _folded(statement: str, indent: int, options: Options) -> list[str]:
    prefix, code = options.acc_prefix, statement.strip()
    if not code.startswith(f"{prefix} update"):
        return fold(statement, Form(options.fixed, options.width), indent)
    parts = re.findall(r".{1,60}(?:$|(?<=[ ,(%]))|.+", code.removeprefix(prefix).strip())
    if options.fixed:
        return [f"{prefix}{'&' if number else ' '}{part}" for number, part in enumerate(parts)]
    return [
        f"{prefix} {part}{' &' * (number < len(parts))}" for number, part in enumerate(parts, 1)
    ]


def _lines_of(directive: Directive, calls: Calls) -> list[str]:
    options, line = calls.options, directive.lines[directive.first]
    indent, text = len(line) - len(line.lstrip()), directive.text.strip()
    if not directive.keyword:
        return []
    if directive.keyword != "verbatim":
        lines, marker = list[str](), line_marker(directive.locate(directive.first + 1))
        for statement in calls.statements(directive):
            # Any statement with the user's text in it may be the one that the compiler objects to.
            is_own = statement.lstrip().startswith(("case", "end", "select"))
            lines += [marker] * (options.markers and bool(lines) and not is_own)
            lines += _folded(statement, indent, options)
        return lines
    code = text[: len(mask(text)[0])].rstrip()
    if not code or code.startswith("#"):
        return [text]
    if not options.fixed and (
        indent + len(text) <= options.width or code.endswith("&") or code.startswith("&")
    ):
        return [" " * min(indent, max(options.width - len(text), 0)) + text]
    return _folded(code, indent, options)


def _uses(calls: Calls, text: str) -> list[str]:
    if not calls.procedures:
        return []
    own = [name for name in calls.procedures if name.startswith("ppser_")]
    levels = [
        name
        for name in ("fs_write_kbuff", "finalize_kbuff")
        if name in calls.procedures or name in text.lower()
    ]
    others = [
        name for name in calls.procedures if name not in (*own, *levels, "fs_RegisterAllTracers")
    ]
    imports = {
        "m_serialize": others,
        "utils_ppser": [*own, *_ALWAYS.split()],
        "utils_ppser_kbuff": levels,
    }
    uses = [f"use {module}, only: {', '.join(names)}" for module, names in imports.items() if names]
    return uses + [f"use {module}" for module in calls.options.modules]


def _without_intent(lines: list[str], statements: dict[Statement, None]) -> dict[int, str]:
    changed: dict[int, str] = {}
    for statement in statements:
        found = _INTENT.search(statement.code)
        for offset, number, start, end in statement.pieces if found else ():
            assert found
            low, high = (
                max(found.start() - offset, 0) + start,
                min(found.end() - offset + start, end),
            )
            if low < high:
                line = changed.get(number, lines[number].removesuffix("\r"))
                line = line[:low] + " " * (high - low) + line[high:]
                changed[number] = line if mask(line)[0].strip(" \t&") else ""
    return changed
