"""The commands that start the console and Dagster."""

import os

import click

from tallybook.errors import UsageError
from tallybook.ui.cli.terminal import say

PORT = 3001
port_option = click.option(
    "--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="The UI's port."
)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=PORT, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address. Any but loopback needs a login.")
@click.option("--read-only", is_flag=True, help="Take no decisions and no uploads.")
@click.option("--user-header", metavar="NAME", help="The header in which a proxy names who is signed in.")
@click.option("--trusted-proxy", metavar="NETWORK", multiple=True, help="The address or network of a proxy in front.")
@click.option("--sign-out-url", metavar="URL", help="Where that proxy signs people out.")
def console(
    port: int,
    host: str,
    read_only: bool,
    user_header: str | None,
    trusted_proxy: tuple[str, ...],
    sign_out_url: str | None,
) -> None:
    """Serve the web console, to see the data and decide on held files.

    For a login by password, set TALLYBOOK_CONSOLE_PASSWORD.
    """
    from tallybook.project import Project
    from tallybook.ui.console.access import access_for
    from tallybook.ui.console.listening import listen, server_for, url_of

    project = Project()
    url = project.settings.console_url
    access = access_for(
        host,
        os.environ,
        url=url,
        user_header=user_header,
        proxies=trusted_proxy,
        read_only=read_only,
        sign_out_url=sign_out_url,
    )
    server = server_for(project, access)
    with listen(host, port) as listener:
        say(f"The console is at {url_of(listener)}. Ctrl-C stops it.")
        server.run([listener])


@click.command()
@port_option
@click.option(
    "--console-port", type=click.IntRange(1, 65535), help=f"By default {PORT}, or any free port if it is taken."
)
def dev(port: int, console_port: int | None) -> None:
    """Start the console and Dagster, which loads files as they arrive.

    Both listen only on loopback.
    """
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
    """Run one part of Dagster in production, such as its daemon.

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
