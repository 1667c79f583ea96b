"""Rewrites the statements that allocate an out-of-core array, or could take its storage away."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from fortap.model.cursor import Cursor
from fortap.outofcore.arrays import Array, arrays_of
from fortap.outofcore.storage import DEFAULT_VALUES, NO_VALUES, SOURCE_VALUES, Storage, whole
from fortap.rewrite.speller import if_, indented
from fortap.source.spelling import NAME, NUMBER, flatten, split_commas, split_keyword, squeeze

_BLOCKED = re.compile(rf"(transpose)\(({NAME})\)|(matmul)\(({NAME}),({NAME})\)")
_NUMBERS = ("integer", "real", "complex")


class Item(NamedTuple):
    """Of the list in a statement's last brackets."""

    keyword: str
    text: str  # as the user spelled it
    code: str  # squeezed


def items_of(code: str, text: str) -> list[Item]:
    start = flatten(code).rindex("(") + 1
    items = []
    for part in split_commas(code[start : code.rindex(")")]):
        keyword, value = split_keyword(part)
        span = slice(start + len(part) - len(value), start + len(part))
        items.append(Item(keyword, text[span].strip(), squeeze(code[span])))
        start += len(part) + 1
    return items


def spelled(items: list[Item]) -> str:
    return ", ".join(f"{item.keyword}={item.text}" if item.keyword else item.text for item in items)


