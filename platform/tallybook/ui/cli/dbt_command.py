"""The command that writes dbt's sources file."""

from pathlib import Path

import click

from tallybook.ui.cli.atomic_file import whole_file


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write it, such as dbt/models/tallybook.yml. By default it is printed.",
)
def dbt(output: Path | None) -> None:
    """Write the sources file for a dbt project.

    It lists each source's table and views, with descriptions, types, tests of the key, freshness and
    Dagster's asset keys. It is made from the configs, so write it again when they change.
    """
    from tallybook.project import Project
    from tallybook.service.read.dbt_sources import sources_file

    text = sources_file(Project())
    if output is None:
        click.echo(text, nl=False)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(output) as unfinished:
        unfinished.write_text(text, encoding="utf-8", newline="\n")
    click.echo(output)


COMMANDS = [dbt]
