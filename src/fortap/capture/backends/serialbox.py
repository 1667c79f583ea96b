"""The serialbox and pp_ser backends: the procedure that makes a routine's calls of Serialbox.

It stands apart from the routine, whose INTENT and purity the directives would otherwise cost. The
runtime walks the data as for any backend, and asks this procedure for one call at a time.
"""

from collections.abc import Sequence

from fortap.cache import short_hash
from fortap.capture.plan import Field, Region, leaves
from fortap.rewrite.folding import literal
from fortap.rewrite.speller import indented

_KINDS = {
    "logical": ["bool"],
    "integer": ["int32", "int64"],
    "character": ["int32"],
    "real": ["real64", "real32"],
    "complex": ["real64", "real32"],
}
_META = {
    "bool": "request%integer /= 0",
    "int32": "int(request%integer, int32)",
    "int64": "request%integer",
    "real32": "real(request%real, real32)",
    "real64": "request%real",
    "string": "text",
}
_IMPORTS = [
    "t_serializer, t_savepoint, fs_create_serializer, fs_destroy_serializer",
    "fs_create_savepoint, fs_destroy_savepoint, fs_add_savepoint_metainfo, fs_write_field",
    "fs_is_serialization_on, fs_enable_serialization, fs_disable_serialization",
]
_LONGEST_NAME = 36  # with which pp_ser.py's lines still fit in 132 columns
_SERIALIZER, _SAVEPOINT = "ppser_serializer", "ppser_savepoint"


def calls_symbol(region: Region) -> str:
    return f"fortap_serialbox_{short_hash(region.name)}"


def _chain(branches: list[tuple[str, str]]) -> list[str]:
    lines = []
    for number, (condition, statement) in enumerate(branches):
        lines += [f"{'else ' * bool(number)}if ({condition}) then", f"  {statement}"]
    return [*lines, "end if"]


def _data_directives(regions: Sequence[Region]) -> list[tuple[str, str]]:
    """For the arguments. Components and further shapes get their names at run time."""
    items = [item for r in regions for item in leaves(r.start.contents + r.end.contents)]
    fields = {
        leaf.name: leaf for leaf, _ in items if isinstance(leaf, Field) and leaf.type in _KINDS
    }
    return [
        (f"name == {literal(name)} .and. associated({data})", f"!$ser data {name}={data}")
        for name, field in fields.items()
        if len(name) <= _LONGEST_NAME and name.isidentifier() and field.rank is not None
        for rank in [min(max(field.rank + (field.type in ("character", "complex")), 1), 4)]
        for data in (f"{kind}_{rank}" for kind in _KINDS[field.type])
    ]


def _steps(regions: Sequence[Region], directives: bool) -> list[str]:
    savepoints = [
        (f"name == '{s.name}'", f"!$ser savepoint {s.name}")
        for r in regions
        for s in (r.start, r.end)
    ]
    arrays = dict.fromkeys(
        f"{kind}_{rank}" for kinds in _KINDS.values() for kind in kinds for rank in range(1, 5)
    )
    writes = [
        (f"associated({a})", f"call fs_write_field({_SERIALIZER}, {_SAVEPOINT}, name, {a})")
        for a in arrays
    ]
    metas = [
        (
            f"request%type == is_{kind}",
            f"call fs_add_savepoint_metainfo({_SAVEPOINT}, name, {value})",
        )
        for kind, value in _META.items()
    ]
    steps = {
        "savepoint": _chain(savepoints)
        if directives
        else [f"call fs_create_savepoint(name, {_SAVEPOINT})"],
        "meta": _chain(metas),
        "field": _chain([*(_data_directives(regions) if directives else []), *writes]),
        "release": [f"call fs_destroy_savepoint({_SAVEPOINT})"],
        "close": [f"call fs_destroy_serializer({_SERIALIZER})"],
    }
    cases = (
        line for step, lines in steps.items() for line in (f"case ({step}_step)", *indented(lines))
    )
    return [
        "block",
        *indented(
            [
                # These hide the program's own, so that its directives and ours stay apart.
                "use fortap_serialbox_1, only: ppser_get_mode => always_write",
                f"type(t_serializer) :: {_SERIALIZER}",
                f"type(t_savepoint) :: {_SAVEPOINT}",
                f"{_SERIALIZER}%serializer_ptr = request%serializer",
                f"{_SAVEPOINT}%savepoint_ptr = request%savepoint",
                "was_on = fs_is_serialization_on()",
                "call fs_enable_serialization()",
                "select case (request%step)",
                *cases,
                "end select",
                "if (.not. was_on) call fs_disable_serialization()",
                f"request%savepoint = {_SAVEPOINT}%savepoint_ptr",
            ]
        ),
        "end block",
    ]


def _opening(directives: bool) -> list[str]:
    create = ["call fs_create_serializer(text, name, 'w', opened)"]
    init = [
        "!$ser init directory=text prefix=name",
        "!$ser mode write",
        f"opened = {_SERIALIZER}",
        f"{_SERIALIZER} = t_serializer()",
        "ppser_initialized = .false.",
    ]
    either = ["if (ppser_initialized) then", *indented(create), "else", *indented(init), "end if"]
    return [*(either if directives else create), "request%serializer = opened%serializer_ptr"]


def calls_procedure(regions: Sequence[Region], directives: bool) -> list[str]:
    """With `directives`, it does nothing until they are expanded."""

    def spelled(lines: list[str]) -> list[str]:
        return [
            f"!$ser verbatim {line}" if directives and "!$ser" not in line else line
            for line in lines
        ]

    uses = [f"use m_serialize, only: {names}" for names in _IMPORTS]
    uses += ["use utils_ppser, only: ppser_initialized"] if directives else []
    body = [
        "type(t_serializer) :: opened",
        "logical :: was_on",
        "call take(request)",
        "if (request%step == open_step) then",
        *indented([*_opening(directives), "return"]),
        "end if",
        *_steps(regions, directives),
    ]
    return [
        f"subroutine {calls_symbol(regions[0])}(request) bind(c)",
        *indented(
            [
                "use fortap_serialbox_1",
                *spelled(uses),
                "type(fortap_request) :: request",
                *spelled(body),
            ]
        ),
        "end subroutine",
    ]