@dataclass
class Statements:
    """Each method gives what takes the statement's place, or nothing if it stays as it is."""

    writer: Storage
    cursor: Cursor

    def array(self, name: str) -> Array | None:
        if not re.fullmatch(NAME, name) or name in self.cursor.associate_names:
            return None
        symbol, home, _, _ = self.cursor.meaning(name)
        return (
            arrays_of(home, self.cursor.types).get(symbol.name)
            if symbol and home and symbol.bounds
            else None
        )

    def allocate(self, code: str, text: str) -> list[str]:
        """One statement for each array, so that the runtime knows whose memory is asked for."""
        items = items_of(code, text)
        objects, options = [i for i in items if not i.keyword], [i for i in items if i.keyword]
        at = flatten(objects[0].text).rfind("::") + 2
        declared = objects[0].text[:at] + " " if at > 1 else ""
        if declared:
            objects[0] = Item("", objects[0].text[at:].strip(), objects[0].code.rpartition("::")[2])
        arrays = {item: self.array(item.code.partition("(")[0]) for item in objects}
        if not any(arrays.values()):
            return []
        given = {option.keyword: option.text for option in options}
        lines: list[str] = []
        for item, array in reversed(arrays.items()):
            statement = f"allocate ({declared}{spelled([item, *options])})"
            rest = if_(f"{given['stat']} == 0", lines) if "stat" in given else lines
            lines = [
                *(self._allocating(array, item, statement, given) if array else [statement]),
                *rest,
            ]
        return lines

    def _allocating(
        self, array: Array, item: Item, statement: str, given: dict[str, str]
    ) -> list[str]:
        writer, where, name = self.writer, self.cursor.where, item.code.partition("(")[0]
        values = (
            SOURCE_VALUES
            if "source" in given
            else DEFAULT_VALUES
            if array.has_defaults
            else NO_VALUES
        )
        calls = self.cursor.calls_functions(
            f"{item.code[len(name) :]}({squeeze(given.get('source', '')).lower()})"
        )
        lines = writer.expecting(
            where,
            statement,
            only_addresses=bool(array.file) and not values and not calls,
            only_large=calls and not array.file,
            has_stat="stat" in given,
        )
        placing = writer.placing(array, name, where, values, "stat" in given)
        if "stat" not in given:
            return lines + placing
        has_failed = f"{writer.function('status')} /= 0"
        undo = if_(has_failed, [f"deallocate ({name})"]) if placing else []
        report = [f"{given['stat']} = {writer.function('status')}"]
        report += [writer.call("message", given["errmsg"])] if "errmsg" in given else []
        return [*lines, *if_(f"{given['stat']} == 0", placing + undo), *if_(has_failed, report)]

    def assignment(self, code: str, text: str, is_pure: bool) -> list[str]:
        at = flatten(code).index("=")
        name, right = squeeze(code[:at]), squeeze(code[at + 1 :])
        if right.startswith(">") or not re.fullmatch(NAME, name):
            return []
        array, lines = self.array(name), [text]
        if array and array.is_fixed:
            lines = [f"{whole(name, array)} = {text[at + 1 :].strip()}"]
        elif array and not re.fullmatch(NUMBER, right):
            lines = self._assigning(array, name, text[at + 1 :].strip(), right)
        if not is_pure and (blocked := _BLOCKED.fullmatch(right)):
            lines = self._blocked(name, array, *filter(None, blocked.groups()), otherwise=lines)
        return lines if lines != [text] else []

    def _assigning(self, array: Array, name: str, value: str, code: str) -> list[str]:
        writer, where = self.writer, self.cursor.where
        if not array.file:
            return writer.expecting(where, f"{name} = {value}", only_large=True)
        # What a function allocates for itself must not get files.
        alias = f"{writer.prefix}value" if self.cursor.calls_functions(code) else ""
        lines = [writer.keep(array), *writer.expecting(where, f"{name} = {alias or value}")]
        if alias:
            lines = [f"associate ({alias} => {value})", *indented(lines), "end associate"]
        return lines + writer.placing_again(array, name, where)

    def _blocked(
        self, name: str, array: Array | None, intrinsic: str, *operands: str, otherwise: list[str]
    ) -> list[str]:
        """The runtime takes over if an operand turns out to be out of core, and large."""
        writer, names = self.writer, (name, *operands)
        meanings = [self.cursor.meaning(each) for each in names]
        symbols = [m.symbol for m in meanings if m.symbol and len(m.symbol.bounds) == 2]
        types = {m.scope.type_of(m.symbol) for m in meanings if m.scope and m.symbol}
        declared, own = next(iter(types), None), self.cursor.meaning(intrinsic).symbol
        if (
            len(symbols) != len(names)
            or len(types) != 1
            or not declared
            or not declared.is_intrinsic
        ):
            return otherwise
        if (own and not own.has("intrinsic")) or not self.cursor.associate_names.isdisjoint(names):
            return otherwise
        if not any(map(self.array, names)) and not any(symbol.has("dummy") for symbol in symbols):
            return otherwise
        if intrinsic == "transpose":
            done, sizes = (
                writer.function("transposed", *names),
                [(operands[0], "2"), (operands[0], "1")],
            )
        elif declared.category in _NUMBERS:
            category = writer.constant(_NUMBERS.index(declared.category))
            done, sizes = (
                writer.function("multiplied", *names, category),
                [(operands[0], "1"), (operands[1], "2")],
            )
        else:
            return otherwise
        if declared.length == ":":
            return otherwise
        if not symbols[0].has("allocatable") or name in operands:
            return if_(f".not. {done}", otherwise)
        bounds = [writer.inquiry("size", *size) for size in sizes]
        made = (
            writer.allocating(array, name, bounds, self.cursor.where)
            if array
            else [f"allocate ({name}({', '.join(bounds)}))"]
        )
        return [
            *if_(f".not. {writer.intrinsic('allocated', name)}", made),
            *if_(f".not. {done}", otherwise),
        ]

    def call(self, code: str, text: str) -> list[str]:
        """Also for DEALLOCATE. Either may end an array's storage, and a call may replace it."""
        arrays = ((item.code, self.array(item.code)) for item in items_of(code, text))
        named = {
            name: array for name, array in arrays if array and array.file and not array.is_fixed
        }
        code, lines = squeeze(code), [*map(self.writer.keep, named.values()), text] if named else []
        if not named or not code.startswith("call"):
            return lines
        if not code.startswith("callmove_alloc(") and not self.cursor.may_allocate(code[4:]):
            return []
        for name, array in named.items():
            placing = self.writer.placing_again(array, name, self.cursor.where)
            lines += if_(self.writer.intrinsic("allocated", name), placing)
        return lines
