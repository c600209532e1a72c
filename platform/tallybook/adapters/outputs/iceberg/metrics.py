"""The counts and bounds of a data file's columns, by which readers pass over the files that they do not need."""

from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Literal

import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.utils.datetime import date_to_days, datetime_to_micros
from pyiceberg.utils.decimal import decimal_to_bytes
from pyiceberg.utils.truncate import truncate_upper_bound_text_string

BOUND_LENGTH = 16  # of a text, as by Iceberg's default


def metrics_of(footer: pq.FileMetaData, schema: Schema) -> dict[str, Any]:
    """Return a DataFile's metrics. Columns are matched by their order, since a name may have dots."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    sizes, values, nulls, lower, upper = {}, {}, {}, {}, {}
    leaves = ((field, leaf) for field in schema.fields for leaf in _leaves(field))
    for number, (field, leaf) in enumerate(leaves):
        chunks = [group.column(number) for group in groups]
        sizes[leaf.field_id] = sum(chunk.total_compressed_size for chunk in chunks)
        statistics = [chunk.statistics for chunk in chunks]
        if leaf is not field or not all(found is not None and found.has_null_count for found in statistics):
            continue
        values[field.field_id] = footer.num_rows
        nulls[field.field_id] = sum(found.null_count for found in statistics)
        filled = [found for found in statistics if found.num_values]
        # Parquet has no bounds for a very long text, or for nothing but NaN.
        if filled and all(found.has_min_max for found in filled) and field.field_type != types.BinaryType():
            lower[field.field_id], highest = _bounds(field.field_type, filled)
            if highest is not None:
                upper[field.field_id] = highest
    return {
        "record_count": footer.num_rows,
        "column_sizes": sizes,
        "value_counts": values,
        "null_value_counts": nulls,
        "lower_bounds": lower,
        "upper_bounds": upper,
        "split_offsets": [g.column(0).dictionary_page_offset or g.column(0).data_page_offset for g in groups],
    }


def share_in_tail(
    file: DataFile, field: types.NestedField, start: datetime | date | int
) -> Literal["all", "none", "some"]:
    """Say how many of a file's rows have NULL in a column, or `start` or more. "some" is also "cannot be told"."""
    stored = _as_stored(start, field.field_type)
    nulls = (file.null_value_counts or {}).get(field.field_id)
    lower, upper = (_number(field, bounds) for bounds in (file.lower_bounds, file.upper_bounds))
    if nulls == file.record_count or (lower is not None and lower >= stored):
        return "all"
    if nulls == 0 and upper is not None and upper < stored:
        return "none"
    return "some"


def _number(field: types.NestedField, bounds: dict[int, bytes] | None) -> int | None:
    """Return a bound of a column of whole numbers, dates or times."""
    bound = (bounds or {}).get(field.field_id)
    return None if bound is None else int.from_bytes(bound, "little", signed=True)


def _as_stored(start: datetime | date | int, kind: types.IcebergType) -> int:
    if isinstance(start, int):
        return start
    if kind == types.DateType():
        return date_to_days(start)
    return datetime_to_micros(start if isinstance(start, datetime) else datetime.combine(start, time.min))


def _leaves(field: types.NestedField) -> Iterator[types.NestedField]:
    kind = field.field_type
    if isinstance(kind, types.StructType):
        inner = kind.fields
    elif isinstance(kind, types.MapType):
        inner = (kind.key_field, kind.value_field)
    elif isinstance(kind, types.ListType):
        inner = (kind.element_field,)
    else:
        yield field
        return
    for part in inner:
        yield from _leaves(part)


def _bounds(kind: types.IcebergType, statistics: list[pq.Statistics]) -> tuple[bytes, bytes | None]:
    """Work on the values as Parquet stores them, since Python's dates end with the year 9999."""
    raw = [value for found in statistics for value in (found.min_raw, found.max_raw)]
    if isinstance(kind, types.DecimalType):
        unscaled = [int.from_bytes(value, signed=True) if isinstance(value, bytes) else value for value in raw]
        return decimal_to_bytes(Decimal(min(unscaled))), decimal_to_bytes(Decimal(max(unscaled)))
    if isinstance(kind, types.StringType):
        highest = truncate_upper_bound_text_string(max(raw).decode(), BOUND_LENGTH)
        return min(raw).decode()[:BOUND_LENGTH].encode(), None if highest is None else highest.encode()
    assert isinstance(kind, types.PrimitiveType)
    return to_bytes(kind, min(raw)), to_bytes(kind, max(raw))
