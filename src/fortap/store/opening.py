"""Finds out what a path holds, and opens it."""

import functools
import os
import re
import warnings

from fortap.errors import FortapError, Location
from fortap.store.capture import IncompleteCaptureWarning, Store
from fortap.store.index import Container, Index, read_index

DEFAULT_PREFIX = "capture"
_RANK = r"(?:_rank(0|[1-9]\d{0,8}))?"
_ARCHIVE = re.compile(rf"(?:Archive)?MetaData-(.*?){_RANK}\.json", re.A | re.S)
_NETCDF = re.compile(rf"(.*?){_RANK}\.nc", re.A | re.S)
_REMEDY = "Name the directory that the program captured to, or an out-of-core array."


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        cause = f"cannot open the capture: {error.strerror}"
        raise FortapError(cause, _REMEDY, Location(folder)) from None


def _numbered(folder: str, pattern: str) -> dict[int, str]:
    matches = (re.fullmatch(pattern, name, re.A) for name in _names(folder))
    return dict(sorted((int(m[1]), os.path.join(folder, m[0])) for m in matches if m))


def _has_runs(folder: str) -> bool:
    return bool(_numbered(folder, r"(?:run|rank)-(\d+)(?:\.index|\.data)?"))


def _ranks_by_prefix(folder: str, pattern: re.Pattern[str]) -> dict[str, set[int | None]]:
    found: dict[str, set[int | None]] = {}
    for match in filter(None, map(pattern.fullmatch, _names(folder))):
        found.setdefault(match[1], set()).add(int(match[2]) if match[2] else None)
    return found


def with_rank(prefix: str, rank: int | None) -> str:
    return prefix if rank is None else f"{prefix}_rank{rank}"


def prefixes_in(path: str) -> list[str]:
    """Empty if the path is one capture by itself."""
    if not os.path.isdir(path) or _has_runs(path):
        return []
    return _prefixes(path)


def _prefixes(folder: str) -> list[str]:
    native = [name.removesuffix(".fortap") for name in _names(folder) if name.endswith(".fortap")]
    found = {*native, *_ranks_by_prefix(folder, _ARCHIVE)}
    return sorted(found or _ranks_by_prefix(folder, _NETCDF))


def _check_rank(rank: int | None, ranks: list[int], folder: str) -> None:
    if rank is not None and rank not in ranks:
        remedy = f"The ranks are: {sorted(ranks)}."
        raise FortapError(f"rank {rank} was not captured", remedy, Location(folder))


def _container(index: Index) -> Container | None:
    """A backend's files are beside the index, unless the program had fortap's m_serialize."""
    if "backend" not in index.header:
        return None
    folder = os.path.dirname(index.path)
    name = with_rank(
        index.prefix or DEFAULT_PREFIX, index.rank if "parallel" in index.header else None
    )
    if not index.exported:
        return None
    if index.header["backend"] == "netcdf":
        from fortap.store.netcdf import File

        return File(os.path.join(folder, f"{name}.nc"))
    from fortap.store.serialbox import Archive

    return Archive(folder, name).described_by(index)


def _native(path: str, rank: int | None, run: int | None) -> Store:
    runs = _numbered(path, r"run-(\d+)")
    if run is not None and run not in runs:
        raise FortapError(f"there is no run {run}", f"The runs are: {list(runs)}.", Location(path))
    folder = runs[max(runs) if run is None else run] if runs else path
    files = _numbered(folder, r"rank-(\d+)\.index")
    for number, data in _numbered(folder, r"rank-(\d+)\.data").items():
        if number not in files and rank in (None, number):
            raise FortapError("its index file is missing", "Restore it.", Location(data))
    if not files:
        has_profile = os.path.isdir(os.path.join(folder, "memory"))
        remedy = "There is a memory profile: see `fortap report`." if has_profile else _REMEDY
        if runs and not has_profile:
            cause = "the program ended before its first captured call, or no rank was selected"
            raise FortapError(cause, "Run it again, or name an older run.", Location(folder))
        raise FortapError("there is no capture here", remedy, Location(folder))
    _check_rank(rank, list(files), folder)
    indexes = [read_index(file, n) for n, file in files.items() if rank in (None, n)]
    for index in indexes:
        index.container = _container(index)
    return Store(folder, list(runs), indexes)


def _archive(folder: str, prefix: str, rank: int | None) -> Index:
    from fortap.store.serialbox import Archive

    archive = Archive(folder, with_rank(prefix, rank))
    own = os.path.join(folder, f"fortap-{with_rank(prefix, rank)}.index")
    if os.path.exists(own):
        index = read_index(own, rank or 0)
        index.container = archive.described_by(index)
        return index
    # In a backend's run, the index has the name that it has in any run.
    if os.path.exists(own := os.path.join(folder, f"rank-{rank or 0}.index")):
        index = read_index(own, rank or 0)
        if index.exported and (index.prefix or DEFAULT_PREFIX) == prefix:
            index.container = archive.described_by(index)
            return index
    return archive.index(prefix, rank)


