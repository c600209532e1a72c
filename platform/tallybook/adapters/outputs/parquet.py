"""Streams the rows of Delta and Iceberg tables into Parquet files and out of them, and sums up those files' footers."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tallybook.adapters.outputs.base import Tail
from tallybook.core import arrays

FILE_BYTES = 128 << 20  # a file is closed once it has this size
GROUP_BYTES = 32 << 20  # of rows in memory, which then become a row group
DICTIONARY_BYTES = 64 << 10  # a column with more distinct values is written faster, and no larger, without one
CELLS_IN_A_BATCH = 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def write_files(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    scratch: Path,
    compression: str,
    is_live: Callable[[pa.RecordBatch], pa.BooleanArray] | None,
) -> Iterator[tuple[Path, bool]]:
    """Write the live rows and the others to separate files. Yield each finished file, and whether its rows are live."""
    series = {live: _Series(schema, scratch, compression) for live in (False, True)}
    for batch in (batch.cast(schema) for batch in batches):
        for live, part in _split(batch, is_live(batch)) if is_live else [(True, batch)]:
            yield from ((path, live) for path in series[live].add(part))
    yield from ((path, live) for live, files in series.items() for path in files.finish())


def read_file(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a file. Spark may have written it, with timestamps in INT96."""
    with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        for batch in file.iter_batches(max(CELLS_IN_A_BATCH // len(schema), 1)):
            yield batch.select(schema.names).cast(schema)


def stored_start(tail: Tail, kind: pa.DataType) -> int:
    """Return a tail's start as Parquet stores it in a column of this type."""
    if not isinstance(start := tail.start, date):
        return start
    instant = start if isinstance(start, datetime) else datetime.combine(start, time())
    unit = timedelta(days=1) if pa.types.is_date(kind) else timedelta(microseconds=1)
    return (instant.replace(tzinfo=instant.tzinfo or UTC) - EPOCH) // unit


def rows_before(start: int, column: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the rows that are not in a tail, given its stored start."""
    for batch in batches:
        values = batch[column]
        is_before = arrays.numbers(values.view(f"int{values.type.bit_width}").cast(pa.int64())) < start
        yield batch.filter(arrays.booleans(is_before & arrays.flags(values.is_valid())))


@dataclass(frozen=True)
class ColumnStatistics:
    size: int  # in bytes, as stored
    nulls: int
    # The least and the greatest value. A text is bytes, and a date or a time is an integer, since Python's dates end
    # with the year 9999. Parquet has no bounds for a very long text, or for nothing but NULL and NaN.
    bounds: tuple[Any, Any] | None


def statistics_of(footer: pq.FileMetaData, schema: pa.Schema) -> dict[str, ColumnStatistics]:
    """Sum up each column that is not nested. Columns are matched by their order, since a name may have dots."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    found, leaf = {}, 0
    for field in schema:
        chunks = [group.column(leaf) for group in groups]
        parts = [chunk.statistics for chunk in chunks]
        leaf += _count_leaves(field.type)
        if pa.types.is_nested(field.type) or not all(part and part.has_null_count for part in parts):
            continue
        filled, bounds = [part for part in parts if part.num_values], None
        if filled and all(part.has_min_max for part in filled):
            pairs = [(p.min, p.max) if pa.types.is_decimal(field.type) else (p.min_raw, p.max_raw) for p in filled]
            bounds = min(low for low, _ in pairs), max(high for _, high in pairs)
        size = sum(chunk.total_compressed_size for chunk in chunks)
        found[field.name] = ColumnStatistics(size, sum(part.null_count for part in parts), bounds)
    return found


def _count_leaves(kind: pa.DataType) -> int:
    return sum(_count_leaves(kind.field(number).type) for number in range(kind.num_fields)) or 1


def _split(batch: pa.RecordBatch, flags: pa.BooleanArray) -> list[tuple[bool, pa.RecordBatch]]:
    if flags.true_count in (0, len(batch)):
        return [(bool(flags.true_count), batch)]
    return [(True, batch.filter(flags)), (False, batch.filter(arrays.booleans(~arrays.flags(flags))))]


class _Series:
    """Fills one file after another. Its methods yield each file that they finish."""

    def __init__(self, schema: pa.Schema, scratch: Path, compression: str) -> None:
        self._schema, self._scratch, self._compression = schema, scratch, compression
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._writer: pq.ParquetWriter | None = None

    def add(self, batch: pa.RecordBatch) -> Iterator[Path]:
        if len(batch):
            self._waiting.append(batch)
            self._waiting_bytes += batch.get_total_buffer_size()
        if self._waiting_bytes >= GROUP_BYTES:
            self._write_group()
            if self._path.stat().st_size >= FILE_BYTES:
                yield from self.finish()

    def finish(self) -> Iterator[Path]:
        if self._waiting:
            self._write_group()
        if self._writer:
            self._writer.close()
            self._writer = None
            yield self._path

    def _write_group(self) -> None:
        if not self._writer:
            self._path = self._scratch / f"{uuid.uuid4()}.parquet"
            self._writer = pq.ParquetWriter(
                self._path,
                self._schema,
                compression=self._compression,
                store_schema=False,
                store_decimal_as_integer=True,  # as Iceberg's specification has it
                dictionary_pagesize_limit=DICTIONARY_BYTES,
            )
        self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0
