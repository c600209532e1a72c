"""The commands that rename, remove or claim a whole source."""

import click

from tallybook.ui.cli import completion
from tallybook.ui.cli.terminal import say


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
@click.argument("source", shell_complete=completion.sources)
@click.option("--confirm", is_flag=True, help="Go ahead. Without it, nothing is changed.")
def remove(source: str, confirm: bool) -> None:
    """Delete a source's raw files, deliveries and history.

    Refuses while a mart or a rule reads the source. If it is interrupted, run it again.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep import moving

    for note in moving.remove(Project(), source, confirmed=confirm):
        say(note)


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
def claim(sources: tuple[str, ...]) -> None:
    """Make this project the only one that may change these sources.

    Use it when production has moved here: the project that has loaded them so far can then only read them.
    To try files on production's data, use an environment.
    """
    from tallybook.project import Project
    from tallybook.service.upkeep import moving

    for note in moving.claim(Project(), sources):
        say(note)


COMMANDS = [rename, remove, claim]
