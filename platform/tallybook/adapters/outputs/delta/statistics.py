"""The statistics of a data file, by which readers skip it. A bound that a reader might get wrong is left out."""

import json
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
MAX_CHARACTERS = 64
MAX_DIGITS = 15  # many readers take a JSON number as a float, which holds no more
# Readers disagree about the calendar before the first of these, and cannot all read a year after the second.
FIRST_TIME, LAST_TIME = datetime(1583, 1, 1), datetime(9999, 1, 1)  # noqa: DTZ001


class Statistics:
    """What a Parquet file's footer says about each column that is not nested."""

    def __init__(self, schema: pa.Schema, footer: pq.FileMetaData) -> None:
        self._schema, self.rows = schema, footer.num_rows
        self.nulls: dict[str, int] = {}
        self.bounds: dict[str, tuple[Any, Any]] = {}  # as Parquet stores them: a date or a time is an integer
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        leaf = 0
        for field in schema:
            parts = [group.column(leaf).statistics for group in groups]
            leaf += _count_leaves(field.type)
            if types.is_nested(field.type) or not all(part and part.has_null_count for part in parts):
                continue
            self.nulls[field.name] = sum(part.null_count for part in parts)
            parts = [part for part in parts if part.num_values]
            if parts and all(part.has_min_max for part in parts):
                pairs = [(p.min, p.max) if types.is_decimal(field.type) else (p.min_raw, p.max_raw) for p in parts]
                self.bounds[field.name] = min(low for low, _ in pairs), max(high for _, high in pairs)

    def as_json(self) -> str:
        """Return the statistics as the log has them."""
        lows, highs = {}, {}
        for name, (low, high) in self.bounds.items():
            with suppress(OverflowError):
                if stated := _stated(self._schema.field(name).type, low, high):
                    lows[name], highs[name] = stated
        return json.dumps({"numRecords": self.rows, "minValues": lows, "maxValues": highs, "nullCount": self.nulls})


def _count_leaves(kind: pa.DataType) -> int:
    return sum(_count_leaves(kind.field(number).type) for number in range(kind.num_fields)) or 1


def _stated(kind: pa.DataType, low: Any, high: Any) -> tuple[Any, Any] | None:
    """Return a column's bounds as JSON values, or None. Floats have none, since Parquet's bounds leave out NaN."""
    if types.is_integer(kind) or types.is_boolean(kind):
        return low, high
    if types.is_decimal(kind) and kind.precision <= MAX_DIGITS:
        return (float(low), float(high)) if all(map(_is_plain, (low, high))) else None
    if types.is_string(kind):
        texts = low.decode(), high.decode()
        return texts if max(map(len, texts)) <= MAX_CHARACTERS else None
    if types.is_date(kind):
        first, last = EPOCH + timedelta(days=low), EPOCH + timedelta(days=high)
        texts = first.date().isoformat(), last.date().isoformat()
    elif types.is_timestamp(kind):  # the log has milliseconds, so the bounds are rounded outwards
        first, last = (EPOCH + timedelta(milliseconds=ms) for ms in (low // 1000, -(-high // 1000)))
        zone = "Z" if kind.tz else ""
        texts = first.isoformat(timespec="milliseconds") + zone, last.isoformat(timespec="milliseconds") + zone
    else:
        return None
    return texts if first >= FIRST_TIME and last < LAST_TIME else None


def _is_plain(number: Decimal) -> bool:
    """Return whether JSON would have a number without an exponent, which not every reader takes for a decimal."""
    return "e" not in repr(float(number))
