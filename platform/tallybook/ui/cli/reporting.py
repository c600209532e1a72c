"""The command that writes the HTML report."""

from pathlib import Path

import click

from tallybook.errors import plural
from tallybook.ui.cli.atomic_file import whole_file
from tallybook.ui.cli.terminal import say


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write it. By default data/report.html.",
)
def report(output: Path | None) -> None:
    """Write one HTML file about every source and mart.

    It needs no network, and holds no secret. Of sources it has only counts, names and reasons; of
    marts, what their `charts` ask for. Prints the file's path.
    """
    from tallybook.project import Project
    from tallybook.ui.report.contents import gather
    from tallybook.ui.report.render import render

    project = Project()
    contents = gather(project)
    path = output or project.root / project.settings.data_folder / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as unfinished:
        unfinished.write_text(render(contents), encoding="utf-8", errors="replace", newline="\n")
    if contents.urgent:
        say(f"The report opens with {plural(contents.urgent, 'problem')}.", "yellow")
    click.echo(path)


COMMANDS = [report]
