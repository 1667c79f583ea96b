"""Makes new persistent arrays, and never replaces a file."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fortap import cache
from fortap.drafts import exists_already, publish, scratch_in
from fortap.errors import FortapError, Location
from fortap.outofcore import MAX_RANK
from fortap.outofcore.files.array import PIECE, OutOfCoreArray, box_sides, boxes
from fortap.outofcore.files.distribution import Distribution, distribute
from fortap.outofcore.files.metadata import LAYOUTS, SUFFIX, Metadata
from fortap.outofcore.files.types import type_of


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _new_files(sizes: dict[str, int]) -> Iterator[None]:
    """With their space reserved, as they are mapped. All are removed if anything fails."""
    made = []
    try:
        for path, size in sizes.items():
            if not os.path.lexists(path):
                made.append(path)  # first, as Ctrl-C may come just after the file
            with open(path, "xb") as file:
                if size:
                    os.posix_fallocate(file.fileno(), 0, size)
        yield
    except BaseException as error:
        is_taken = isinstance(error, FileExistsError)
        for each in reversed(made):
            with contextlib.suppress(OSError):
                if not (is_taken and each == path):  # a rival's
                    os.remove(each)
        if isinstance(error, OSError):
            remedy = "Remove it, or choose another name." * is_taken
            raise FortapError(
                f"cannot create it: {error.strerror}", remedy, Location(path)
            ) from None
        raise


def _copy(source: Any, target: Any, order: str, advance: Callable[[int], object]) -> None:
    is_by_rows = (
        source.flags.c_contiguous
        if isinstance(source, np.ndarray)
        else getattr(source, "order", "") != "column-major"
    )
    sides = box_sides(
        source.shape,
        4 * PIECE // max(source.dtype.itemsize, 1),
        order,
        "row-major" if is_by_rows else "column-major",
    )
    for box in boxes(source.shape, sides):
        target[box] = piece = np.asarray(source[box])
        advance(piece.size)


class NewArray(OutOfCoreArray):
    """Assign to its slices. It counts as cleanly closed only after `close`, or a `with` block."""

    def close(self) -> None:
        if self._is_writable:
            for path in self.metadata.files():
                _sync(path)
            self.metadata, self.is_clean, self._is_writable = (
                self.metadata._replace(is_clean=True),
                True,
                False,
            )
            cache.write(self.path + SUFFIX, self.metadata.text().encode(), durably=True)
            _sync(os.path.dirname(self.path))

    def __enter__(self) -> "NewArray":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()


def create_array(
    path: "str | os.PathLike[str]",
    data: Any = None,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    lower: Sequence[int] | None = None,
    layout: str = "global",
    order: str = "column-major",
    distribution: Sequence[str] | str | None = None,
    processors: Sequence[int] | int | None = None,
    progress: Callable[[int], object] = lambda elements: None,
) -> NewArray:
    """From `data`, which may be lazy, and closed. Or with a `shape`, full of zeros and open."""
    if (data is None) == (shape is None):
        raise FortapError("a new array needs either data or a shape")
    data = data if data is None or hasattr(data, "shape") else np.asarray(data)
    old = data.metadata if isinstance(data, OutOfCoreArray) else None
    extents = tuple(map(int, data.shape if shape is None else shape))
    bounds = tuple(
        map(int, (old.lower if old else (1,) * len(extents)) if lower is None else lower)
    )
    if not 1 <= len(extents) <= MAX_RANK or min(extents) < 0 or len(bounds) != len(extents):
        raise FortapError(
            f"cannot have the shape {extents} from {bounds}", f"Give 1 to {MAX_RANK} of each."
        )
    if layout.lower() not in LAYOUTS or order not in ("column-major", "row-major"):
        remedy = f"Choose from {', '.join(LAYOUTS)}, and from column-major, row-major."
        raise FortapError(f"there is no layout {layout!r} in the order {order!r}", remedy)
    spread: Distribution = (
        distribute(extents, distribution, processors or 1)
        if not old or distribution or processors
        else old.distribution
    )
    kind = (
        old.type
        if old and dtype is None
        else type_of(np.dtype(data.dtype if dtype is None and data is not None else dtype))
    )
    metadata = Metadata(
        os.path.abspath(path),
        kind,
        bounds,
        spread,
        layout.lower(),
        order,
        sys.byteorder,
        is_clean=False,
    )
    with _new_files({metadata.path + SUFFIX: 0, **metadata.files()}):
        cache.write(metadata.path + SUFFIX, metadata.text().encode())
        array = NewArray(metadata, is_writable=True)
        if data is not None:
            _copy(data, array, order, progress)
            array.close()
    return array


def write_npy(path: str, array: OutOfCoreArray, progress: Callable[[int], object]) -> None:
    """The name appears only once the file is whole."""
    if os.path.lexists(path):
        raise exists_already(path)
    with scratch_in(os.path.dirname(path), path) as scratch:
        draft, by_columns = os.path.join(scratch, "draft"), array.order == "column-major"
        target = np.lib.format.open_memmap(draft, "w+", array.dtype, array.shape, by_columns)
        with open(draft, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, os.path.getsize(draft))
        _copy(array, target, array.order, progress)
        _sync(draft)
        publish(draft, path)
