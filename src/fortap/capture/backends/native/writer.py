"""Spells how a field is recorded and restored."""

from dataclasses import dataclass, field

from fortap.capture.plan import ByOwner, Field, LeftOut, Value
from fortap.rewrite.folding import literal
from fortap.rewrite.speller import Speller, block, if_, indented, while_
from fortap.source.directives import may_use_device


@dataclass
class Writer(Speller):
    module: str = "fortap_runtime_2"
    may_change: bool = False  # the runtime restores what is described, or comes back to it
    spelled: dict[Value, list[str]] = field(default_factory=dict)

    def point_at_current(self, pointer: str, *shape: str) -> str:
        return self.point(self.name("address"), pointer, *shape)

    def missing(self, name: str, reason: str, hidden: bool = False) -> str:
        return self.call(
            "missing", literal(name), literal(reason), *(["'hidden'"] if hidden else [])
        )

    def _value(self, item: Value) -> list[str]:
        name, traits, data = literal(item.name), "hidden" * item.hidden, item.reference
        bounds = [
            self.intrinsic("lbound", b[0], str(b[1])) if isinstance(b, tuple) else b
            for b in item.lower
        ]
        lower = [f"[{', '.join(map(self.integer, bounds))}]"] if bounds else []
        if item.is_component and bounds and may_use_device(self.scope.source):
            # The compiler would pass a copy, which is not on the device. Its elements are.
            alias = f"{self.prefix}section"
            index = (f"{self.name('index')}({d}) - ({low}) + 1" for d, low in enumerate(bounds, 1))
            about = literal(f"class {traits}"), "''", *lower, self.inquiry("shape", alias)
            probe = while_(
                self.function("probing"), [self.call("element", f"{alias}({', '.join(index)})")]
            )
            body = indented([self.call("object", name, *about), *probe])
            return [f"associate ({alias} => {data})", *body, "end associate"]
        if item.is_whole:
            lower = [self.inquiry("lbound", data)]
        return [self.call("value", name, literal(traits), data, *lower)]

    def describe(self, item: Field) -> list[str]:
        """For data that is there."""
        if isinstance(item, Value):
            return self.spelled.get(item) or self.spelled.setdefault(item, self._value(item))
        flags = {
            "hidden": item.hidden,
            "constant": item.constant,
            "any-rank": item.rank is None,
            "extended": item.extent,
            "by-owner": isinstance(item.extent, ByOwner),
            "or-one": item.extent is ByOwner.OR_ONE,
            "apart": item.stands_apart,
            f"initial={item.initial}": item.initial,
        }
        traits = literal(
            " ".join([item.type, item.role, *(w for w, holds in flags.items() if holds)])
            .replace("  ", " ")
            .strip()
        )
        name, data, rank = literal(item.name), item.reference + item.inside, item.rank
        lower = [self.inquiry("lbound", data)] if rank != 0 else []
        if item.extent and rank:
            first = self.intrinsic("lbound", data, str(rank))
            section = f"{data}({':, ' * (rank - 1)}{first}:{first})"
        else:
            section = data
        if not item.derived:
            kind = f"{self.intrinsic('kind', data)} + {self.constant(0)}"
            changeable = "text" if item.type == "character" else "variable"
            return [
                self.call(
                    changeable if self.may_change else "field", name, traits, kind, section, *lower
                )
            ]
        element = "part" if self.may_change else "element"
        if not rank:
            return [
                self.call("object", name, traits, literal(item.derived)),
                self.call(element, data),
            ]
        extents = self.inquiry("shape", section)
        index = ", ".join(f"{self.name('index')}({d})" for d in range(1, rank + 1))
        probe = while_(self.function("probing"), [self.call(element, f"{data}({index})")])
        return [self.call("object", name, traits, literal(item.derived), *lower, extents), *probe]

    def visit(self, item: Field | LeftOut) -> list[str]:
        """Lets the runtime record it or restore it, whichever it is doing."""
        if isinstance(item, LeftOut):
            return [self.missing(item.name, item.reason)]
        if item.type == "procedure":
            return self._procedure_pointer(item)
        if not item.role:
            return self.describe(item)
        data, is_pointer = item.reference, item.role == "pointer"
        body = if_(self.name("freeing"), [f"{'nullify' if is_pointer else 'deallocate'} ({data})"])
        body += if_(self.name("making"), self._allocate(item))
        if is_pointer and not item.stands_apart:
            body += if_(self.name("pointing"), self._associate(item))
        there = self.intrinsic("associated" if is_pointer else "allocated", data)
        traits = literal(item.role + " apart" * item.stands_apart)
        return while_(
            self.function("next", literal(item.name), traits),
            body + if_(there, self.describe(item)),
        )

    def _procedure_pointer(self, item: Field) -> list[str]:
        """Only as a component can a pointer with any interface be passed to the runtime."""
        kind, holder = f"{self.prefix}holding", f"{self.prefix}holder"
        component = f"  procedure({item.interface}), pointer, nopass :: target"
        changes = self.function("procedure", literal(item.name), holder)
        return block(
            [f"type {kind}", component, "end type", f"type({kind}) :: {holder}"],
            [f"{holder}%target => {item.reference}"],
            if_(changes, [f"{item.reference} => {holder}%target"]),
        )

    def _dimensions(self, item: Field, *parts: str) -> str:
        def bound(part: str, d: int) -> str:
            return f"{self.name(part)}({d})" if part else ""

        each = (":".join(bound(part, d) for part in parts) for d in range(1, (item.rank or 0) + 1))
        return f"({', '.join(each)})" if item.rank else ""

    def with_current(self, declared: str, before: str, after: str = "") -> list[str]:
        """A statement around the object that the runtime has made current."""
        return self.with_object(self.name("current"), declared, before, after)

    def with_object(self, any_type: str, declared: str, before: str, after: str = "") -> list[str]:
        if declared == "*":
            return [before + any_type + after]
        chosen = f"{self.prefix}chosen"
        return [
            f"select type ({chosen} => {any_type})",
            f"class is ({declared})",
            f"  {before}{chosen}{after}",
            "end select",
        ]

    def _allocate(self, item: Field) -> list[str]:
        shaped = item.reference + self._dimensions(item, "lower", "upper")
        if item.type == "class":
            molded, copied = (
                self.with_current(item.declared, f"allocate ({shaped}, {key}=", ")")
                for key in ("mold", "source")
            )
            # gfortran crashes on a polymorphic MOLD of intrinsic type.
            return (
                if_(self.name("is_intrinsic"), copied, molded) if item.declared == "*" else molded
            )
        if item.deferred_length:
            kind = self.intrinsic("kind", item.reference)
            return [f"allocate (character({self.name('length')}, {kind}) :: {shaped})"]
        return [f"allocate ({shaped})"]

    def _associate(self, item: Field) -> list[str]:
        data = item.reference
        if item.type == "class":
            return self.with_current(item.declared, f"{data} => ")
        whole = f"{self.prefix}string" if item.deferred_length else data
        box = [f"{self.name('box')}(:{item.rank})"] if item.rank else []
        lines = [self.point_at_current(whole, *box)]
        if item.rank or whole != data:
            section = "" if item.contiguous else self._dimensions(item, "first", "last", "step")
            lines.append(f"{data}{self._dimensions(item, 'lower', '')} => {whole}{section}")
        if whole == data:
            return lines
        declared = f"character({self.name('length')}, {self.intrinsic('kind', data)}), pointer"
        declared += ", contiguous" * item.contiguous
        return block([f"{declared} :: {whole}{self._dimensions(item, '', '')}"], lines)
