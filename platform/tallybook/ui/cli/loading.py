"""The commands that load deliveries and build marts."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from tallybook.ui.cli import completion
from tallybook.ui.cli.options import day_or_hour, deliveries_arguments, note_option, runnable_argument, source_argument
from tallybook.ui.cli.terminal import progress, say

if TYPE_CHECKING:
    from tallybook.service.project_actions import Service, Summary


def service() -> "Service":
    from tallybook.project import Project
    from tallybook.service.project_actions import Service

    return Service(Project(), progress)


def present(summary: "Summary") -> NoReturn:
    from tallybook.project import Project
    from tallybook.ui.cli.summary import print_marts, print_outputs, print_sources

    print_sources(summary.sources, Project())
    print_marts(summary.marts)
    print_outputs(summary.outputs)
    for problem in summary.unsent_alerts:
        say(problem, "yellow")
    sys.exit(summary.exit_code)


@click.command()
@runnable_argument
def run(sources: tuple[str, ...]) -> None:
    """Fetch and load whatever is new, and update marts and outputs.

    Given names, it runs those sources or marts, and the marts that read them, and updates their tables in each
    output. `outputs.NAME` updates all tables of that output, and loads nothing.
    Exits with 1 while a delivery is held, failed or doubted, a mart's day or an output has failed, or an erasure is
    unfinished. An output that fails stops no load, and the next run catches up.
    """
    actions = service()
    summary, project = actions.run(sources), actions.project
    if not (sources or summary.sources or project.mart_files):
        say("Every source has `enabled: false`." if project.source_names else "There is no config in configs/ yet.")
    present(summary)


@click.command()
@deliveries_arguments
@note_option
def accept(source: str, files: tuple[str, ...], sqn: int | None, note: str | None) -> None:
    """Load held or retracted deliveries, or keep doubted ones.

    Several files are accepted in order of as_of, up to the first that cannot be. One that loads as a result of an
    earlier one is not recorded as accepted.
    """
    present(service().accept(source, files, sqn, note=note))


@click.command("import")
@source_argument
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--from", "from_column", metavar="COLUMN", help="The column with the time at which a version starts.")
@click.option("--to", "to_column", metavar="COLUMN", help="The column with the time at which it is no longer true.")
@click.option("--timezone", default="UTC", metavar="ZONE", help="The zone of those times, if they have no offset.")
def import_table(source: str, file: Path, from_column: str | None, to_column: str | None, timezone: str) -> None:
    """Take over an SCD2 table as a source's past.

    FILE is an export of the table. The time columns of dbt, dlt and SQLMesh are found without --from and --to.
    """
    present(service().import_table(source, file, from_column, to_column, timezone))


@click.command()
@click.argument("mart", shell_complete=completion.marts)
@click.option("--from", "first", metavar="DATE", help="The first period's start. By default the mart's first.")
@click.option("--to", "last", metavar="DATE", help="A day or an hour in the last period. By default the mart's last.")
@click.option("--downstream", is_flag=True, help="Also the days of other marts that read these.")
def backfill(mart: str, first: str | None, last: str | None, downstream: bool) -> None:
    """Build a mart's days again, whether or not they are up to date.

    Name a longer period by its first day, and an hour as 2024-01-31T09:00.
    Exits with 1 if one of them fails, or still waits for its inputs, or if an output cannot follow.
    """
    span = day_or_hour(first) if first else None, day_or_hour(last) if last else None
    present(service().backfill(mart, *span, downstream=downstream))
