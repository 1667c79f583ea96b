"""The plan as plain dictionaries, for people and for JSON."""

from typing import Any

from fortap.capture.plan import Field, LeftOut, Region, Savepoint, Test, leaves
from fortap.settings import Settings


def _field(field: Field, tests: tuple[Test, ...]) -> dict[str, Any]:
    shape = (
        "(..)" if field.rank is None else f"({','.join(':' * field.rank)})" if field.rank else ""
    )
    remarks = [f"if {test.inquiry}({test.reference})" for test in tests]
    remarks += [f"last extent {field.extent}"] if field.extent else []
    return {
        "name": field.name,
        "type": field.type,
        "rank": field.rank,
        "guards": [f"{test.inquiry}({test.reference})" for test in tests],
        "extent": field.extent or None,
        "summary": ", ".join([f"{field.type} {shape}".strip(), *remarks]),
    }


def _savepoint(savepoint: Savepoint) -> dict[str, Any]:
    found = list(leaves(savepoint.contents))
    return {
        "name": savepoint.name,
        "fields": [_field(f, tests) for f, tests in found if isinstance(f, Field) and not f.hidden],
        "left_out": {leaf.name: leaf.reason for leaf, _ in found if isinstance(leaf, LeftOut)},
    }


def describe(region: Region, settings: Settings) -> dict[str, Any]:
    calls = settings.calls or ("the first that meets the condition" if region.when else "the first")
    return {
        "name": region.name,
        "file": region.where.path,
        "line": region.where.line,
        "calls": calls + (f", for each {region.grid.code}" if region.grid else ""),
        "when": region.when and region.when.code,
        "rank": region.rank and region.rank.code,
        "meta": {key: value.code for key, value in region.meta},
        "notes": region.notes,
        "savepoints": [_savepoint(region.start), _savepoint(region.end)],
    }
