"""Sends a result to the terminal or to a file."""

import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.service.results import export
from tallybook.service.results.result import Result, as_text, is_number
from tallybook.ui.cli.atomic_file import whole_file
from tallybook.ui.cli.terminal import is_unused_count, print_table, say

TABLE_ROWS = 1_000


def _in_brief(value: str, kind: str) -> str:
    """Return SQL for a value's text, in which a list or an object has no brackets and no quotes."""
    if kind == "JSON":
        entries = f"map_entries(CAST({value} AS MAP(VARCHAR, VARCHAR)))"
        value, kind = f"list_transform({entries}, lambda entry: entry.key || ' ' || entry.value)", "VARCHAR[]"
    return f"array_to_string({value}, ', ')" if kind == "VARCHAR[]" else as_text(value, kind)


def write_table(result: Result, out: TextIO) -> None:
    if result.sections and result.count():
        for heading, section in result.sections:
            out.write(heading and f"\n{heading}\n")
            write_table(section, out)
        return
    types = {name: result.types[name] for name in result.brief} or result.types
    spell = _in_brief if result.brief else as_text
    texts = result.rows(f"coalesce({spell(sql.name(name), kind)}, '')" for name, kind in types.items())
    columns = dict(zip(types, zip(*islice(texts, TABLE_ROWS), strict=True), strict=False)) or dict.fromkeys(types, ())
    for name, cells in list(columns.items()):
        if result.brief and ((cells and not any(cells)) or is_unused_count(name, cells)):
            del columns[name]
        elif types[name].startswith("TIMESTAMP") and all(cell.endswith("T00:00:00Z") for cell in cells if cell):
            columns[name] = tuple(cell.partition("T")[0] for cell in cells)
    numeric = {name for name, kind in types.items() if is_number(kind)}
    print_table(list(columns), zip(*columns.values(), strict=True), numeric, out)
    if (count := result.count()) > TABLE_ROWS:
        say(f"These are the first {TABLE_ROWS:,} of {count:,} rows. Every other --format gives them all.")


TEXT_WRITERS = {"table": write_table, **export.TEXT_WRITERS}


def _print(result: Result, format: str) -> None:
    try:
        TEXT_WRITERS[format](result, sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError:
        with suppress(OSError):
            sys.stdout.close()  # Python would otherwise flush it again as it exits, and print that failure too
        raise


def write(result: Result, format: str, output: Path | None) -> None:
    if output is None:
        if format not in TEXT_WRITERS:
            raise UsageError(f"--format {format} needs --output FILE.")
        _print(result, format)
        return
    if not output.parent.is_dir():
        raise UsageError(f"--output: there is no folder {output.parent}.")
    notes = []
    with whole_file(output) as path:
        if format in export.FILE_WRITERS:
            notes = export.FILE_WRITERS[format](result, path)
        else:
            with path.open("w", encoding="utf-8", newline="") as out:
                TEXT_WRITERS[format](result, out)
    for note in notes:
        say(note)
