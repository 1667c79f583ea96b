"""Spells how an out-of-core array gets its storage, and how the runtime learns what it is."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fortap.cache import short_hash
from fortap.errors import Location
from fortap.model.types import DerivedType
from fortap.outofcore.arrays import Array
from fortap.outofcore.mapping import Axis
from fortap.rewrite.folding import literal
from fortap.rewrite.site import site_text
from fortap.rewrite.speller import Speller, if_

# What it holds once it is allocated, as ooc_values in the runtime.
NO_VALUES, DEFAULT_VALUES, SOURCE_VALUES, ASSIGNED_VALUES = range(4)
_FORMATS = ("*", "block", "cyclic")


def about_procedure(array: Array) -> str:
    """In the array's module, where the names in its directives have their meaning."""
    return f"fortap_about_{short_hash(f'{array.scope.name}::{array.symbol.name}')}"


@dataclass
class Storage(Speller):
    module: str = "fortap_outofcore_1"
    borrowed: set[str] = field(default_factory=set)  # USEs of other modules' procedures

    def name(self, name: str) -> str:
        return super().name(f"ooc_{name}")

    def uses(self) -> list[str]:
        return [*super().uses(), *sorted(self.borrowed)]

    def site(self, where: Location, name: str = "") -> str:
        return literal(site_text(name=name, at=f"{os.path.basename(where.path)}:{where.line}"))

    def flag(self, name: str, is_set: bool) -> list[str]:
        return [f"{name}={self.constant(1)}"] if is_set else []

    def _identity(self, array: Array) -> str:
        return self.constant(int(about_procedure(array).rpartition("_")[2], 16))

    def _integers(self, codes: list[str]) -> str:
        count = self.function("processors") if "number_of_processors" in str(codes) else ""
        listed = ", ".join(code.replace("number_of_processors()", count) for code in codes)
        return f"[integer({self.name('int')}) :: {listed}]"

    def spelled_about(self, array: Array) -> str:
        def row(axis: Axis) -> Iterator[object]:
            yield from (_FORMATS.index(axis.format), int(bool(axis.block)), axis.block or 0)
            yield from (int(bool(axis.bounds)), *(axis.bounds or (0, 0)), axis.dimension)
            yield from (int(axis.is_relative), axis.stride, axis.offset)

        return self.call(
            "about",
            self._identity(array),
            self.site(array.where, array.symbol.name),
            array.file,
            self.constant(array.rank),
            self._integers(list(array.mapping.grid)),
            self._integers([str(each) for axis in array.mapping.axes for each in row(axis)]),
        )

    def about(self, array: Array) -> str:
        """Evaluates its file name and its directives."""
        home = array.scope
        if not home.unit.is_module:
            return self.spelled_about(array)
        module = self.scope.module
        if not module or module.name.partition(":")[0] != home.name.partition(":")[0]:
            self.borrowed.add(f"use {home.name}, only: {about_procedure(array)}")
        return f"call {about_procedure(array)}()"

    def _first(self, reference: str, rank: int) -> str:
        lower = self.lower_bounds(reference, rank)
        return f"{reference}({', '.join(lower)})" if rank else reference

    def _type(self, reference: str, category: str) -> list[str]:
        is_record = category == "type"
        kind = self.constant(0) if is_record else self.integer(self.intrinsic("kind", reference))
        bits = self.intrinsic("storage_size", reference, self.name("int"))
        return [literal("record" if is_record else category), kind, bits]

    def _components(self, derived: DerivedType, element: str, path: str) -> Iterator[str]:
        """Those that cannot be named here, and arrays of records, are just bytes to a reader."""
        for owner in reversed(derived.lineage):
            for name, symbol in owner.components.items():
                declared, inner = (
                    owner.scope.type_of(symbol),
                    owner.types.of(owner.scope, symbol.type),
                )
                reference, rank = f"{element}%{name}", len(symbol.bounds)
                if not declared or not owner.is_accessible(name, self.scope):
                    continue
                if inner and not rank:
                    yield from self._components(inner, reference, f"{path}{name}%")
                    continue
                shape = self.inquiry("shape", reference)
                about = (
                    *self._type(reference, declared.category),
                    self._first(reference, rank),
                    shape,
                )
                yield self.call("component", literal(path + name), *about)

    def placing(
        self, array: Array, name: str, where: Location, values: int, has_stat: bool = False
    ) -> list[str]:
        """Ties an allocated array to its file, now or at the OPEN. `name` is its name here."""
        if not array.file:
            return []
        first = self._first(name, array.rank)
        bounds = (self.inquiry(inquiry, name) for inquiry in ("lbound", "shape"))
        elements = [self.call("first", first)]
        elements += self._components(array.derived, first, "") if array.derived else ()
        site = self._identity(array), self.site(where), self.constant(values)
        return [
            self.about(array),
            self.call("describe", *self._type(name, array.category), *bounds),
            *if_(f"{self.inquiry('size', name)} > 0", elements),
            self.call("place", *site, *self.flag("has_stat", has_stat)),
        ]

    def placing_again(self, array: Array, name: str, where: Location) -> list[str]:
        """After a statement that may have given it other storage, and most often has not."""
        first = self.call("first", self._first(name, array.rank))
        has_moved = self.function("has_moved", self._identity(array), self.inquiry("shape", name))
        return [
            *if_(f"{self.inquiry('size', name)} > 0", [first]),
            *if_(has_moved, self.placing(array, name, where, ASSIGNED_VALUES)),
        ]

    def keep(self, array: Array) -> str:
        """Before its storage may end."""
        return self.call("keep", self._identity(array))

    def expecting(self, where: Location, statement: str, **flags: bool) -> list[str]:
        given = (word for name, is_set in flags.items() for word in self.flag(name, is_set))
        return [self.call("expect", self.site(where), *given), statement, self.call("expected")]

    def allocating(
        self, array: Array, name: str, bounds: list[str], where: Location, initial: str = ""
    ) -> list[str]:
        initial = (
            ""
            if re.fullmatch(r"[-+]?[0.]+([ed]0+)?(_\w+)?", initial, re.I) and "-" not in initial
            else initial
        )
        values = DEFAULT_VALUES if initial or array.has_defaults else NO_VALUES
        statement = f"allocate ({name}({', '.join(bounds)}))"
        return [
            *self.expecting(where, statement, only_addresses=bool(array.file) and not values),
            *([f"{whole(name, array)} = {initial}"] if initial else []),
            *self.placing(array, name, where, values),
        ]


def whole(name: str, array: Array) -> str:
    """As a section, to which an assignment gives no new storage."""
    return f"{name}({','.join(':' * array.rank)})"
