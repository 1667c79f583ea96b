import shlex

import click

from fortap.build.counting import counting_flags
from fortap.build.runtime import runtime_for
from fortap.build.wrapper import wrapper_for
from fortap.settings import ACCESS_MODES, BACKENDS
from fortap.source.compiler import fortran_compiler


@click.command("config")
@click.option("--fflags", is_flag=True, help="Print the flags for compiling.")
@click.option("--libs", is_flag=True, help="Print the flags for linking.")
@click.option("--backend", type=click.Choice(BACKENDS), default="native", help="What they have.")
@click.option("--memory-accesses", type=click.Choice(ACCESS_MODES), help="Count them this way.")
@click.option("--launcher", is_flag=True, help="Print one word that does `fortap fc $FC`.")
def command(
    fflags: bool, libs: bool, launcher: bool, backend: str, memory_accesses: str | None
) -> None:
    """Print what to add to a build of instrumented sources, for the compilers FC and CC."""
    if launcher == (fflags or libs):
        raise click.UsageError("Give --fflags, --libs or both; or else --launcher.")
    compiler = fortran_compiler()
    if launcher:
        print(wrapper_for(compiler))
        return
    runtime = runtime_for(compiler, backend)
    compiling = [*runtime.fflags, *counting_flags(compiler, memory_accesses or "")]
    print(shlex.join([*compiling * fflags, *runtime.libs_for_any_linker * libs]))
