"""The commands that read what is loaded."""

import codecs
import io
import re
import shutil
import sys
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from tallybook.errors import UsageError, plural
from tallybook.ui.cli import completion
from tallybook.ui.cli.atomic_file import whole_file
from tallybook.ui.cli.options import (
    delivery_arguments,
    source_argument,
)
from tallybook.ui.cli.terminal import say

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
# This matches control characters other than tab and line breaks, and the stand-ins for bytes that are not UTF-8.
UNSAFE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\udc80-\udcff]"


def reading(ask: Callable[..., "Result"], afterwards: Callable[..., None] | None = None) -> click.Command:
    """Make a command from a function that takes a project, its stores and arguments, and returns a result.

    `afterwards` takes the same, and whether the result was printed as a table for a person.
    """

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
            if afterwards:
                afterwards(project, stores, is_for_person=format == "table" and not output, **arguments)

    return command


def _is_about_outputs(project: "Project", source: str | None, outputs: bool) -> bool:
    return outputs or bool(source and project.split_outputs([source])[0])


def _after_status(project: "Project", stores: "Stores", source: str | None, outputs: bool, is_for_person: bool) -> None:
    from tallybook.ui.cli.advice import print_waiting

    if not _is_about_outputs(project, source, outputs):
        print_waiting(project, source, with_deliveries=is_for_person)
        _mention_outputs(project, stores, source, is_for_person)


def _mention_outputs(project: "Project", stores: "Stores", source: str | None, is_for_person: bool) -> None:
    """Follow the deliveries with the outputs' tables. A program gets the deliveries alone, and a warning on stderr."""
    from tallybook.service.read.status import output_statuses, output_tables
    from tallybook.ui.cli.output import write

    if not (statuses := output_statuses(project, source)):
        return
    if not is_for_person:
        for output in (output for output in statuses if output.behind or output.mistakes):
            say(f"outputs.{output.name} is behind. `tallybook status --outputs` says since when, and why.", "yellow")
    elif any(output.tables or output.mistakes for output in statuses):
        click.echo()
        write(output_tables(stores, statuses), "table", None)


@partial(reading, afterwards=_after_status)
@click.argument("source", required=False, shell_complete=completion.sources)
@click.option("--outputs", is_flag=True, help="List only the outputs' tables. SOURCE may then be marts.NAME.")
def status(project: "Project", stores: "Stores", source: str | None, outputs: bool) -> "Result":
    """List deliveries, with their statuses and counts.

    Below them it lists each output's tables: up to date or behind, since when, and why. It contacts no output. To get
    that list alone, in any format, give --outputs, or `outputs.NAME` as SOURCE.
    """
    from tallybook.project.orphans import orphans
    from tallybook.service.read import status as deliveries

    if _is_about_outputs(project, source, outputs):
        return deliveries.output_tables(stores, deliveries.output_statuses(project, source))
    result = deliveries.status(project, stores, source)
    for name, advice in orphans(project).items():
        if source in (None, name):
            click.echo(f"{name}: {advice}", err=True)
    return result


@reading
@click.argument("source", required=False, shell_complete=completion.sources)
@click.option("--from", "first", metavar="MONTH", help="The first month, such as 2024-01.")
@click.option("--to", "last", metavar="MONTH", help="The last month.")
@click.option("--by-column", is_flag=True, help="List only the rejected rows, by month and column.")
def scorecard(
    project: "Project", stores: "Stores", source: str | None, first: str | None, last: str | None, by_column: bool
) -> "Result":
    """Score each source's vendor, month by month.

    It counts the deliveries that were due, on time, late and missing; the files that were held, corrected and
    retracted; rejected rows and warnings. It has no cell's value, so you can send it to the vendor.
    """
    from tallybook.service.read.scorecard import scorecard_table, scorecards

    cards = scorecards(project, source, first, last)
    for card in cards:
        if not card.has_config or (source and card.blanks):
            say(f"{card.source}: {card.blanks}", "yellow")
    return scorecard_table(stores.engine, cards, by_column=by_column)


@reading
@click.argument("source", shell_complete=completion.sources_and_marts)
@click.option("--as-of", metavar="T", help="A time, or a date for the end of that day, UTC.")
@known_at_option
def show(project: "Project", stores: "Stores", source: str, as_of: str | None, known_at: str | None) -> "Result":
    """Print the live rows, now or at an earlier time.

    `show marts.NAME` prints a mart's rows.
    """
    from tallybook.service.read import status as deliveries
    from tallybook.service.read.history_reader import HistoryReader

    if not deliveries.is_mart(project, source):
        return HistoryReader(project, stores, source, known_at).require_loaded().show(as_of)
    if as_of or known_at:
        raise UsageError("A mart keeps no history, so it takes no --as-of or --known-at. Use `tallybook sql`.")
    return deliveries.mart_rows(project, stores, source)


@reading
@source_argument
@key_option
@known_at_option
def history(project: "Project", stores: "Stores", source: str, key: tuple[str, ...], known_at: str | None) -> "Result":
    """Print the history rows, oldest first."""
    from tallybook.service.read.history_reader import HistoryReader

    return HistoryReader(project, stores, source, known_at).history(key)


@reading
@source_argument
@click.argument("t1")
@click.argument("t2")
@key_option
@known_at_option
def diff(
    project: "Project", stores: "Stores", source: str, t1: str, t2: str, key: tuple[str, ...], known_at: str | None
) -> "Result":
    """Print each value that differs between two times."""
    from tallybook.service.read.history_reader import HistoryReader

    return HistoryReader(project, stores, source, known_at).require_loaded().diff(t1, t2, key)


@reading
@source_argument
@click.option("--sqn", type=int, help="Only this delivery, even if it is replaced or retracted.")
def rejects(project: "Project", stores: "Stores", source: str, sqn: int | None) -> "Result":
    """Print rejected rows, with their lines and every bad value."""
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


@click.command()
@delivery_arguments
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="PATH",
    shell_complete=completion.paths,
    help="Write to this file.",
)
def raw(source: str, file: str, sqn: int | None, output: Path | None) -> None:
    """Write out a delivery's file as it arrived.

    Its checksum is checked first. A terminal gets only plain UTF-8 text.
    """
    from tallybook.project import Project
    from tallybook.service.read.originals import original

    with original(Project(), source, file, sqn) as found:
        if _is_terminal(output) and not _is_plain_text(found.content):
            raise UsageError(
                f"{file} has binary data or control characters, which could upset the terminal. "
                "Give a file with --output, or redirect the output."
            )
        if output:
            with whole_file(output) as unfinished, unfinished.open("wb") as copy:
                shutil.copyfileobj(found.content, copy)
        else:
            shutil.copyfileobj(found.content, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    if found.is_in_parts:
        say(f"{file} was delivered in parts, so this is a zip of them.", "yellow")
    for note in found.notes:
        say(note, "yellow")


def _is_terminal(output: Path | None) -> bool:
    if output and output.is_char_device():  # such as /dev/stdout
        with output.open("wb") as device:
            return device.isatty()
    return not output and sys.stdout.isatty()


def _is_plain_text(content: BinaryIO) -> bool:
    pieces = codecs.iterdecode(iter(partial(content.read, 1 << 20), b""), "utf-8", "surrogateescape")
    is_plain = not any(re.search(UNSAFE, piece) for piece in pieces)
    content.seek(0)
    return is_plain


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
