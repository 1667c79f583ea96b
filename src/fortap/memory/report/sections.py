"""The report as titled tables, for the terminal and for the page."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fortap.errors import counted
from fortap.memory.report.summary import Json

NO_ARRAY = "(no array)"
_ARRAYS_IN_A_REGION = 5


class Section(NamedTuple):
    title: str
    header: tuple[str, ...] = ()  # a column whose name ends in a blank holds numbers
    rows: Sequence[tuple[str, ...]] = ()
    more: int = 0


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(size) < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.{2 if size < 10 else 1}f} {unit}"


def share_text(share: float) -> str:
    return f"{share:.1%}"


def place_text(row: Json) -> str:
    if not row["file"]:
        return ""
    relative = os.path.relpath(row["file"])
    return f"{min(relative, row['file'], key=len)}:{row['line']}"


def _shape(row: Json) -> str:
    if not row["bounds"]:
        return "scalars"
    shape = ",".join(f"{low}:{high}" if low != 1 else str(high) for low, high in row["bounds"])
    return f"({shape}) and more" if row["bytes"] > row["largest"] else f"({shape})"


def _listed(
    title: str, columns: dict[str, Callable[[Json], str]], rows: list[Json], top: int
) -> Section:
    columns = {"array": lambda row: row["name"], **columns}
    columns |= {"of": lambda row: row["scope"], "where": place_text}
    shown = [tuple(cell(row) for cell in columns.values()) for row in rows[: top or None]]
    return Section(title + ": none" * (not rows), tuple(columns), shown, len(rows) - len(shown))


def _size(key: str) -> Callable[[Json], str]:
    return lambda row: size_text(row[key])


def headline(report: Json) -> str:
    peak = report["peak"]
    where = f" in {peak['region']}" if peak["region"] else ""
    rank = f" on rank {peak['rank']}" if len(report["ranks"]) > 1 or peak["rank"] else ""
    return (
        f"Peak: {size_text(peak['bytes'])} in {counted(len(peak['arrays']), 'array')}{rank}, "
        f"at {peak['time']:.2f} s{where}; "
        f"the process had up to {size_text(peak['resident'])} resident"
    )


def _accesses(title: str, about: Json, top: int) -> Section:
    columns = {"read ": _size("read"), "written ": _size("written")}
    columns["share "] = lambda row: share_text(row["share"])
    columns["of reads "] = lambda row: share_text(row["read_share"])
    section, other = _listed(title, columns, about["arrays"], top), about["no_array"]
    last = NO_ARRAY, size_text(other["read"]), size_text(other["written"]), "", "", "", ""
    return section._replace(title=title, rows=[*section.rows, *[last] * any(other.values())])


def _ranks(report: Json, top: int) -> Iterator[Section]:
    ranks = sorted(report["ranks"], key=lambda each: -each["peak"])
    shown = ranks if len(ranks) <= (top or len(ranks)) else [*ranks[: top - 1], ranks[-1]]
    keys = ("peak", "resident", *(("read", "written") if report["accesses"] else ()))
    yield Section(
        f"Ranks: the highest peak is {report['imbalance']['ratio']:.2f} times the mean",
        ("rank ", *(f"{key} " for key in keys)),
        [(str(each["rank"]), *(size_text(each[key]) for key in keys)) for each in shown],
        len(ranks) - len(shown),
    )
    columns: dict[str, Callable[[Json], str]] = {
        "most ": lambda row: f"{size_text(row['most'])} on {row['most_rank']}",
        "least ": lambda row: f"{size_text(row['least'])} on {row['least_rank']}",
    }
    yield _listed("Arrays that differ across ranks", columns, report["imbalance"]["arrays"], top)


def sections(report: Json, top: int) -> Iterator[Section]:
    """Each table has up to `top` rows; 0 for all."""
    count: Callable[[Json], str] = lambda row: f"{row['count']:,}"  # noqa: E731
    columns = {"size ": _size("bytes"), "share ": lambda row: share_text(row["share"])}
    columns |= {"shape": _shape, "kind": lambda row: row["storage"]}
    yield _listed("At the peak", columns, report["peak"]["arrays"], top)
    yield _listed(
        "Allocated again and again",
        {"times ": count, "in all ": _size("bytes")},
        report["churn"],
        top,
    )
    if any(each["complete"] for each in report["ranks"]):
        yield _listed(
            "Leaked pointers", {"targets ": count, "size ": _size("bytes")}, report["leaks"], top
        )
    columns = {"size ": _size("bytes"), "evidence": lambda row: row["evidence"]}
    title = "Never touched" + ", as far as counted code goes" * any(
        row["evidence"] == "no counted access" for row in report["untouched"]
    )
    if report["untouched"] or not report["problems"]:
        yield _listed(title, columns, report["untouched"], top)
    if report["imbalance"]:
        yield from _ranks(report, top)
    if not (accesses := report["accesses"]):
        yield Section("Accesses were not counted; --memory-accesses does that")
        return
    yield _accesses(f"Hottest arrays ({accesses['mode']})", accesses, top)
    busy = [region for region in report["regions"] if region["arrays"]]
    for region in busy[: top or None]:
        share = _share_of(region, accesses)
        about = f"{place_text(region)}; {counted(region['calls'], 'call')}"
        title = f"In {region['name']} ({about}): {share}"
        yield _accesses(title, region, top and min(top, _ARRAYS_IN_A_REGION))
    if top and len(busy) > top:
        yield Section(f"And {counted(len(busy) - top, 'more region')}")


def _share_of(region: Json, accesses: Json) -> str:
    share = (region["read"] + region["written"]) / (accesses["read"] + accesses["written"])
    return f"{share_text(share)} of all accesses to arrays"


def terminal_lines(report: Json, top: int) -> Iterator[str]:
    yield headline(report)
    for title, header, rows, more in sections(report, top):
        yield from ("", title)
        table = [tuple(map(str.strip, header)), *rows] if rows else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            cells = zip(row, widths, header, strict=True)
            text = "  ".join(c.rjust(w) if h[-1] == " " else c.ljust(w) for c, w, h in cells)
            yield "  " + "".join(c if c.isprintable() else "?" for c in text).rstrip()
        if more:
            yield f"  and {more:,} more"
