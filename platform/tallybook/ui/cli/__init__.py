"""The `tallybook` command. Each command imports what it needs when it runs, to start quickly."""

from typing import Any

import click

from tallybook.adapters.hooks.messages import showing_hook_messages
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.ui.cli import (
    authoring,
    console_command,
    dbt_command,
    dev,
    doctor,
    erasures,
    init,
    loading,
    mart_commands,
    moving_commands,
    previewing,
    querying,
    raw_commands,
    reporting,
)
from tallybook.ui.cli.environment_option import env_option
from tallybook.ui.cli.terminal import complain, say


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with plain_system_errors(), showing_hook_messages(say):
                return super().invoke(ctx)
        except TallybookError as error:
            complain(error)
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="tallybook")
def main() -> None:
    """Files in, SCD2 history out. Commands work on the project in the current folder."""


for module in (
    init,
    authoring,
    previewing,
    loading,
    raw_commands,
    erasures,
    moving_commands,
    mart_commands,
    querying,
    reporting,
    dbt_command,
    console_command,
    doctor,
    dev,
):
    for command in module.COMMANDS:
        command.params.append(env_option(hidden=True))
        main.add_command(command)
main.params.append(env_option(hidden=False))
