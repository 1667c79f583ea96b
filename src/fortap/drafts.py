"""Output that appears whole or not at all, also under Ctrl-C."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from fortap.errors import FortapError, Location


@contextlib.contextmanager
def scratch_in(folder: "str | os.PathLike[str]", target: "str | os.PathLike[str]") -> Iterator[str]:
    """A hidden directory in which to make `target`. tempfile's can be left by an interrupt."""
    path = os.path.join(os.path.abspath(folder), f".fortap-{os.urandom(6).hex()}")
    try:
        try:
            os.mkdir(path)
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
    except KeyboardInterrupt:
        shutil.rmtree(path, ignore_errors=True)  # it may have come during the first removal
        raise
    except OSError as error:
        if error.filename and not str(error.filename2 or error.filename).startswith(path):
            raise
        remedy = "Make room, or choose another place."
        cause = f"cannot write it: {error.strerror or 'copying a file failed'}"
        raise FortapError(cause, remedy, Location(os.fspath(target))) from None


def exists_already(path: str) -> FortapError:
    return FortapError("it exists already", "Remove it, or choose another name.", Location(path))


def publish(draft: str, target: str) -> None:
    """Replaces nothing but an empty directory, even if a rival has made the target meanwhile."""
    try:
        if not os.path.isdir(draft):
            open(target, "x").close()  # not every file system has hard links
        os.replace(draft, target)
    except OSError:
        if os.path.lexists(target):
            raise exists_already(target) from None
        raise
    except KeyboardInterrupt:
        if os.path.isfile(target) and not os.path.getsize(target):
            os.remove(target)
        raise
