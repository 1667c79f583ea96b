"""One run of a port: what it was given for each field, and what it made of that."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np

from fortap.compare.fields import FORMER
from fortap.compare.values import Tolerance
from fortap.signatures import is_program, parameters_of
from fortap.store.record import Record
from fortap.testing.effects import Effects, path_to
from fortap.testing.judging import Judge
from fortap.testing.ports import Arguments, run_function, run_program


class Run:
    def __init__(
        self,
        port: Callable[..., Any],
        effects: Effects,
        meta: dict[str, Any],
        given: dict[str, Any],
    ) -> None:
        self.port, self.effects, self.meta, self.given = port, effects, meta, given
        self.parameters = parameters_of(port) if is_program(port) else {}
        kinds = {name: [d.kind.value[0] for d in p.dims] for name, p in self.parameters.items()}
        self.fields = effects.fields(kinds)
        self.replaced = {  # inputs that the caller gives in place of the captured ones
            name: np.array(value) if isinstance(value, np.ndarray) else None
            for name, value in given.items()
            if name in self.fields and name not in effects.changed
        }
        self.handed = effects.arguments(self.fields)
        self.results = self._called(self.handed)

    def _called(self, values: dict[str, Any]) -> dict[str, Any]:
        effects = self.effects
        lower = {name: (f.before or f.after).lower for name, f in self.fields.items()}
        arguments = Arguments(values, lower, self.meta, self.given)
        if is_program(self.port):
            return run_program(self.port, self.parameters, arguments)
        results = run_function(
            self.port, arguments, effects.orders, effects.origins(), effects.names
        )
        for names in effects.sharing:  # a value that is returned for one name is that of all
            for name in [name for name in names if results.get(name) is not values[name]][:1]:
                kept = [other for other in names if results.get(other) is values[other]]
                results |= dict.fromkeys(kept, results.get(name))
        return results

    def _result(self, name: str) -> Any:
        """None also if the port gave None for what holds it."""
        is_gone = any(
            self.results.get(holder, ...) is None and self.handed.get(holder, ...) is not None
            for holder in path_to(name)
        )
        return None if is_gone else self.results.get(name)

    @cached_property
    def with_data(self) -> set[str]:
        """The fields that the port left with a value, and the objects that hold them."""
        names = (name for name in self.results if self._result(name) is not None)
        return {each for name in names for each in path_to(name)}

    def judge(self, judge: Judge, name: str, limit: Tolerance, may_be_unset: bool) -> None:
        field, result, handed = self.fields[name], self._result(name), self.handed.get(name)
        if name in self.replaced and result is self.given[name]:
            if (before := self.replaced[name]) is not None:
                judge.unchanged(
                    field.after._replace(lower=(1,) * before.ndim, shape=before.shape),
                    before,
                    result,
                )
            return
        is_in_place = is_program(self.port) or _is_in_place(result, handed)
        judge.field(field, result, limit, is_in_place, may_be_unset)
        if not field.is_output and not is_in_place and isinstance(handed, np.ndarray):
            judge.unchanged(field.after, field.expected, handed)

    def judge_former_targets(
        self, judge: Judge, ignore: Collection[str], limit: Callable[[Record], Tolerance]
    ) -> None:
        """Data that the call changes before it points elsewhere must change in place."""
        for name, record in self.effects.end.contents.records.items():
            pointer = name.replace(FORMER, "")
            handed = self.handed.get(pointer) if pointer != name else None
            is_wanted = name not in ignore and pointer not in ignore
            if is_wanted and isinstance(handed, np.ndarray) and handed.shape == record.shape:
                judge.former_target(record, handed, limit(record))

    def writes_any(self, names: Collection[str]) -> bool:
        """Writing the same values again leaves no trace, so it runs again, on read-only arrays."""
        if any(self.results.get(name) is not self.handed.get(name) for name in names):
            return True
        values = self.effects.arguments(self.fields)
        for name in (name for name in names if isinstance(values.get(name), np.ndarray)):
            values[name].flags.writeable = False
        try:
            self._called(values)
        except Exception:  # each library has its own way to refuse
            return True
        return False


def _is_in_place(result: Any, handed: Any) -> bool:
    are_arrays = isinstance(result, np.ndarray) and isinstance(handed, np.ndarray)
    return result is handed or (are_arrays and np.may_share_memory(result, handed))
