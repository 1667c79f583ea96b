"""A few figures that tell whether a field looks right."""

from typing import Any

import numpy as np


def statistics(value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray) or not value.size:
        return {}
    if value.dtype.kind == "b":
        return {"true": int(np.count_nonzero(value))}
    if value.dtype.kind not in "iufc":
        return {}
    counts = {"nan": np.count_nonzero(np.isnan(value)), "inf": np.count_nonzero(np.isinf(value))}
    finite = value[np.isfinite(value)] if any(counts.values()) else value
    figures = {}
    if finite.size and value.dtype.kind != "c":
        with np.errstate(over="ignore", invalid="ignore"):
            mean = finite.mean(dtype=np.promote_types(value.dtype, np.float64))
        figures = {"min": finite.min(), "max": finite.max(), "mean": mean}
    return figures | {name: int(count) for name, count in counts.items() if count}
