"""`diff --html`: one page that needs no other file."""

import base64
import math
from collections.abc import Iterator
from html import escape

from fortap.compare.report import Difference, Report
from fortap.pages import write_page
from fortap.pictures.figures import can_draw, comparison, errors_across, plane_through
from fortap.store.capture import Store
from fortap.store.sections import section

_LINES, _MAPS, _ROWS = 10, 12, 500
_STYLE = """
img { width: 100% } .equal { color: #176b2c } .different { color: #b3261e }
td, p, h3 { overflow-wrap: anywhere } td:first-child { white-space: nowrap }
"""


def _image(png: bytes, about: str) -> str:
    return (
        f'<img alt="{escape(about)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )


def _size(found: Difference) -> float:
    return math.inf if found.error is None else float(found.error)


def _chart(
    store: Store, differences: list[Difference], numbers: dict[object, int]
) -> Iterator[str]:
    series: dict[str, list[tuple[int, float]]] = {}
    for found in differences:
        series.setdefault(found.field or "", []).append(
            (numbers[found.savepoint.identity], _size(found))
        )
    first = dict(list(series.items())[:_LINES])
    yield "<h2>Error across savepoints</h2>"
    yield _image(
        errors_across(first, len(store.savepoints)), "each field's worst error at each savepoint"
    )
    rest = f" These are the first {_LINES} of {len(series)} fields to differ." * (
        len(series) > _LINES
    )
    yield f"<p>A cross marks a difference with no size, such as NaN against a number.{rest}</p>"


def _maps(differences: list[Difference]) -> Iterator[str]:
    """Each field where it first differs, as later errors follow from that."""
    firsts: dict[str, Difference] = {}
    for found in differences:
        if found.field and found.index and can_draw(found.savepoint.record(found.field)):
            firsts.setdefault(found.field, found)
    if firsts:
        yield "<h2>Where each field first differs</h2><p>NaN and infinity are magenta.</p>"
    for name, found in list(firsts.items())[:_MAPS]:
        assert found.partner
        a, b = found.savepoint.record(name), found.partner.record(name)
        if a.shape == b.shape and can_draw(b):
            plane = plane_through(a, found.index)
            yield f"<h3>{escape(plane.title)} at {escape(str(found.savepoint))}</h3>"
            yield f"<p>{escape(found.message)}</p>"
            yield _image(
                comparison(plane, section(a, plane.key), section(b, plane.key)), plane.title
            )
    if len(firsts) > _MAPS:
        yield f"<p>{len(firsts) - _MAPS} more fields are not drawn.</p>"


def _body(a: Store, b: Store, report: Report, verdict: str) -> Iterator[str]:
    yield f'<h1 class="{"equal" if report.equal else "different"}">{escape(verdict)}</h1>'
    for role, store in (("Reference", a), ("Candidate", b)):
        yield f"<p>{role}: {escape(store.path)}</p>"
        yield from (f"<p>Incomplete: {escape(problem)}</p>" for problem in store.problems)
    numbers: dict[object, int] = {point.identity: n for n, point in enumerate(a.savepoints, 1)}
    if values := [found for found in report.differences if found.kind == "values"]:
        yield from (*_chart(a, values, numbers), *_maps(values))
    rows = [
        (str(numbers.get(d.savepoint.identity, "")), str(d.savepoint), d.message)
        for d in report.differences[:_ROWS]
    ]
    rows += [
        ("", str(d.savepoint), f"{d.message}; cannot tell: {d.reason}")
        for d in report.doubts[:_ROWS]
    ]
    rows += [
        ("", "not compared", f"{name} ({why})")
        for name, why in list(report.uncompared.items())[:_ROWS]
    ]
    if rows:
        yield "<h2>Differences</h2><table><tr><th>No.</th><th>Savepoint</th><th>What</th></tr>"
        yield from (
            "<tr>" + "".join(f"<td>{escape(text)}</td>" for text in row) + "</tr>" for row in rows
        )
        yield "</table>"
    if len(report.differences) > _ROWS:
        yield f"<p>And {len(report.differences) - _ROWS:,} more; --all and --json list them.</p>"


def write_differences(path: str, a: Store, b: Store, report: Report, verdict: str) -> None:
    write_page(path, "fortap diff", _body(a, b, report, verdict), _STYLE)
