"""The commands that show what would happen."""

import json
import re
import sys

import click

from tallybook.ui.cli import completion, mart_commands
from tallybook.ui.cli.loading import sources_argument
from tallybook.ui.cli.terminal import progress, say


@click.command()
@click.argument("source", shell_complete=completion.sources_and_marts)
@click.argument("file", shell_complete=completion.paths)
@click.option("--format", type=click.Choice(["table", "json", "csv"]), default="table", help="By default table.")
@click.option("--rows", type=click.IntRange(0), default=10, help="How many rejects, and changes of each kind: 10.")
def preview(source: str, file: str, format: str, rows: int) -> None:
    """Show what a file would change and reject. Writes nothing.

    FILE is a path, or a name at the source's origin. `preview MART DATE` shows a mart's SQL and rows for a day.
    """
    from tallybook.project import Project
    from tallybook.service.whatif.preview import preview as preview_file
    from tallybook.service.whatif.preview_tables import PreviewTables
    from tallybook.ui.cli.output import write

    project = Project()
    sources, named_marts = project.split([source])
    if named_marts and (not sources or re.fullmatch(r"\d{4}-\d\d-\d\d(T\d\d:\d\d)?|all", file)):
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


@click.command()
@sources_argument
@click.option("--format", type=click.Choice(["text", "json", "markdown"]), default="text", help="By default text.")
@click.option("--no-fetch", is_flag=True, help="Contact no origin, and plan with the stored deliveries alone.")
def plan(sources: tuple[str, ...], format: str, no_fetch: bool) -> None:
    """Say what `run` would do under these configs. Writes nothing.

    It needs only read access, and prints no cell value.
    Exits with 0; or 1 where `run` would refuse, hold or fail; or 2 for a mistake in config or usage.
    """
    from tallybook.project import Project
    from tallybook.service.whatif.plan import plan as plan_run
    from tallybook.ui.cli import plan_text

    result = plan_run(Project(), sources, fetch=not no_fetch, progress=progress)
    if format == "json":
        click.echo(json.dumps(result.as_dict(), indent=2))
    else:
        click.echo(plan_text.as_markdown(result) if format == "markdown" else plan_text.as_text(result))
    sys.exit(result.exit_code)


COMMANDS = [preview, plan]
