"""The native backend: calls of fortap's own runtime."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from fortap import cache
from fortap.capture.plan import Expression, Field, Guard, Item, Region, Savepoint, Test, leaves
from fortap.capture.site import site_text
from fortap.errors import FortapError
from fortap.model.routine import Routine
from fortap.rewrite.folding import literal
from fortap.rewrite.hooks import Hook
from fortap.settings import Settings

MODULE = "fortap_runtime_1"


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _if(condition: str, then: list[str], otherwise: list[str] | None = None) -> list[str]:
    if len(then) == 1 and not otherwise and then[0].startswith("call "):
        return [f"if ({condition}) {then[0]}"]
    rest = ["else", *_indented(otherwise)] if otherwise else []
    return [f"if ({condition}) then", *_indented(then), *rest, "end if"]


def _free_prefix(routine: Routine) -> str:
    taken = set(re.findall(r"fortap\d*_", " ".join(routine.source.listing.lines).lower()))
    return next(p for n in range(len(taken) + 1) if (p := f"fortap{n or ''}_") not in taken)


def native_hook(routine: Routine, region: Region, settings: Settings, plan_id: str) -> Hook:
    def is_hidden(intrinsic: str) -> bool:
        try:
            meaning = routine.scope.lookup(intrinsic)
        except FortapError:
            return True  # an unreadable declaration mentions it
        return meaning.named or bool(meaning.symbol and not meaning.symbol.has("intrinsic"))

    writer = _Writer(region, _free_prefix(routine), is_hidden)
    site = site_text(
        routine=region.name,
        calls=settings.calls,
        when="yes" if region.when else "",
        store=settings.store,
        ranks=settings.ranks,
        rank_from="yes" if region.rank else "",
        plan=plan_id,
    )
    on_entry = writer.entry(site, routine.is_pure)
    on_exit = writer.exit()
    on_other_entry = [writer.call("bypass")] if len(routine.scope.unit.headers) > 1 else []
    return Hook(routine, [writer.use_statement()], on_entry, on_other_entry, on_exit)


def stamp(region: Region, plan_id: str) -> list[str]:
    """An external routine that keeps the plan's id in the object, even if the optimiser
    removes the instrumented routine as unused."""
    site = site_text(routine=region.name, plan=plan_id, file=region.where.path)
    return [
        f"subroutine fortap_stamp_{cache.digest(region.name, region.where)}()",
        f"  use {MODULE}, only: fortap_enter, fortap_int",
        f"  call fortap_enter(0_fortap_int, {literal(site)})",
        "end subroutine",
    ]


@dataclass
class _Writer:
    region: Region
    prefix: str
    is_hidden: Callable[[str], bool]
    imports: dict[str, str] = field(default_factory=dict)  # local name -> the module's

    def __post_init__(self) -> None:
        contents = self.region.start.contents + self.region.end.contents
        self.extents = {
            leaf.name: Expression(leaf.extent, tests)
            for leaf, tests in leaves(contents)
            if isinstance(leaf, Field) and leaf.extent
        }

    def name(self, name: str) -> str:
        self.imports[self.prefix + name] = f"fortap_{name}"
        return self.prefix + name

    def intrinsic(self, name: str, *arguments: str) -> str:
        if self.is_hidden(name):
            self.imports[f"{self.prefix}own_{name}"] = name
            name = f"{self.prefix}own_{name}"
        return f"{name}({', '.join(arguments)})"

    def call(self, name: str, *arguments: str) -> str:
        return f"call {self.name(name)}({', '.join(arguments)})"

    def constant(self, number: int) -> str:
        return f"{number}_{self.name('int')}"

    def integer(self, code: str) -> str:
        return self.intrinsic("int", code, self.name("int"))

    def use_statement(self) -> str:
        names = (
            own if own == local else f"{local} => {own}" for local, own in self.imports.items()
        )
        return f"use {MODULE}, only: {', '.join(sorted(names))}"

    def guarded(self, tests: tuple[Test, ...], lines: list[str]) -> list[str]:
        for test in reversed(tests):
            lines = _if(self.intrinsic(test.inquiry, test.reference), lines)
        return lines

    def passing_integer(self, name: str, value: Expression | None, *first: str) -> list[str]:
        if value is None:
            return []
        return self.guarded(value.tests, [self.call(name, *first, self.integer(value.code))])

    def entry(self, site: str, pure: bool) -> list[str]:
        region, lines = self.region, []
        if region.when:
            met = _if(region.when.code, [self.call("condition_met")])
            lines += self.guarded(region.when.tests, met)
        lines += self.passing_integer("grid", region.grid)
        identity = self.constant(int(cache.digest(region.name)[:15], 16))
        lines.append(self.call("enter_pure" if pure else "enter", identity, literal(site)))
        captured = self.passing_integer("rank", region.rank)
        for key, value in region.meta:
            captured += self.guarded(value.tests, [self.call("meta", literal(key), value.code)])
        for slot, extent in enumerate(self.extents.values(), 1):
            captured += self.passing_integer("keep", extent, self.constant(slot))
        return lines + _if(f"{self.name('capturing')}()", captured + self.savepoint(region.start))

    def exit(self) -> list[str]:
        capturing = f"{self.name('capturing')}()"
        return [*_if(capturing, self.savepoint(self.region.end)), self.call("leave")]

    def savepoint(self, savepoint: Savepoint) -> list[str]:
        begin = self.call("begin", literal(savepoint.name))
        return [begin, *self.items(savepoint.contents), self.call("commit")]

    def items(self, items: tuple[Item, ...]) -> list[str]:
        lines = []
        for item in items:
            if isinstance(item, Field):
                lines.append(self.field(item))
            elif isinstance(item, Guard):
                missing = [self.missing(item.name, item.test.failure)] if item.name else []
                test = self.intrinsic(item.test.inquiry, item.test.reference)
                lines += _if(test, self.items(item.contents), missing)
            else:
                lines.append(self.missing(item.name, item.reason))
        return lines

    def missing(self, name: str, reason: str) -> str:
        return self.call("missing", literal(name), literal(reason))

    def field(self, item: Field) -> str:
        data = reference = item.reference
        traits = {"hidden": item.hidden, "any-rank": item.rank is None}
        words = " ".join([item.type, *(word for word, holds in traits.items() if holds)])
        if item.extent and item.rank:
            slot = self.constant(list(self.extents).index(item.name) + 1)
            first = self.intrinsic("lbound", reference, str(item.rank))
            data += f"({':, ' * (item.rank - 1)}:{first} - 1 + {self.name('kept')}({slot}))"
        arguments = [literal(item.name), data, literal(words), self.intrinsic("kind", reference)]
        if item.rank != 0:
            arguments.append(self.intrinsic("lbound", reference, f"kind={self.name('int')}"))
        return self.call("field", *arguments)