def _netcdf(path: str) -> Index:
    from fortap.store.netcdf import File

    return File(path).index()


def _chosen(ranks: set[int | None], rank: int | None, folder: str) -> list[int | None]:
    """Files with a rank and files without are from different runs."""
    numbered: list[int | None] = [*sorted(n for n in ranks if n is not None)]
    if numbered and None in ranks and rank is None:
        remedy = "Choose a rank, or name the file that has none."
        raise FortapError("there are files with a rank and without", remedy, Location(folder))
    _check_rank(rank, [n or 0 for n in ranks], folder)
    return [n for n in numbered or [None] if rank in (None, n or 0)] or [None]


def _changed(*paths: str) -> int:
    return max((int(os.path.getmtime(p)) for p in paths if os.path.exists(p)), default=0)


def _by_prefix(folder: str, prefix: str, rank: int | None, run: int | None) -> Store | None:
    """Of a capture and an archive with the same prefix, the one that was written later."""
    native = os.path.join(folder, f"{prefix}.fortap")
    ranks = _ranks_by_prefix(folder, _ARCHIVE).get(prefix, set())
    if os.path.isdir(native):
        store = _native(native, rank, run)
        archives = (os.path.join(folder, f"MetaData-{with_rank(prefix, n)}.json") for n in ranks)
        if run or _changed(*archives) <= _changed(*(index.path for index in store.indexes)):
            return store
    if ranks:
        indexes = [_archive(folder, prefix, n) for n in _chosen(ranks, rank, folder)]
    elif ranks := _ranks_by_prefix(folder, _NETCDF).get(prefix, set()):
        names = (f"{with_rank(prefix, n)}.nc" for n in _chosen(ranks, rank, folder))
        indexes = [_netcdf(os.path.join(folder, name)) for name in names]
    else:
        return None
    return _without_runs(folder, indexes, run)


def _without_runs(path: str, indexes: list[Index], run: int | None) -> Store:
    if run is not None:
        raise FortapError(f"there is no run {run}", "This format keeps one run.", Location(path))
    return Store(path, [], indexes)


def load_store(
    path: str, rank: int | None = None, run: int | None = None, prefix: str | None = None
) -> Store:
    """As `open_store`, but leaves it to the caller to report the problems."""
    if os.path.isfile(path):
        named = _ARCHIVE.fullmatch(os.path.basename(path))
        number = int(named[2]) if named and named[2] else None
        index = _archive(os.path.dirname(path), named[1], number) if named else _netcdf(path)
        _check_rank(rank, [index.rank], path)
        return _without_runs(path, [index], run)
    known = _prefixes(path)
    if _has_runs(path) or not known:
        store = _native(path, rank, run)
        if prefix is None or prefix == (store.indexes[0].prefix or DEFAULT_PREFIX):
            return store
    if prefix is None and len(known) > 1:
        remedy = f"Choose one by its prefix: {', '.join(known)}."
        raise FortapError("there are several captures here", remedy, Location(path))
    wanted = _NETCDF.fullmatch(f"{known[0] if prefix is None else prefix}.nc")
    assert wanted
    if found := _by_prefix(path, wanted[1], int(wanted[2]) if wanted[2] else rank, run):
        return found
    remedy = f"The prefixes are: {', '.join(known)}." if known else "Give no prefix."
    raise FortapError(f"no capture has the prefix {prefix}", remedy, Location(path))


@functools.lru_cache(maxsize=64)
def reopened(path: str, rank: int, count: int, last_line: bytes) -> Index:
    """The index that has `count` savepoints so far, the last of them as given."""
    if not path.endswith(".index"):
        (index,) = load_store(path).indexes
    elif named := re.fullmatch(rf"fortap-(.*?){_RANK}\.index", os.path.basename(path), re.S):
        index = _archive(os.path.dirname(path), named[1], rank if named[2] else None)
    else:
        (index,) = _native(os.path.dirname(path), rank, None).indexes
    if count and index.lines[count - 1 : count] != [last_line]:
        raise FortapError(
            "the capture has changed since it was opened", "Open it again.", Location(path)
        )
    return index


def open_store(
    path: "str | os.PathLike[str]",
    *,
    rank: int | None = None,
    run: int | None = None,
    prefix: str | None = None,
) -> Store:
    """Opens a capture in any format: its newest run and all ranks, or the given ones.

    `prefix` chooses among several in one directory.
    """
    store = load_store(os.fspath(path), rank, run, prefix)
    for problem in store.problems:
        warnings.warn(f"the capture is incomplete: {problem}", IncompleteCaptureWarning, 2)
    return store
