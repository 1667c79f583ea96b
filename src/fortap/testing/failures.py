"""The two ways in which a check does not pass."""

from fortap.compare.report import Difference
from fortap.errors import FortapError


class Mismatch(AssertionError):
    """The port does not compute what the Fortran did."""

    def __init__(self, message: str, differences: list[Difference] | None = None) -> None:
        super().__init__(message)
        self.differences = differences or []


class CannotTell(FortapError):
    """The capture does not show whether the port is right."""
