"""The command that shows what would happen."""

import re

import click

from tallybook.cli import mart_commands
from tallybook.cli.terminal import progress, say


@click.command()
@click.argument("source")
@click.argument("file")
@click.option("--format", type=click.Choice(["table", "json", "csv"]), default="table", help="By default table.")
@click.option("--rows", type=click.IntRange(0), default=10, help="How many rejects, and changes of each kind: 10.")
def preview(source: str, file: str, format: str, rows: int) -> None:
    """Show what a file would change and reject. Writes nothing.

    FILE is a path, or a name at the source's origin. `preview MART DATE` shows a mart's SQL and rows for a day.
    """
    from tallybook.cli.output import write
    from tallybook.project import Project
    from tallybook.service.preview import preview as preview_file
    from tallybook.service.preview_tables import PreviewTables

    project = Project()
    sources, named_marts = project.split([source])
    if named_marts and (not sources or re.fullmatch(r"\d{4}-\d\d-\d\d", file)):
        mart_commands.preview(project, source, file, format)
        return
    with project.open_stores() as stores:
        with progress(source) as shown:
            found = preview_file(project, stores, project.source(source), file, shown)
        tables = PreviewTables(stores.engine, found, rows)
        for heading, result in tables.sections() if format == "table" else [("", tables.whole())]:
            if heading:
                say(f"\n{heading}")
            write(result, format, None)
        say("\n".join(["", *tables.remarks()]))


COMMANDS = [preview]
