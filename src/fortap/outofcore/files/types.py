"""Between an array's `type` in its metadata and NumPy's."""

from typing import Any

import numpy as np

from fortap.errors import FortapError

_CODES = {"integer": "i", "logical": "i", "real": "f", "complex": "c"}
_WIDEST = {"integer": 8, "logical": 8, "real": 8, "complex": 16}
_LONG = {"real_x87": np.dtype(np.longdouble), "complex_x87": np.dtype(np.clongdouble)}
_HAS_X87 = np.finfo(np.longdouble).nmant == 63


def stored_dtype(given: dict[str, Any], byte_order: str) -> "np.dtype[Any]":
    """What NumPy has no type for is raw bytes."""
    name, size, order = given["type"], given["size"], "<" if byte_order == "little" else ">"
    if parts := given.get("components"):
        # A component's shape is Fortran's, so its axes are reversed here.
        formats = [
            (stored_dtype({**p, "components": None}, byte_order), tuple(p["shape"][::-1]))
            for p in parts
        ]
        fields = {"names": [p["name"] for p in parts], "offsets": [p["offset"] for p in parts]}
        return np.dtype({**fields, "formats": formats, "itemsize": size})  # type: ignore[call-overload,no-any-return]
    if name in _CODES and size <= _WIDEST[name] and (name, size) != ("complex", 4):
        return np.dtype(f"{order}{_CODES[name]}{size}")
    if name in _LONG and _HAS_X87 and size == _LONG[name].itemsize:
        return _LONG[name]
    return np.dtype({"character": f"S{size}", "ucs4": f"{order}U{size // 4}"}.get(name, f"V{size}"))


def type_of(dtype: "np.dtype[Any]") -> dict[str, Any]:
    """bool becomes the default LOGICAL."""
    if dtype.fields:
        parts = [
            {
                "name": name,
                **type_of(part.base),
                "size": part.base.itemsize,
                "offset": offset,
                "shape": part.shape[::-1],
            }
            for name, (part, offset, *_) in dtype.fields.items()
        ]
        return {
            "type": "record",
            "size": dtype.itemsize,
            "components": [{k: v for k, v in p.items() if k != "components"} for p in parts],
        }
    names = {
        "i": "integer",
        "b": "logical",
        "f": "real",
        "c": "complex",
        "S": "character",
        "U": "ucs4",
        "V": "record",
    }
    if dtype.kind not in names:
        raise FortapError(f"Fortran has no type for {dtype}", "Convert the data with astype.")
    is_long = _HAS_X87 and dtype.char in "gG"
    return {
        "type": names[dtype.kind] + "_x87" * is_long,
        "size": 4 if dtype.kind == "b" else dtype.itemsize,
    }
