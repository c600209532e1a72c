"""The `--env` option, which every command takes, before or after its name."""

import os

import click

VARIABLE = "TALLYBOOK_ENV"


def _choose(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    """Set the variable while the command runs, so that the processes which it starts use the same environment."""
    if name is None:
        return
    if not name:
        raise click.BadParameter("It needs the name of an environment.")
    earlier = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = name

    def restore() -> None:
        if earlier is None:
            del os.environ[VARIABLE]
        else:
            os.environ[VARIABLE] = earlier

    ctx.find_root().call_on_close(restore)


def env_option(*, hidden: bool) -> click.Option:
    text = f"The environment in tallybook.yaml to work in. It may also follow the command. Default: ${VARIABLE}."
    return click.Option(["--env"], metavar="NAME", expose_value=False, callback=_choose, hidden=hidden, help=text)
