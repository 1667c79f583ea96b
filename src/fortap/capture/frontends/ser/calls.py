"""The statements that each directive stands for: the same calls as pp_ser.py makes."""

import re
from typing import NamedTuple

from fortap.capture.frontends.ser.directives import Directive, Word, words_of
from fortap.capture.frontends.ser.scopes import Outline
from fortap.capture.frontends.ser.variables import Variables
from fortap.rewrite.folding import literal
from fortap.source.statements import Statement

_MODES = {"write": 0, "read": 1, "read-perturb": 2, "cpu": 0, "gpu": 1}
_TYPES = {"integer": ["'int'", "ppser_intlength"], "real": ["ppser_realtype", "ppser_reallength"]}
# COSMO's names for common shapes: the four sizes, then the halos. `n` is nboundlines.
_SHAPES = {
    "": "1 0 0 0",
    "I": "ie 0 0 0 n n",
    "J": "je 0 0 0 n n",
    "J2": "je 2 0 0 n n",
    "K": "ke 0 0 0",
    "K1": "ke1 0 0 0 0 1",
    "IJ": "ie je 0 0 n n n n",
    "IJ3": "ie je 3 0 n n n n",
    "IK": "ie ke 0 0 n n",
    "IK1": "ie ke1 0 0 n n 0 0 0 1",
    "JK": "je ke 0 0 n n",
    "JK1": "je ke1 0 0 n n 0 1",
    "IJK": "ie je ke 0 n n n n",
    "IJK1": "ie je ke1 0 n n n n 0 1",
}
_TRACER = re.compile(
    r"(?:(\w+)|\$([\w()]+)(?:-([\w()]+))?|%all)(?:#(tens|bd|surf|sedimvel))?(?:@(\w+))?"
)
_SIMPLE = {
    "on": "fs_enable_serialization",
    "off": "fs_disable_serialization",
    "registertracers": "fs_RegisterAllTracers",
}


class Options(NamedTuple):
    fixed: bool = False
    width: int = 132
    guarded: bool = False  # by #ifdef SERIALIZE, for a build that compiles the text both ways
    for_serialbox: bool = False  # the text may be compiled against the real library
    markers: bool = True
    acc_prefix: str = "!$acc"
    acc_if: str = ""
    modules: tuple[str, ...] = ()
    savepoint_is_variable: bool = False


def _name(text: str) -> str:
    return text if re.fullmatch(r"'[^']*'|\"[^\"]*\"", text) else literal(text)


def _spelled(word: Word) -> str:
    return f"{word.key}={word.value}" if word.key else word.value


