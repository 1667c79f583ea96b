"""Checks at the link that each captured routine's plan still suits its callees.

A build does not compile a routine again when a callee changes, but what the routine captures
depends on all of them.
"""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache as memoised

from fortap import cache
from fortap.build.command import Command, read_command
from fortap.build.receipts import Plan, Receipt
from fortap.build.roster import defines_any, remember_built
from fortap.errors import FortapError
from fortap.model.program import Program
from fortap.source.flags import arguments


def plan_of(digest: str, program: Program) -> tuple[object, ...]:
    """For a receipt, once the program has been read for the plan."""
    paths = sorted(map(os.path.abspath, program.paths_read))
    rests_on = tuple((path, cache.signature(path)) for path in paths)
    doubts = tuple(tuple(map(os.path.realpath, rivals)) for rivals in program.doubts.values())
    return tuple(Plan(digest, rests_on, frozenset(program.missed), doubts))


def _settle(doubts: Sequence[Sequence[str]], linked: set[str]) -> bool:
    """The link shows which files the build uses. Returns whether it settles any of these."""
    settled = [rivals for rivals in doubts if len(linked.intersection(rivals)) == 1]
    for path in (path for rivals in settled for path in rivals):
        remember_built([path], path in linked)
    return bool(settled)


def _suspects(receipts: Sequence[Receipt]) -> list[Receipt]:
    """Those whose plan rests on a guess, or on something that has changed."""
    signature = memoised(cache.signature)
    edited_at = {
        receipt.source: max((signature(path) or (0,))[0] for path, _ in receipt.read)
        for receipt in receipts
    }

    linked = set(map(os.path.realpath, edited_at))

    def is_suspect(receipt: Receipt) -> bool:
        plan = Plan(*receipt.plan)
        rests_on, missed = dict(plan.rests_on), plan.missed
        if _settle(plan.doubts, linked):
            return True
        newer = (path for path, time in edited_at.items() if time > receipt.made_at)
        return any(signature(path) != known for path, known in rests_on.items()) or any(
            path in rests_on or (os.path.isfile(path) and defines_any(path, missed))
            for path in newer
        )

    planned = (receipt for receipt in receipts if receipt.plan and receipt.made_at)
    return [r for r in planned if os.path.isfile(r.source) and is_suspect(r)]


def check_plans(
    receipts: Sequence[Receipt], plan_again: Callable[[Command], Mapping[str, str]]
) -> None:
    """`plan_again` gives the digest of the plans in each source of a command."""
    groups: dict[tuple[object, ...], list[Receipt]] = {}
    for receipt in _suspects(receipts):
        options = (a for a in arguments(receipt.options) if not re.match("-o$|-M[FTQ]$", a.option))
        key = receipt.folder, receipt.compiler, receipt.earlier, *(a.words for a in options)
        groups.setdefault(key, []).append(receipt)
    stale = []
    for group in groups.values():
        first, paths = group[0], [receipt.source for receipt in group]
        with contextlib.chdir(first.folder if os.path.isdir(first.folder) else "."):
            digests = plan_again(read_command([*first.compiler, *first.options, *paths]))
        stale += [r.source for r in group if digests.get(r.source) != Plan(*r.plan).digest]
    if stale:
        files = "".join(f"\n    {os.path.relpath(path)}" for path in stale)
        raise FortapError(
            "stale object: what its routines must capture has changed since it was compiled",
            f"Run `make clean`, or touch these files, and build again:{files}",
        )
