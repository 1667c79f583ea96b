"""Checks a Fortran expression that the user gave, before it is put into their routine."""

from tree_sitter import Node

from fortap.source.spelling import flatten
from fortap.source.statements import mask
from fortap.source.syntax import descendants, parse_expression, text_of

MAX_LENGTH = 2000

INTRINSIC_FUNCTIONS = frozenset(
    """abs achar acos acosh adjustl adjustr aimag aint all allocated anint any asin asinh
    associated atan atan2 atanh bit_size btest ceiling char cmplx conjg cos cosh count cshift dabs
    dble digits dim dot_product dprod dsqrt eoshift epsilon erf erfc exp exponent findloc float
    floor fraction gamma huge hypot iachar iall iand iany ibclr ibits ibset ichar ieor ifix index
    int ior is_contiguous ishft ishftc isnan kind lbound leadz len len_trim lge lgt lle llt log
    log10 logical matmul max max0 maxloc maxval merge min min0 minloc minval mod modulo nearest
    new_line nint norm2 not num_images pack parity popcnt precision present product radix range
    rank real repeat reshape same_type_as scale scan selected_int_kind selected_real_kind shape
    shiftl shiftr sign sin sinh size sngl spacing spread sqrt storage_size sum tan tanh this_image
    tiny trailz transfer transpose trim ubound unpack verify""".split()  # noqa: SIM905
)


def names_in(expression: str) -> dict[str, bool] | None:
    """Each name that it refers to, and whether it is always followed by brackets.

    None if the text is not exactly one expression.
    """
    code, open_quote = mask(expression.lower())
    if open_quote or len(code) != len(expression) or len(code) > MAX_LENGTH:
        return None
    if any(c in code for c in ";&#") or not expression.isprintable():
        return None
    root = parse_expression(code) if "," not in flatten(code) else None
    return names_under(root) if root else None


def names_under(*roots: Node | None) -> dict[str, bool]:
    names: dict[str, bool] = {}
    for node in (node for root in roots if root for node in descendants(root)):
        parent = node.parent
        if node.type == "identifier" and parent and parent.child_by_field_name("name") != node:
            name, callee = text_of(node), parent.type in ("call_expression", "subroutine_call")
            names[name] = names.get(name, True) and callee
    return names
