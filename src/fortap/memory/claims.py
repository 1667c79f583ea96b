"""The code that follows a statement which may have given an array new memory.

Nothing follows the end of an array: the runtime sees the memory being freed.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from fortap.memory.arrays import Data, data_of, has_component, holds_arrays, type_reference
from fortap.memory.describing import Describer, scope_name
from fortap.memory.regions import is_static
from fortap.model.cursor import Cursor, Part
from fortap.model.references import Designator
from fortap.rewrite.speller import if_
from fortap.source.spelling import (
    NUMBER,
    flatten,
    groups,
    is_assignment,
    split_commas,
    split_keyword,
)

_CONSTANT = re.compile(rf"{NUMBER}|\.(true|false)\.")


def _spelled(parts: list[Part]) -> str:
    return "%".join(part.name + part.brackets for part in parts)


def _arguments(code: str) -> dict[int | str, str]:
    """By position, or by keyword."""
    items = enumerate(map(split_keyword, split_commas(code)))
    return {keyword or at: value for at, (keyword, value) in items}


def _is_indirect(part: Part) -> bool:
    return not part.symbol or part.symbol.has("pointer")


def _may_change(used: Designator, defined: list[Part]) -> bool:
    """Whether a subscript's variable may be, or be in, what the statement defines."""
    names = [step.name for step in used.steps] or [used.symbol.name if used.symbol else ""]
    if defined[-1].derived and used.steps:
        return used.through_pointer or (used.symbol is defined[0].symbol and _leads(defined, names))
    return defined[-1].name in names


def _leads(defined: list[Part], names: list[str]) -> bool:
    return [part.name for part in defined[1:]] == names[: len(defined) - 1]


