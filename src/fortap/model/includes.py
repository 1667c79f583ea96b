"""Finds the include directories of files whose own flags are not known."""

import os
from collections.abc import Sequence

from fortap.errors import FortapError
from fortap.source.text import from_source, included_names, read_text


def include_dirs(
    given: Sequence[str], files: Sequence[str], sources: Sequence[str]
) -> tuple[str, ...]:
    """Those that matter, and those that other parts of the build must be using."""
    by_name: dict[str, list[str]] = {}
    for path in files:
        by_name.setdefault(os.path.basename(path), []).append(path)
    used, guessed, pending, seen = set(), set(), list(sources), set(sources)
    found_in: dict[str, list[str]] = {}
    for path in pending:
        try:
            names = [from_source(name) for name in included_names(read_text(path))]
        except FortapError:
            continue  # the index reports it
        for name in names:
            if name not in found_in:
                found_in[name] = [d for d in given if os.path.isfile(os.path.join(d, name))]
                used.update(found_in[name])
            folders = [os.path.dirname(path), *found_in[name]]
            if not found_in[name] and not os.path.isfile(os.path.join(folders[0], name)):
                matches = by_name.get(os.path.basename(name), [])
                folders = [m[: -len(name) - 1] for m in matches if m.endswith(f"/{name}")][:1]
                guessed.update(folders)
            for included in (os.path.normpath(os.path.join(d, name)) for d in folders):
                if included not in seen and os.path.isfile(included):
                    seen.add(included)
                    pending.append(included)
    return (*(folder for folder in dict.fromkeys(given) if folder in used), *sorted(guessed))
