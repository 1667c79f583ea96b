"""Writes the probes.

To count exactly, each access gets one. To sample, a function stays as it is and gets a probed
copy with the same registers and frame. Checks at its entry, after its calls and before its
loops now and then switch to the copy, which runs up to the next check or call.

The probes keep what they need below the stack pointer, which -mno-red-zone leaves to them.
"""

import bisect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fortap.memory.assembly.instructions import Access, Line, live_flags, read_line
from fortap.memory.assembly.library import JOINS, PARTS, events_of

_SLOTS, _SLOT_SIZE, _CHECK_SIZE = 1024, 32, 4
_COUNTDOWNS = "fortap.countdowns"
_SAVE_FLAGS = ["mov [rsp-16], rax", "lahf", "seto al"]
_RESTORE_FLAGS = ["add al, 127", "sahf", "mov rax, [rsp-16]"]


def with_probes(text: str, sampled: bool, shared: bool) -> str:
    """`shared`: it may go into a shared library, whose thread-local data has no fixed place."""
    writer, output, body = _Writer(shared), list[str](), list[Line]()
    tables = set(re.findall(r"^\t\.(?:long|quad)\t(\.L\d+)\b", text, re.M))
    name = ""
    for line in text.split("\n"):
        if name and line.startswith(f"\t.size\t{name},"):
            end = max((at for at, each in enumerate(body) if each.mnemonic), default=-1) + 1
            function = _Function(writer, body[:end], "._omp_fn." in name)
            output += function.sampled(tables) if sampled else function.exact()
            output += [*function.aside, *(each.text for each in body[end:]), line]
            name, body = "", []
        elif name:
            if line and line[0] != "#":
                body.append(read_line(line))
        else:
            output.append(line)
            if line.startswith("\t.type\t") and line.endswith(", @function"):
                name = line[len("\t.type\t") : -len(", @function")]
    if size := writer.checks * _CHECK_SIZE:
        output += ['.section .tbss,"awT",@nobits', ".align 4", f"{_COUNTDOWNS}:", f".zero {size}"]
    return "\n".join([*output, ""])


@dataclass
class _Writer:
    shared: bool
    checks: int = 0
    labels: Iterator[int] = field(default_factory=itertools.count)

    def thread_local(self, symbol: str, offset: int, register: str) -> tuple[list[str], str]:
        """What must come first, and the operand."""
        if self.shared:
            return [
                f"mov {register}, QWORD PTR {symbol}@gottpoff[rip]"
            ], f"fs:[{register}+{offset}]"
        return [], f"fs:{symbol}@tpoff+{offset}"


def _stub(name: str, number: int = 0) -> list[str]:
    call = f"call QWORD PTR fortap_probe_{name}@GOTPCREL[rip]"
    return ["lea rsp, [rsp-128]", f"push {number}", call, "lea rsp, [rsp+136]"]


