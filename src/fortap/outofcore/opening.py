"""Rewrites OPEN and CLOSE. Where a status or a unit is known only at run time, both ways stay."""

import re

from fortap.model.cursor import Cursor
from fortap.model.visibility import visible_variables
from fortap.outofcore.arrays import arrays_of
from fortap.outofcore.statements import Item, items_of
from fortap.outofcore.storage import Storage
from fortap.rewrite.speller import if_

_STATUS = re.compile(r"""['"](old|new)(persistent|scratch|temporary) *['"]""", re.I)
_OURS = ("layout", "view", "recover", "shape")
_TEXTS = ("file", "status", "form", "action", "layout", "view")
_KNOWN = {
    *_OURS,
    *_TEXTS,
    "unit",
    "newunit",
    "iostat",
    "iomsg",
    "err",
    "access",
    "recl",
    "position",
}


def _specifiers(items: list[Item]) -> dict[str, str]:
    return {item.keyword or "unit": item.text for item in items}


def _start(writer: Storage, cursor: Cursor, given: dict[str, str]) -> list[str]:
    is_handled = writer.constant(int("iostat" in given or "err" in given))
    return [
        writer.site(cursor.where),
        is_handled,
        *([writer.integer(given["unit"])] if "unit" in given else []),
    ]


def _outcome(writer: Storage, given: dict[str, str]) -> list[str]:
    status = writer.function("status")
    failed = [writer.call("message", given["iomsg"])] if "iomsg" in given else []
    failed += [f"go to {given['err']}"] if "err" in given else []
    lines = [f"{given['iostat']} = {status}"] if "iostat" in given else []
    if "newunit" in given:
        lines += if_(
            f"{status} == 0",
            [f"{given['newunit']} = {writer.intrinsic('int', writer.function('unit'))}"],
        )
    return lines + if_(f"{status} /= 0", failed)


def open_code(writer: Storage, cursor: Cursor, code: str, text: str) -> list[str]:
    items = items_of(code, text)
    given = _specifiers(items)
    status = next((item for item in items if item.keyword == "status"), None)
    is_certain = not given.keys().isdisjoint(_OURS) or bool(
        status and _STATUS.fullmatch(status.text)
    )
    unknown = sorted(given.keys() - _KNOWN)
    if not is_certain and (not status or unknown or re.fullmatch(r"""['"]_*['"]""", status.code)):
        return []
    if unknown or given.keys().isdisjoint(("unit", "newunit")):
        cause = (
            f"an out-of-core OPEN cannot have {unknown[0].upper()}="
            if unknown
            else "this OPEN has no unit"
        )
        raise cursor.scope.source.error(
            cursor.statement,
            cause,
            "Its files are unformatted, and are reached only through the array.",
        )
    arguments = [f"{key}={given[key]}" for key in _TEXTS if key in given]
    if "recover" in given:
        choices = writer.constant(1), writer.constant(0)
        arguments.append(f"recover={writer.intrinsic('merge', *choices, given['recover'])}")
    if "shape" in given:
        arguments.append(f"shape={writer.integer(given['shape'])}")
    # Their file names and block sizes may have been read in since they were declared.
    arrays = (
        arrays_of(home, cursor.types).get(symbol.name)
        for symbol, home in visible_variables(cursor.innermost).values()
        if symbol.bounds
    )
    lines = [writer.about(array) for array in arrays if array and array.file]
    lines += [
        writer.call("open", *_start(writer, cursor, given), *arguments),
        *_outcome(writer, given),
    ]
    return (
        lines if is_certain else if_(writer.function("has_status", given["status"]), lines, [text])
    )


def close_code(writer: Storage, cursor: Cursor, code: str, text: str) -> list[str]:
    given = _specifiers(items_of(code, text))
    if "unit" not in given or given.keys() - _KNOWN:
        return []
    status = [given["status"]] if "status" in given else []
    lines = [
        writer.call("close", *_start(writer, cursor, given), *status),
        *_outcome(writer, given),
    ]
    return if_(writer.function("is_open", writer.integer(given["unit"])), lines, [text])
