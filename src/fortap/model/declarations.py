"""Reads specification statements into a table of symbols."""

import re
import string
from dataclasses import dataclass, field

from tree_sitter import Node

from fortap.model.symbols import INTRINSIC_TYPES, Symbol, TypeSpec, Use
from fortap.source.spelling import NAME, flatten, groups, respace, split_commas, squeeze
from fortap.source.statements import Statement
from fortap.source.syntax import Syntax, text_of

_USE = re.compile(rf"use(,intrinsic|,non_intrinsic)?(?:::)?({NAME})(?:,(only:)?(.*))?$")
_OLD_NAMES = {"doubleprecision": "real", "doublecomplex": "complex", "byte": "integer"}
_ATTRIBUTE_STATEMENTS = {
    "parameter_statement": "parameter",
    "save_statement": "save",
    "private_statement": "private",
    "public_statement": "public",
}
SPECIFICATION_KINDS = frozenset(
    {
        *_ATTRIBUTE_STATEMENTS,
        *("variable_declaration", "variable_modification", "use_statement", "import_statement"),
        *("implicit_statement", "equivalence_statement", "namelist_statement", "bind_statement"),
        *("cray_pointer_declaration", "enum", "data_statement", "format_statement"),
        *("entry_statement", "common_statement"),
    }
)


def type_spec(code: str) -> TypeSpec:
    """For the squeezed text of a type, such as `real*8` or `class(grid)`."""
    if derived := re.match(rf"(type|class)\((\*|{NAME})", code):
        if derived[2] not in (*INTRINSIC_TYPES, "doubleprecision", "doublecomplex"):
            return TypeSpec(derived[1], derived[2])
        code = derived[2]
    word = re.split(r"[^a-z]", code)[0]
    if word == "character":
        open_length = re.search(r"[(=]([:*])[,)]", code)
        names = re.findall(rf"(?<![\w%]){NAME}\b(?!=[^=])", code[len(word) :])
        return TypeSpec(word, "", open_length[1] if open_length else "", tuple(names))
    return TypeSpec(_OLD_NAMES.get(word, word))


def _own_lengths(statement: Statement) -> dict[str, TypeSpec]:
    """The types of the entities that are written as `name*8` or `name(3)*(n)`."""
    code = respace(squeeze(statement.code))
    found = re.finditer(rf"(?<=[ ,:)])({NAME})(?:\(_*\))?(\*(?:\d+|\(_*\)))", flatten(code))
    return {each[1]: type_spec(f"character{code[each.start(2) : each.end()]}") for each in found}


def _bounds(node: Node) -> tuple[str, ...]:
    return tuple(split_commas(squeeze(text_of(node))[1:-1]))


def grouped_names(code: str) -> list[tuple[str, str]]:
    """For what follows COMMON or NAMELIST: each entity, after the name of its group."""
    found, group = [], ""
    for match in re.finditer(rf"/([\w$]*)/|{NAME}(?:\(_*\))?", flatten(code)):
        if match[1] is None:
            found.append((group, code[match.start() : match.end()]))
        else:
            group = match[1]
    return found


