"""The commands that find faults, repair the stores and keep them tidy."""

import sys
from typing import TYPE_CHECKING

import click

from tallybook.errors import plural
from tallybook.ui.cli import completion
from tallybook.ui.cli.loading import present, service
from tallybook.ui.cli.options import runnable_argument, source_argument, sources_argument
from tallybook.ui.cli.terminal import complain, printable, progress, say

if TYPE_CHECKING:
    from tallybook.project import Project


@click.command()
@click.option("--send", is_flag=True, help="Also send a test message on each alert channel.")
def doctor(send: bool) -> None:
    """Try each store, origin, output and alert channel.

    Exits with 1 if any has a fault.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep.doctor import examine

    ok = True
    for diagnosis in examine(Project(), _probe_broker, send=send):
        mark = click.style("ok   ", fg="green") if diagnosis.ok else click.style("FAULT", fg="red")
        click.echo(f"{mark} " + printable(f"{diagnosis.part}: {diagnosis.says}", keep="\n"))
        ok &= diagnosis.ok
    sys.exit(0 if ok else 1)


def _probe_broker(project: "Project") -> str:
    from tallybook.orchestration.serving.instance import broker_of

    broker = broker_of(project)
    assert broker
    return broker.probe()


@click.command()
@runnable_argument
def verify(sources: tuple[str, ...]) -> None:
    """Prove that all that is stored agrees with the raw files.

    It checks each raw file's checksum and row count, compares ledger, history and marts with fresh builds, and
    each output's rows with the warehouse's. Names choose as for `run`. Exits with 1 where they do not agree.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep.verify import Verification
    from tallybook.service.upkeep.verify import verify as verify_stores
    from tallybook.ui.cli.summary import print_mart_verification, print_table_verification

    exit_code = 0
    for result in verify_stores(Project(), sources, progress):
        exit_code = max(exit_code, result.exit_code)
        if not isinstance(result, Verification):
            print_table_verification(result)
            continue
        name = result.name
        if result.errors:
            complain(result.errors[0], f"marts.{name}" if result.is_mart else name)
        elif result.is_mart:
            print_mart_verification(result)
        elif result.disagreements:
            for disagreement in result.disagreements:
                say(f"{name}: {disagreement}", "red")
            count = plural(len(result.disagreements), "disagreement")
            say(f"{name}: {count}. `tallybook rebuild {name}` mends all but raw files.")
        else:
            click.echo(f"{name}: lake, ledger and warehouse agree.")
    sys.exit(exit_code)


@click.command()
@source_argument
@click.option("--confirm", is_flag=True, help="Go ahead even if a changed config takes loaded data out of the history.")
def rebuild(source: str, confirm: bool) -> None:
    """Make a source's history again from the lake.

    Earlier decisions stand, and the origin is not touched.
    """
    present(service().rebuild(source, confirmed=confirm))


@click.command()
@click.argument("output", shell_complete=completion.outputs)
@sources_argument
def resend(output: str, sources: tuple[str, ...]) -> None:
    """Write an output's tables again from the warehouse.

    It writes all rows of the named sources and marts, or else of all. That mends a table which somebody has changed.
    """
    present(service().resend(output, sources))


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...", shell_complete=completion.sources)
def compact(sources: tuple[str, ...]) -> None:
    """Compress the lake's old raw text files, and say what that saved.

    The same bytes come back whenever a file is read. Loads can go on meanwhile.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep import compacting

    exit_code = 0
    for result in compacting.compact(Project(), sources, progress):
        if result.files or not result.errors:
            click.echo(f"{result.source}: {compacting.described(result)}")
        for error in result.errors:
            complain(error, result.source)
            exit_code = max(exit_code, error.exit_code)
    sys.exit(exit_code)


@click.command()
@click.argument("old", shell_complete=completion.sources)
@click.argument("new")
def rename(old: str, new: str) -> None:
    """Rename a source, and keep its deliveries and history.

    Also renames its config and its hook file, unless you have. If it is interrupted, run it again.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep import moving

    for note in moving.rename(Project(), old, new):
        say(note)


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
def claim(sources: tuple[str, ...]) -> None:
    """Make this project the only one that may change these sources.

    Use it when production has moved here: the project that has loaded them so far can then only read them.
    It takes over their tables in this project's outputs too.
    To try files on production's data, use an environment.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep import claiming

    for note in claiming.claim(Project(), sources):
        say(note)
