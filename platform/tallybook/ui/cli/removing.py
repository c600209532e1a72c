"""The commands that take out a delivery, some rows or a whole source."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tallybook.errors import UsageError, plural
from tallybook.ui.cli.loading import present, service
from tallybook.ui.cli.options import (
    confirm_option,
    deliveries_arguments,
    delivery_arguments,
    note_option,
    source_argument,
)
from tallybook.ui.cli.querying import reading
from tallybook.ui.cli.terminal import progress, say

if TYPE_CHECKING:
    from tallybook.model.erasure import Settlement
    from tallybook.project import Project, Stores
    from tallybook.service.results.result import Result


@click.command()
@deliveries_arguments
@note_option
def retract(source: str, files: tuple[str, ...], sqn: int | None, note: str | None) -> None:
    """Take deliveries out of the history, until you `accept` them.

    They may be loaded, held or failed. All are taken out before anything else is loaded. Their raw files stay.
    """
    present(service().retract(source, files, sqn, note=note))


@click.command()
@delivery_arguments
@confirm_option
def purge(source: str, file: str, sqn: int | None, confirm: bool) -> None:
    """Destroy one delivery for good, with its raw file.

    Its rows also leave the marts and what was known in the past, and the same bytes are not stored again.
    """
    present(service().purge(source, file, sqn, confirmed=confirm))


@click.command()
@source_argument
@click.option("--key", "keys", multiple=True, help="A key to erase; repeatable. A compound key is written as A,B.")
@click.option("--keys-from", type=click.Path(path_type=Path), help="A file with a key on each line, and no header.")
@click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="Erase the rows that have all of these values.")
@click.option("--reason", help="A note for the audit record. It is stored, so do not name the person.")
@click.option(
    "--doubtful",
    type=click.Choice(["erase", "keep"]),
    help="What to do with the lines that only may be such rows. Alone, it settles those of all earlier erasures.",
)
@confirm_option
def erase(
    source: str,
    keys: tuple[str, ...],
    keys_from: Path | None,
    where: tuple[str, ...],
    reason: str | None,
    doubtful: "Settlement | None",
    confirm: bool,
) -> None:
    """Destroy chosen rows for good, in all deliveries, later ones too.

    Exits with 1 if something in Tallybook's own stores may still hold the rows.
    """
    from tallybook.erasure.request import Request, read_keys, split_key
    from tallybook.project import Project
    from tallybook.service import erasing

    if not all("=" in condition for condition in where):
        raise UsageError("Write --where as COLUMN=VALUE.")
    project = Project()
    config = project.source(project.named(source))
    values = [split_key(config, key) for key in [*keys, *(read_keys(keys_from) if keys_from else [])]]
    conditions = [(name, value) for name, _, value in (condition.partition("=") for condition in where)]
    with progress(source) as shown:
        result = erasing.erase(
            project, config, Request(values, conditions, reason, doubtful), confirmed=confirm, progress=shown
        )
    for name, rows in result.rows:
        say(f"{name}: {plural(rows, 'row')}")
    total = f"{plural(sum(rows for _, rows in result.rows), 'row')} in {plural(len(result.rows), 'file')}"
    if confirm and not (values or conditions):
        say(f"Audit record {result.number} says to {doubtful} the doubtful lines. It took out {total}.")
    elif confirm:
        say(f"Erasure {result.number} took out {total}. Later files are stored without such rows.")
    else:
        say(f"This would erase {total}, with their history. Nothing was changed: add --confirm to go ahead.")
    for left in result.left:
        say(left, "red")
    say(f"Out of Tallybook's reach: {'; '.join(result.out_of_reach)}.", "yellow")
    sys.exit(int(confirm and not result.ok))


@reading
@source_argument
@click.option("--lift", type=int, metavar="NUMBER", help="Let this erasure's rows through in later files.")
def erasures(project: "Project", stores: "Stores", source: str, lift: int | None) -> "Result":
    """List the audit records of a source's erasures, or lift one."""
    from tallybook.service import erasing

    config = project.source(project.named(source))
    if lift is not None:
        erasing.lift(project, config, lift)
    return erasing.audit_records(stores, config)


@click.command()
@source_argument
@confirm_option
def remove(source: str, confirm: bool) -> None:
    """Destroy a whole source for good: its raw files and its history.

    Refuses while a mart or a rule reads the source. If it is interrupted, run it again.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep import moving

    for note in moving.remove(Project(), source, confirmed=confirm):
        say(note)
