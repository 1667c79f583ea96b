"""Lines and maps of fields, over Fortran's indices."""

import io
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fortap import cache
from fortap.errors import FortapError, Location
from fortap.store.record import CHARACTER_WIDTHS, Record
from fortap.store.values import Array

_PIXELS = 360  # at most, along each axis: fewer than the picture has, so that none is lost
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 10}


class Plane(NamedTuple):
    """The one or two dimensions of a field that are drawn, through one element."""

    record: Record
    key: tuple[int | slice, ...]

    @property
    def axes(self) -> list[int]:
        return [d for d, part in enumerate(self.key) if isinstance(part, slice)]

    @property
    def title(self) -> str:
        parts = (
            ":" if isinstance(p, slice) else str(low + p)
            for p, low in zip(self.key, self.record.lower, strict=True)
        )
        return f"{self.record.name}({','.join(parts)})"


def can_draw(record: Record) -> bool:
    return record.type not in CHARACTER_WIDTHS and bool(record.shape) and record.nbytes > 0


def plane_through(record: Record, index: Sequence[int] = ()) -> Plane:
    """Along the first dimensions that are longer than 1; by default through the middle."""
    drawn = [d for d, extent in enumerate(record.shape) if extent > 1][:2] or [0]
    at = [i - low for i, low in zip(index, record.lower, strict=False)] or [
        n // 2 for n in record.shape
    ]
    return Plane(record, tuple(slice(None) if d in drawn else i for d, i in enumerate(at)))


def _reduced(values: Array) -> Array:
    """Each block gives its element of the largest size, so that a single bad one stays in sight."""
    for axis, extent in enumerate(values.shape):
        if extent > _PIXELS:
            starts = np.arange(_PIXELS) * extent // _PIXELS
            high, low = (f.reduceat(values, starts, axis) for f in (np.maximum, np.minimum))
            values = np.where(abs(low) > abs(high), low, high)
    return values


def _real(values: Array) -> Array:
    return np.asarray(abs(values) if values.dtype.kind == "c" else values, np.float64)


def _draw(
    figure: Figure,
    axes: Any,
    plane: Plane,
    values: Array,
    title: str,
    limits: tuple[float, float],
    colours: str,
) -> None:
    bounds = [plane.record.bounds[d] for d in plane.axes]
    axes.set_title(title)
    for axis, d in zip((axes.xaxis, axes.yaxis), plane.axes, strict=False):
        axis.set_label_text(f"index {d + 1}")
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    shown = np.clip(np.where(np.isinf(values), np.nan, values), -1e300, 1e300)
    if values.ndim == 1:
        axes.plot(np.linspace(*bounds[0], len(shown)), shown, marker="." if len(shown) < 80 else "")
        bad = np.linspace(*bounds[0], len(shown))[np.isnan(shown)]
        axes.plot(bad, np.zeros(len(bad)), "x", color="magenta")
        return
    extent = [end + half for pair in bounds for end, half in zip(pair, (-0.5, 0.5), strict=True)]
    scale = matplotlib.colormaps[colours].with_extremes(bad="magenta")
    image = axes.imshow(
        shown.T,
        scale,
        origin="lower",
        aspect="auto",
        extent=extent,
        interpolation="nearest",
        vmin=limits[0],
        vmax=limits[1],
    )
    figure.colorbar(image, ax=axes)


def _limits(*arrays: Array) -> tuple[float, float]:
    finite = np.clip(np.concatenate([a[np.isfinite(a)] for a in arrays]), -1e300, 1e300)
    return (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)


def _saved(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()


def plot_field(path: str, title: str, record: Record, value: Array) -> None:
    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in ("png", "svg", "pdf"):
        raise FortapError(
            "cannot tell the picture's format",
            "End the name in .png, .svg or .pdf.",
            Location(path),
        )
    if not can_draw(record):
        raise FortapError(f"{record.name} is a scalar, text or empty, so there is nothing to draw")
    plane = plane_through(record)
    with matplotlib.rc_context(_STYLE), np.errstate(all="ignore"):
        figure, values = Figure((7, 5), layout="constrained"), _reduced(_real(value[plane.key]))
        label = f"|{plane.title}|" if record.type.startswith("complex") else plane.title
        _draw(
            figure,
            figure.subplots(),
            plane,
            values,
            f"{title}: {label}",
            _limits(values),
            "viridis",
        )
        cache.write(path, _saved(figure, kind))


def comparison(plane: Plane, a: Array, b: Array) -> bytes:
    with matplotlib.rc_context(_STYLE), np.errstate(all="ignore"):
        wide = np.result_type(a, b, np.float64) if a.dtype != object else np.longdouble
        gap = np.where((a == b) | ((a != a) & (b != b)), 0, b.astype(wide) - a.astype(wide))
        first, second, gap = (_reduced(_real(values)) for values in (a, b, gap))
        figure, reach = Figure((14, 4), layout="constrained"), max(map(abs, _limits(gap))) or 1.0
        panels = [("reference", first), ("candidate", second), ("candidate - reference", gap)]
        for axes, (title, values) in zip(figure.subplots(1, 3), panels, strict=True):
            style = (
                ((-reach, reach), "RdBu_r")
                if values is gap
                else (_limits(first, second), "viridis")
            )
            _draw(figure, axes, plane, values, title, *style)
        return _saved(figure)


def errors_across(series: dict[str, list[tuple[int, float]]], count: int) -> bytes:
    """Each field's worst error at the savepoints where it differs, numbered from 1."""
    with matplotlib.rc_context(_STYLE), np.errstate(all="ignore"):
        figure = Figure((14, 3.4), layout="constrained")
        axes = figure.subplots()
        sizes = [error for points in series.values() for _, error in points if 0 < error < np.inf]
        top = min(max(sizes, default=1.0), 1e290) * 10
        for name, points in series.items():
            x, y = np.array(points).T
            has_size = (y > 0) & np.isfinite(y)
            (line,) = axes.semilogy(
                x[has_size],
                np.minimum(y[has_size], 1e290),
                "o-",
                markersize=4,
                label=name.lstrip("_"),
            )
            axes.semilogy(
                x[~has_size], np.full((~has_size).sum(), top), "x", color=line.get_color()
            )
        axes.set(
            xlabel="savepoint",
            ylabel="worst error",
            xlim=(0.5, count + 0.5),
            ylim=(min(sizes, default=1.0) / 10, top * 3),
        )
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.yaxis.set_major_formatter("{x:.0e}")  # the default needs math text
        axes.yaxis.set_minor_formatter("")
        axes.grid(alpha=0.3)
        figure.legend(loc="outside right upper")
        return _saved(figure)
