"""What a routine may assign, from the keys `writes` and `dummies`. See docs/format.md."""

import functools
import re
from collections.abc import Mapping


def knows_writes(site: Mapping[str, str]) -> bool:
    return site.get("writes", "*") != "*"


@functools.lru_cache(maxsize=64)
def _listed(text: str) -> frozenset[str]:
    return frozenset(text.split(","))


def may_write(site: Mapping[str, str], field: str) -> bool:
    """By its own name: other data that shared its memory on entry may be assigned too."""
    if not knows_writes(site) or field.startswith("#"):
        return True
    names = re.findall(r"[a-z][\w$]*", field.rpartition("::")[2])
    return not _listed(site["writes"]).isdisjoint(names)


def dummies_with(site: Mapping[str, str], attribute: str) -> set[str]:
    """The attribute is `out`, `value`, or `bare` for no INTENT."""
    dummies = (each.split(":") for each in site.get("dummies", "").split(","))
    return {name for name, *attributes in dummies if attribute in attributes}