class Calls:
    """Collects, as it goes, the procedures to import and the INTENT(IN) to take away."""

    def __init__(self, outline: Outline, options: Options) -> None:
        self.variables, self.options = Variables(outline, options.for_serialbox), options
        self.procedures: dict[str, None] = {}
        self.intents: dict[Statement, None] = {}

    def _call(self, procedure: str, *arguments: str) -> str:
        self.procedures[procedure] = None
        return f"call {procedure}({', '.join(arguments)})"

    def statements(self, directive: Directive) -> list[str]:
        words, condition = words_of(directive)
        if directive.keyword in _SIMPLE:
            if words:
                raise directive.error(
                    words[0].offset, f"{directive.keyword} takes nothing", "Remove this."
                )
            body = [self._call(_SIMPLE[directive.keyword])]
        elif not words and directive.keyword != "cleanup":
            raise directive.error(
                0, f"{directive.keyword} needs something after it", "Add it, or remove the line."
            )
        else:
            body = getattr(self, f"_{directive.keyword}")(directive, words)
        return (
            [f"if ({condition}) then", *(f"  {line}" for line in body), "end if"]
            if condition
            else body
        )

    def _init(self, _: Directive, words: list[Word]) -> list[str]:
        return [self._call("ppser_initialize", *map(_spelled, words))]

    def _cleanup(self, _: Directive, words: list[Word]) -> list[str]:
        return [self._call("ppser_finalize", *map(_spelled, words))]

    def _option(self, directive: Directive, words: list[Word]) -> list[str]:
        switches = {("verbosity", "on"): "1", ("verbosity", "off"): "0"}
        values = [
            (w.key, switches.get((w.key.lower(), w.value.lower()), w.value))
            for w in _keyed(directive, words)
        ]
        return [self._call("fs_Option", *(f"{key}={value}" for key, value in values))]

    def _metainfo(self, _: Directive, words: list[Word]) -> list[str]:
        ordered = sorted(words, key=lambda word: not word.key)
        return [
            self._call(
                "fs_add_serializer_metainfo", "ppser_serializer", _name(w.key or w.value), w.value
            )
            for w in ordered
        ]

    def _mode(self, directive: Directive, words: list[Word]) -> list[str]:
        if (
            len(words) > 1
            or words[0].key
            or (re.fullmatch(r"read-\w*", words[0].value) and words[0].value not in _MODES)
        ):
            raise directive.error(
                words[-1].offset,
                "expected one mode",
                "Give write, read, read-perturb or a variable.",
            )
        return [
            self._call("ppser_set_mode", str(_MODES.get(words[0].value.lower(), words[0].value)))
        ]

    def _zero(self, directive: Directive, words: list[Word]) -> list[str]:
        return [f"{word.value} = 0" for word in _bare(directive, words)]

    def _register(self, directive: Directive, words: list[Word]) -> list[str]:
        name, *rest = (word.value for word in _bare(directive, words))
        if not rest or rest[0].lower() not in _TYPES:
            raise directive.error(
                words[len(words) > 1].offset,
                "expected a name and a type",
                "The types are integer and real.",
            )
        sizes = rest[1:]
        if shape := _SHAPES.get(" ".join(sizes).upper()):
            sizes = [*("nboundlines" if size == "n" else size for size in shape.split()), *"0" * 8][
                :12
            ]
        return [
            self._call(
                "fs_register_field",
                "ppser_serializer",
                _name(name),
                *_TYPES[rest[0].lower()],
                *sizes,
            )
        ]

    def _savepoint(self, directive: Directive, words: list[Word]) -> list[str]:
        names = [word for word in words if not word.key]
        if len(names) != 1:
            offset = (names[1] if names else words[0]).offset
            raise directive.error(
                offset, "a savepoint has one name", "Write: savepoint NAME KEY=VALUE ..."
            )
        name = names[0].value if self.options.savepoint_is_variable else _name(names[0].value)
        self.procedures["fs_add_savepoint_metainfo"] = None  # verbatim code counts on it
        return [
            self._call("fs_create_savepoint", name, "ppser_savepoint"),
            *(
                self._call("fs_add_savepoint_metainfo", "ppser_savepoint", _name(w.key), w.value)
                for w in words
                if w.key
            ),
        ]

    def _tracer(self, directive: Directive, words: list[Word]) -> list[str]:
        lines = []
        for word in _bare(directive, words):
            if not (found := _TRACER.fullmatch(word.value)):
                remedy = "Give NAME, $FIRST-LAST or %all, and then perhaps #TYPE and @TIMELEVEL."
                raise directive.error(word.offset, "this is not a tracer", remedy)
            name, first, last, kind, level = found.groups()
            arguments = [
                name and literal(name),
                first,
                last,
                f"stype='{kind or ''}'",
                level and f"timelevel={level}",
            ]
            how = "by_name" if name else "bx_idx" if first else "all"
            lines.append(f"call ppser_write_tracer_{how}({', '.join(filter(None, arguments))})")
        return lines

    def _data_kbuff(self, directive: Directive, words: list[Word]) -> list[str]:
        given = {word.key: word.value for word in _keyed(directive, words)}
        if "k" not in given or "k_size" not in given:
            raise directive.error(
                words[0].offset,
                "data_kbuff needs k and k_size",
                "Write: data_kbuff k=k k_size=nz u=u",
            )
        level = f"k={given['k']}", f"k_size={given['k_size']}", "mode=ppser_get_mode()"
        fields = (word for word in words if word.key not in ("k", "k_size"))
        return [
            self._call(
                "fs_write_kbuff",
                "ppser_serializer",
                "ppser_savepoint",
                _name(w.key),
                w.value,
                *level,
            )
            for w in fields
        ]

    def _accdata(self, directive: Directive, words: list[Word]) -> list[str]:
        return self._data(directive, words, on_device=True)

    def _update(self, where: str, value: str, is_variable: bool) -> list[str]:
        condition = f", if ({self.options.acc_if})" if self.options.acc_if else ""
        clauses = ("" if is_variable else " if_present") + condition
        return [f"{self.options.acc_prefix} update {where} ({value}){clauses}"]

    def _data(self, directive: Directive, words: list[Word], on_device: bool = False) -> list[str]:
        self.procedures |= dict.fromkeys(["fs_write_field", "fs_read_field"])
        cases: list[list[str]] = [[], [], []]
        line, variables = directive.first, self.variables
        for key, value, _ in _keyed(directive, words):
            variable, field = (
                variables.named_by(value, line),
                ("ppser_savepoint", _name(key), value),
            )
            is_copy = bool(variable) and variables.has_vector_subscript(value, line)
            is_section = bool(variable) and not is_copy
            if on_device:
                for source in [value] if is_section else variables.arrays_in(value, line):
                    cases[0] += self._update("host", source, is_section)
            cases[0].append(self._call("fs_write_field", "ppser_serializer", *field))
            for case, noise in ((cases[1], []), (cases[2], ["ppser_zrperturb"])):
                if is_copy:
                    case.append(
                        f"error stop {literal(f'cannot read {key}: it has a vector subscript')}"
                    )
                elif variable:
                    case.append(self._call("fs_read_field", "ppser_serializer_ref", *field, *noise))
                    case += self._update("device", value, True) if on_device else []
            if is_section:
                self.intents |= dict.fromkeys(variables.intents_to_drop(value, variable, line))
        branches = (
            line
            for mode, case in enumerate(cases)
            for line in (f"case ({mode})", *(f"  {s}" for s in case))
        )
        return ["select case (ppser_get_mode())", *branches, "end select"]


def _keyed(directive: Directive, words: list[Word]) -> list[Word]:
    for word in words:
        if not word.key:
            raise directive.error(
                word.offset,
                "expected NAME=VALUE",
                f"Write {word.value}={word.value}, or remove it.",
            )
    return words


def _bare(directive: Directive, words: list[Word]) -> list[Word]:
    for word in words:
        if word.key:
            raise directive.error(
                word.offset, f"{directive.keyword} takes no NAME=VALUE", "List the values alone."
            )
    return words
