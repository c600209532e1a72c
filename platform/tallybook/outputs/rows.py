"""Takes rows out of the warehouse, and hands them to an output as Arrow, in types that other systems have too."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from duckdb.sqltypes import DuckDBPyType

from tallybook.adapters.outputs.base import InexactError, Rows
from tallybook.core import sql
from tallybook.core.engine import Engine

CELLS_IN_A_BATCH = 1_000_000
FEWEST_ROWS_IN_A_BATCH = 2_048
FILE_BYTES = 128 << 20

# The engine's types that Arrow or most targets lack, each with a common type that holds its values.
COMMON_TYPES = {
    **dict.fromkeys(("JSON", "UUID", "ENUM", "BIT", "BIGNUM", "TIME WITH TIME ZONE"), "VARCHAR"),
    **dict.fromkeys(("TINYINT", "SMALLINT", "UTINYINT", "USMALLINT", '"NULL"'), "INTEGER"),
    **dict.fromkeys(("HUGEINT", "UHUGEINT"), "DECIMAL(38,0)"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS"), "TIMESTAMP"),
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
}
TIMES = "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"


def in_common_types(engine: Engine, table: str, types: Mapping[str, str] | None = None) -> str:
    """Return the query that gives an engine table's rows as an output has them. `types` replace the table's own."""
    columns = (
        f"{_converted(sql.name(name), engine.db.sqltype(kind))} AS {sql.name(name)}"
        for name, kind in (types or engine.types(f"FROM {table}")).items()
    )
    return f"SELECT {', '.join(columns)} FROM {table}"


def _converted(column: str, kind: DuckDBPyType) -> str:
    return f"ST_AsWKB({column})" if kind.id == "geometry" else f"CAST({column} AS {_common_type(kind)})"


def _common_type(kind: DuckDBPyType) -> str:
    """Return the type that an output gets for one of the engine's. Lists, maps and structs keep their shape."""
    if kind.id not in ("list", "array", "map", "struct"):
        return COMMON_TYPES.get(str(kind).partition("(")[0], str(kind))
    inner = {name: _common_type(child) for name, child in kind.children if isinstance(child, DuckDBPyType)}
    if kind.id == "struct":
        return f"STRUCT({', '.join(f'{sql.name(name)} {child}' for name, child in inner.items())})"
    return f"MAP({inner['key']}, {inner['value']})" if kind.id == "map" else f"{inner['child']}[]"


def require_common_values(engine: Engine, table: str, shown_as: str) -> None:
    """Raise InexactError if an engine table has a value that no output can hold. Only a mart's query makes such."""
    for name, kind in engine.types(f"FROM {table}").items():
        column = sql.name(name)
        if kind in TIMES:
            is_unheld, why = f"isinf({column})", "it has an infinite time"
        elif "HUGEINT" in kind:
            converted = f"TRY_CAST({column} AS {_common_type(engine.db.sqltype(kind))})"
            is_unheld, why = f"TRY_CAST({converted} AS {kind}) IS DISTINCT FROM {column}", "it has over 38 digits"
        else:
            continue
        if engine.rows(f"SELECT 1 FROM {table} WHERE {is_unheld} LIMIT 1"):
            raise InexactError(shown_as, name, why)


def as_rows(engine: Engine, query: str) -> Rows:
    """Return the rows of an engine query. They can be read for as long as the tables that it reads exist."""
    schema = engine.db.sql(f"{query} LIMIT 0").to_arrow_table().schema
    batch = max(CELLS_IN_A_BATCH // len(schema), FEWEST_ROWS_IN_A_BATCH)
    return Rows(schema, engine.count(f"({query})"), lambda: engine.db.sql(query).to_arrow_reader(batch))


def as_files(engine: Engine, query: str, ordered_by: str) -> Rows:
    """Write the rows of an engine query to Parquet files, as `Rows.files` describes them."""
    files = [
        file
        for test in ("IS NOT NULL", "IS NULL")
        for file in engine.write_files(f"FROM ({query}) WHERE {sql.name(ordered_by)} {test}", FILE_BYTES)
    ]
    stored = f"FROM {sql.parquet(*files)}" if files else f"FROM ({sql.no_rows(engine.types(query))})"
    return replace(as_rows(engine, stored), files=tuple(files))


def digest_of_columns(rows: Rows) -> str:
    return hashlib.sha256(repr([(field.name, str(field.type)) for field in rows.schema]).encode()).hexdigest()[:16]
