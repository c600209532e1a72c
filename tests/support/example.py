"""The project that `tallybook init` makes, in the current folder."""

import json
from pathlib import Path

from click.testing import CliRunner

from tallybook.ui.cli import main

REPOSITORY = Path(__file__).parents[2]


def tallybook(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def rows(*arguments, fields):
    found = json.loads(tallybook(*arguments, "--format", "json").stdout)
    return [tuple(row[field] for field in fields) for row in found]


def contents(folder):
    """The bytes of each file below a folder, by name."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
