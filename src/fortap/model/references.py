"""What one routine refers to: variables, their components, and other routines.

This reads names and brackets rather than syntax trees. It is several times faster, and a
statement that the parser cannot read in a distant callee still gives up its names.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fortap.errors import FortapError, Location
from fortap.model.calls import Callees, bound_callees, callees_named
from fortap.model.indirect import finalizable, finalizers, pointer_targets
from fortap.model.scope import INTRINSIC_MODULES, Meaning, Scope, may_be_intrinsic
from fortap.model.symbols import Symbol
from fortap.model.types import DerivedType, Types
from fortap.source.intrinsics import INTRINSIC_FUNCTIONS
from fortap.source.outline import Unit
from fortap.source.spelling import (
    NAME,
    flatten,
    groups,
    is_assignment,
    split_commas,
    split_keyword,
    squeeze,
)
from fortap.source.statements import Statement

# "read" takes all of an object, and "whole" may also assign it. "shell" takes its shape and
# status. After "escape", other names may reach into it.
Use = Literal["read", "whole", "shell", "escape"]

_GROUP = r"[(\[]_*[)\]]"
_CHAIN = re.compile(
    rf"(?<![\w%.$])(?:{NAME}(?:{_GROUP})*(?:%{NAME}(?:{_GROUP})*)*|{_GROUP})|(?<=\d|_){_GROUP}"
)
PART = re.compile(rf"({NAME})((?:{_GROUP})*)")
TYPE_GUARD = re.compile(rf"(?:type|class)is\(({NAME})|classdefault")
_DOTTED = re.compile(r"\.([a-z]+)\.")
_OPERATOR = re.compile(r"\*\*|//|==|/=|<=|>=|[-+*/<>]")
_SAME_OPERATORS = {"eq": "==", "ne": "/=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGICAL = {"and", "or", "not", "eqv", "neqv", "true", "false"}
_DECLARATION = re.compile(
    r"integer|real|double|complex|logical|character|byte|type\(|class\(|dimension|parameter"
)
_INERT = re.compile(
    r"use|implicit|import|format\(|data|common|save|namelist|equivalence|external|intrinsic|entry"
    r"|intent|optional|pointer|target|allocatable|procedure|value|volatile|contiguous|bind|enum"
    r"|end(?!file)|else(?!if|where)|cycle|exit|continue|(case|rank)default"
)
_CONDITION = re.compile(
    r"(?:elseif|if|elsewhere|where|forall|case|do\d*,?(?:while|concurrent))\(_*\)"
)
_IO = re.compile(r"read|write|print|open|close|inquire|rewind|backspace|endfile|flush|wait")
_LOOP_VARIABLE = re.compile(rf"(?:do\d*,?|assign\d+to)({NAME})(?:=|$)")
_IMPLIED_DO = re.compile(rf",({NAME})=(?!=)")
_LEADING = re.compile(r"do\d*,?|goto|errorstop|stop|return|pause|assign\d+to|then$")
_INQUIRIES = frozenset(
    "allocated associated present size shape lbound ubound rank is_contiguous same_type_as "  # noqa: SIM905
    "extends_type_of storage_size".split()
)
_INTRINSIC_SUBROUTINES = frozenset(
    {"mvbits", "move_alloc", "c_f_pointer", "c_f_procpointer", "abort", "exit", "flush"}
)
_ON_FILES = frozenset(
    "execute_command_line system chdir chmod link symlnk rename unlink kill".split()  # noqa: SIM905
)
_SURROUNDINGS = re.compile(
    r"cpu_time|date_and_time|system_clock|get_command(_argument)?|command_argument_count|i?getarg"
    r"|get_environment_variable|getenv|random_(number|seed|init)|iargc"
)


class Step(NamedTuple):
    owner: DerivedType | None  # that declares the component; None if the object's type is unknown
    name: str


class Designator(NamedTuple):
    """A variable, and the way into it."""

    symbol: Symbol | None  # None: a name for the value of an expression
    scope: Scope | None
    steps: tuple[Step, ...] = ()
    type: DerivedType | None = None  # of the last part
    opaque: bool = False  # the last part may be of a derived type that is not known
    through_pointer: bool = False


@dataclass
class Facts:
    uses: dict[tuple[Designator, Use], Statement] = field(default_factory=dict)
    calls: dict[Scope, None] = field(default_factory=dict)
    unseen: dict[str, Location] = field(default_factory=dict)  # what the analysis cannot see into
    constants_from: dict[Scope, None] = field(default_factory=dict)
    passed: set[Symbol] = field(default_factory=set)  # to a dummy that may be an array
    does_io: Location | None = None
    on_files: list[str] = field(default_factory=list)  # OPEN, REWIND and their like
    opens_files: bool = False  # or runs commands
    is_complete: bool = True  # the routine could be read
    selected_types: list[DerivedType] = field(default_factory=list)  # by SELECT TYPE
    aimed: list[DerivedType] = field(default_factory=list)  # the types of pointers that it sets
    targets: set[Scope] = field(default_factory=set)  # procedures that a pointer may stand for
    external_targets: set[str] = field(default_factory=set)  # likewise, with no source
    allocated: list[Designator] = field(default_factory=list)  # or deallocated
    pointed: list[tuple[Designator, Designator | None]] = field(default_factory=list)  # and at what
    associated: list[tuple[Symbol, Designator]] = field(default_factory=list)  # dummy and actual


def facts_of(scope: Scope, types: Types, expressions: tuple[str, ...] = ()) -> Facts:
    """Of the scope's statements, or of the given expressions as if they stood in it."""
    reader = Reader(scope, types, scope.unit.first)
    for code in expressions:
        reader.expression(squeeze(code.lower()), "read")
    for at, statement in enumerate(() if expressions else scope.unit.statements):
        if not statement.conditional or not scope.is_prose(statement):
            reader.statement, reader.position = statement, at
            reader.has_objects = False
            reader.read(squeeze(statement.code))
    if not expressions:
        reader.add_finalizers(scope)
    return reader.facts


