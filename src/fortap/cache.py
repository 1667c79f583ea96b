"""The directory for what can be made again: the index of sources, plans and the built runtime."""

import marshal
import os
import zlib
from typing import Any

from fortap.errors import FortapError


def directory(purpose: str) -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("FORTAP_CACHE") or os.path.join(home, "fortap")
    path = os.path.join(os.path.abspath(root), purpose)
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise FortapError(
            f"cannot create the cache {path}: {error.strerror}",
            "Set FORTAP_CACHE to a directory that you can write to.",
        ) from None
    return path


def digest(*parts: object) -> str:
    import hashlib  # it takes long to load, and most starts of the launcher need none

    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        state.update(b"%d:" % len(data))
        state.update(data)
    return state.hexdigest()[:24]


def short_hash(name: str) -> str:
    """Short enough for a Fortran name, and for a 64-bit integer."""
    return digest(name)[:15]


def content(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return digest(file.read())
    except OSError:
        return None


def files_digest(folder: "str | os.PathLike[str]") -> str:
    """Changes whenever fortap's own code does, so that nothing stale is reused."""
    return digest(
        *(content(os.path.join(folder, name)) for name in sorted(os.listdir(folder)) if "." in name)
    )


def write(path: str, data: bytes, mode: int = 0o666, durably: bool = False) -> None:
    """Readers see all of it or none."""
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if durably:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def entry(purpose: str, key: object) -> str:
    return f"{directory(purpose)}/{zlib.crc32(ascii(key).encode()):08x}"


def remember(purpose: str, key: object, value: tuple[Any, ...]) -> None:
    write(entry(purpose, key), marshal.dumps((ascii(key), value)))


def recall(purpose: str, key: object) -> tuple[Any, ...]:
    """Empty if nothing is kept under that key."""
    try:
        with open(entry(purpose, key), "rb") as file:
            kept, value = marshal.loads(file.read())
    except (OSError, ValueError, EOFError, TypeError):
        return ()
    return tuple(value) if kept == ascii(key) else ()


def signature(path: str) -> tuple[int, ...]:
    """Changes when the file does. Empty if there is none."""
    try:
        about = os.stat(path)
    except OSError:
        return ()
    return about.st_ctime_ns, about.st_size


class Lock:
    """Saves repeated work under `make -j`, on file systems that have locks."""

    def __init__(self, path: str) -> None:
        self.path = f"{path}.lock"

    def __enter__(self) -> None:
        import contextlib
        import fcntl

        self.descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666)
        with contextlib.suppress(OSError):
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)
