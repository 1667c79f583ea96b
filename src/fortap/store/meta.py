"""Values of metadata: as an index spells them, as Serialbox does, and as Python has them."""

import math
import struct
from typing import Any

from fortap.store.index import Index, decoded, encoded

MetaValue = int | float | bool | str | tuple[int | float | bool | str, ...]
MALFORMED = (
    KeyError,
    IndexError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    struct.error,
)

BOOL, INT32, INT64, REAL32, REAL64, STRING = range(1, 7)  # Serialbox's numbers for its types
_LIST = 16


def _integer(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError(value)
    return value


def meta_value(stored: Any, byte_order: str) -> MetaValue:
    if not isinstance(stored, dict):
        return _integer(stored) if isinstance(stored, int) else decoded(stored)
    if "long" in stored:
        return _integer(int(stored["long"]))
    if "type_id" in stored:
        if stored["type_id"] - _LIST not in range(BOOL, STRING + 1) or not all(
            item is None or isinstance(item, int | float | str) for item in stored["value"]
        ):
            raise ValueError(stored)
        return tuple(math.nan if item is None else item for item in stored["value"])
    raw = bytes.fromhex(stored["real"])
    code = ("<" if byte_order == "little" else ">") + ("f" if len(raw) == 4 else "d")
    return float(struct.unpack(code, raw)[0])


def meta_values(stored: dict[str, Any], byte_order: str) -> dict[str, MetaValue]:
    return {decoded(key): meta_value(value, byte_order) for key, value in stored.items()}


def stored_infos(index: Index) -> dict[str, dict[str, Any]]:
    """The metadata of each field, and under an empty name that of the whole."""
    infos: dict[str, dict[str, Any]] = {}
    try:
        for entry in map(index.parse, index.infos):
            meta_values(entry["info"], index.byte_order)
            infos.setdefault(decoded(entry.get("field", "")), {}).update(entry["info"])
    except MALFORMED:
        raise index.malformed() from None
    return infos


def _from_serialbox(kind: int, value: Any) -> Any:
    if kind in (REAL32, REAL64):
        number = math.nan if value is None else value  # JSON has no NaN
        return {"real": struct.pack("=f" if kind == REAL32 else "=d", number).hex()}
    if kind > _LIST:
        return {"type_id": kind, "value": list(value)}
    if kind == INT64:
        return {"long": int(value)}
    return {BOOL: bool, INT32: int, STRING: encoded}[kind](value)  # type: ignore[operator]


def from_serialbox(meta_info: dict[str, Any] | None) -> dict[str, Any]:
    items = (meta_info or {}).items()
    return {encoded(key): _from_serialbox(item["type_id"], item["value"]) for key, item in items}


def as_utf8(text: str) -> str:
    """Both Serialbox and NetCDF refuse other text. The index keeps the true bytes."""
    return text.encode("utf-8", "replace").decode().replace("\0", "?")


def typed(stored: Any, byte_order: str) -> tuple[int, Any]:
    """Serialbox's number for its type, and its value."""
    value = meta_value(stored, byte_order)
    if isinstance(value, tuple):
        return stored["type_id"], stored["value"]
    if isinstance(value, str):
        return STRING, as_utf8(value)
    if isinstance(value, float):
        return REAL32 if len(stored["real"]) == 8 else REAL64, value
    if isinstance(value, bool):
        return BOOL, value
    return INT64 if isinstance(stored, dict) or not -(2**31) <= value < 2**31 else INT32, value


def to_serialbox(stored: dict[str, Any], byte_order: str) -> dict[str, Any]:
    meta_info = {}
    for key, item in stored.items():
        kind, value = typed(item, byte_order)
        if isinstance(value, float) and not math.isfinite(value):
            kind, value = STRING, str(value)  # Serialbox cannot read it as a number
        meta_info[as_utf8(decoded(key))] = {"type_id": kind, "value": value}
    return meta_info
