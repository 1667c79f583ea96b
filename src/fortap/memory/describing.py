"""Spells the calls that describe an array to the runtime."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from fortap.cache import short_hash
from fortap.errors import Location
from fortap.memory.arrays import Data, type_reference
from fortap.model.scope import Scope
from fortap.rewrite.folding import literal
from fortap.rewrite.site import site_text
from fortap.rewrite.speller import Speller, if_

_MODULES_IN_A_CALL = 50


def scope_name(scope: Scope) -> str:
    """A BLOCK goes by its routine."""
    while scope.unit.kind == "block" and scope.host:
        scope = scope.host
    return scope.name


@dataclass
class Describer(Speller):
    module: str = "fortap_memory_1"

    def name(self, name: str) -> str:
        return super().name(f"mem_{name}")

    def site(
        self, role: str, where: Location | None, flags: Iterable[str] = (), **values: str
    ) -> tuple[str, str]:
        """The two arguments by which the runtime knows a place in the code."""
        if where:
            values |= {"file": os.path.abspath(where.path), "line": str(where.line)}
        text = site_text(role=role, **{"is": ",".join(filter(None, flags))}, **values)
        return self.constant(int(short_hash(text), 16) or 1), literal(text)

    def describe(
        self, data: Data, role: str, where: Location | None, *flags: str, **values: str
    ) -> list[str]:
        """For data that is there."""
        flags += ("assumed" * data.is_assumed_size, "pointer" * (data.role == "pointer"))
        site = self.site(role, where, flags, type=type_reference(data.derived), **values)
        whole = part = data.reference
        if data.rank == 0:
            return [*self._dynamic_type(data, whole), self.call("object", *site, whole)]
        lower = self.inquiry("lbound", whole)
        first = self.lower_bounds(whole, data.rank or 0)
        if data.is_assumed_size:
            part = f"{whole}({':, ' * (len(first) - 1)}{first[-1]}:{first[-1]})"
        if data.category not in ("type", "class"):
            call = "strings" if data.category == "character" else "array"
            is_own = role == "local" and "overlaps" not in flags
            return [self.call("local" if is_own else call, *site, part, lower)]
        lines = []
        for d in range(len(first) if data.may_have_gaps else 0):
            second = ", ".join(
                f"{index} + 1" if at == d else index for at, index in enumerate(first)
            )
            step = self.call("step", self.constant(d + 1), f"{whole}({second})")
            lines += if_(f"{self.inquiry('size', whole, str(d + 1))} > 1", [step])
        extents = self.inquiry("shape", part)
        element = f"{whole}({', '.join(first)})"
        lines += self._dynamic_type(data, element)
        lines.append(self.call("object", *site, element, lower, extents))
        return if_(f"{self.inquiry('size', part)} > 0", lines)

    def _dynamic_type(self, data: Data, element: str) -> list[str]:
        return [self.call("dynamic", element)] if data.category == "class" else []

    def if_there(self, data: Data, lines: list[str]) -> list[str]:
        if data.role:
            inquiry = "associated" if data.role == "pointer" else "allocated"
            lines = if_(self.intrinsic(inquiry, data.reference), lines)
        return if_(self.intrinsic("present", data.reference), lines) if data.is_optional else lines

    def modules(self, keys: Iterable[str]) -> list[str]:
        """Has the runtime ask those modules for their variables."""
        hashes = [short_hash(key) for key in dict.fromkeys(keys)]
        return [
            self.call("modules", literal("".join(hashes[at : at + _MODULES_IN_A_CALL]) + "|"))
            for at in range(0, len(hashes), _MODULES_IN_A_CALL)
        ]
