"""Writes rows into a table's folder as Parquet files, and reads them back. Only a commit makes them part of it."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tallybook.adapters.outputs import parquet
from tallybook.adapters.outputs.base import Rows
from tallybook.adapters.outputs.delta.state import Span
from tallybook.adapters.outputs.delta.statistics import as_json
from tallybook.adapters.outputs.folders import Folder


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
        footer = pq.read_metadata(path)
        columns = parquet.statistics_of(footer, self.schema)
        bounds = columns[self.ordered_by].bounds if self.ordered_by in columns else None
        span = Span(first=bounds[0], last=bounds[1]) if bounds else None
        statistics = as_json(footer.num_rows, self.schema, columns)
        file = DataFile(f"part-{uuid.uuid4()}.snappy.parquet", path.stat().st_size, statistics, span)
        self.folder.move_in(file.key, path)
        return file

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[DataFile]:
        """Store rows. Those that have NULL in `ordered_by` get files of their own, since every tail has them."""
        is_live = (lambda batch: batch[self.ordered_by].is_null()) if self.ordered_by else None
        written = parquet.write_files(batches, self.schema, self.scratch, "snappy", is_live)
        return [self.take(path) for path, _ in written]

    def read(self, keys: Iterable[str]) -> Iterator[pa.RecordBatch]:
        for key in keys:
            with self.folder.local(key, self.scratch) as path:
                yield from parquet.read_file(path, self.schema)
