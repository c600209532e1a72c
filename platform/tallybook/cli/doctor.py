"""The command that tries every connection."""

import sys

import click

from tallybook.cli.terminal import printable


@click.command()
@click.option("--send", is_flag=True, help="Also send a test message on each alert channel.")
def doctor(send: bool) -> None:
    """Try every connection, and say what is wrong.

    Tries the lake, the ledger, the warehouse, each source's origin and the alert channels.
    Exits with 1 if any has a fault.
    """
    from tallybook.diagnostics import examine
    from tallybook.project import Project

    ok = True
    for diagnosis in examine(Project(), send=send):
        mark = click.style("ok   ", fg="green") if diagnosis.ok else click.style("FAULT", fg="red")
        click.echo(f"{mark} " + printable(f"{diagnosis.part}: {diagnosis.says}", keep="\n"))
        ok &= diagnosis.ok
    sys.exit(0 if ok else 1)


COMMANDS = [doctor]