@dataclass
class Claims:
    writer: Describer
    cursor: Cursor
    leave_out: Callable[[str, str], None]  # what, and why

    def after(self, code: str) -> list[str]:
        """For a squeezed statement, or the action of a one-line IF."""
        flat = flatten(code)
        if is_assignment(flat):
            left, right = code[: flat.index("=")], code[flat.index("=") + 1 :]
            return (
                self._pointing(left, right[1:])
                if right[:1] == ">"
                else self._assigning(left, right)
            )
        if flat.startswith("allocate("):
            return self._allocating(groups(code)[0])
        return self._calling(code[4:]) if flat.startswith("call") and flat.endswith(")") else []

    def _whole(self, parts: list[Part]) -> Data | None:
        """An allocatable or a pointer, with no subscripts."""
        if not parts or parts[-1].brackets or not parts[-1].symbol or not parts[-1].scope:
            return None
        data = data_of(parts[-1].scope, parts[-1].symbol, self.cursor.types, _spelled(parts))
        return data if data and data.role and data.rank is not None else None

    def _can_repeat(self, parts: list[Part]) -> bool:
        """Whether it stands for the same thing after a statement that defines it."""
        facts, last = self.cursor.subscript_facts(parts), parts[-1]
        pointers = [part.name for part in parts[:-1] if _is_indirect(part)]
        is_pointer = bool(last.symbol and last.symbol.has("pointer") and not last.brackets)
        why = ""
        if facts.calls or facts.unseen or re.search("['\"]", _spelled(parts)):
            why = "its subscripts may call a function, so they cannot be repeated"
        elif any(_may_change(used, parts) for used, _ in facts.uses) or (
            is_pointer and last.name in pointers
        ):
            why = "the statement may change what it stands for"
        if why:
            self.leave_out("%".join(part.name for part in parts), why)
        return not why

    @staticmethod
    def _flags(root: Part) -> tuple[str, ...]:
        if not root.symbol or not root.scope:
            return ()
        if root.symbol.has("dummy", "result"):
            return "provisional", "handed"
        is_passing = root.symbol.has("pointer") and not is_static(root.symbol, root.scope)
        return ("provisional",) * is_passing

    def _naming(self, parts: list[Part]) -> dict[str, str]:
        names = [parts[0].symbol.name if parts[0].symbol else parts[0].name]
        return {
            "name": "%".join(names + [part.name for part in parts[1:]]),
            "scope": scope_name(parts[0].scope or self.cursor.scope),
        }

    def _claim(self, parts: list[Part], data: Data, role: str, *flags: str) -> list[str]:
        if not self._can_repeat(parts):
            return []
        writer, values, holder = self.writer, self._naming(parts), []
        if len(parts) > 1:
            # The last object on the way that has memory of its own.
            starts = (not p.symbol or p.symbol.has("allocatable", "pointer") for p in parts[:-1])
            at = max(at for at, is_start in enumerate(starts) if is_start or at == 0)
            holder = [writer.call("holder", _spelled(parts[: at + 1]))]
            values["suffix"] = "".join(f"%{part.name}" for part in parts[at + 1 :])
            values["holder"] = type_reference(parts[at].derived)
        values["storage"] = "c" if role == "foreign" else data.role or "heap"
        flags += self._flags(parts[0])
        data = data._replace(may_have_gaps=data.may_have_gaps and role == "point")
        return holder + writer.describe(data, role, self.cursor.where, *flags, **values)

    def _checked_claim(self, parts: list[Part], data: Data, role: str, *flags: str) -> list[str]:
        is_deep = data.is_deep and role != "foreign"
        return self.writer.if_there(data, self._claim(parts, data, role, "deep" * is_deep, *flags))

    def _allocating(self, code: str) -> list[str]:
        given, lines = _arguments(code[flatten(code).rfind("::") + 1 :].lstrip(":")), []
        for item in (item for key, item in given.items() if isinstance(key, int)):
            if not (parts := self.cursor.parts(item)) or parts[-1].brackets.endswith("]"):
                continue
            bounds, parts[-1] = parts[-1].brackets, parts[-1]._replace(brackets="")
            if data := self._whole(parts):
                is_deep = "source" in given and data.is_deep
                claim = self._claim(parts, data, "claim", "deep" * is_deep)
                lines += self.writer.if_there(data, claim) if "stat" in given else claim
            elif not parts[-1].symbol and bounds:
                data = Data(_spelled(parts), len(split_commas(bounds[1:-1])))
                claim = self._claim(parts, data, "claim")
                lines += if_(f"{given['stat']} == 0", claim) if "stat" in given else claim
            elif not parts[-1].symbol and given.keys() & {"source", "mold"}:
                self.leave_out(_spelled(parts), "its declaration is not in the sources")
        return lines

    def _assigning(self, left: str, right: str) -> list[str]:
        if (left.endswith(")") and "%" not in left and not self._may_be_derived(left)) or (
            _CONSTANT.fullmatch(right)
        ):
            return []
        parts = self.cursor.parts(left)
        if (data := self._whole(parts)) and data.role == "allocatable":
            return self._checked_claim(parts, data, "claim")
        if not parts or not (derived := parts[-1].derived):
            return []
        if derived.problem or not holds_arrays(derived, allocatable=True):
            return []
        links = [part.name for part in parts[1:] if _is_indirect(part)]
        if links and has_component(derived, links):
            self.leave_out(left, "the statement may change what it stands for")
            return []
        if not self._can_repeat(parts):
            return []
        reference = type_reference(derived)
        site = self.writer.site(
            "fill",
            self.cursor.where,
            ["deep", *self._flags(parts[0])],
            type=reference,
            holder=reference,
            **self._naming(parts),
        )
        return [self.writer.call("filled", *site, left)]

    def _may_be_derived(self, left: str) -> bool:
        """Most statements set an element of a plain array, and need no closer look."""
        name = left.partition("(")[0]
        symbol = self.cursor.meaning(name).symbol
        is_plain = symbol and (not symbol.type or symbol.type.is_intrinsic)
        return not is_plain or name in self.cursor.associate_names

    def _pointing(self, left: str, right: str) -> list[str]:
        """A lasting pointer may take over what a passing one allocated."""
        if not (parts := self.cursor.parts(left)) or right.startswith("null("):
            return []
        parts[-1] = parts[-1]._replace(brackets="")
        if not (data := self._whole(parts)):
            return []
        if data.category in ("type", "class") and any(_is_indirect(part) for part in parts[:-1]):
            return []  # it may have cut the way that leads to it
        target = self.cursor.parts(right)
        if target and target[0].symbol:
            is_passing = len(parts) == 1 and self._flags(parts[0]) == ("provisional",)
            is_pointer = target[-1].symbol and target[-1].symbol.has("pointer")
            if is_passing or not is_pointer or not self._flags(target[0]):
                return []
        return self._checked_claim(parts, data, "point")

    def _calling(self, code: str) -> list[str]:
        name, given = flatten(code).partition("(")[0], _arguments(groups(code)[-1])
        if name in ("move_alloc", "c_f_pointer") and name not in self.cursor.scope.contained:
            parts = self.cursor.parts(given.get(1) or given.get("to") or given.get("fptr", ""))
            data = self._whole(parts)
            if data and name == "move_alloc":
                return self._checked_claim(parts, data, "claim", "moved")
            return self._checked_claim(parts, data, "foreign") if data and data.rank else []
        actuals = [self.cursor.parts(item) for item in given.values() if not item.endswith(")")]
        found = [(parts, data) for parts in actuals if (data := self._whole(parts))]
        if not found or not self.cursor.may_allocate(code):
            return []
        passed = {*given.values(), code[: flatten(code).rfind("%")]}
        return [
            line
            for parts, data in found
            if self._outlasts_call(parts, passed)
            for line in self._checked_claim(
                parts, data, "point" if data.role == "pointer" else "claim"
            )
        ]

    def _outlasts_call(self, parts: list[Part], passed: set[str]) -> bool:
        """Whether the callee cannot change which object the designator stands for."""
        for at, part in enumerate(parts[:-1]):
            can_go = not part.symbol or part.symbol.has("allocatable", "pointer")
            outer = (_spelled([*parts[:k], parts[k]._replace(brackets="")]) for k in range(at + 1))
            if can_go and not passed.isdisjoint(
                [*outer, *(_spelled(parts[: k + 1]) for k in range(at))]
            ):
                return False
        return all(
            used.symbol and used.scope is self.cursor.scope and not used.steps
            and used.symbol.name not in passed and not used.symbol.has("common", "pointer")
            for used, _ in self.cursor.subscript_facts(parts).uses
        )  # fmt: skip
