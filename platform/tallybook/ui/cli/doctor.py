"""The command that tries every connection."""

import sys
from typing import TYPE_CHECKING

import click

from tallybook.ui.cli.terminal import printable

if TYPE_CHECKING:
    from tallybook.project import Project


@click.command()
@click.option("--send", is_flag=True, help="Also send a test message on each alert channel.")
def doctor(send: bool) -> None:
    """Try every connection, and say what is wrong.

    Tries the lake, the ledger, the warehouse, each source's origin and the alert channels.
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


COMMANDS = [doctor]
