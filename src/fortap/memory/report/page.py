"""`report --html`: one page that needs no other file."""

from collections.abc import Iterator
from html import escape

from fortap.memory.report.charts import address_map, heat_map, timeline
from fortap.memory.report.sections import Section, headline, sections
from fortap.memory.report.summary import Json
from fortap.pages import write_page

_ROWS = 30
_STYLE = """
td, th { white-space: nowrap } .n { text-align: right } .wide { overflow-x: auto }
.note { color: #555; font-size: .85em } .warning { color: #b3261e }
svg { width: 100% } svg text { font-size: 13px; fill: #444 } .grid { stroke: #ddd }
.area { fill: #2a6fb033; stroke: #2a6fb0; stroke-width: 1.5 } circle { fill: #c0392b }
.map { position: relative; height: 84px; background: #eee; margin-bottom: .8em }
.map div { position: absolute; height: 100%; min-width: 1px; overflow: hidden; color: #fff;
           font-size: 12px; display: flex; align-items: center; justify-content: center }
.map .narrow { writing-mode: vertical-rl; justify-content: start }
.heat { width: auto; font-size: 12px }
.heat th { font-weight: normal; border: 0; vertical-align: bottom }
.heat td { width: 32px; min-width: 32px; padding: .25em 0; text-align: center;
           border: 1px solid #eee }
.heat tr:first-child th { padding: .3em 0; text-align: center }
.heat span { writing-mode: vertical-rl; transform: rotate(180deg) }
"""


def _table(section: Section) -> Iterator[str]:
    yield f"<h2>{escape(section.title)}</h2>"
    kinds = [' class="n"' * name.endswith(" ") for name in section.header]
    lines = [("th", section.header), *(("td", row) for row in section.rows)] if section.rows else []
    yield '<div class="wide"><table>'
    for tag, row in lines:
        cells = (
            f"<{tag}{kind}>{escape(text)}</{tag}>" for text, kind in zip(row, kinds, strict=True)
        )
        yield f"<tr>{''.join(cells)}</tr>"
    yield "</table></div>" + f'<p class="note">And {section.more:,} more.</p>' * bool(section.more)


def _body(report: Json) -> Iterator[str]:
    yield f"<h1>Memory profile</h1><p>{escape(headline(report))}.</p>"
    yield from (
        f'<p class="warning">Incomplete: {escape(text)}.</p>' for text in report["problems"]
    )
    yield from ("<h2>Memory over time</h2>", *timeline(report))
    yield from ("<h2>Address map at the peak</h2>", *address_map(report))
    if report["accesses"] and report["accesses"]["arrays"]:
        yield from ("<h2>Heat map of regions and arrays</h2>", *heat_map(report))
    for section in sections(report, _ROWS):
        yield from _table(section)


def write_report(path: str, report: Json) -> None:
    write_page(path, "fortap report", _body(report), _STYLE)
