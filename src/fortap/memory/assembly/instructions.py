"""Reads a function's assembly, in Intel syntax: what each line accesses, and where flags are live."""

import functools
import re
from typing import NamedTuple

_SIZES = {"BYTE": 1, "WORD": 2, "DWORD": 4, "QWORD": 8, "TBYTE": 10}
_SIZES |= {"XMMWORD": 16, "YMMWORD": 32, "ZMMWORD": 64}
_MEMORY = re.compile(rf"\b({'|'.join(_SIZES)}) (?:PTR|BCST) (fs:)?([^,{{\[]*(?:\[[^\]]*\])?)")
_LINE = re.compile(r"\t(?:(?:lock|rep\w*|notrack|data16)\s+)?([a-z]\w*)\s*(.*)")
_ONLY_WRITES = re.compile(
    r"v?(mov|pextr|extract|p?maskmov|p?scatter|p?compress|pmov|cvtps2ph|stmxcsr)|kmov|set|fi?st|fnst|pop$"
)
_ONLY_READS = re.compile(r"(cmp|test|push|bt|call|jmp|i?div|i?mul|v?ldmxcsr)$|f|v?u?comis")
_READS_FLAGS = re.compile(r"j(?!mp)|set|f?cmov|adc|adox|sbb|rc[lr]$|pushf|lahf")
_SETS_FLAGS = re.compile(
    r"(add|sub|cmp|test|and|or|xor|neg|imul|mul|call|ret|v?u?comis[sd])$|fu?comi"
)
_NOT_THE_PROGRAMS = re.compile(
    r"\.L|@GOT|@gottpoff|^\d+$"
)  # constants, tables and the stack's guard
_VECTOR_INDEX = re.compile(r"\+?[xyz]mm\d+(\*\d)?")


class Access(NamedTuple):
    address: str
    size: int
    writes: bool
    is_thread_local: bool


class Line(NamedTuple):
    text: str
    label: str = ""
    mnemonic: str = ""
    operands: str = ""
    accesses: tuple[Access, ...] = ()

    @property
    def target(self) -> str:
        """Of a jump within the function."""
        return self.operands if self.mnemonic[:1] == "j" and self.operands[:2] == ".L" else ""

    @property
    def starts_call(self) -> bool:
        """The linker rewrites the lines that find thread-local data as one."""
        return self.mnemonic == "call" or "@tlsgd" in self.operands or "@tlsld" in self.operands


def _accesses(mnemonic: str, operands: str, is_spill: bool) -> tuple[Access, ...]:
    found = _MEMORY.search(operands)
    if (
        not found
        or mnemonic.startswith(("lea", "nop", "prefetch"))
        or _NOT_THE_PROGRAMS.search(found[3])
    ):
        return ()
    address, size = found[3].strip(), _SIZES[found[1]]
    if is_spill and re.search(r"\[r[sb]p([-+]\d+)?\]", address):
        return ()
    if _VECTOR_INDEX.search(address):  # a gather or scatter: all lanes go to the array at its base
        widths = {"x": 16, "y": 32, "z": 64}
        data = re.search(r"([xyz])mm", operands.replace(found[0], ""))
        address, size = (
            _VECTOR_INDEX.sub("", address).replace("[]", "[0]"),
            widths[data[1]] if data else size,
        )
    ways = [False]
    is_first = "," not in operands[: found.start()]
    if is_first and _ONLY_WRITES.match(mnemonic):
        ways = [True]
    elif (is_first and not _ONLY_READS.match(mnemonic)) or mnemonic == "xchg":
        ways = [False, True]
    return tuple(Access(address, size, writes, bool(found[2])) for writes in ways)


@functools.lru_cache(maxsize=1 << 16)
def _read_code(code: str, is_spill: bool) -> Line:
    if code.endswith(":") and not code.startswith("\t"):
        return Line(code, label=code[:-1])
    if not (found := _LINE.match(code)):
        return Line(code)
    return Line(code, "", found[1], found[2], _accesses(found[1], found[2], is_spill))


def read_line(text: str) -> Line:
    if text.startswith("\t."):  # a directive, which may hold a string
        return Line(text)
    code, _, comment = text.partition("#")
    return _read_code(code.rstrip(), "%sfp" in comment)


@functools.cache
def _effect_on_flags(mnemonic: str) -> bool | None:
    """Whether they are live before it; None if as after it."""
    return True if _READS_FLAGS.match(mnemonic) else False if _SETS_FLAGS.match(mnemonic) else None


def live_flags(lines: list[Line]) -> list[bool]:
    """Before each line: whether the program may still read the flags."""
    live, at_label, changed = [False] * len(lines), set[str](), True
    while changed:
        changed, is_live = False, False
        for at in range(len(lines) - 1, -1, -1):
            line = lines[at]
            if line.mnemonic == "jmp":
                is_live = line.target in at_label
            elif line.mnemonic and (effect := _effect_on_flags(line.mnemonic)) is not None:
                is_live = effect
            elif line.label and is_live and line.label not in at_label:
                at_label.add(line.label)
                changed = True
            live[at] = is_live
    return live
