"""Makes a rewritten file refuse to compile if a macro that was expanded into it has changed.

`#if` compares only integers. So a last program unit holds each macro's text in a string, and
declares a kind that exists only if that is the text which the file was rewritten with.
"""

import re
from collections.abc import Iterable, Iterator

from fortap import cache
from fortap.errors import FortapError, Location
from fortap.rewrite.changes import Changes
from fortap.rewrite.edits import Edit
from fortap.rewrite.render import span_in
from fortap.source.file import SourceFile
from fortap.source.preprocess import NAME, final_macros, macro_definitions

_MARGIN = " " * 6


def _original(source: SourceFile, line: int) -> str:
    """With the lines that a macro's arguments run on to, which the preprocessor left blank."""
    listing = source.listing
    lines, number = listing.inclusions[line].lines, listing.numbers[line]
    text = lines[number - 1]
    for following in lines[number : number + 50] if text != listing.lines[line] else ():
        if text.count("(") <= text.count(")") or "&" in text:
            break
        text += following
    return text


def _replaced_lines(source: SourceFile, edits: Iterable[Edit]) -> Iterator[str]:
    """Those that give way to their expansion."""
    for edit in edits:
        if (line := edit.place.line) is not None:
            original = edit.place.inclusion.lines[edit.place.number - 1]
            if span_in(original, source.listing.lines[line], edit) is None:
                yield _original(source, line)


def _declarations(source: SourceFile, changes: Changes) -> Iterator[str]:
    """Generated code repeats some of them."""
    for scope in dict.fromkeys(changes.touched):
        for line in range(scope.unit.first.line, scope.first_executable.line):
            if (original := _original(source, line)) != source.listing.lines[line]:
                yield original


def _test(name: str, parameters: str, body: str, quote: str, fixed: bool) -> list[str]:
    more = "" if fixed else "&"
    tight = re.sub(r"""("[^"]*"|'[^']*')|\s""", r"\1", body)  # as flang may keep it
    macros = {"now": name, "was": "FORTAP_WAS", "tight": "FORTAP_TIGHT"}

    def strings(*pieces: str) -> Iterator[str]:
        for key, macro in macros.items():
            yield f"{_MARGIN}character(*), parameter :: fortap_{key} ={more}"
            texts = (piece.format(macro + parameters) for piece in pieces)
            yield from f"{more}\n".join(f"     &{text}" for text in texts).split("\n")

    return [
        f'#line 1 "the macro {name} has changed since fortap expanded it in this file"',
        f"#define FORTAP_WAS{parameters} {body}",
        f"#define FORTAP_TIGHT{parameters} {tight}",
        f"{_MARGIN}subroutine fortap_{cache.short_hash(name)}(fortap_k)",
        "#ifdef __GFORTRAN__",  # its preprocessor has no `#`, but expands lines inside a string
        *strings(f"{quote}:", ":{}:", f":{quote}"),
        "#else",
        *strings("FORTAP_TEXT(({}))"),
        "#endif",
        f"{_MARGIN}integer(merge(kind(0), -1, fortap_now == fortap_was .or.{more}",
        "     &fortap_now == fortap_tight)) fortap_k",
        f"{_MARGIN}end subroutine",
        *(f"#undef {macro}" for macro in macros.values()),
    ]


def expansions_guard(source: SourceFile, changes: Changes, edits: list[Edit]) -> list[str]:
    """Lines for the end of the file."""
    if not source.listing.preprocessed:
        return []
    known = {name for name, _ in macro_definitions(source.path, source.flags)}
    replaced, declared = (
        known.intersection(NAME.findall("\n".join(lines)))
        for lines in (_replaced_lines(source, edits), _declarations(source, changes))
    )
    if not replaced and not declared:
        return []
    macros = final_macros(source.path, source.compiler, source.flags)
    generated = [*changes.external, *(s for p in changes.in_modules.values() for s in p.in_module)]
    code = (
        "".join(s for s in generated if not re.match(r"\s*call fortap", s)).replace(" ", "").lower()
    )
    ordered: dict[str, None] = {}  # inner ones first, so that each test expands one macro

    def visit(name: str, outer: tuple[str, ...] = ()) -> None:
        if name in macros and name in known and name not in ordered and name not in outer:
            for inner in NAME.findall(macros[name][1]):
                visit(inner, (*outer, name))
            ordered[name] = None

    for name in sorted(replaced | declared):
        parameters, body = macros.get(name, ("", ""))
        is_plain = not parameters and known.isdisjoint(NAME.findall(body))
        if name in replaced or not is_plain or body.replace(" ", "").lower() in code:
            visit(name)
    width = source.flags.fixed_width if source.fixed else source.flags.free_width
    tests = []
    for name in ordered:
        parameters, body = macros[name]
        quote = next((mark for mark in "\"'" if mark not in body), "")
        if quote and max(len(body), len(name + parameters) + 30) + 8 <= width:
            tests += _test(name, parameters, body, quote, source.fixed)
        elif name in source.flags.macro_names():
            cause = f"the macro {name} must be expanded here, and its text is too long to check"
            raise FortapError(cause, "Define it in the source, not with -D.", Location(source.path))
        else:
            tests.append(f"#undef {name}")
    name = f"fortap_macros_{cache.digest([unit.name for unit in source.units], tests)[:15]}"
    return [
        "#if defined(__GFORTRAN__) || defined(__flang__)",
        "#ifdef __flang__",
        "#define FORTAP_QUOTED(x) #x",
        "#define FORTAP_TEXT(x) FORTAP_QUOTED(x)",
        "#endif",
        *(_MARGIN + line for line in (f"subroutine {name}()", "interface")),
        *tests,
        *(_MARGIN + line for line in ("end interface", "end subroutine")),
        "#endif",
    ] * bool(tests)
