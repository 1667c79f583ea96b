"""The page's pictures, as SVG and HTML that need no script."""

import math
from collections.abc import Iterator
from html import escape

from fortap.memory.report.sections import NO_ARRAY, share_text, size_text
from fortap.memory.report.summary import Json

_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 1100, 260, 76, 28
_COLOURS = ("#2a6fb0", "#e08214", "#3a9a5b", "#c0392b", "#8064b0", "#14909a", "#b5651d", "#c2529b")
_MAPPED, _HEAT_ROWS, _HEAT_COLUMNS, _FAR_APART = 400, 25, 25, 64 << 20


def _ticks(end: float) -> list[float]:
    power = 10 ** math.floor(math.log10(end / 5))
    step = next(power * n for n in (1, 2, 5, 10) if end / (power * n) <= 7)
    return [n * step for n in range(int(end / step) + 1)]


def _label(x: object, y: object, below: int, anchor: str, text: str) -> str:
    return f'<text x="{x}" y="{y}" dy="{below}" text-anchor="{anchor}">{text}</text>'


def timeline(report: Json) -> Iterator[str]:
    points, peak = report["timeline"], report["peak"]
    end, top = max(report["seconds"], 1e-3), max(peak["bytes"], 1) * 1.12

    def x(time: float) -> str:
        return f"{_LEFT + min(time / end, 1) * (_WIDTH - _LEFT - 20):.1f}"

    def y(size: float) -> str:
        return f"{(_HEIGHT - _BOTTOM) * (1 - size / top):.1f}"

    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Memory over time">'
    unit = 1024 ** int(math.log(top, 1024))
    for size in (tick * unit for tick in _ticks(top / unit)):
        yield f'<path class="grid" d="M{_LEFT} {y(size)}H{x(end)}"/>'
        yield _label(_LEFT - 6, y(size), 4, "end", size_text(size))
    for time in _ticks(end):
        yield _label(x(time), _HEIGHT, -8, "middle", f"{time:.6g} s")
    steps = "".join(f"H{x(time)}V{y(size)}" for time, size in points)
    yield f'<path class="area" d="M{_LEFT} {y(0)}{steps}H{x(end)}V{y(0)}"/>'
    yield f'<circle cx="{x(peak["time"])}" cy="{y(peak["bytes"])}" r="4"/>'
    side = "end" if peak["time"] > end / 2 else "start"
    text = f"peak, {size_text(peak['bytes'])}"
    yield _label(x(peak["time"]), y(peak["bytes"]), -9, side, text) + "</svg>"


def _stretches(arrays: list[Json]) -> list[list[Json]]:
    """Static data, the heap and the stacks lie far apart."""
    groups: list[list[Json]] = []
    reach = -_FAR_APART
    for array in sorted(arrays, key=lambda array: array["address"]):
        if array["address"] - reach >= _FAR_APART:
            groups.append([])
        groups[-1].append(array)
        reach = max(reach, _end(array))
    return groups


def _end(array: Json) -> int:
    return int(array["address"] + max(min(array["bytes"], array["largest"]), 1))


def address_map(report: Json) -> Iterator[str]:
    arrays = [array for array in report["peak"]["arrays"] if array["address"]][:_MAPPED]
    for group in _stretches(arrays):
        start, span = group[0]["address"], max(map(_end, group)) - group[0]["address"]
        yield f'<p class="note">{start:#x} to {start + span - 1:#x}: {size_text(span)}</p>'
        yield '<div class="map">'
        for at, array in enumerate(group):
            name, address, colour = array["name"], array["address"], _COLOURS[at % len(_COLOURS)]
            left, width = (address - start) / span, (_end(array) - address) / span
            about = f"{name} of {array['scope']}: {size_text(array['bytes'])} at {address:#x}"
            label = escape(name.rpartition("%")[2]) if width > 0.012 else ""
            yield (
                f'<div class="{"narrow" * (width * 150 < len(label))}" title="{escape(about)}" '
                f'style="left:{left:.4%};width:{width:.4%};background:{colour}">{label}</div>'
            )
        yield "</div>"
    yield (
        f'<p class="note">Each row has a scale of its own. Of up to {_MAPPED} arrays, '
        "one instance each is drawn; point at it for its name.</p>"
    )


def _cell(size: int, most: int, whole: int, about: str) -> str:
    if not size:
        return "<td></td>"
    depth = math.sqrt(min(size / most, 1))
    ink = "#fff" if depth > 0.5 else "#111"
    style = f"background:rgb(24 84 150/{0.08 + 0.92 * depth:.2f});color:{ink}"
    text = f"{100 * size / whole:.1f}" if size / whole >= 0.0005 else ""
    return f'<td style="{style}" title="{escape(about)}">{text}</td>'


def heat_map(report: Json) -> Iterator[str]:
    accesses = report["accesses"]
    columns, whole = accesses["arrays"][:_HEAT_COLUMNS], accesses["read"] + accesses["written"]
    regions = [region for region in report["regions"] if region["arrays"]][:_HEAT_ROWS]
    most = max(
        (a["read"] + a["written"] for region in regions for a in region["arrays"]), default=1
    )
    yield '<div class="wide"><table class="heat"><tr><th></th>'
    for name in [*(array["name"] for array in columns), "(other arrays)", NO_ARRAY]:
        short = name if len(name) < 26 else "…" + name[-24:]
        yield f'<th title="{escape(name)}"><span>{escape(short)}</span></th>'
    yield "</tr>"
    for region in regions:
        found = {(array["scope"], array["name"]): array for array in region["arrays"]}
        cells = [(each["name"], found.pop((each["scope"], each["name"]), None)) for each in columns]
        rest = {way: sum(array[way] for array in found.values()) for way in ("read", "written")}
        title = escape(region["name"])
        yield f'<tr><th title="{title}">{title.rpartition("::")[2]}</th>'
        for name, row in [*cells, ("other arrays", rest), (NO_ARRAY, region["no_array"])]:
            read, written = (row["read"], row["written"]) if row else (0, 0)
            about = (
                f"{name} in {region['name']}: {size_text(read)} read, {size_text(written)} written"
            )
            yield _cell(read + written, most, whole, about)
        yield "</tr>"
    shown = sum(region["read"] + region["written"] for region in regions)
    yield (
        '</table></div><p class="note">Per cent of all bytes that arrays had read or written. '
        f"These regions have {share_text(shown / whole)} of them.</p>"
    )
