"""An output that keeps each table as one Parquet file, with the position in the file's own metadata."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tallybook.plugins import (
    Change,
    ForeignTableError,
    Found,
    Output,
    OutputContext,
    OutputPlugin,
    Place,
    TableError,
    from_environment,
)

POSITION = b"tallybook.position"


class Parquet(OutputPlugin):
    parquet: Place
    """A folder."""

    def address(self) -> str:
        return self.parquet

    def local_path(self, root: Path) -> Path:
        return root / from_environment(self.parquet)

    def open(self, context: OutputContext) -> Output:
        return ParquetFolder(self.local_path(context.root))


class ParquetFolder(Output):
    """It is always given whole tables, and replaces a file by renaming, so a table has no past to forget."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, table: str) -> Found | None:
        if not self._file(table).exists():
            return None
        if position := (pq.read_schema(self._file(table)).metadata or {}).get(POSITION):
            return Found(position.decode())
        raise ForeignTableError(table)

    def write(self, table: str, change: Change) -> None:
        self._replace(table, change.rows.read(), change.position, change.previous)

    def mark(self, table: str, position: str, previous: str) -> None:
        self._replace(table, self.read(table), position, previous)

    def read(self, table: str) -> pa.RecordBatchReader:
        file = pq.ParquetFile(self._file(table))
        return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())

    def drop(self, table: str) -> list[str]:
        for file in self._file(table), self._file(table).with_suffix(".unfinished"):
            file.unlink(missing_ok=True)
        return []

    def _file(self, table: str) -> Path:
        return self._folder / f"{table}.parquet"

    def _replace(self, table: str, rows: pa.RecordBatchReader, position: str, previous: str | None) -> None:
        if self.find(table) != (Found(previous) if previous else None):
            raise TableError(f"Somebody else has written {table} meanwhile. Run again.")
        self._folder.mkdir(parents=True, exist_ok=True)
        unfinished = self._file(table).with_suffix(".unfinished")  # the next write replaces what a killed one left
        with pq.ParquetWriter(unfinished, rows.schema.with_metadata({POSITION: position})) as writer:
            for batch in rows:
                writer.write_batch(batch)
        unfinished.replace(self._file(table))
