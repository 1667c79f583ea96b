"""The procedure by which a scope describes its module variables and its types, private ones too.

It depends on that scope's file alone, and the runtime finds it by name.
"""

from fortap.cache import short_hash
from fortap.memory.arrays import data_of, holds_arrays, type_reference
from fortap.memory.describing import Describer
from fortap.memory.regions import static_lines, used_modules
from fortap.model.projection import project_with_host
from fortap.model.scope import Scope
from fortap.model.types import DerivedType, Types
from fortap.model.variables import shared_variables
from fortap.rewrite.speller import Procedures, if_, indented

_WANTED = {"": 1, "allocatable": 2, "pointer": 4}


def _components(writer: Describer, derived: DerivedType, this: str) -> list[str]:
    """An abstract type has no object to point at, so its extensions speak for it."""
    by_role: dict[str, list[str]] = {role: [] for role in _WANTED}
    inherit = []
    for owner in derived.lineage:
        if owner is not derived and not owner.is_abstract:
            _, site = writer.site("member", None, type=type_reference(owner))
            inherit.append(writer.call("inherit", site))
            break
        for name, symbol in owner.components.items():
            data = data_of(owner.scope, symbol, derived.types, f"{this}%{name}")
            if data and owner.is_accessible(name, derived.scope):
                flags = "deep" * data.is_deep, "" if data.role else "embedded"
                where = owner.scope.source.location(symbol.statement)
                lines = writer.describe(
                    data, "member", where, *flags, name=f"%{name}", storage=data.role
                )
                by_role[data.role] += writer.if_there(data, lines)
    guarded = (
        if_(writer.function("wants", writer.constant(_WANTED[role])), lines)
        for role, lines in by_role.items()
    )
    return [*inherit, *(line for lines in guarded for line in lines)]


def layout_procedure(scope: Scope, types: Types) -> Procedures | None:
    writer, cases, declarations = Describer(scope), {}, []
    if scope.unit.is_module:
        cases[0] = static_lines(writer, scope, shared_variables(scope), types)
        cases[0] += writer.modules(used_modules(scope))
    described = [
        derived
        for derived in types.defined_in(scope)
        if not derived.problem and not derived.is_abstract and holds_arrays(derived)
    ]
    for number, derived in enumerate(described, 1):
        this = f"{writer.prefix}this{number}"
        if lines := _components(writer, derived, this):
            declarations.append(f"type({derived.unit.name}), pointer :: {this}")
            point = writer.point(writer.function("asked_object"), this)
            cases[int(short_hash(derived.name), 16)] = [point, *lines]
            _, site = writer.site("member", None, type=type_reference(derived))
            cases.get(0, []).extend([point, writer.call("mold", site, this)])
    body = [
        line
        for key, lines in cases.items()
        for line in ([f"case ({writer.constant(key)})", *indented(lines)] if lines else [])
    ]
    if not body:
        return None
    if not scope.unit.is_module:
        declarations[:0] = project_with_host(scope, [each.unit.name for each in described])
    body = [f"select case ({writer.function('asked')})", *body, "end select"]
    return writer.exported(f"fortap_layout_{short_hash(scope.name)}", declarations, body)
