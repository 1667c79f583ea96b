import shlex

import click

from fortap.build.runtime import runtime_for
from fortap.settings import BACKENDS
from fortap.source.compiler import fortran_compiler


@click.command("config")
@click.option("--fflags", is_flag=True, help="Print the flags for compiling.")
@click.option("--libs", is_flag=True, help="Print the flags for linking.")
@click.option("--backend", type=click.Choice(BACKENDS), default="native", help="What they have.")
def command(fflags: bool, libs: bool, backend: str) -> None:
    """Print what to add to a build of instrumented sources, for the compilers FC and CC."""
    if not fflags and not libs:
        raise click.UsageError("Give --fflags, --libs or both.")
    runtime = runtime_for(fortran_compiler(), backend)
    print(
        shlex.join(
            [*(runtime.fflags if fflags else []), *(runtime.libs_for_any_linker if libs else [])]
        )
    )
