"""Parses one statement at a time with tree-sitter.

A statement that opens or divides a construct is parsed inside the smallest construct that
holds it. So an error always belongs to one statement, and error recovery is never used.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter_fortran
from tree_sitter import Language, Node, Parser

from fortap.source.respelling import respelled
from fortap.source.spelling import NAME, flatten, is_assignment, respace, squeeze

_PARSER = Parser(Language(tree_sitter_fortran.language()))
_GROUP = r"\(_*\)"

# Pattern, construct, role, and the statement as the parser gets it; %s is the part in brackets.
_CONSTRUCTS = [
    (re.compile(f"{pattern}$"), construct, role, template)
    for pattern, construct, role, template in [
        (rf"if({_GROUP})then", "if", "open", "if %s then\nend if"),
        (rf"elseif({_GROUP})then[\w$]*", "if", "divide", "if %s then\nend if"),
        (rf"elsewhere({_GROUP})[\w$]*", "where", "divide", "where %s\nend where"),
        (r"else[\w$]*", "if where", "divide", ""),
        (rf"do\d*,?while({_GROUP})", "do", "open", "do while %s\nend do"),
        (rf"do\d*,?concurrent({_GROUP}[^=]*)", "do", "open", "do concurrent %s\nend do"),
        (rf"do\d*,?({NAME}=.*,.*|)", "do", "open", "do %s\nend do"),
        (rf"selectcase({_GROUP})", "select", "open", "select case %s\ncase default\nend select"),
        (rf"select(?:type|rank)({_GROUP})", "select", "open", "select type %s\nend select"),
        (rf"case({_GROUP})[\w$]*", "select", "divide", "select case (0)\ncase %s\nend select"),
        (rf"(?:typeis|classis|rank){_GROUP}[\w$]*", "select", "divide", ""),
        (r"(?:case|class|rank)default[\w$]*", "select", "divide", ""),
        (rf"associate({_GROUP})", "associate", "open", "associate %s\nend associate"),
        (rf"where({_GROUP})", "where", "open", "where %s\nend where"),
        (rf"forall({_GROUP})", "forall", "open", "forall %s\nend forall"),
        (r"block", "block", "open", ""),
        (rf"critical(?:{_GROUP})?", "critical", "open", ""),
        (rf"changeteam{_GROUP}", "team", "open", ""),
        (rf"enum,bind{_GROUP}", "enum", "open", ""),
    ]
]
_END = re.compile(r"end(if|do|select|associate|where|forall|block|critical|team|enum)[\w$()]*$")
_UNPARSED = re.compile(r"format(?=\()|data|entry|import|use|common")
_ONE_LINE_IF = re.compile(rf"if\s*({_GROUP})\s*(?=[a-z])")
_LITERAL = re.compile(r"""(?:\b[bozx])?(?:'_*'|"_*")+(?:[bozx]\b)?""")
_LIKE_A_CALL = re.compile(r"(stop|pause|read|print|goto|rewind|backspace|endfile|(un)?lock)\(")
_ALTERNATE_RETURN = re.compile(r"(?<=[(,])\s*[*&]\s*\d+\s*(?=[,)])")


class Syntax(NamedTuple):
    """What a statement is. `node` is None if it has no operands that matter."""

    kind: str  # tree-sitter's name for the node, or the construct's keyword
    node: Node | None = None
    role: str = ""  # "open", "divide" or "close", for a statement of a construct
    condition: Node | None = None  # of a one-line IF, whose action the rest describes


def text_of(node: Node) -> str:
    return (node.text or b"").decode("latin-1").removesuffix("$")


def descendants(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def _parse(code: str, before: str = "", after: str = "") -> Node | None:
    code = _LITERAL.sub("''", code)
    code = respelled(code)
    tree = _PARSER.parse(f"subroutine s\n{before}{code}\n{after}end\n".encode("latin-1"))
    if tree.root_node.has_error or len(tree.root_node.named_children) != 1:
        return None
    nodes = tree.root_node.named_children[0].named_children
    return nodes[1] if len(nodes) == 3 else None


@functools.lru_cache(maxsize=1 << 16)
def parse_statement(code: str, fixed: bool) -> Syntax | None:
    """None if it is not a statement of a specification or execution part."""
    squeezed = squeeze(code)
    flat = flatten(squeezed)
    if not fixed and re.match(r"parameter\s+\w+\s*=", code):
        return _parse_simple(code, "parameter", fixed)
    if not is_assignment(flat):
        if named := re.match(f"{NAME}:(?!:)", flat):
            squeezed, flat = squeezed[named.end() :], flat[named.end() :]
        if end := _END.match(flat):
            return Syntax(end[1], None, "close")
        for pattern, construct, role, template in _CONSTRUCTS:
            if match := pattern.match(flat):
                if not template:
                    return Syntax(construct, None, role)
                node = _parse(template % squeezed[match.start(1) : match.end(1)])
                return node and Syntax(construct, node, role)
        if re.fullmatch(r"return[^=]*", flat):
            valid = len(flat) == 6 or parse_expression(squeezed[6:])
            return Syntax("return_statement") if valid else None
        if unparsed := _UNPARSED.match(flat):
            return Syntax(f"{unparsed[0]}_statement")
    return _parse_simple(respace(squeezed) if fixed else code, flat, fixed)


def _parse_simple(code: str, flat: str, fixed: bool) -> Syntax | None:
    if is_assignment(flat):
        # The grammar takes a variable named like a keyword for that keyword.
        node = _parse(code) or _parse(re.sub(NAME, r"\g<0>$", code, count=1))
    elif guarded := _ONE_LINE_IF.match(flatten(code)):
        rest = code[guarded.end() :]
        condition = parse_expression(code[guarded.start(1) : guarded.end(1)])
        action = None if _ONE_LINE_IF.match(flatten(rest)) else parse_statement(rest, fixed)
        if not condition or not action or action.role:
            return None
        return action._replace(condition=condition)
    elif flat.startswith("enumerator"):
        node = _parse(code, "enum, bind(c)\n", "end enum\n")
    elif flat.startswith("open("):  # it may have bare keywords, such as READONLY
        node = parse_expression(code)
        return node and Syntax("open_statement", node.named_children[1])
    elif flat.startswith("pointer("):  # the grammar takes a single pair for a macro's call
        node = _parse(f"{code}, {code[code.index('(') :]}")
    elif flat.startswith("call"):
        node = _parse(_ALTERNATE_RETURN.sub("0", code))
    else:
        node = _parse(code)
        if node and node.type == "call_expression" and not _LIKE_A_CALL.match(flat):
            return None  # a macro that was not expanded, which could stand for anything
    return node and Syntax(node.type, node)


def parse_expression(code: str) -> Node | None:
    node = _parse(f"x = {code}")
    return node.child_by_field_name("right") if node else None
