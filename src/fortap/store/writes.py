"""What a routine may assign, from the key `writes` of its line. See docs/format.md."""

import re
from collections.abc import Mapping


def knows_writes(site: Mapping[str, str]) -> bool:
    return site.get("writes", "*") != "*"


def may_write(site: Mapping[str, str], field: str) -> bool:
    """By its own name: other data that shared its memory on entry may be assigned too."""
    if not knows_writes(site) or field.startswith("#"):
        return True
    names = re.findall(r"[a-z][\w$]*", field.rpartition("::")[2])
    return not set(site["writes"].split(",")).isdisjoint(names)
