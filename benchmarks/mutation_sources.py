"""Finds the statements that a routine reaches, for the mutation benchmark.

It is rough, and shares nothing with fortap's own reader, so that a fault there cannot hide
from the benchmark. It takes global things of one name for one, so it may reach too much.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

FIXED = {".f", ".for", ".ftn", ".f77"}
FREE = {".f90", ".f95", ".f03", ".f08"}
MAIN = ""  # stands for the main program, and for whatever may be called without its name

NAME = re.compile(r"\b[a-z]\w*")
TEXT = re.compile(r"""'[^'\n]*(?:'|$)|"[^"\n]*(?:"|$)|!.*""")
INCLUDE = re.compile(r"""\s*#?\s*include\s*["'<](.+?)["'>]""", re.IGNORECASE)
TYPE = r"(?:integer|real|double\s*precision|complex|logical|character|(?:type|class)\s*(?=\())"
ROUTINE = re.compile(r"(?!end).*?\b(?:subroutine|function)\s+([a-z]\w*)")
END = re.compile(r"end\s*(?:(?:subroutine|function|program|(?:sub)?module|block\s*data)\b.*)?$")
DECLARATION = re.compile(TYPE + r"(?!\w|\s*=)|enumerator\b|parameter\s*\(|data\s+\w")
DEFINITION = re.compile(r"type\b(?!\s*\(|\s+is\b|\s*=)(?:.*::)?\s*(\w+)")


@dataclass(frozen=True)
class Statement:
    path: Path
    start: int
    code: str  # in lower case, with strings, comments and continuation marks blanked in place
    lines: range
    kind: str  # "action", "declaration", "value", "default" (of a component) or "header"
    owner: str  # the routine; outside routines, the variable or the type


def read(path: Path) -> str:
    return path.read_bytes().decode("latin-1")


def items(code: str, start: int = 0) -> list[tuple[int, int]]:
    """The spans between commas, from start to the bracket that closes the list."""
    spans, depth = [], 0
    for at in range(start, len(code)):
        depth += (code[at] in "([") - (code[at] in ")]")
        if depth < 0:
            return [*spans, (start, at)]
        if code[at] == "," and not depth:
            spans.append((start, at))
            start = at + 1
    return [*spans, (start, len(code))]


def blanked(line: str, fixed: bool) -> str:
    if line.lstrip().startswith("#") or (fixed and line[:1] in ("c", "C", "*")):
        return " " * len(line)
    return TEXT.sub(lambda m: (" " if m[0][0] == "!" else "'") * len(m[0]), line).lower()


class Sources:
    def __init__(self, tree: Path, counts: dict[Path, dict[int, int]]) -> None:
        """counts says how often each line ran. With none, every line is taken to run."""
        self.counts = counts
        self.statements: list[Statement] = []
        self.mentions: dict[str, set[str]] = defaultdict(set)
        self.routines: list[str] = []
        self.typed: dict[str, set[str]] = defaultdict(set)  # locals, and external functions
        paths = sorted(path for path in tree.rglob("*") if path.is_file())
        self.headers = {path.name: path for path in paths}
        for path in paths:
            if path.suffix.lower() in FIXED | FREE:
                self._outline(path)
        for routine, names in self.typed.items():
            self.mentions[routine] |= names.intersection(self.routines)

    def reached(self, start: str, barred: frozenset[str] = frozenset()) -> set[str]:
        found, waiting = {start}, [start]
        while waiting:
            new = self.mentions[waiting.pop()] - found - barred
            found |= new
            waiting += new
        return found

    def counts_of(self, path: Path, lines: range) -> list[int]:
        known = self.counts.get(path, {})
        return [known[line] for line in lines if line in known]

    def _split(self, path: Path, fixed: bool, within: tuple[Path, ...] = ()):
        """Yields the path, start, code and lines of each statement, also from included files."""
        lines = read(path).split("\n")
        code, spans, at, goes_on = [], [], 0, False
        for number, line in enumerate(lines, 1):
            text = blanked(line, fixed)
            if include := INCLUDE.match(line):
                beside = path.parent / include[1]
                header = beside if beside.is_file() else self.headers.get(beside.name)
                spans += [header.resolve()] if header else []
            elif text.strip():
                if fixed:
                    goes_on = "\t" not in text[:6] and text[5:6].strip(" 0") != ""
                    text = " " * 6 + text[6:] if goes_on else text
                joins = goes_on and spans and not isinstance(spans[-1], Path)
                begin, _, first, _ = spans.pop() if joins else (at, 0, number, 0)
                spans.append((begin, at + len(line), first, number))
                goes_on = text.rstrip().endswith("&")
            code.append(text.replace("&", " "))
            at += len(line) + 1
        whole = " ".join(code)
        for span in spans:
            if not isinstance(span, Path):
                for part in re.finditer(
                    r"(?:\d+\s+)?([^;\s](?:[^;]*[^;\s])?)", whole[span[0] : span[1]]
                ):
                    yield path, span[0] + part.start(1), part[1], range(span[2], span[3] + 1)
            elif span not in within:
                yield from self._split(span, fixed, (*within, path))

    def _outline(self, source: Path) -> None:
        scopes: list[str] = []
        interfaces: list[str] = []
        local: dict[str | None, set[str]] = defaultdict(set)
        definition = None
        for path, start, code, lines in self._split(source, source.suffix.lower() in FIXED):
            routine = scopes[-1] if scopes else None
            is_declaration = DECLARATION.match(code) and not ROUTINE.match(code)
            if is_declaration and scopes and not (definition or interfaces):
                local[routine] |= {name for name, _, _ in _entities(code)}
                self.typed[routine] |= local[routine]
            # A component or a binding keeps its %, as a local or a routine may have its name.
            names = set(re.findall(r"%?\b[a-z]\w*", re.sub(r"%\s+", "%", code))) - local[routine]

            def add(kind, owner, low=0, high=None, at=(path, start, code, lines)):
                part = at[2][low:high]
                self.statements.append(Statement(at[0], at[1] + low, part, at[3], kind, owner))

            if found := re.match(r"(?:abstract\s+)?interface\b\s*(\w+$)?(?!\s*=)", code):
                interfaces.append(found[1] or (MAIN if "(" in code else "?"))
            elif re.match(r"end\s*interface", code):
                del interfaces[-1:]
            elif interfaces:
                if ROUTINE.match(code) or re.match(r"(module\s+)?procedure", code):
                    self.mentions[interfaces[-1]] |= names
            elif re.match(r"(use|procedure|generic|final)\b(?!\s*=)", code):
                self._alias(code, names)
            elif END.match(code):
                del scopes[-1:]
            elif found := ROUTINE.match(code) or re.match(r"module\s+procedure\s+(\w+)", code):
                scopes.append(found[1])
                self.routines.append(found[1])
                local[found[1]] = set()
                self.mentions[MAIN] |= {found[1]} if "bind" in names else set()
                add("header", found[1])
            elif found := DEFINITION.match(code):
                definition = found[1]
                self.mentions[definition] |= names
            elif re.match(r"end\s*type", code):
                definition = None
            elif is_declaration:
                if routine and not definition:
                    add("declaration", routine)
                components = {name for name, _, _ in _entities(code) if definition}
                for name, low, high in _entities(code):
                    owner = definition or (routine if scopes else name)
                    self.mentions[owner] |= names - components
                    if low is not None:
                        add("default" if definition else "value", owner, low, high)
            elif re.match(r"program\s", code):
                scopes.append(MAIN)
            elif routine is not None or not re.match(r"public|private|save|protected", code):
                counts = self.counts_of(path, lines)
                if any(counts) or not counts:
                    self.mentions[routine or MAIN] |= names
                if routine and (any(counts) or not self.counts):
                    add("action", routine)
        self.mentions[MAIN] |= set(scopes)  # the outline went wrong, so assume the worst

    def _alias(self, code: str, names: set[str]) -> None:
        if code.startswith("use"):
            for local, remote in re.findall(r"(\w+)\s*=>\s*(\w+)", code):
                self.mentions[local].add(remote)
        elif re.match(r"final|generic.*\(", code):
            self.mentions[MAIN] |= names | {f"%{name}" for name in names}
        else:
            bindings = {f"%{name}" for name in names} if code.startswith("generic") else set()
            for name in names:
                self.mentions[f"%{name}"] |= names | bindings
            if found := re.search(r"(\w+)\s*=>(.*)", code):
                self.mentions[found[1]] |= set(NAME.findall(found[2]))


def _entities(code: str):
    """Yields each name that a declaration lists, and the span of its value if it has one."""
    if code.startswith("data"):
        for found in re.finditer(r"([a-z]\w*)[^/]*/([^/]*)/", code[4:]):
            yield found[1], found.start(2) + 4, found.end(2) + 4
        return
    head = re.match(rf".*?::|parameter\s*\(|enumerator|{TYPE}\s*(\*\s*\d+|\(.*?\))?", code)
    for low, high in items(code, head.end()):
        if name := NAME.search(code, low, high):
            equals = code.find("=", low, high)
            yield name[0], (equals + 1 if equals >= 0 else None), high


def declared(statement: Statement) -> list[str]:
    return [name for name, _, _ in _entities(statement.code)]
