"""Reads assembly in Intel syntax: what each line accesses, and where the flags are live."""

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
_VECTOR = re.compile(r"([xyz])mm\d+")
_VECTOR_SIZES = {"x": 16, "y": 32, "z": 64}
_GATHER = re.compile(r"vp?(?:gather|scatter)([dq])(p?[sdq])$")
_ELEMENT = re.compile(r"(pd|64|q)$|(ps|32|d)$")


class Access(NamedTuple):
    address: str
    size: int
    writes: bool
    is_thread_local: bool
    before: tuple[str, ...] = ()  # puts a lane's index into r11, which the address then uses
    lanes: tuple[str, ...] = ()  # puts the number of lanes that a mask lets through into r11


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
    if _GATHER.match(mnemonic) and "PTR" not in operands:
        operands = re.sub(r"[^,\s]*\[", r"BYTE PTR \g<0>", operands)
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
    ways = [False]
    is_first = "," not in operands[: found.start()]
    if is_first and _ONLY_WRITES.match(mnemonic):
        ways = [True]
    elif (is_first and not _ONLY_READS.match(mnemonic)) or mnemonic == "xchg":
        ways = [False, True]
    whole = [Access(address, size, writes, bool(found[2])) for writes in ways]
    others = operands.replace(found[0], "")
    if gather := _GATHER.match(mnemonic):
        return _gathered(whole[0], others, *(8 if c in ("q", "pd") else 4 for c in gather.groups()))
    return tuple(_masked(access, mnemonic, others) for access in whole)


def _gathered(whole: Access, others: str, index_size: int, size: int) -> tuple[Access, ...]:
    index, data = _VECTOR.search(whole.address), _VECTOR.search(others)
    assert index and data
    count = min(_VECTOR_SIZES[index[1]] // index_size, _VECTOR_SIZES[data[1]] // size)
    load = "mov r11, QWORD PTR" if index_size == 8 else "movsxd r11, DWORD PTR"
    # The program's r11 may be the base, so it moves to r10 for a moment.
    address = whole.address.replace("r11", "r10").replace(index[0], "r11")
    base = ("mov [rsp-24], r10", "mov r10, r11") * ("r11" in whole.address)
    return tuple(
        whole._replace(
            address=address,
            size=size,
            before=(
                *base,
                f"vmovups [rsp-96], {index[0]}",
                f"{load} [rsp-{96 - lane * index_size}]",
            ),
        )
        for lane in range(count)
    )


def _masked(whole: Access, mnemonic: str, others: str) -> Access:
    element = _ELEMENT.search(mnemonic)
    size = 8 if element and element[1] else 4
    if not element or whole.size < 16 or mnemonic.startswith(("vcvt", "vpmov", "vperm", "vshuf")):
        return whole
    if mask := re.search(r"\{(k[1-7])\}", others):
        bits = [f"kmovw r11d, {mask[1]}", f"and r11d, {2 ** (whole.size // size) - 1}"]
    elif "maskmov" in mnemonic:
        register = others.split(",")[1]
        bits = [f"vmovmskp{'d' if size == 8 else 's'} r11d, {register}"]
    else:
        return whole
    return whole._replace(size=size, lanes=(*bits, "popcnt r11d, r11d"))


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
