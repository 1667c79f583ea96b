"""Whether anything in a program assigns a variable, and whether its old value then survives."""

import functools
import re
from collections.abc import Iterator
from typing import Literal

from fortap.model.program import Program
from fortap.model.references import Designator
from fortap.model.scope import Scope
from fortap.model.types import Types
from fortap.model.usage import Analysis
from fortap.source.spelling import NAME, flatten, is_assignment, squeeze
from fortap.source.text import reachable_texts

Assignment = Literal["never", "replaced", "updated"]


def _is_variable(found: Designator, owner: str, name: str) -> bool:
    if not found.symbol or not found.scope or found.symbol.name != name:
        return False
    is_shared = owner.startswith("/") and found.scope.declarations.is_in_common(name)
    return is_shared or found.scope.name == owner


def _in_statements(scope: Scope, path: list[str], is_array: bool) -> set[Assignment]:
    """Of a scope that may assign it. A READ, or a callee that cannot be seen, replaces a scalar."""
    found: set[Assignment] = set()
    mention = re.compile(rf"(?<![\w%]){path[0]}(?![\w$])")
    may_be_read = is_masked = False
    for statement in scope.unit.statements:
        if statement.index < scope.first_executable.index:
            continue
        flat = flatten(code := squeeze(statement.code))
        start = condition.end() if (condition := re.match(r"(?:if|where)\(_*\)", flat)) else 0
        is_masked |= bool(re.match(rf"(?:{NAME}:)?where\(", flat)) and is_array
        mentions = len(mention.findall(code))
        if is_assignment(flat[start:]) and mention.match(flat[start:]):
            target = flat[start:].partition("=")[0]
            steps, mentions = re.findall(NAME, target.replace("(_", "(")), mentions - 1
            if steps == path[: len(steps)]:
                is_part = re.search(r"\((?![:,]+\))", code[start : start + len(target)])
                keeps = is_part or is_masked or mentions or may_be_read
                found.add("updated" if keeps else "replaced")
        may_be_read |= bool(mentions)
    return found or ({"updated"} if is_array else {"replaced"}) if len(path) == 1 else found


def _files_mentioning(program: Program, name: str) -> Iterator[str]:
    for summary in program.index:
        texts = reachable_texts(summary.path, program.flags.include_dirs)
        if not summary.problem and any(name in (text or "").lower() for _, text in texts):
            yield summary.path


@functools.cache  # each call of a capture asks again
def how_assigned(program: Program, stored_name: str, is_array: bool) -> Assignment:
    """`stored_name` is as in a capture: `module::variable%component`."""
    owner, _, designator = stored_name.rpartition("::")
    path = re.sub(r"\([^)]*\)", "", designator).split("%")
    analysis, found = Analysis(Types(program)), set[Assignment]()
    for scope in (
        s for file in _files_mentioning(program, path[0]) for s in program.scopes_in(file)
    ):
        facts = analysis.facts(scope)

        def leads_there(designator: Designator) -> bool:
            steps = [step.name for step in designator.steps]
            return _is_variable(designator, owner, path[0]) and steps == path[1 : len(steps) + 1]

        if any(use == "whole" and leads_there(each) for each, use in facts.uses):
            found |= _in_statements(scope, path, is_array)
        for dummy, actual in facts.associated:
            if leads_there(actual) and dummy.has("intent(out)"):
                found.add("updated" if is_array else "replaced")
            elif leads_there(actual) and not dummy.has("intent(in)", "value"):
                found.add("updated")
    return "updated" if "updated" in found else "replaced" if found else "never"
