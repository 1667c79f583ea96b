"""The sources given to a replay, beside the tree from which the captured program was built."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from fortap.build.manifest import Manifest, Unit
from fortap.source.flags import is_fortran

_SEARCH_PATHS = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _rebased(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, os.path.relpath(path, old)))


def _roots(old: str, new: str) -> tuple[str, str]:
    """What is left of two paths without their common end."""
    while os.path.basename(old) == os.path.basename(new) != "":
        old, new = os.path.dirname(old), os.path.dirname(new)
    return old, new


class Tree:
    def __init__(
        self,
        sources: Sequence[str],
        files: Sequence[str],
        manifest: Manifest,
        origins: Iterable[str],
        capture: str,
    ) -> None:
        """`origins` are where the captured routines' files were."""
        self.manifest, self.capture = manifest, os.path.realpath(capture)
        self.sources = list(map(os.path.realpath, sources))
        folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, files))}
        # A link keeps its own place: a tree of links is a copy too.
        self.files = {
            path: os.path.join(folders[os.path.dirname(path)], os.path.basename(path))
            for path in files
        }
        self._units = {unit.path: unit for unit in manifest.units}
        self._unused = set(manifest.unused)
        self._origins = [path for path in {*self._units, *origins} if os.path.isabs(path)]
        self.old, self.new = self._move()

    def _move(self) -> tuple[str, str]:
        """The root that the tree had and the one that it has, by the vote of its files."""
        by_name: dict[str, list[str]] = {}
        for path in self._origins:
            by_name.setdefault(os.path.basename(path), []).append(path)
        votes = Counter(
            _roots(old, new)
            for new in self.files.values()
            for old in by_name.get(os.path.basename(new), ())
        )
        if not votes and self._origins:  # every file has another name
            old, new = (
                os.path.commonpath([os.path.dirname(path) for path in paths] or ["/"])
                for paths in (self._origins, self.files.values())
            )
            return _roots(old, new)
        return max(votes, key=lambda r: (votes[r], r[0] == r[1], r), default=("/", "/"))

    def moved(self, path: str) -> str:
        """Where something that the capture names is now."""
        return _rebased(path, self.old, self.new) if is_within(path, self.old) else path

    def _former(self, path: str) -> list[str]:
        here = self.files.get(path, path)
        there = _rebased(here, self.new, self.old) if is_within(here, self.new) else here
        return [there, os.path.realpath(path)] if os.path.islink(path) else [there]

    def unit_of(self, path: str) -> Unit | None:
        return next(filter(None, map(self._units.get, self._former(path))), None)

    def may_be_built(self, path: str) -> bool:
        """False for a file that was there when the program was linked, and was left out."""
        return self._unused.isdisjoint(self._former(path))

    @cached_property
    def asked_for(self) -> set[str]:
        """The program's modules and external routines that must come from the given sources."""
        return {
            name
            for unit in self.manifest.units
            if not os.path.exists(path := self.moved(unit.path))
            or any(is_within(path, source) for source in self.sources)
            for name in unit.defines
        }

    def _namesake(self, folder: str) -> str | None:
        """The directory among the sources that is evidently a copy of that one."""
        found = (
            os.path.dirname(path)
            for path in self.files.values()
            if os.path.basename(os.path.dirname(path)) == os.path.basename(folder)
            and not is_fortran(path)
            and os.path.isfile(os.path.join(folder, os.path.basename(path)))
        )
        return next(found, None)

    def place(self, recorded: str, owners: set[int]) -> str | None:
        """What to use for a file or directory that the capture names.

        None if it may be somebody else's. `owners` are those whose files the user runs anyway.
        """
        if not os.path.isabs(recorded) or ".." in recorded.split("/"):
            return None
        if os.path.normpath(recorded).lstrip("/").startswith(("proc/", "dev/")):
            return None  # these lead to wherever the user is
        real = os.path.realpath(recorded)
        moved = self.moved(real)
        path = moved if os.path.exists(moved) else real
        if is_within(os.path.realpath(path), self.capture):
            return None
        if any(is_within(path, source) for source in self.sources):
            return path
        if not self._origins and (namesake := self._namesake(real)):
            return namesake
        named = (os.environ.get(name, "").split(os.pathsep) for name in _SEARCH_PATHS)
        if path in {os.path.realpath(folder) for each in named for folder in each if folder}:
            return path
        try:
            about = os.stat(path)
        except OSError:
            return None
        is_own = about.st_uid in owners and not about.st_mode & 0o002
        return path if is_own and (path != real or not self._is_elsewhere(real)) else None

    def _is_elsewhere(self, path: str) -> bool:
        """Whether it belongs to another tree than the user's."""
        if not self._origins:
            others = [os.path.dirname(self.capture)]
        elif self.old == self.new:
            return False
        else:
            built_in = self.manifest.folder
            others = [
                built_in if built_in and is_within(self.old, built_in) else self.old,
                self.old,
            ]
        return any(
            is_within(path, other) and not any(is_within(s, other) for s in self.sources)
            for other in others
        )
