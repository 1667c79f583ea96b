import signal
import sys

import click

from fortap.cli.stores import opened, rank_option
from fortap.errors import counted, say
from fortap.settings import make_settings
from fortap.store.convert import FORMATS, convert, total_bytes
from fortap.store.opening import prefixes_in


@click.command("convert")
@click.argument("a")
@click.argument("b")
@click.option("--to", type=click.Choice(FORMATS), required=True, help="The format of B.")
@click.option("--prefix", help="Only this capture of several; or a name for one that has none.")
@rank_option
def command(a: str, b: str, to: str, prefix: str | None, rank: int | None) -> None:
    """Copy the newest run of each capture in A to B, a new directory or a new .nc file."""
    known = prefixes_in(a)
    stores = [opened(a, rank, each) for each in [prefix] * bool(prefix) or known] if known else []
    stores = stores or [opened(a, rank)]
    name = make_settings({"prefix": prefix}).prefix if prefix else ""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the draft is removed
    is_watched = sys.stderr.isatty()
    length = total_bytes(stores) if is_watched else 0
    with click.progressbar(
        length=length, label="fortap: converting", file=sys.stderr, hidden=not is_watched
    ) as bar:
        convert(stores, b, to, name, bar.update)
    say(f"wrote {counted(sum(len(store.savepoints) for store in stores), 'savepoint')} to {b}")
