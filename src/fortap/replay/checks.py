"""Writes the data of an extracted kernel, and the lines of check.sh that check each call."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fortap.compare.fields import Options, is_through
from fortap.compare.report import Status
from fortap.compare.survey import Place, Survey
from fortap.model.variables import shared_variables
from fortap.replay.fills import HIGH, LOW, PLAIN
from fortap.replay.kernel import Kernel
from fortap.replay.recorded import Call, together
from fortap.replay.script import Expected, Offsets, script_for
from fortap.replay.trial import Result
from fortap.store.writes import dummies_with

_PASSED = len(Place)  # in place of a Place: --ignore-unset was given


def can_check(result: Result) -> bool:
    """A kernel can repeat a doubt about values, which a tolerance may settle, and no other."""
    report = result.report
    is_blind = report.status is Status.CANNOT_TELL and not report.doubts
    return not is_blind and all(found.kind == "values" for found in report.doubts)


def _copy_data(call: Call, data: BinaryIO, copied: dict[tuple[object, ...], int]) -> Offsets:
    for savepoint in filter(None, (call.start, call.end)):
        for record in (*savepoint.contents.records.values(), *savepoint.contents.hidden.values()):
            if (key := (record.file, record.offset, record.crc)) not in copied:
                copied[key] = data.tell()
                data.writelines(record.chunks())
    return lambda entry: copied[call.start.index, entry["at"], entry["crc"]]


def _expected(call: Call, survey: Survey, options: Options, data: BinaryIO) -> Expected:
    offsets = {}
    for name, places in survey.places.items():
        offsets[name] = data.tell()
        is_passed = np.isin(places, (Place.NEVER_SET, Place.FROM_UNSET)) & options.ignore_unset
        data.write(np.where(is_passed, _PASSED, places).astype(np.uint8).data)

    def passes(name: str) -> bool:
        is_copy = name in dummies_with(call.routine.site, "value")
        return is_copy or options.ignores(name) or is_through(name, survey.wild)

    return Expected(offsets, passes, survey.overwritten)


def _mentions(kernel: Kernel, sources: Path) -> dict[str, int]:
    """How often the sources have the name of each variable, component and uncalled routine."""
    program, types, names = kernel.job.program, kernel.job.types, set[str]()
    for scope in (s for path in kernel.objects.made for s in program.scopes_in(path)):
        names.update(header.name for header in scope.unit.headers)
        if scope.is_readable:
            names.update(symbol.name for symbol in shared_variables(scope))
            names.update(name for each in types.defined_in(scope) for name in each.components)
    reached = (scope for target in kernel.job.targets for scope in target.state.usage.routines)
    names -= {header.name for scope in reached for header in scope.unit.headers}
    texts = (file.read_bytes().lower() for file in sources.rglob("*") if file.is_file())
    counts = Counter(w for text in texts for w in re.findall(rb"\w+", re.sub(rb"!.*", b"", text)))
    return {name: counts[name.encode()] for name in sorted(names)}


def _uncaptured(call: Call, mentions: Mapping[str, int]) -> str:
    """With no Python there, a name that has become more frequent is the sign of a new use."""
    entries = (e for side in (call.start, call.end) if side for line in side.entries for e in line)
    captured = {word for entry in entries for word in re.findall(r"\w+", entry["name"])}
    return "".join(f"{name} {count}\n" for name, count in mentions.items() if name not in captured)


def write_checks(
    kernel: Kernel, results: Sequence[Result], options: Options, folder: Path
) -> list[str]:
    """The sources must be in place beside the folder."""
    folder.mkdir()
    mentions = _mentions(kernel, folder.parent / "src")
    surveys = {result.call.start: result.survey or Survey() for result in results}
    lines, copied = [], dict[tuple[object, ...], int]()
    with open(folder / "fields.bin", "wb") as data:
        for number, group in enumerate(together([result.call for result in results]), 1):
            stem = f"{number}-{re.sub(r'[^a-z0-9_]', '_', group[0].start.name.removesuffix('_in'))}"
            for rank, call in enumerate(group):
                name, survey = f"{stem}.{rank}" if len(group) > 1 else stem, surveys[call.start]
                offsets, expected = (
                    _copy_data(call, data, copied),
                    _expected(call, survey, options, data),
                )
                (folder / name).write_text(script_for(call, "fields.bin", offsets, expected).text)
                for fill in (PLAIN, HIGH, LOW):
                    filled = survey.filled if fill is not PLAIN else ()
                    (folder / f"{name}.{fill.name}").write_text(fill.text(call, filled))
            (folder / f"{stem}.names").write_text("- 0\n" + _uncaptured(group[0], mentions))
            survey = surveys[group[0].start]
            fills = "plain" if survey.failure and options.ignore_unset else "plain high low"
            printed = "any" if options.ignore_output else survey.printed
            words = [
                str(group[0]),
                stem,
                str(len(group)),
                fills,
                "varies" if printed is None else printed,
            ]
            lines.append(f"check {shlex.join(words)}")
    return lines
