"""`ls` and `convert` for out-of-core arrays."""

import math
from typing import Any

from fortap.cli.printing import print_json
from fortap.errors import FortapError, Location, counted, say
from fortap.outofcore.files.metadata import read_metadata
from fortap.progress import progress
from fortap.store.record import spelled
from fortap.tables import table


def list_array(path: str, short: bool, as_json: bool) -> None:
    array = read_metadata(path)
    array.check_files()
    whole, sections = array.distribution, list(array.sections())
    formats = list(map(str, whole.spreads))
    if not array.is_clean:
        say(f"warning: {path} was not cleanly closed, or a program is still writing it")
    if as_json:
        about = {key: getattr(array, key) for key in ("path", "bounds", "layout", "order")}
        about |= {"shape": whole.shape, "processors": whole.grid, "distribution": formats}
        about |= {"is_clean": array.is_clean, "type": array.type, "bytes": array.nbytes}
        print_json(about | {"sections": [section._asdict() for section in sections]})
        return
    kind = array.type
    element = f"{kind['type']} of {counted(kind['size'], 'byte')}"
    print(f"{path}: {element}, {spelled(array.bounds)}; {counted(array.nbytes, 'byte')}")
    grid = " x ".join(map(str, whole.grid))
    print(f"  layout {array.layout}, {array.order}, distributed ({', '.join(formats)}) over {grid}")
    rows = [("processor", "local bounds", "first:last", "file", "offset")] + [
        (
            ".".join(map(str, s.coordinates)),
            spelled(s.local_bounds),
            spelled(s.global_bounds),
            s.file or "",
            str(s.offset),
        )
        for s in sections
    ]
    if not short and len(rows) > 2:
        print(*table(row[: 3 if array.layout == "global" else 5] for row in rows), sep="\n")


def _source(path: str, recover: bool) -> Any:
    import numpy as np  # which takes longer than all of `ls`

    from fortap.outofcore.files.array import open_array

    if not path.endswith(".npy"):
        return open_array(path, recover)
    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise FortapError(
            f"cannot read it: {error}", "Save it with numpy.save.", Location(path)
        ) from None


def convert_array(
    a: str, b: str, to: str, recover: bool, processors: str | None, **options: Any
) -> None:
    from fortap.outofcore.files.array import OutOfCoreArray
    from fortap.outofcore.files.writing import create_array, write_npy

    source = _source(a, recover)
    try:
        grid = tuple(map(int, processors.split("x"))) if processors else None
    except ValueError:
        raise FortapError(
            f"cannot read --processors {processors}", "Give a number, or a grid such as 4x2."
        ) from None
    with progress("converting", lambda: math.prod(source.shape)) as advance:
        if to != "npy":
            create_array(b, source, layout=to, processors=grid, progress=advance, **options)
        elif isinstance(source, OutOfCoreArray):
            write_npy(b, source, advance)
        else:
            raise FortapError("it is a NumPy file already", where=Location(a))
    say(f"wrote {b}")
