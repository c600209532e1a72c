"""Describes a Parquet file to Iceberg, with the counts and bounds by which readers skip it."""

from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.utils.truncate import truncate_upper_bound_text_string

from tallybook.adapters.outputs.iceberg.columns import arrow_schema
from tallybook.adapters.outputs.parquet import statistics_of

BOUND_LENGTH = 16  # of a text, as by Iceberg's default
# A float's bounds leave out NaN, so DuckDB would skip a file that has one. Those of a blob are of no use.
UNBOUNDED = (types.FloatType, types.DoubleType, types.BinaryType)


def describe(path: Path, schema: Schema, location: str, partition: Record) -> DataFile:
    """Return the entry of a file that is to be stored at a location."""
    footer = pq.read_metadata(path)
    statistics = statistics_of(footer, arrow_schema(schema))
    columns = [(field, statistics[field.name]) for field in schema.fields if field.name in statistics]
    bounds = {field.field_id: _bounds(field.field_type, *found.bounds) for field, found in columns if found.bounds}
    first_chunks = (footer.row_group(number).column(0) for number in range(footer.num_row_groups))
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=partition,
        file_size_in_bytes=path.stat().st_size,
        record_count=footer.num_rows,
        column_sizes={field.field_id: found.size for field, found in columns},
        value_counts={field.field_id: footer.num_rows for field, _ in columns},
        null_value_counts={field.field_id: found.nulls for field, found in columns},
        lower_bounds={column: low for column, (low, _) in bounds.items() if low is not None},
        upper_bounds={column: high for column, (_, high) in bounds.items() if high is not None},
        split_offsets=[chunk.dictionary_page_offset or chunk.data_page_offset for chunk in first_chunks],
    )


def share_in_tail(file: DataFile, column: int, start: int) -> Literal["all", "none", "some"]:
    """Say how many of a file's rows have NULL in a column, or `start` or more. "some" is also "cannot be told"."""
    nulls = (file.null_value_counts or {}).get(column)
    lower, upper = ((bounds or {}).get(column) for bounds in (file.lower_bounds, file.upper_bounds))
    if nulls == file.record_count or (lower and int.from_bytes(lower, "little", signed=True) >= start):
        return "all"
    if nulls == 0 and upper and int.from_bytes(upper, "little", signed=True) < start:
        return "none"
    return "some"


def _bounds(kind: types.IcebergType, low: Any, high: Any) -> tuple[bytes | None, bytes | None]:
    if isinstance(kind, UNBOUNDED) or not isinstance(kind, types.PrimitiveType):
        return None, None
    if isinstance(kind, types.StringType):
        highest = truncate_upper_bound_text_string(high.decode(), BOUND_LENGTH)
        # pyiceberg rounds U+D7FF up to a surrogate, which is no character. U+E000 is the next that is one.
        rounded = None if highest is None else highest.replace("\ud800", "\ue000").encode()
        return low.decode()[:BOUND_LENGTH].encode(), rounded
    return to_bytes(kind, low), to_bytes(kind, high)
