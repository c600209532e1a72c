"""The command that starts a project."""

import os
import shlex
from pathlib import Path

import click

from tallybook.errors import UsageError
from tallybook.ui.cli.terminal import say

# In a checkout most of its files are links to the repository's own example project. A wheel holds their bytes.
TEMPLATE = Path(__file__).parents[2] / "template"
RENAMED = {"gitignore": ".gitignore"}  # under its real name, it would apply to the template's folder


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Make a project in DIR, with made-up examples.

    A file that is already there is kept as it is. A folder that has configs is refused.
    """
    if any((folder / "configs").glob("[!.]*")):  # made-up data must not get into someone's warehouse
        raise UsageError(f"{folder} is a project already: its configs/ is not empty. Nothing was changed.")
    for original in sorted(path for path in TEMPLATE.rglob("*") if path.is_file() and path.suffix != ".pyc"):
        name = original.relative_to(TEMPLATE).as_posix()
        target = folder / RENAMED.get(name, name)
        if os.path.lexists(target):
            advice = " Make sure that it lists /data/ and .env." if target.name == ".gitignore" else ""
            say(f"Kept your {target}.{advice}")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(original.read_bytes())
    say(f"Made a project in {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  tallybook run")


COMMANDS = [init]
