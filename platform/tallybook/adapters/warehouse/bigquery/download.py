"""Brings a query's result from BigQuery into the engine."""

from collections.abc import Iterable, Mapping
from itertools import chain

import pyarrow as pa
from google.cloud import bigquery

from tallybook.adapters.warehouse.bigquery.client import explained
from tallybook.core import sql
from tallybook.core.engine import Engine

STANDARD_NAMES = {"INTEGER": "int64", "FLOAT": "float64", "BOOLEAN": "bool"}


def column_types(fields: Iterable[bigquery.SchemaField]) -> dict[str, str]:
    """Return the fields' types as CREATE TABLE spells them."""
    types = {}
    for field in fields:
        kind = STANDARD_NAMES.get(field.field_type, field.field_type.lower())
        if field.fields:
            kind = f"struct<{', '.join(f'`{name}` {inner}' for name, inner in column_types(field.fields).items())}>"
        elif field.precision:
            kind += f"({field.precision}, {field.scale or 0})"
        types[field.name] = f"array<{kind}>" if field.mode == "REPEATED" else kind
    return types


def download(engine: Engine, rows: bigquery.table.RowIterator, declared: Mapping[str, str]) -> str:
    """Copy a result into an engine table. `declared` restores the decimal scales and JSON types that it loses."""
    with explained():
        if rows.total_rows:
            first = next(batches := iter(rows.to_arrow_iterable()))
            found, batches = first.schema, chain([first], batches)
        else:
            found, batches = rows.to_arrow(create_bqstorage_client=False).schema, iter(())
        # BIGNUMERIC is wider than any number of the engine's, so decimals come as text.
        decimals = {field.name for field in found if pa.types.is_decimal(field.type)}
        schema = pa.schema((field.name, pa.string() if field.name in decimals else field.type) for field in found)
        with engine.stream(schema, (batch.cast(schema) for batch in batches)) as stream:
            table = engine.table(f"FROM {stream}")
    for name, kind in engine.types(f"FROM {table}").items():
        column = sql.name(name)
        if name in decimals:
            kind = _decimal_type(engine, table, column, declared.get(name, ""))
        elif kind == "VARCHAR" and declared.get(name) in ("JSON", "GEOMETRY"):
            kind = declared[name]
            if engine.count(f"{table} WHERE {column} IS NOT NULL AND try(CAST({column} AS {kind})) IS NULL"):
                continue
        else:
            continue
        engine.execute(f"ALTER TABLE {table} ALTER {column} TYPE {kind}")
    return table


def _decimal_type(engine: Engine, table: str, column: str, declared: str) -> str:
    """Return the declared type if the values fit it (a sum may not), or else a type that holds them exactly."""
    whole, scale = engine.row(rf"""
        SELECT coalesce(max(length(ltrim(whole, '0')) + exponent), 0),
               coalesce(max(length(rtrim(fraction, '0')) - exponent), 0)
        FROM (
            SELECT regexp_extract({column}, '\d+') AS whole, regexp_extract({column}, '\.(\d+)', 1) AS fraction,
                   coalesce(TRY_CAST(split_part({column}, 'E', 2) AS INT), 0) AS exponent
            FROM {table} WHERE CAST({column} AS DOUBLE) <> 0
        )
    """)
    if declared.startswith("DECIMAL"):
        precision, places = map(int, declared.removeprefix("DECIMAL").strip("()").split(","))
        if scale <= places and whole <= precision - places:
            return declared
    return f"DECIMAL(38,{max(scale, 0)})" if max(whole, 0) + scale <= 38 else "VARCHAR"
