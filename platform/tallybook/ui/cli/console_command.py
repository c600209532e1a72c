"""The command that serves the console."""

import os

import click

from tallybook.ui.cli.terminal import say

PORT = 3001


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=PORT, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address. Any but loopback needs a login.")
@click.option("--read-only", is_flag=True, help="Take no decisions and no uploads.")
@click.option("--user-header", metavar="NAME", help="The header in which a proxy names who is signed in.")
@click.option("--trusted-proxy", metavar="NETWORK", multiple=True, help="That proxy's address or network.")
def console(port: int, host: str, read_only: bool, user_header: str | None, trusted_proxy: tuple[str, ...]) -> None:
    """Serve the console, where you see the data and decide about held files.

    For a login by password, set TALLYBOOK_CONSOLE_PASSWORD.
    """
    from tallybook.project import Project
    from tallybook.ui.console.access import access_for
    from tallybook.ui.console.listening import listen, server_for, url_of

    project = Project()
    url = project.settings.console_url
    access = access_for(host, os.environ, url=url, user_header=user_header, proxies=trusted_proxy, read_only=read_only)
    server = server_for(project, access)
    with listen(host, port) as listener:
        say(f"The console is at {url_of(listener)}. Ctrl-C stops it.")
        server.run([listener])


COMMANDS = [console]