@dataclass
class Reader:
    scope: Scope
    types: Types
    statement: Statement
    position: int = 0
    has_objects: bool = False  # the statement uses something of derived type whole
    facts: Facts = field(default_factory=Facts)
    constructs: list[dict[str, Designator] | Scope] = field(default_factory=list)
    selectors: dict[int, dict[str, Designator]] = field(default_factory=dict)  # by their depth
    chains: dict[tuple[str, Use, bool], tuple[Designator | None, bool]] = field(
        default_factory=dict
    )

    @property
    def innermost(self) -> Scope:
        return next((c for c in reversed(self.constructs) if isinstance(c, Scope)), self.scope)

    def read(self, code: str) -> None:
        flat = flatten(code)
        if not is_assignment(flat) and (named := re.match(f"{NAME}:(?!:)", flat)):
            code, flat = code[named.end() :], flat[named.end() :]
        if is_assignment(flat):
            self.assignment(code, flat.index("="))
        elif condition := _CONDITION.match(flat):
            self.arguments(groups(code)[0], "read")
            self.read(code[condition.end() :])
        elif flat.startswith("call"):
            self.chain(code[4:], "escape", is_call=True)
        elif opened := re.match(r"associate\(|select(type|rank|case)\(|block$", flat):
            self.open_construct(code, opened[1])
        elif re.match(r"end(associate|select|block)", flat):
            self.selectors.pop(len(self.constructs), None)
            if self.constructs and self.constructs.pop():
                self.chains.clear()
        elif guard := TYPE_GUARD.match(code):
            self.narrow(self.types.named(self.innermost, guard[1]) if guard[1] else None)
        elif re.match(r"(de)?allocate\(|nullify\(", flat):
            for item in split_commas(self.past_type(groups(code)[0])):
                self.allocation(flat.startswith("nullify"), *split_keyword(item))
        elif _DECLARATION.match(flat):
            for group in groups(code):
                self.arguments(group, "read")
        elif io := _IO.match(flat):
            self.input_output(io[0], code[io.end() :])
        elif not _INERT.match(flat):
            leading = _LEADING.match(flat)
            self.expression(
                code[leading.end() :] if leading else code, "read" if leading else "whole"
            )
            if leading and (counter := _LOOP_VARIABLE.match(flat)):
                self.expression(counter[1], "whole")

    def allocation(self, nullifies: bool, keyword: str, code: str) -> None:
        if keyword:
            is_model = keyword in ("source", "mold")
            self.may_finalize(self.expression(code, "read" if is_model else "whole"))
        elif (found := self.expression(code, "escape")) and nullifies:
            self.facts.pointed.append((found, None))
        elif found:
            self.facts.allocated.append(found)
            self.may_finalize(found)

    def past_type(self, code: str) -> str:
        """Reads the type that may open an ALLOCATE or an array constructor, and gives the rest."""
        at = flatten(code).find("::")
        self.add_finalizers_of(code[: max(at, 0)])
        for group in groups(code[: max(at, 0)]):
            self.arguments(group, "read")
        return code[at + 2 :] if at >= 0 else code

    def assignment(self, code: str, at: int) -> None:
        points = code[at + 1 : at + 2] == ">"
        left = self.expression(code[:at], "escape" if points else "whole")
        if points and left and left.type and left.symbol:
            self.facts.aimed += [left.type] if left.steps or left.symbol.has("dummy") else []
        right = self.expression(code[at + 1 + points :], "escape" if points else "read")
        self.facts.pointed += [(left, right)] if points and left else []
        if self.has_objects and not points:
            self.add_generic("assignment(=)")

    def input_output(self, keyword: str, rest: str) -> None:
        self.facts.opens_files |= keyword == "open"
        self.facts.on_files += [keyword] * (keyword not in ("read", "write", "print", "flush"))
        control = split_commas(groups(rest)[0])[0] if rest.startswith("(") else "*"
        first = re.match(NAME, control.removeprefix("unit="))
        unit = self.meaning(first[0]).symbol if first else None
        category = unit.type.category if unit and unit.type else ""
        if category != "character":
            is_terminal = keyword in ("write", "print", "flush") and control in ("*", "0", "6")
            if not is_terminal and not control.endswith(("output_unit", "error_unit")):
                self.facts.does_io = self.facts.does_io or self.where
        if keyword not in ("write", "print"):
            self.expression(rest, "whole")
            return
        self.expression(rest, "read")
        controls = split_commas(groups(rest)[0]) if rest.startswith("(") else []
        for item in controls:
            name, value = split_keyword(item)
            may_be_string = name == "unit" or (item == control and category != "integer")
            if may_be_string or name in ("iostat", "iomsg", "id"):
                self.expression(value, "whole")
        for counter in _IMPLIED_DO.findall(rest, len(",".join(controls))):
            self.expression(counter, "whole")

    def open_construct(self, code: str, selected: str | None) -> None:
        if code == "block":
            unit, host = self.scope.unit, self.innermost
            rest = unit.statements[self.position + 1 :]
            block = Unit("block", "block", self.statement, unit.last, host.unit, statements=rest)
            self.constructs.append(self.scope.modules.scope(self.scope.source, block))
            self.chains.clear()
            self.add_finalizers(self.innermost)
            return
        names = {}
        for item in split_commas(groups(code)[0]):
            name, _, selector = item.rpartition("=>")
            found = self.expression(selector, "read" if selected == "case" else "shell")
            if name:
                names[name] = found or Designator(None, None, opaque=True)
                if found and not found.type and not found.opaque:
                    self.use(found, "read")
            elif found and selected != "case" and re.fullmatch(NAME, selector):
                names[selector] = found  # within, it is an associate name like any other
        self.constructs.append(names)
        self.selectors[len(self.constructs)] = names
        if names:
            self.chains.clear()

    def narrow(self, derived: DerivedType | None) -> None:
        """At a guard of SELECT TYPE. Only its type tells what the selector's bindings call."""
        self.facts.selected_types += filter(None, [derived])
        if names := self.selectors.get(len(self.constructs)):
            self.constructs[-1] = {
                name: found._replace(type=derived, opaque=False) if derived else found
                for name, found in names.items()
            }
            self.chains.clear()

    @property
    def where(self) -> Location:
        return self.scope.source.location(self.statement)

    def meaning(self, name: str) -> Meaning:
        try:
            return self.innermost.resolve(name)
        except FortapError as error:
            self.facts.unseen.setdefault(f"the declaration of {name}", error.where or self.where)
            return Meaning()

    def arguments(self, code: str, use: Use) -> None:
        for item in split_commas(code) if "," in code else [code]:
            self.expression(split_keyword(item)[1], use)

    def expression(self, code: str, use: Use) -> Designator | None:
        """If it is just one variable, `use` is what becomes of it, and it is returned."""
        operators: list[str] = []
        if "." in code:
            operators = [word for word in _DOTTED.findall(code) if word not in _LOGICAL]
            code = _DOTTED.sub(" ", code)
        flat, found = flatten(code), None
        for match in _CHAIN.finditer(flat):
            text = code[match.start() : match.end()]
            alone = len(text) == len(code)
            if text[0] in "([":
                self.arguments(
                    self.past_type(text[1:-1]) if text[0] == "[" else text[1:-1],
                    "whole" if use == "whole" else "read",
                )
            else:
                found = self.chain(text, use if alone or use == "whole" else "read")
                found = found if alone else None
        if self.has_objects:
            operators += _OPERATOR.findall(flat)
        for word in operators:
            symbol = _SAME_OPERATORS.get(word, word)
            spellings = {symbol, *(f".{w}." for w, s in _SAME_OPERATORS.items() if s == symbol)}
            if symbol.isalpha():
                self.add_generic(f"operator(.{symbol}.)")
            elif self.has_objects:
                for spelling in sorted(spellings):
                    self.add_generic(f"operator({spelling})")
        return found

    def chain(self, code: str, use: Use, is_call: bool = False) -> Designator | None:
        """Code repeats itself, and reading the same thing again adds no facts."""
        if (key := (code, use, is_call)) not in self.chains:
            before, self.has_objects = self.has_objects, False
            found = self.read_chain(code, use, is_call)
            self.chains[key], self.has_objects = (found, self.has_objects), before
        found, has_objects = self.chains[key]
        self.has_objects |= has_objects
        return found

    def read_chain(self, code: str, use: Use, is_call: bool) -> Designator | None:
        parts = [(m[1], code[m.start(2) : m.end(2)]) for m in PART.finditer(flatten(code))]
        if not parts:
            return None
        found = self.start(parts[0][0], parts[0][1], is_call and len(parts) == 1)
        if found is None:
            return None
        for at, (name, brackets) in enumerate(parts):
            inner = self.step(found, name) if at else found
            if inner is None:
                self.bound_call(found, name, brackets)
                return None
            found = inner
            if at == len(parts) - 1 and self.is_procedure(found):
                self.add_targets(found)
            indirect = at == len(parts) - 1 and (is_call or self.is_procedure(found))
            if indirect and (is_call or brackets):
                self.unseen_call(
                    f"the procedure that {'%'.join(n for n, _ in parts)} stands for", brackets
                )
                self.use(found._replace(steps=found.steps[:-1]) if at else found, "whole")
            else:
                for group in groups(brackets) if brackets else ():
                    self.arguments(group, "read")
        self.use(found, use)
        return found

    def add_targets(self, pointer: Designator) -> None:
        owner, name = pointer.steps[-1] if pointer.steps else (None, "")
        if pointer.symbol and (home := owner.scope if owner else pointer.scope):
            targets = pointer_targets(home, name or pointer.symbol.name, self.types)
            self.add(Callees(targets, []))
            self.facts.targets.update(targets)

    @staticmethod
    def is_procedure(found: Designator) -> bool:
        if not found.steps:
            return bool(found.symbol and found.symbol.has("procedure"))
        owner, name = found.steps[-1]
        return bool(owner and owner.components[name].has("procedure"))

    def start(self, name: str, brackets: str, is_call: bool) -> Designator | None:
        """The variable of that name. If it is a procedure, handles the call and gives None."""
        for construct in reversed(self.constructs):
            if isinstance(construct, dict) and name in construct:
                return construct[name]
            if isinstance(construct, Scope) and name in construct.declarations.symbols:
                break
        symbol, home, unseen, named = self.meaning(name)
        if symbol and home and symbol.has("namelist"):
            for member in symbol.members:
                found = home.lookup(member)
                if variable := found.symbol or home.implicit_variables.get(member):
                    self.use(self.designator(variable, found.scope or home), "whole")
            return None
        if symbol and home and _is_data(symbol, brackets, is_call):
            return self.designator(symbol, home)
        if symbol and symbol.has("dummy"):
            self.unseen_call(f"the procedure that {name} stands for", brackets)
        elif symbol or brackets or is_call:
            self.call(name, brackets, symbol, is_call)
        elif unseen and named and INTRINSIC_MODULES.isdisjoint(unseen.cause.split()):
            self.facts.unseen.setdefault(f"{name}, whose {unseen.cause}", self.where)
        elif "save" in self.scope.declarations.defaults or self.scope.source.flags.saves_locals:
            implicit = self.scope.implicit_variables.get(name)
            return Designator(implicit, self.scope) if implicit else None
        return None

    def designator(self, symbol: Symbol, home: Scope) -> Designator:
        declared = home.type_of(symbol)
        derived = self.types.of(home, declared)
        opaque = bool(declared and not declared.is_intrinsic and not derived)
        return Designator(symbol, home, (), derived, opaque, symbol.has("pointer"))

    def step(self, found: Designator, name: str) -> Designator | None:
        """None if the name is that of a bound procedure."""
        if found.type is None:
            return found._replace(steps=(*found.steps, Step(None, name))) if found.opaque else found
        for polymorphic in (False, True):  # SELECT TYPE reaches the components of extensions
            family = found.type.family(polymorphic)
            owners = [each for each in family if name in each.components]
            if len(owners) > 1:
                return found._replace(
                    steps=(*found.steps, Step(None, name)), type=None, opaque=True
                )
            for owner in owners:
                inner = self.designator(owner.components[name], owner.scope)
                return found._replace(
                    steps=(*found.steps, Step(owner, name)),
                    type=inner.type,
                    opaque=inner.opaque,
                    through_pointer=found.through_pointer or inner.through_pointer,
                )
            if any(name in each.bindings for each in family):
                return None
            if parent := next((each for each in family if each.unit.name == name), None):
                return found._replace(type=parent)
        return None

    def use(self, found: Designator, use: Use) -> None:
        if use in ("read", "whole") and (found.type or found.opaque):
            self.has_objects = True
            self.may_finalize(found if use == "whole" else None)
            for each in found.type.family(True) if found.type else ():
                for name in each.bindings:
                    if name.endswith(")") and found.type:
                        self.add(bound_callees(found.type, name))
        if found.symbol and found.symbol.has("pointee"):
            what = f"{found.symbol.name}, the target of a Cray pointer"
            self.facts.unseen.setdefault(what, self.where)
        if found.symbol is None or not found.symbol.has("parameter"):
            self.facts.uses.setdefault((found, use), self.statement)
        elif found.scope:
            self.facts.constants_from[found.scope] = None

    def add(self, callees: Callees) -> None:
        self.facts.calls.update(dict.fromkeys(callees.seen))
        for what in callees.unseen:
            self.facts.unseen.setdefault(what, self.where)

    def add_generic(self, name: str) -> None:
        self.add(callees_named(self.innermost, name, self.types.program, external=False))

    def add_finalizers(self, scope: Scope) -> None:
        for symbol, callees in finalizable(scope, self.types):
            if not symbol.has("dummy") or symbol.has("intent(out)", "value"):
                self.add(callees)

    def add_finalizers_of(self, type_name: str) -> None:
        """A new object may be one of CLASS(*), whose declaration does not tell."""
        is_name = re.fullmatch(NAME, type_name)
        if is_name and (derived := self.types.named(self.innermost, type_name)):
            self.add(finalizers(derived))

    def may_finalize(self, found: Designator | None) -> None:
        if found and found.type:
            self.add(finalizers(found.type))

    def call(self, name: str, brackets: str, symbol: Symbol | None, is_call: bool) -> None:
        inside = brackets and groups(brackets)[0]
        intrinsic = symbol is None or symbol.has("intrinsic")
        self.facts.opens_files |= intrinsic and name in _ON_FILES
        if intrinsic and _SURROUNDINGS.fullmatch(name):
            self.unseen_call(f"{name}, which reads more than variables", brackets)
            return
        if intrinsic and name in (_INTRINSIC_SUBROUTINES if is_call else INTRINSIC_FUNCTIONS):
            self.arguments(
                inside, "shell" if name in _INQUIRIES else "whole" if is_call else "read"
            )
            return
        if name in self.scope.statement_functions:
            self.arguments(inside, "read")
            return
        if symbol and symbol.has("type"):
            self.add_finalizers_of(name)
        is_external = not symbol or not symbol.has("type", "generic")
        callees = callees_named(self.innermost, name, self.types.program, is_external)
        if symbol or callees.seen or not may_be_intrinsic(name):
            self.add(callees)
        if not brackets and not is_call:
            self.facts.targets.update(callees.seen)
            self.facts.external_targets.update([name] if callees.unseen else [])
        self.has_objects |= not is_call and any(map(_returns_object, callees.seen))
        blind = callees.unseen or not callees.seen or (symbol and symbol.has("type"))
        if blind:
            self.arguments(inside, "whole")
        else:
            self.pass_to(callees.seen, inside)
        for position, item in enumerate(split_commas(inside)):
            if (plain := re.fullmatch(rf"({NAME})(\(_*\))?", flatten(item))) and (
                blind or any(_takes_sequence(callee, position) for callee in callees.seen)
            ):
                self.facts.passed.update(filter(None, [self.meaning(plain[1]).symbol]))

    def bound_call(self, found: Designator, name: str, brackets: str) -> None:
        assert found.type
        callees = bound_callees(found.type, name)
        self.add(callees)
        self.has_objects |= any(map(_returns_object, callees.seen))
        if callees.seen and not callees.unseen:
            self.use(found, "escape")
            self.pass_to(callees.seen, brackets and groups(brackets)[0], found)
        else:
            self.use(found, "whole")
            self.unseen_call(f"the binding {name} of {found.type.name}", brackets)

    def pass_to(self, callees: list[Scope], code: str, this: Designator | None = None) -> None:
        """The object of a bound call may be any dummy, and move the others on by one."""
        actuals = [split_keyword(item) for item in split_commas(code)]
        found = [self.expression(value, "escape") for _, value in actuals]
        for callee, header in ((each, header) for each in callees for header in each.headers):
            symbols, dummies = callee.interface.declarations.symbols, header.dummies
            pairs = [(d, this) for d in dummies if (t := symbols[d].type) and t.category == "class"]
            for at, ((keyword, _), actual) in enumerate(zip(actuals, found, strict=True)):
                names = {keyword} & set(dummies) if keyword else dummies[at : at + 1 + bool(this)]
                pairs += [(name, actual) for name in names]
            self.facts.associated += [(symbols[name], actual) for name, actual in pairs if actual]

    def unseen_call(self, what: str, brackets: str) -> None:
        self.facts.unseen.setdefault(what, self.where)
        self.arguments(brackets and groups(brackets)[0], "whole")


def _is_data(symbol: Symbol, brackets: str, is_call: bool) -> bool:
    if symbol.has("procedure"):
        return symbol.has("pointer")
    if is_call or symbol.has("type"):
        return False
    substring = ":" in flatten(brackets[1:-1])
    return not brackets or bool(symbol.bounds) or substring or brackets[0] == "["


def _takes_sequence(scope: Scope, position: int) -> bool:
    symbols = scope.interface.declarations.symbols
    dummies = (name for header in scope.headers for name in header.dummies[position : position + 1])
    return any(symbols[name].bounds and ":" not in symbols[name].bounds for name in dummies)


def _returns_object(scope: Scope) -> bool:
    symbols = scope.interface.declarations.symbols.values()
    return any(s.has("result") and s.type and not s.type.is_intrinsic for s in symbols)
