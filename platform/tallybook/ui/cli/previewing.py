"""The commands that say what would happen, and change nothing."""

import json
import re
import sys
from typing import TYPE_CHECKING

import click

from tallybook.ui.cli import completion
from tallybook.ui.cli.options import day_or_hour, runnable_argument
from tallybook.ui.cli.terminal import complain, progress, say

if TYPE_CHECKING:
    from tallybook.project import Project


@click.command()
@runnable_argument
def check(sources: tuple[str, ...]) -> None:
    """Find mistakes in the configs, without reading any delivery.

    It also says which histories the next run would rebuild. It checks the outputs' entries, and opens no output.
    """
    from tallybook.project import Project
    from tallybook.service.whatif.check import check as check_configs

    exit_code = 0
    for checked in check_configs(Project(), sources):
        if checked.error:
            complain(checked.error)
            exit_code = max(exit_code, checked.error.exit_code)
        else:
            click.echo(f"{checked.subject}: {checked.verdict}")
    sys.exit(exit_code)


@click.command()
@click.argument("source", shell_complete=completion.sources_and_marts)
@click.argument("file", required=False, shell_complete=completion.paths)
@click.option("--format", type=click.Choice(["table", "json", "csv"]), default="table", help="By default table.")
@click.option("--rows", type=click.IntRange(0), default=10, help="How many rejects, and changes of each kind: 10.")
def preview(source: str, file: str | None, format: str, rows: int) -> None:
    """Show the rows that one file would change and reject.

    FILE is a path, or a name at the source's origin: by default the newest there. `preview MART DATE` shows a mart's
    SQL and rows for a day.
    """
    from tallybook.project import Project
    from tallybook.service.whatif.preview import preview as preview_file
    from tallybook.service.whatif.preview_tables import PreviewTables
    from tallybook.ui.cli.advice import print_edits
    from tallybook.ui.cli.output import write

    project = Project()
    sources, named_marts = project.split([source])
    if not (sources or file):
        raise click.UsageError("Give the day of the mart to preview, or `all`.")
    if file and named_marts and (not sources or re.fullmatch(r"\d{4}-\d\d-\d\d(T\d\d:\d\d)?|all", file)):
        _preview_mart(project, source, file, format)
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
        print_edits(found.edits)


def _preview_mart(project: "Project", mart: str, day: str, format: str) -> None:
    from tallybook.service.whatif.mart_preview import preview_day
    from tallybook.ui.cli.output import write

    with project.open_stores() as stores:
        found = preview_day(project, stores, mart, None if day == "all" else day_or_hour(day))
        click.echo(f"{found.sql}\n", err=format != "table")
        if reason := found.why_waiting():
            say(f"This day would not be built yet. {reason}", "yellow")
        write(rows := found.rows(), format, None)
        if not reason and (failed := found.failed_checks(rows)):
            say(f"This day would fail its checks: {', '.join(failed)}.", "yellow")


@click.command()
@runnable_argument
@click.option("--format", type=click.Choice(["text", "json", "markdown"]), default="text", help="By default text.")
@click.option("--no-fetch", is_flag=True, help="Contact no origin, and plan with the stored deliveries alone.")
def plan(sources: tuple[str, ...], format: str, no_fetch: bool) -> None:
    """Count all that the next run would load, hold and rebuild.

    It also says what each output's tables would be sent. It needs only read access, and prints no cell value.
    Exits with 1 where `run` would refuse, hold or fail.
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
