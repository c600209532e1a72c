"""Reads a table's rows back, for `verify`, and to check a write to a destination that our tests cannot reach."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import duckdb
import pyarrow as pa
import sqlalchemy as sa

from tallybook.adapters.outputs.base import Rows, TableError
from tallybook.adapters.outputs.dlt.columns import Kinds, batches_as, schema_of
from tallybook.adapters.outputs.dlt.connection import Connection

CELLS_IN_A_BATCH = 200_000


def read(db: Connection, table: str, kinds: Kinds, condition: str) -> Generator[pa.RecordBatch, None, None]:
    """Yield the rows that meet a condition, without holding them all."""
    query = f"SELECT {', '.join(map(db.sql.escape_column_name, kinds))} FROM {db.table(table)} WHERE {condition}"
    schema, size = schema_of(kinds), CELLS_IN_A_BATCH // len(kinds) + 1
    for part in _parts(db, query, size, schema):
        yield from pa.table(part).rename_columns(schema.names).cast(schema).to_batches()


def require_same(db: Connection, table: str, rows: Rows, kinds: Kinds, condition: str) -> None:
    sent, held = (_digests(each, len(kinds)) for each in (batches_as(rows, kinds), read(db, table, kinds, condition)))
    if changed := [column for column, a, b in zip(kinds, sent, held, strict=True) if a != b]:
        raise TableError(
            f"It gave back other values than it was sent in the column {changed[0]} of {table}, so do not rely on that "
            "table. Give the column another type, or leave the table out with `only`."
        )


def _parts(db: Connection, query: str, size: int, schema: pa.Schema) -> Iterator[Any]:
    if db.kind.factory in ("duckdb", "motherduck"):
        yield from db.sql.native_connection.sql(query).to_arrow_reader(size)
        return
    with _cursor(db, query, size) as cursor:
        if db.kind.factory in ("bigquery", "databricks"):
            yield from cursor.iter_arrow(size)
            return
        while rows := cursor.fetchmany(size):
            yield pa.record_batch(list(map(_array, zip(*rows, strict=True), schema.types)), schema)


@contextmanager
def _cursor(db: Connection, query: str, size: int) -> Iterator[Any]:
    """Unless they are told otherwise, these drivers fetch a whole result at once."""
    if db.kind.factory in ("postgres", "redshift"):
        db.execute("SET timezone = 'UTC'; SET extra_float_digits = 2")
        with db.sql.begin_transaction(), db.sql.native_connection.cursor("rows") as cursor:
            cursor.execute(query)
            yield cursor
    elif db.kind.factory == "clickhouse":
        with db.sql.native_connection.cursor() as cursor:
            cursor.set_stream_results(True, size)
            cursor.execute(query)
            yield cursor
    else:
        streamed = sa.text(query).execution_options(stream_results=True) if db.kind.factory == "sqlalchemy" else query
        with db.sql.execute_query(streamed) as cursor:
            yield cursor


def _array(values: Sequence[Any], arrow: pa.DataType) -> pa.Array:
    if pa.types.is_binary(arrow):
        return pa.array(values, arrow)
    if pa.types.is_decimal(arrow):  # Snowflake's driver gives one with no fraction as an integer
        values = [Decimal(value) if isinstance(value, int) else value for value in values]
    found = pa.array(values)
    if pa.types.is_duration(found.type):  # MySQL's driver gives a time so
        return found.view(arrow)
    if pa.types.is_timestamp(arrow) and pa.types.is_string(found.type):  # SQLite keeps it as a text with no zone
        found = found.cast(pa.timestamp("us"))
    return found.cast(arrow)  # unlike a conversion, a cast refuses to round


def _digests(batches: Iterable[pa.RecordBatch], columns: int) -> list[int]:
    """Return a digest of each column's values, which does not depend on their order."""
    names, totals = [f"c{number}" for number in range(columns)], [0] * columns
    sums = ", ".join(f"sum(hash({name}))" for name in names)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as engine:
        for batch in batches:
            [parts] = engine.from_arrow(pa.table(batch).rename_columns(names)).aggregate(sums).fetchall()
            totals = [total + (part or 0) for total, part in zip(totals, parts, strict=True)]
    return totals
