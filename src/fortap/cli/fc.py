import click


@click.command("fc")
@click.argument("compiler")
@click.argument("args", nargs=-1)
def command(compiler: str, args: tuple[str, ...]) -> int:
    """Run COMPILER on rewritten copies of the sources that fortap.toml asks for.

    \b
    make FC="fortap fc gfortran"
    FC="fortap fc gfortran" cmake -B build
    fpm build --compiler "$(fortap config --launcher)"
    """
    from fortap.build.launcher import launch

    return launch([compiler, *args])
