"""Puts the second savepoint off until a routine's locals have been finalised.

The routine gets one more local, whose own final procedure writes the savepoint. gfortran and flang
finalise locals against the order of their names, except that gfortran first takes those that no
internal procedure uses, and ends with those of the last one.
"""

from typing import NamedTuple

from fortap.capture.backends.native.writer import Writer
from fortap.capture.plan import Region
from fortap.model.routine import Routine
from fortap.rewrite.speller import indented

_EARLY_NAME = "a0_"


class LastLocal(NamedTuple):
    declarations: list[str]
    contained: list[str]
    commit: list[str]


def _is_early_enough(region: Region) -> bool:
    return all(name > f"{_EARLY_NAME}g" for name in region.finalized)


def why_no_last_local(routine: Routine, region: Region) -> str:
    """Empty also if the routine needs none."""
    if not region.finalized:
        return ""
    scope, family = routine.scope, routine.source.compiler.family
    start = f"what the final procedure of {min(region.finalized)} does cannot be captured"
    is_internal = scope.unit.parent and not scope.unit.parent.is_module
    if family not in ("gnu", "flang"):
        return f"{start} with this compiler; replay the caller instead"
    if "save" in scope.declarations.defaults or scope.source.flags.saves_locals:
        return f"{start} where all locals are saved; replay the caller instead"
    if family == "gnu" and is_internal and not _is_early_enough(region):
        return f"{start} under that name; give it a longer one"
    return ""


def last_local(writer: Writer, routine: Routine, region: Region) -> LastLocal | None:
    if not region.finalized or why_no_last_local(routine, region):
        return None
    is_flang, is_early = routine.source.compiler.family == "flang", _is_early_enough(region)
    name = f"{'_' if is_flang and not is_early else _EARLY_NAME}{writer.prefix}last"
    declarations = [f"type({writer.name('ending')}) :: {name}"]
    commit = [writer.call("commit_later", name)]
    if is_flang or (is_early and not routine.scope.unit.contains):
        return LastLocal(declarations, [], commit)
    user = f"{writer.prefix}use_last"
    body = indented([writer.call("mention", name)])
    contained = [f"pure subroutine {user}()", *body, "end subroutine"]
    return LastLocal(declarations, contained, [*commit, f"call {user}()"])