@dataclass(eq=False)
class Declarations:
    symbols: dict[str, Symbol] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)
    implicit: dict[str, TypeSpec | None] = field(default_factory=dict)  # by first letter
    defaults: set[str] = field(default_factory=set)  # of bare SAVE, PRIVATE and PUBLIC
    commons: dict[str, list[str]] = field(default_factory=dict)  # the members of each block
    equivalences: list[set[str]] = field(default_factory=list)

    def symbol(self, name: str, statement: Statement) -> Symbol:
        return self.symbols.setdefault(name, Symbol(name, statement))

    def read(self, statement: Statement, syntax: Syntax) -> None:
        node = syntax.node
        if syntax.kind == "use_statement":
            self._read_use(statement)
        elif syntax.kind == "data_statement":
            for objects in flatten(squeeze(statement.code))[4:].split("/")[::2]:
                for name in re.findall(rf"(?<![%\w]){NAME}", objects):
                    symbol = self.symbol(name, statement)
                    symbol.attributes.add("save")
                    symbol.initialised_in += (statement,)
        elif syntax.kind == "common_statement":
            for block, entity in grouped_names(squeeze(statement.code)[len("common") :]):
                name, bracket, bounds = entity.partition("(")
                symbol = self.symbol(name, statement)
                symbol.attributes.add("common")
                symbol.bounds = tuple(split_commas(bounds[:-1])) if bracket else symbol.bounds
                self.commons.setdefault(block, []).append(name)
        elif syntax.kind == "namelist_statement":
            for group, name in grouped_names(squeeze(statement.code)[len("namelist") :]):
                symbol = self.symbol(group, statement)
                symbol.attributes.add("namelist")
                symbol.members += (name,)
        elif syntax.kind == "equivalence_statement":
            for group in groups(squeeze(statement.code)):
                names = {entity.partition("(")[0] for entity in split_commas(group)}
                for name in names:
                    self.symbol(name, statement).attributes.add("equivalence")
                joined = [other for other in self.equivalences if other & names]
                self.equivalences = [other for other in self.equivalences if not other & names]
                self.equivalences.append(names.union(*joined))
        elif node is None:
            return
        elif syntax.kind in ("variable_declaration", "variable_modification"):
            self._read_declaration(statement, node)
        elif syntax.kind == "implicit_statement":
            self._read_implicit(node)
        elif syntax.kind == "cray_pointer_declaration":
            for pair in node.named_children:
                pointer, pointee = (self._entity(statement, n) for n in pair.named_children[:2])
                pointer.type = TypeSpec("integer")
                pointer.attributes.add("cray")
                pointee.attributes.add("pointee")
        elif syntax.kind == "enum":
            for child in node.named_children[1].children_by_field_name("declarator"):
                symbol = self._entity(statement, child)
                symbol.type, symbol.attributes = TypeSpec("integer"), {"parameter"}
        elif attribute := _ATTRIBUTE_STATEMENTS.get(syntax.kind):
            self._read_attribute_statement(statement, node, attribute)

    def is_in_common(self, name: str) -> bool:
        sharing = next((names for names in self.equivalences if name in names), {name})
        return any(self.symbols[other].has("common") for other in sharing if other in self.symbols)

    def _read_use(self, statement: Statement) -> None:
        if use := _USE.match(squeeze(statement.code)):
            pairs = [item.partition("=>") for item in split_commas(use[4] or "") if item]
            names = {local: remote or local for local, _, remote in pairs}
            self.uses.append(Use(statement, use[2], use[1] == ",intrinsic", bool(use[3]), names))

    def _read_implicit(self, node: Node) -> None:
        declared = None
        for child in node.named_children:
            code = squeeze(text_of(child))
            if child.type == "none":
                if not squeeze(text_of(node)).endswith("none(external)"):
                    self.implicit = dict.fromkeys(string.ascii_lowercase)
            elif child.type == "implicit_range":
                for letter in range(ord(code[0]), ord(code[-1]) + 1):
                    self.implicit[chr(letter)] = declared
            else:
                declared = type_spec(code)

    def _read_declaration(self, statement: Statement, node: Node) -> None:
        declared, attributes = None, set[str]()
        bounds: tuple[str, ...] = ()
        for child in node.named_children:
            code = squeeze(text_of(child))
            if child.type in ("intrinsic_type", "derived_type"):
                declared = type_spec(code)
            elif child.type == "procedure":
                attributes |= {"procedure", *split_commas(code)[1:]}
            elif child.type == "type_qualifier" and code.startswith("dimension("):
                bounds = tuple(split_commas(code[len("dimension(") : -1]))
            elif child.type == "type_qualifier":
                attributes.add("procedure" if code in ("external", "intrinsic") else code)
                if code == "intrinsic":
                    attributes.add(code)
        lengths = _own_lengths(statement) if declared and declared.category == "character" else {}
        for entity in node.children_by_field_name("declarator"):
            symbol = self._entity(statement, entity, bounds)
            symbol.attributes |= attributes
            if declared:
                symbol.type = lengths.get(symbol.name, declared)
                symbol.statement = statement
            if "[" in flatten(text_of(entity)).partition("=")[0] or "codimension[" in str(
                attributes
            ):
                symbol.attributes.add("coarray")

    def _entity(self, statement: Statement, node: Node, bounds: tuple[str, ...] = ()) -> Symbol:
        initialised = False
        while node.type.endswith(("_declarator", "_assignment")):
            initialised |= node.child_by_field_name("right") is not None
            sizes = [child for child in node.named_children if child.type == "size"]
            bounds = _bounds(sizes[0]) if sizes else bounds
            node = node.named_children[0]
        symbol = self.symbol(squeeze(text_of(node)), statement)
        symbol.bounds = bounds or symbol.bounds
        if initialised:
            symbol.attributes.add("save")
            symbol.initialised_in += (statement,)
        return symbol

    def _read_attribute_statement(self, statement: Statement, node: Node, attribute: str) -> None:
        if not node.named_children:
            self.defaults.add(attribute)
        for child in node.named_children:
            if child.type != "common_block":
                self._entity(statement, child).attributes.add(attribute)
