"""The commands that start Dagster."""

import os

import click

from tallybook.errors import UsageError
from tallybook.ui.cli.console_command import PORT
from tallybook.ui.cli.terminal import say

port_option = click.option(
    "--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="The UI's port."
)


@click.command()
@port_option
@click.option(
    "--console-port", type=click.IntRange(1, 65535), help=f"By default {PORT}, or any free port if it is taken."
)
def dev(port: int, console_port: int | None) -> None:
    """Start the console, the Dagster UI and its daemon, on loopback. New files load as they arrive."""
    from tallybook.orchestration.serving import server
    from tallybook.project import Project
    from tallybook.ui.console.access import access_for
    from tallybook.ui.console.listening import in_background, listen

    project = Project()
    access = access_for(server.HOST, os.environ, url=project.settings.console_url)
    try:
        listener = listen(server.HOST, console_port or (PORT if port != PORT else 0))
    except UsageError:
        if console_port:
            raise
        listener = listen(server.HOST, 0)
    with in_background(project, access, listener) as url:
        server.develop(project, port, url, say)


@click.command()
@click.argument("part", type=click.Choice(["webserver", "daemon", "worker", "health", "migrate"]))
@click.option("--host", default="127.0.0.1", show_default=True, help="The UI's address. The UI has no login.")
@port_option
@click.option("--runs", type=click.IntRange(1), default=4, show_default=True, help="How many a worker takes at once.")
def serve(part: str, host: str, port: int, runs: int) -> None:
    """Run Dagster's webserver, its daemon or a worker, for production.

    `health` exits 1 unless the daemon is alive. `migrate` brings Dagster's tables up to date after an upgrade.
    """
    from tallybook.orchestration.serving import server
    from tallybook.project import Project

    if part == "webserver":
        server.webserver(Project(), host, port)
    elif part == "worker":
        server.worker(Project(), runs)
    else:
        {"daemon": server.daemon, "health": server.check_daemon, "migrate": server.migrate}[part](Project())


COMMANDS = [dev, serve]
