"""The `tallybook` command. Each group of its commands is one module."""

from typing import Any

import click

from tallybook.core.foreign_code import showing_foreign_errors
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.ui.cli import loading, previewing, querying, removing, serving, setting_up, upkeep
from tallybook.ui.cli.options import env_option
from tallybook.ui.cli.terminal import complain, say

# The headings of `--help` and of docs/commands.md.
GROUPS: dict[str, list[click.Command]] = {
    "Set up": [setting_up.init, setting_up.add, setting_up.schema, setting_up.dbt],
    "Try first, changing nothing": [previewing.check, previewing.preview, previewing.plan],
    "Load": [loading.run, loading.accept, loading.import_table, loading.backfill],
    "Read": [
        querying.status,
        querying.scorecard,
        querying.show,
        querying.history,
        querying.diff,
        querying.rejects,
        querying.sql,
        querying.raw,
        querying.report,
    ],
    "Take data out": [removing.retract, removing.purge, removing.erase, removing.erasures, removing.remove],
    "Diagnose and maintain": [
        upkeep.doctor,
        upkeep.verify,
        upkeep.rebuild,
        upkeep.resend,
        upkeep.compact,
        upkeep.rename,
        upkeep.claim,
    ],
    "Keep it running": [serving.console, serving.dev, serving.serve],
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List each command under its group, with the first line of its help. A narrow terminal wraps that line."""
        width = max(map(len, self.commands))
        for heading, commands in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{c.name:{width}}", (c.help or "").partition("\n")[0]) for c in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with plain_system_errors(), showing_foreign_errors(say):
                return super().invoke(ctx)
        except TallybookError as error:
            complain(error)
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="tallybook")
def main() -> None:
    """Files in, SCD2 history out.

    Commands work on the project in the current folder.
    """


for group in GROUPS.values():
    for command in group:
        command.params.append(env_option(hidden=True))
        main.add_command(command)
main.params.append(env_option(hidden=False))
