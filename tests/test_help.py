"""`tallybook --help` shows every command, under a heading, with a whole line of its own."""

import importlib
import pkgutil

import click
from click.testing import CliRunner

from tallybook.ui import cli


def test_every_command_is_in_the_one_group_of_its_module():
    modules = [importlib.import_module(found.name) for found in pkgutil.iter_modules(cli.__path__, f"{cli.__name__}.")]
    defined = [sorted(c.name for c in vars(module).values() if isinstance(c, click.Command)) for module in modules]
    assert sorted(filter(None, defined)) == sorted(sorted(c.name for c in group) for group in cli.GROUPS.values())


def test_each_command_has_a_whole_line_in_80_columns():
    shown = CliRunner().invoke(cli.main, ["--help"], terminal_width=78).output  # click leaves a margin of two
    for heading, commands in cli.GROUPS.items():
        lines = shown.split(f"\n{heading}:\n")[1].partition("\n\n")[0].splitlines()
        assert [line.split()[0] for line in lines] == [command.name for command in commands]
        assert [line for line in lines if not line.endswith(".")] == []
