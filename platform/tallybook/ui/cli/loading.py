"""The commands that load, decide and check."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from tallybook.errors import plural
from tallybook.ui.cli import completion, mart_commands
from tallybook.ui.cli.terminal import complain, progress, say

if TYPE_CHECKING:
    from tallybook.service.project_actions import Service, Summary

sources_argument = click.argument(
    "sources", nargs=-1, metavar="[SOURCE]...", shell_complete=completion.sources_and_marts
)
sqn_option = click.option("--sqn", type=int, help="The delivery_sqn of another version than FILE's newest.")
note_option = click.option(
    "--note", metavar="TEXT", help="Why. It is kept with your login name, and `status` shows it."
)


def _service() -> "Service":
    from tallybook.project import Project
    from tallybook.service.project_actions import Service

    return Service(Project(), progress)


def _present(summary: "Summary") -> NoReturn:
    from tallybook.ui.cli.summary import print_summary

    print_summary(summary.sources)
    mart_commands.print_outcomes(summary.marts)
    for problem in summary.unsent_alerts:
        say(problem, "yellow")
    sys.exit(summary.exit_code)


@click.command()
@sources_argument
def run(sources: tuple[str, ...]) -> None:
    """Fetch, stage and load whatever is new, and bring the marts up to date.

    Given names, it runs those sources or marts, and the marts that read them.
    Exits with 0; or 1 while a delivery is held, failed or doubted, a mart's day has failed, or an erasure is
    unfinished; or 2 for a mistake in config or usage.
    """
    service = _service()
    summary, project = service.run(sources), service.project
    if not summary.sources and not project.mart_files:
        say("Every source has `enabled: false`." if project.source_names else "There is no config in configs/ yet.")
    _present(summary)


@click.command()
@click.argument("source", shell_complete=completion.sources)
@click.argument("file", shell_complete=completion.deliveries)
@sqn_option
@note_option
def accept(source: str, file: str, sqn: int | None, note: str | None) -> None:
    """Load a held or retracted delivery, or keep a doubted one."""
    _present(_service().accept(source, file, sqn, note=note))


@click.command()
@click.argument("source", shell_complete=completion.sources)
@click.argument("file", shell_complete=completion.deliveries)
@sqn_option
@note_option
def retract(source: str, file: str, sqn: int | None, note: str | None) -> None:
    """Take out a loaded, held or failed delivery, at once.

    Its raw file stays, and `accept` brings it back.
    """
    _present(_service().retract(source, file, sqn, note=note))


@click.command()
@click.argument("source", shell_complete=completion.sources)
@click.argument("file", shell_complete=completion.deliveries)
@sqn_option
@click.option("--confirm", is_flag=True, help="Go ahead. Without it, nothing is changed.")
def purge(source: str, file: str, sqn: int | None, confirm: bool) -> None:
    """Take out a delivery for good, with its bytes.

    Its rows also leave the marts and what was known in the past, and the same bytes are not stored again.
    """
    _present(_service().purge(source, file, sqn, confirmed=confirm))


@click.command()
@click.argument("source", shell_complete=completion.sources)
@click.option("--confirm", is_flag=True, help="Go ahead even if a changed config takes loaded data out of the history.")
def rebuild(source: str, confirm: bool) -> None:
    """Make a source's history again from the lake.

    Earlier decisions stand, and the origin is not touched.
    """
    _present(_service().rebuild(source, confirmed=confirm))


@click.command()
@sources_argument
def check(sources: tuple[str, ...]) -> None:
    """Validate configs, and say which would be rebuilt.

    Loads and writes nothing. Exits with 2 if a config has a mistake.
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
@sources_argument
def verify(sources: tuple[str, ...]) -> None:
    """Prove that lake, ledger, warehouse and marts agree.

    Checks every raw file's checksum, counts its rows again, and compares the warehouse with the
    history that the lake implies, and each mart with a fresh build. Given names, it verifies those
    sources or marts, and the marts that read them. Exits with 1 where they do not agree.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep.verify import verify as verify_stores

    exit_code = 0
    for result in verify_stores(Project(), sources, progress):
        name, exit_code = result.name, max(exit_code, result.exit_code)
        if result.error:
            complain(result.error, f"marts.{name}" if result.is_mart else name)
        elif result.is_mart:
            mart_commands.print_verification(result)
        elif result.disagreements:
            for disagreement in result.disagreements:
                say(f"{name}: {disagreement}", "red")
            count = plural(len(result.disagreements), "disagreement")
            say(f"{name}: {count}. `tallybook rebuild {name}` mends all but raw files.")
        else:
            click.echo(f"{name}: lake, ledger and warehouse agree.")
    sys.exit(exit_code)


@click.command("import")
@click.argument("source", shell_complete=completion.sources)
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--from", "from_column", metavar="COLUMN", help="The column with the time at which a version starts.")
@click.option("--to", "to_column", metavar="COLUMN", help="The column with the time at which it is no longer true.")
@click.option("--timezone", default="UTC", metavar="ZONE", help="The zone of those times, if they have no offset.")
def import_table(source: str, file: Path, from_column: str | None, to_column: str | None, timezone: str) -> None:
    """Take over an SCD2 table as a source's past.

    FILE is an export of the table. The time columns of dbt, dlt and SQLMesh are found without --from and --to.
    """
    _present(_service().import_table(source, file, from_column, to_column, timezone))


COMMANDS = [run, check, accept, retract, purge, import_table, rebuild, verify]
