"""Stages a file without a project around it, for tests of many values."""

import csv
import io
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from support.site import DEFAULT_SOURCE
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.manifest import Staged
from tallybook.service.results.result import as_text
from tallybook.staging.whole_file import stage_file


@dataclass
class Outcome:
    summary: Staged
    rows: list  # tuples of text, in the file's order
    lines: list  # where each of those rows starts
    rejects: list  # tuples of line, column, reason and text
    protected_keys: list  # the keys that only rejected rows have


def stage(content, file="raw.csv", **changes):
    """`changes` are top-level entries of the config; None removes one."""
    source = Source.model_validate(DEFAULT_SOURCE | {"name": "t"} | changes)
    with tempfile.TemporaryDirectory() as folder, closing(Engine(Path(folder))) as engine:
        raw = Path(folder, file)
        raw.write_bytes(content.encode() if isinstance(content, str) else content)
        summary, files = stage_file(engine, source, raw, 1)

        def read(part, columns, order):
            return (
                engine.rows(f"SELECT {columns} FROM {sql.parquet(files[part])} ORDER BY {order}")
                if part in files
                else []
            )

        texts = ", ".join(as_text(sql.name(name), column.sql_type) for name, column in source.columns.items())
        return Outcome(
            summary,
            read("rows", texts, "_tb_row"),
            [line for (line,) in read("rows", "_tb_row", "_tb_row")],
            read("rejects", 'line, "column", reason, text', '"row"'),
            read("protected_keys", "*", "ALL"),
        )


@dataclass(frozen=True)
class Rejected:
    reason: str


def read_cells(cells, column, delimiter=",", **format):
    """What becomes of each cell in such a column: its stored value as text, None, or Rejected."""
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("id", "v"), *enumerate(cells)])
    outcome = stage(file.getvalue(), columns={"id": "integer", "v": column}, format=format)
    found = {int(number): value for number, value in outcome.rows}
    found |= {int(text.partition(delimiter)[0]): Rejected(reason) for _, _, reason, text in outcome.rejects}
    return [found[number] for number in range(len(cells))]
