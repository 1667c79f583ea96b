"""What a run's profiles say, as the plain data that `fortap report --json` prints."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fortap.errors import FortapError, Location
from fortap.memory.report.files import (
    Profile,
    Region,
    Tally,
    Variable,
    find_profiles,
    read_profile,
)

Json = dict[str, Any]
_Key = tuple[str, str]  # an array's scope and name; it may be allocated in several places
_ON_THE_HEAP = ("allocatable", "pointer", "heap", "automatic")
_NO_REGION = Region("(outside the regions)", "", 0)


def _key(variable: Variable) -> _Key:
    return variable.scope, variable.name


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def _ranked(rows: Iterable[Json], *keys: str) -> list[Json]:
    return sorted(rows, key=lambda row: (-sum(row[key] for key in keys), row["name"]))


@dataclass
class _Totals:
    """Over the ranks, which come one at a time."""

    ranks: list[Json] = field(default_factory=list)
    largest: dict[_Key, Tally] = field(default_factory=dict)  # it speaks for the array
    named: dict[_Key, Variable] = field(default_factory=dict)
    made: dict[_Key, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    leaks: dict[Variable, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    at_peaks: dict[_Key, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    calls: Counter[Region] = field(default_factory=Counter)
    traffic: dict[Region, dict[_Key | None, Counter[str]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(Counter))
    )

    def add(self, profile: Profile) -> None:
        for tally in (
            tally for tally in profile.tallies if tally.count_ or tally.at_peak or tally.live
        ):
            key = _key(tally.variable)
            if key not in self.largest or tally.total > self.largest[key].total:
                self.largest[key] = tally
            self.made[key].update(count=tally.count_, most=tally.most, bytes=tally.total)
            self.made[key]["with_pages"] += not tally.has_no_pages
            self.at_peaks[key][profile.rank] += tally.at_peak
            if tally.variable.storage == "pointer" and tally.blocks and profile.has_ended:
                self.leaks[tally.variable].update(count=tally.blocks, bytes=tally.live)
        for region, count in profile.calls:
            self.calls[region] += count
        for where, variable, read, written in profile.traffic:
            if variable:
                self.named[_key(variable)] = variable
            row = self.traffic[where or _NO_REGION][variable and _key(variable)]
            row.update(read=read, written=written)
        self.ranks.append(
            {
                "rank": profile.rank,
                "peak": sum(tally.at_peak for tally in profile.tallies),
                "resident": profile.resident,
                "read": sum(row.read for row in profile.traffic if row.variable),
                "written": sum(row.written for row in profile.traffic if row.variable),
                "complete": not profile.problem,
            }
        )

    def about(self, key: _Key) -> Json:
        return (self.largest[key].variable if key in self.largest else self.named[key])._asdict()


def _peak(profile: Profile) -> Json:
    by_array: dict[_Key, list[Tally]] = defaultdict(list)
    for tally in profile.tallies:
        if tally.at_peak > 0:
            by_array[_key(tally.variable)].append(tally)
    total, arrays = sum(tally.at_peak for tally in profile.tallies), []
    for tallies in by_array.values():
        first, size = max(tallies, key=lambda t: t.at_peak), sum(t.at_peak for t in tallies)
        arrays.append(
            first.variable._asdict()
            | {"bytes": size, "share": _share(size, total), "address": first.address}
            | {"bounds": first.bounds, "element_size": first.element_size, "largest": first.largest}
        )
    return {
        "bytes": total,
        "rank": profile.rank,
        "time": profile.peak_time,
        "region": profile.peak_region and profile.peak_region.name,
        "resident": profile.resident,
        "arrays": _ranked(arrays, "bytes"),
    }


def _accessed(totals: _Totals, by_array: dict[_Key | None, Counter[str]]) -> Json:
    """Shares are of the bytes that belong to arrays."""
    arrays = {key: row for key, row in by_array.items() if key and row.total()}
    read, written = (sum(row[way] for row in arrays.values()) for way in ("read", "written"))
    rows = (
        totals.about(key)
        | {"read": row["read"], "written": row["written"]}
        | {"share": _share(row.total(), read + written), "read_share": _share(row["read"], read)}
        for key, row in arrays.items()
    )
    other = by_array.get(None, Counter())
    return {
        "read": read,
        "written": written,
        "arrays": _ranked(rows, "read", "written"),
        "no_array": {"read": other["read"], "written": other["written"]},
    }


def _untouched(totals: _Totals, accessed: set[_Key | None], is_exact: bool) -> list[Json]:
    rows = []
    for key, tally in totals.largest.items():
        has_pages = totals.made[key]["with_pages"]
        if tally.bounds and key not in accessed and (is_exact or not has_pages):
            evidence = "no counted access" if has_pages else "no page in memory"
            rows.append(totals.about(key) | {"bytes": tally.largest, "evidence": evidence})
    return _ranked(rows, "bytes")


def _imbalance(totals: _Totals) -> Json | None:
    if len(totals.ranks) < 2:
        return None
    ranks, rows = [each["rank"] for each in totals.ranks], []
    for key, by_rank in totals.at_peaks.items():
        least, most = min(ranks, key=by_rank.__getitem__), max(ranks, key=by_rank.__getitem__)
        if spread := by_rank[most] - by_rank[least]:
            rows.append(
                totals.about(key)
                | {"spread": spread, "least": by_rank[least], "least_rank": least}
                | {"most": by_rank[most], "most_rank": most}
            )
    peaks = [each["peak"] for each in totals.ranks]
    return {"ratio": _share(max(peaks) * len(peaks), sum(peaks)), "arrays": _ranked(rows, "spread")}


def memory_report(
    path: "str | os.PathLike[str]", rank: int | None = None, run: int | None = None
) -> Json:
    """The peak and the timeline are those of the rank with the highest peak; the rest is summed."""
    files = find_profiles(os.fspath(path), run)
    if rank is not None and rank not in files:
        remedy = f"The ranks are: {list(files)}."
        raise FortapError(f"rank {rank} has no profile", remedy, Location(os.fspath(path)))
    totals, problems, modes = _Totals(), defaultdict[str, list[int]](list), set()
    heaviest, highest = None, 0
    for file in files.values() if rank is None else [files[rank]]:
        totals.add(profile := read_profile(file))
        problems[profile.problem].append(profile.rank)
        modes.add(profile.counted)
        if not heaviest or totals.ranks[-1]["peak"] > highest:
            heaviest, highest = profile, totals.ranks[-1]["peak"]
    assert heaviest
    overall: dict[_Key | None, Counter[str]] = defaultdict(Counter)
    for by_array in totals.traffic.values():
        for key, row in by_array.items():
            overall[key].update(row)
    mode = max(filter(None, modes), default=None)
    numbers = {region: number for number, region in heaviest.regions.items()}
    regions = (
        region._asdict()
        | {"number": numbers.get(region), "calls": totals.calls[region]}
        | _accessed(totals, totals.traffic[region])
        for region in {*totals.calls, *totals.traffic}
    )
    churn = (
        totals.about(key) | {"count": made["count"], "bytes": made["bytes"]}
        for key, made in totals.made.items()
        if made["count"] > made["most"] and totals.about(key)["storage"] in _ON_THE_HEAP
    )
    is_exact = mode == "exact" and problems.keys() == {""}
    return {
        "path": os.path.dirname(file),
        "problems": [
            text + f" (rank {', '.join(map(str, ranks[:20]))})" * (len(files) > 1)
            for text, ranks in problems.items()
            if text
        ],
        "seconds": heaviest.seconds,
        "ranks": totals.ranks,
        "peak": _peak(heaviest),
        "churn": _ranked(churn, "bytes"),
        "leaks": _ranked((v._asdict() | dict(n) for v, n in totals.leaks.items()), "bytes"),
        "untouched": _untouched(totals, {k for k, n in overall.items() if n.total()}, is_exact),
        "accesses": {"mode": mode} | _accessed(totals, overall) if mode else None,
        "regions": _ranked(regions, "read", "written"),
        "imbalance": _imbalance(totals),
        "timeline": heaviest.timeline,
    }
