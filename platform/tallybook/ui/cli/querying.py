"""The commands that read."""

import io
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tallybook.ui.cli import completion

if TYPE_CHECKING:
    from tallybook.project import Project, Stores
    from tallybook.service.results.result import Result

FORMATS = ("table", "json", "csv", "parquet", "xlsx")
key_option = click.option(
    "--key", multiple=True, metavar="[COLUMN=]VALUE", help="Only this key. Repeat it for a compound key."
)
known_at_option = click.option(
    "--known-at", metavar="T", help="As it was known then, before later files and corrections."
)


def reading(ask: Callable[..., "Result"]) -> click.Command:
    """Make a command from a function that takes a project, its stores and arguments, and returns a result."""

    @click.command()
    @click.option("--format", type=click.Choice(FORMATS), help="By default table, or what --output's ending says.")
    @click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
    @wraps(ask)
    def command(format: str | None, output: Path | None, **arguments: Any) -> None:
        from tallybook.project import Project
        from tallybook.ui.cli.output import write

        ending = output.suffix.lower().lstrip(".") if output else None
        format = format or (ending if ending in FORMATS else "table")
        if isinstance(sys.stdout, io.TextIOWrapper) and format != "table":
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        project = Project()
        with project.open_stores() as stores:
            write(ask(project, stores, **arguments), format, output)

    return command


@reading
@click.argument("source", required=False, shell_complete=completion.sources)
def status(project: "Project", stores: "Stores", source: str | None) -> "Result":
    """List deliveries, with their statuses and counts."""
    from tallybook.project.orphans import orphans
    from tallybook.service.read import status as deliveries

    result = deliveries.status(project, stores, source)
    for name, advice in orphans(project).items():
        if source in (None, name):
            click.echo(f"{name}: {advice}", err=True)
    return result


@reading
@click.argument("source", shell_complete=completion.sources_and_marts)
@click.option("--as-of", metavar="T", help="A time, or a date for the end of that day, UTC.")
@known_at_option
def show(project: "Project", stores: "Stores", source: str, as_of: str | None, known_at: str | None) -> "Result":
    """Print the live rows, now or at an earlier time.

    `show marts.NAME` prints a mart's rows.
    """
    from tallybook.service.read import showing

    return showing.show(project, stores, source, as_of, known_at)


@reading
@click.argument("source", shell_complete=completion.sources)
@key_option
@known_at_option
def history(project: "Project", stores: "Stores", source: str, key: tuple[str, ...], known_at: str | None) -> "Result":
    """Print the history rows, oldest first."""
    from tallybook.service.read.time_travel import Past

    return Past(project, stores, source, known_at).history(key)


@reading
@click.argument("source", shell_complete=completion.sources)
@click.argument("t1")
@click.argument("t2")
@key_option
@known_at_option
def diff(
    project: "Project", stores: "Stores", source: str, t1: str, t2: str, key: tuple[str, ...], known_at: str | None
) -> "Result":
    """Print each value that differs between two times."""
    from tallybook.service.read import showing

    return showing.diff(project, stores, source, t1, t2, key, known_at)


@reading
@click.argument("source", shell_complete=completion.sources)
@click.option("--sqn", type=int, help="Only this delivery, even if it is replaced or retracted.")
def rejects(project: "Project", stores: "Stores", source: str, sqn: int | None) -> "Result":
    """Print rejected rows, with their lines and reasons."""
    from tallybook.service.read import status as deliveries

    return deliveries.rejects(project, stores, source, sqn)


@reading
@click.argument("query")
def sql(project: "Project", stores: "Stores", query: str) -> "Result":
    """Run a read-only query on the warehouse.

    On the embedded default it also sees the ledger (metadata.delivery …) and staged.SOURCE.
    """
    from tallybook.service.read import status as deliveries

    return deliveries.query(project, stores, query)


COMMANDS = [status, show, history, diff, rejects, sql]
