"""The directory for what can be made again: the index of sources and the built runtime."""

import hashlib
import os
from pathlib import Path

from fortap.errors import FortapError


def directory(purpose: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(os.environ.get("FORTAP_CACHE") or Path(home, "fortap")).absolute() / purpose
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FortapError(
            f"cannot create the cache {path}: {error.strerror}",
            "Set FORTAP_CACHE to a directory that you can write to.",
        ) from None
    return path


def digest(*parts: object) -> str:
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        state.update(b"%d:" % len(data))
        state.update(data)
    return state.hexdigest()[:24]


def files_digest(folder: Path) -> str:
    """Changes whenever fortap's own code does, so that nothing stale is reused."""
    return digest(*(path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()))