@dataclass
class _Function:
    writer: _Writer
    lines: list[Line]
    is_parallel: bool  # the body of an OpenMP construct
    aside: list[str] = field(default_factory=list)  # the rare paths, which follow its code

    def __post_init__(self) -> None:
        self.live = live_flags(self.lines)
        self.needs_r11 = any("r11" in line.operands for line in self.lines)
        starts = (
            at for at, line in enumerate(self.lines) if line.label[2:].isdigit() or line.mnemonic
        )
        self.start = next(starts, 0)
        self.start += bool(self.lines) and self.lines[self.start].mnemonic == "endbr64"

    def _keeping_r11(self, code: list[str]) -> list[str]:
        return ["mov [rsp-8], r11", *code, "mov r11, [rsp-8]"] if self.needs_r11 else code

    def _probe(self, access: Access, flags_are_live: bool) -> list[str]:
        number = next(self.writer.labels)
        slot = number * 2 % _SLOTS + access.writes
        first, length, count = (
            self.writer.thread_local("fortap_slots", slot * _SLOT_SIZE + at, "r10")
            for at in (0, 8, 16)
        )
        code = [
            *["add r11, QWORD PTR fs:0"] * access.is_thread_local,
            f"sub r11, QWORD PTR {first[1]}",
            f"cmp r11, QWORD PTR {length[1]}",
            f"jae .Lmissed{number}",
            f".Lfound{number}:",
            *([*access.lanes, f"imul r11, {access.size}"] if access.lanes else []),
            f"add QWORD PTR {count[1]}, {'r11' if access.lanes else access.size}",
        ]
        self.aside += [f".Lmissed{number}:", *_stub("missed", slot), f"jmp .Lfound{number}"]
        if first[0]:
            code = ["mov [rsp-24], r10", *first[0], *code, "mov r10, [rsp-24]"]
        if flags_are_live:
            code = [*_SAVE_FLAGS, *code, *_RESTORE_FLAGS]
        borrowed = ["mov r10, [rsp-24]"] * ("mov r10, r11" in access.before)
        return self._keeping_r11([*access.before, f"lea r11, {access.address}", *borrowed, *code])

    def _probes(self, at: int) -> list[str]:
        line = self.lines[at]
        code = [each for access in line.accesses for each in self._probe(access, self.live[at])]
        return code + self._events(line, counting=True)

    def _events(self, line: Line, counting: bool) -> list[str]:
        """Those that count, or those that follow the threads."""
        events = events_of(line.operands) if line.mnemonic == "call" else ()
        if self.is_parallel and line.mnemonic == "ret":
            events = (PARTS,)
        return [
            c for event in events if (event > PARTS) == counting for c in _stub("called", event)
        ]

    def _always(self, at: int) -> list[str]:
        joins = _stub("called", JOINS) if self.is_parallel and at == self.start else []
        return joins + self._events(self.lines[at], counting=False)

    def exact(self) -> list[str]:
        return [
            text
            for at, line in enumerate(self.lines)
            for text in (*self._always(at), *self._probes(at), line.text)
        ]

    def _check_places(self, tables: set[str]) -> set[int]:
        """The lines before which a stretch starts. Any choice samples fairly. This one keeps the
        checks out of inner loops, and lets no rare loop hide behind a frequent one."""
        lines = self.lines
        position = {line.label: at for at, line in enumerate(lines) if line.label}
        jumps = [
            (at, position[line.target]) for at, line in enumerate(lines) if line.target in position
        ]
        loops = {head: at for at, head in jumps if head < at}
        places = {at + 1 for at, line in enumerate(lines) if line.mnemonic == "call"}
        places |= {at + 1 for label, at in position.items() if label in tables}
        for head in loops:
            while (
                head > self.start
                and not lines[head - 1].mnemonic
                and not lines[head - 1].label[2:].isdigit()
            ):
                head -= 1  # above its alignment
            if head and lines[head - 1].mnemonic not in ("jmp", "ret"):
                places.add(head)
        heads = sorted(loops)
        for at, target in jumps:
            head = heads[bisect.bisect_right(heads, target) - 1] if heads else 0
            if lines[at].mnemonic == "jmp" and at < head <= target <= loops.get(head, -1):
                places.add(at)
        ordered = sorted(places)
        for head, inner in itertools.pairwise(heads):
            has_check = bisect.bisect_right(ordered, head) < bisect.bisect_right(
                ordered, loops[head]
            )
            if loops[inner] < loops[head] and not has_check:
                places.add(head + 1)
        return {
            at
            for at in (*places, self.start)
            if self.start <= at < len(lines) and not self.live[at]
        }

    def _has_work(self, at: int, places: set[int]) -> bool:
        """False if the stretch from there ends before any access or jump."""
        for later in range(at, len(self.lines)):
            line = self.lines[later]
            if later > at and later in places:
                return False
            if (
                line.accesses
                or line.target
                or (line.mnemonic == "call" and events_of(line.operands))
            ):
                return True
            if line.starts_call or line.mnemonic == "ret":
                return False
        return False

    def _check(self, key: str) -> list[str]:
        offset = self.writer.checks * _CHECK_SIZE
        self.writer.checks += 1
        first, countdown = self.writer.thread_local(_COUNTDOWNS, offset, "r11")
        where = [f"mov r11, QWORD PTR {_COUNTDOWNS}@gottpoff[rip]", f"add r11, {offset}"]
        self.aside += [
            f".Lswitch{key}:",
            *self._keeping_r11([*where, *_stub("sampled")]),
            f"jmp .Lcounted{key}",
        ]
        code = [*first, f"sub WORD PTR {countdown}, 1"]
        return [*(self._keeping_r11(code) if first else code), f"js .Lswitch{key}"]

    def sampled(self, tables: set[str]) -> list[str]:
        if not any(
            line.accesses or (line.mnemonic == "call" and events_of(line.operands))
            for line in self.lines
        ):
            return [
                text
                for at, line in enumerate(self.lines)
                for text in (*self._always(at), line.text)
            ]
        plain, copy, places = list[str](), list[str](), self._check_places(tables)
        function, in_call = next(self.writer.labels), False
        labels = {line.label for line in self.lines if line.label}
        for at, line in enumerate(self.lines):
            key = f"{function}_{at}"
            always = self._always(at)
            if self.is_parallel and at == self.start:
                plain, always = plain + always[:4], always[4:]
            if at in places:
                plain += [
                    f".Lcheck{key}:",
                    *(self._check(key) if self._has_work(at, places) else []),
                ]
                copy += [f"jmp .Lcheck{key}", f".Lcounted{key}:"]
            if in_call:
                in_call = line.mnemonic != "call"
            elif (
                line.starts_call or line.mnemonic == "ret"
            ):  # so that only the plain code is ever unwound
                in_call = line.mnemonic not in ("call", "ret")
                plain.append(f".Lleave{key}:")
                copy += [*self._probes(at), f"jmp .Lleave{key}"]
            elif line.label[2:].isdigit():
                copy.append(f"{line.label}_counted:")
            elif line.mnemonic:
                copy += [*self._probes(at), line.text + "_counted" * (line.target in labels)]
            plain += [*always, line.text]
        return [*plain, *copy]
