"""Stores and savepoints as text, and as HTML for notebooks."""

from html import escape

from fortap.errors import counted
from fortap.store.capture import Store
from fortap.store.index import DamagedStoreError
from fortap.store.savepoint import Savepoint
from fortap.tables import table

_SAVEPOINTS, _FIELDS = 20, 200  # shown at most, where the user did not ask for a listing


def headline(store: Store) -> str:
    ranks = f" of {counted(len(store.ranks), 'rank')}" if len(store.ranks) > 1 else ""
    runs = f" (the newest of {len(store.runs)} runs)" if len(store.runs) > 1 else ""
    return f"{store.path}: {counted(len(store.savepoints), 'savepoint')}{ranks}{runs}"


def _rows(savepoint: Savepoint) -> list[tuple[str, str]]:
    try:
        contents = savepoint.readable
    except DamagedStoreError:
        return [("damaged", "")]
    records, structures = contents.records.values(), contents.structures.values()
    rows = [(r.name, f"{r.type_name:<11} {r.bounds_text}") for r in records]
    rows += [(s.name, f"the same as {s.same}") for s in structures if s.same]
    rows += [(s.name, f"goes on as {s.alias}") for s in structures if s.alias]
    rows += [(name, "damaged") for name in contents.rejected]
    return rows + [(name, f"no data: {why}") for name, why in savepoint.missing.items()]


def savepoint_lines(savepoint: Savepoint) -> list[str]:
    return [str(savepoint), *table(_rows(savepoint))]


def _rest(count: int, shown: int) -> list[str]:
    return [f"and {count - shown:,} more"] if count > shown else []


def store_lines(store: Store) -> list[str]:
    rows = [
        (str(point), "damaged" if point.problems else counted(len(point), "field"))
        for point in store.savepoints[:_SAVEPOINTS]
    ]
    notes = [
        *_rest(len(store.savepoints), _SAVEPOINTS),
        *(f"incomplete: {p}" for p in store.problems),
    ]
    return [headline(store), *table(rows), *(f"  {note}" for note in notes)]


def _fields_html(savepoint: Savepoint) -> str:
    rows = _rows(savepoint)
    shown = [*rows[:_FIELDS], *((rest, "") for rest in _rest(len(rows), _FIELDS))]
    cell = '<td style="text-align:left;white-space:pre;font-family:monospace">{}</td>'
    cells = ("".join(cell.format(escape(text)) for text in row) for row in shown)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def savepoint_html(savepoint: Savepoint) -> str:
    return f"<div><b>{escape(str(savepoint))}</b>{_fields_html(savepoint)}</div>"


def store_html(store: Store) -> str:
    points = (
        f"<details><summary>{escape(str(point))}</summary>{_fields_html(point)}</details>"
        for point in store.savepoints[:_SAVEPOINTS]
    )
    notes = [
        *_rest(len(store.savepoints), _SAVEPOINTS),
        *(f"incomplete: {p}" for p in store.problems),
    ]
    parts = [f"<b>{escape(headline(store))}</b>", *points, *(f"<p>{escape(n)}</p>" for n in notes)]
    return f"<div>{''.join(parts)}</div>"
