"""Opens a JSON or XML file without typing its cells."""

import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tallybook.adapters.formats import open_table
from tallybook.config.format import Format
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine


@contextmanager
def opened(content, ending, **format):
    """The table that a file is to a source with no columns yet."""
    source = TableSpec.model_construct(columns={}, format=Format(**format))
    with tempfile.TemporaryDirectory() as folder, closing(Engine(Path(folder))) as engine:
        path = Path(folder, f"raw.{ending}")
        path.write_bytes(content.encode())
        yield open_table(path, source, engine)


def rows_of(table):
    """Each row's line, and its cells that are not null, in the file's order."""
    rows = {}
    for batch in table.batches(range(len(table.header))):
        assert batch.fault is None
        columns = {table.header[position]: cells.to_pylist() for position, cells in batch.cells.items()}
        for n, row in enumerate(batch.rows):
            rows[row] = batch.lines[n], {name: cells[n] for name, cells in columns.items() if cells[n] is not None}
    return [rows[row] for row in sorted(rows)]
