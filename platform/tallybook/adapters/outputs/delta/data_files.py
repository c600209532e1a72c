"""Writes rows into a table's folder as Parquet files, and reads them back. Only a commit makes them part of it."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tallybook.adapters.outputs.base import Rows
from tallybook.adapters.outputs.delta.state import Span
from tallybook.adapters.outputs.delta.statistics import Statistics
from tallybook.adapters.outputs.folders import Folder

FILE_BYTES = 128 << 20  # a file is closed once it has this size
GROUP_BYTES = 32 << 20  # of rows in memory, which then become a row group
DICTIONARY_BYTES = 64 << 10  # a column with more distinct values is written faster, and no larger, without one
CELLS_IN_A_BATCH = 1_000_000


@dataclass(frozen=True)
class DataFile:
    key: str
    size: int
    statistics: str
    span: Span | None


class DataFiles:
    def __init__(self, folder: Folder, scratch: Path, schema: pa.Schema, ordered_by: str | None) -> None:
        self.folder, self.scratch, self.schema, self.ordered_by = folder, scratch, schema, ordered_by

    def store(self, rows: Rows) -> list[DataFile]:
        return [*map(self.take, rows.files)] or self.write(rows.read())

    def take(self, path: Path) -> DataFile:
        """Move a Parquet file into the table's folder."""
        statistics = Statistics(self.schema, pq.read_metadata(path))
        bounds = statistics.bounds.get(self.ordered_by or "")
        span = Span(first=bounds[0], last=bounds[1]) if bounds else None
        file = DataFile(f"part-{uuid.uuid4()}.snappy.parquet", path.stat().st_size, statistics.as_json(), span)
        self.folder.move_in(file.key, path)
        return file

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[DataFile]:
        """Store rows. Those that have NULL in `ordered_by` get files of their own, since every tail has them."""
        with_value, with_null = _Series(self), _Series(self)
        for batch in map(self._typed, batches):
            column = batch[self.ordered_by] if self.ordered_by else None
            if column is None or column.null_count == len(column):
                with_null.add(batch)
            elif not column.null_count:
                with_value.add(batch)
            else:
                with_null.add(batch.filter(column.is_null()))
                with_value.add(batch.filter(column.is_valid()))
        return with_value.finish() + with_null.finish()

    def read(self, keys: Iterable[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of some of the table's files. Spark may have written them, with timestamps in INT96."""
        for key in keys:
            with (
                self.folder.local(key, self.scratch) as path,
                pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file,
            ):
                for batch in file.iter_batches(max(CELLS_IN_A_BATCH // len(self.schema), 1)):
                    yield self._typed(batch.select(self.schema.names))

    def _typed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch if batch.schema == self.schema else batch.cast(self.schema)


class _Series:
    """Fills one file after another."""

    def __init__(self, files: DataFiles) -> None:
        self._files = files
        self._stored: list[DataFile] = []
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._writer: pq.ParquetWriter | None = None

    def add(self, batch: pa.RecordBatch) -> None:
        if len(batch):
            self._waiting.append(batch)
            self._waiting_bytes += batch.get_total_buffer_size()
        if self._waiting_bytes >= GROUP_BYTES:
            self._write_group()
            if self._path.stat().st_size >= FILE_BYTES:
                self._store()

    def finish(self) -> list[DataFile]:
        if self._waiting:
            self._write_group()
        self._store()
        return self._stored

    def _write_group(self) -> None:
        if not self._writer:
            self._path = self._files.scratch / f"{uuid.uuid4()}.parquet"
            self._writer = pq.ParquetWriter(
                self._path,
                self._files.schema,
                store_schema=False,
                store_decimal_as_integer=True,
                dictionary_pagesize_limit=DICTIONARY_BYTES,
            )
        self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0

    def _store(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
            self._stored.append(self._files.take(self._path))
