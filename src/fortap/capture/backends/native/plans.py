"""The procedure that tells the runtime a routine's plan, and the hook in the main program."""

import textwrap
from collections.abc import Iterable

from fortap.capture.backends.native.writer import Writer
from fortap.capture.plan import Region, Root
from fortap.capture.symbols import owner_symbol, plan_symbol
from fortap.model.usage import EVERYTHING, EXCLUDED, Selection
from fortap.rewrite.folding import literal
from fortap.rewrite.speller import indented

_PIECE = 600  # characters in one statement, far below any limit on continuation lines


def _commands(region: Region) -> list[str]:
    """As fortap/runtime/plan.c reads them."""
    numbers = {EVERYTHING: 0, EXCLUDED: 1}
    pending: list[Selection] = []
    commands: list[str] = []

    def number(selection: Selection) -> int:
        if selection not in numbers:
            numbers[selection] = len(numbers)
            pending.append(selection)
        return numbers[selection]

    def node(own: int, words: list[str]) -> int:
        lines = textwrap.wrap(" ".join(words), _PIECE, break_long_words=False)
        commands.extend(f"node {own} {line}" for line in lines)
        return own

    def of_roots(roots: Iterable[Root], *more: str) -> int:
        words = [f"{root.name}={number(root.selection)}={root.stored}" for root in roots]
        return node(number(Selection()), [*words, *more])

    special = [r for r in region.in_sight if r.selection is not EVERYTHING or r.stored != r.name]
    if special:
        commands.append(f"sight {of_roots(special, '*=0')}")
    for owner in region.owners:
        verb = "saved" if owner.kind == "saved" else "scope"
        commands.append(f"{verb} {owner_symbol(owner.kind, owner.name)} {of_roots(owner.roots)}")
    for selection in pending:
        words = [f"{name}={number(inner)}" for name, inner in selection.members.items()]
        node(
            numbers[selection],
            words + ([f"*={number(selection.others)}"] if selection.others else []),
        )
    return commands


def links(writer: Writer, symbols: list[str]) -> tuple[list[str], list[str]]:
    """Declarations and statements that make the runtime, and so the linker, find procedures."""
    aliases = {symbol: f"{writer.prefix}linked_{n}" for n, symbol in enumerate(symbols)}
    bodies = [
        line
        for s, alias in aliases.items()
        for line in (f"subroutine {alias}() bind(c, name={literal(s)})", "end subroutine")
    ]
    declarations = ["interface", *indented(bodies), "end interface"] if symbols else []
    return declarations, [writer.call("link", literal(s), alias) for s, alias in aliases.items()]


def plan_procedure(
    writer: Writer, region: Region, text: str, declarations: list[str], body: list[str]
) -> list[str]:
    """The declarations and the body so far are those of the backend and of the links."""
    pieces = [f"site {text[at : at + _PIECE]}" for at in range(0, len(text), _PIECE)]
    body += [writer.call("plan", literal(command)) for command in [*pieces, *_commands(region)]]
    return writer.procedure(plan_symbol(region.name), declarations, body, external=True)


def marker(symbol: str) -> list[str]:
    """An empty procedure, whose name is all that matters."""
    return [f"subroutine {symbol}() bind(c)", "end subroutine"]
