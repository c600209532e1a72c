"""The statistics of a data file, by which readers skip it. A bound that a reader might get wrong is left out."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import types

from tallybook.adapters.outputs.parquet import ColumnStatistics

EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
MAX_CHARACTERS = 64
MAX_DIGITS = 15  # many readers take a JSON number as a float, which holds no more
# Readers disagree about the calendar before the first of these, and cannot all read a year after the second.
FIRST_TIME, LAST_TIME = datetime(1583, 1, 1), datetime(9999, 1, 1)  # noqa: DTZ001


def as_json(rows: int, schema: pa.Schema, columns: Mapping[str, ColumnStatistics]) -> str:
    """Return a file's statistics as the log has them."""
    lows, highs = {}, {}
    for name, column in columns.items():
        with suppress(OverflowError):
            if column.bounds and (stated := _stated(schema.field(name).type, *column.bounds)):
                lows[name], highs[name] = stated
    nulls = {name: column.nulls for name, column in columns.items()}
    return json.dumps({"numRecords": rows, "minValues": lows, "maxValues": highs, "nullCount": nulls})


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
