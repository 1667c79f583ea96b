"""The external names of generated procedures, by which the launcher knows what an object holds."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fortap.cache import short_hash
from fortap.capture.plan import Owner

MAIN_MARK = "fortap-main-hook"


def plan_symbol(routine: str) -> str:
    return f"fortap_plan_{short_hash(routine)}"


def entry_symbol(routine: str) -> str:
    return f"fortap_entry_{short_hash(routine)}"


def owner_symbol(kind: str, scope: str) -> str:
    return f"fortap_{kind}_{short_hash(scope)}"


def is_procedure(symbol: str) -> bool:
    """One that the runtime calls, not one that is there only for its name."""
    return bool(re.fullmatch(r"fortap_(plan|entry|state)_[0-9a-f]{15}", symbol))


def defined_by(lines: Iterable[str]) -> list[str]:
    found = (re.match(r"(?:recursive )?subroutine (fortap_\w+)\(\) bind", line) for line in lines)
    return [match[1] for match in found if match]


class Stamp(NamedTuple):
    """Says that a routine was instrumented, and for which settings."""

    plan_id: str
    routine: str  # the hash of its full name
    short_name: str  # likewise


def stamp_symbol(plan_id: str, routine: str) -> str:
    return f"fortap_stamp_{plan_id}_{short_hash(routine)}_{short_hash(routine.rpartition('::')[2])}"


def stencil_name(name: str) -> str:
    """What a stamp calls a stencil, apart from any routine."""
    return f"stencil {name.lower()}"


def stamp_in(symbol: str) -> Stamp | None:
    found = re.fullmatch(r"fortap_stamp_(\w+)_(\w{15})_(\w{15})", symbol)
    return Stamp(*found.groups()) if found else None


class Need(NamedTuple):
    """Says that a routine's plan counts on code in another scope."""

    symbol: str
    unit: str  # the hash of the module or external routine that holds the scope
    is_certain: bool


def unit_hash(unit: str) -> str:
    return short_hash(unit.partition(":")[0])[:12]


def needs_symbol(routine: str, owner: Owner) -> str:
    verb, scope = "needs" if owner.is_certain else "wants", short_hash(owner.name)
    return f"fortap_{verb}_{short_hash(routine)[:12]}_{owner.kind}_{scope}_{unit_hash(owner.unit)}"


def need_in(symbol: str) -> Need | None:
    found = re.fullmatch(r"fortap_(needs|wants)_\w{12}_(\w+)_(\w{12})", symbol)
    return Need(f"fortap_{found[2]}", found[3], found[1] == "needs") if found else None
