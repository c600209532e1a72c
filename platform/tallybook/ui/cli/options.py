"""The arguments and options that several commands share."""

import os
from collections.abc import Callable
from datetime import date, datetime

import click

from tallybook.ui.cli import completion

ENV_VARIABLE = "TALLYBOOK_ENV"

source_argument = click.argument("source", shell_complete=completion.sources)
sources_argument = click.argument(
    "sources", nargs=-1, metavar="[SOURCE]...", shell_complete=completion.sources_and_marts
)
runnable_argument = click.argument("sources", nargs=-1, metavar="[SOURCE]...", shell_complete=completion.runnable)
note_option = click.option(
    "--note", metavar="TEXT", help="Why. It is kept with your login name, and `status` shows it."
)
confirm_option = click.option("--confirm", is_flag=True, help="Go ahead. Without it, nothing is changed.")


def delivery_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Add SOURCE, FILE and --sqn, which together name one delivery."""
    file = click.argument("file", shell_complete=completion.deliveries)
    sqn = click.option("--sqn", type=int, help="The delivery_sqn of another version than FILE's newest.")
    return source_argument(file(sqn(command)))


def deliveries_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Add SOURCE, FILE... and --sqn, which together name one or more deliveries."""
    files = click.argument("files", nargs=-1, required=True, metavar="FILE...", shell_complete=completion.deliveries)
    sqn = click.option("--sqn", type=int, help="The delivery_sqn of another version than the newest, for one FILE.")
    return source_argument(files(sqn(command)))


def day_or_hour(text: str) -> date:
    at: datetime = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M"]).convert(text, None, None)
    return at if ":" in text else at.date()


def env_option(*, hidden: bool) -> click.Option:
    """Return `--env`, which every command takes, before or after its name."""
    text = f"The environment in tallybook.yaml to work in. It may also follow the command. Default: ${ENV_VARIABLE}."
    return click.Option(
        ["--env"], metavar="NAME", expose_value=False, callback=_choose_environment, hidden=hidden, help=text
    )


def _choose_environment(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    """Set the variable while the command runs, so that the processes which it starts use the same environment."""
    if name is None:
        return
    if not name:
        raise click.BadParameter("It needs the name of an environment.")
    earlier = os.environ.get(ENV_VARIABLE)
    os.environ[ENV_VARIABLE] = name

    def restore() -> None:
        if earlier is None:
            del os.environ[ENV_VARIABLE]
        else:
            os.environ[ENV_VARIABLE] = earlier

    ctx.find_root().call_on_close(restore)
