"""Capture what goes in and out of any routine of a Fortran program.

Nothing is imported until it is used: the compiler launcher starts once for each source file.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fortap.errors import FortapError
    from fortap.memory.report.summary import memory_report
    from fortap.outofcore.files.array import open_array
    from fortap.outofcore.files.writing import create_array
    from fortap.store.capture import IncompleteCaptureWarning, Store
    from fortap.store.opening import open_store as open
    from fortap.store.savepoint import Savepoint

__all__ = [
    "FortapError",
    "IncompleteCaptureWarning",
    "Savepoint",
    "Store",
    "create_array",
    "memory_report",
    "open",
    "open_array",
]

_HOMES = {
    "FortapError": ("errors", "FortapError"),
    "IncompleteCaptureWarning": ("store.capture", "IncompleteCaptureWarning"),
    "Savepoint": ("store.savepoint", "Savepoint"),
    "Store": ("store.capture", "Store"),
    "memory_report": ("memory.report.summary", "memory_report"),
    "create_array": ("outofcore.files.writing", "create_array"),
    "open_array": ("outofcore.files.array", "open_array"),
    "open": ("store.opening", "open_store"),
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fortap' has no attribute {name!r}")
    from importlib import import_module

    module, attribute = _HOMES[name]
    return getattr(import_module(f"fortap.{module}"), attribute)
