import signal
from typing import Any

import click

from fortap.cli.stores import end_if_damaged, opened, rank_option
from fortap.errors import FortapError, counted, say
from fortap.outofcore.files.metadata import LAYOUTS, array_path
from fortap.progress import progress
from fortap.settings import make_settings
from fortap.store.convert import FORMATS, convert, total_bytes
from fortap.store.opening import prefixes_in

_FOR_ARRAYS = (*LAYOUTS, "npy")


@click.command("convert")
@click.argument("a")
@click.argument("b")
@click.option(
    "--to",
    type=click.Choice([*FORMATS, *_FOR_ARRAYS], case_sensitive=False),
    required=True,
    help="The format of B.",
)
@click.option("--prefix", help="Only this capture of several; or a name for one that has none.")
@rank_option
@click.option("--distribution", metavar="FORMATS", help="Of an array: such as 'BLOCK,CYCLIC(4),*'.")
@click.option("--processors", metavar="GRID", help="Of an array: a number, or such as 4x2.")
@click.option("--order", type=click.Choice(["column-major", "row-major"]), default="column-major")
@click.option("--recover", is_flag=True, help="Read an array that was not cleanly closed.")
def command(
    a: str, b: str, to: str, prefix: str | None, rank: int | None, **for_arrays: Any
) -> None:
    """Copy the newest run of each capture in A to B, a new directory or a new .nc file.

    Or copy an out-of-core array, or a .npy file, to a new one in another layout.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the draft is removed
    if to in _FOR_ARRAYS:
        from fortap.cli.arrays import convert_array

        convert_array(a, b, to, **for_arrays)
        return
    if array_path(a):
        raise FortapError(
            f"{a} is an array, not a capture", f"Choose from: {', '.join(_FOR_ARRAYS)}."
        )
    known = prefixes_in(a)
    stores = [opened(a, rank, each) for each in [prefix] * bool(prefix) or known] if known else []
    stores = stores or [opened(a, rank)]
    name = make_settings({"prefix": prefix}).prefix if prefix else ""
    with progress("converting", lambda: total_bytes(stores)) as advance:
        left_out = convert(stores, b, to, name, advance)
    end_if_damaged(stores, left_out, f"written to {b}")
    say(f"wrote {counted(sum(len(store.savepoints) for store in stores), 'savepoint')} to {b}")
