"""Moves rows between the engine and Postgres, with COPY."""

import os
import re
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from tallybook.core import sql
from tallybook.core.engine import Engine

Connection = psycopg.Connection[tuple[Any, ...]]

CHUNK_BYTES = 1 << 17
# Postgres reads its text format a quarter faster than CSV.
TEXT_FORMAT = r"FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE '', NULLSTR '\N', USE_TMP_FILE false"
ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}  # the backslash comes first
NEEDS_NO_ESCAPES = re.compile(r"\w*INT|INTEGER|DECIMAL\(\d+,\d+\)|DOUBLE|BOOLEAN|DATE|TIME|TIMESTAMP")
MAX_ROW_BYTES = 40 << 20  # a row of the largest size, with all its quotes doubled
ENGINE_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8"), "BIGINT"),
    **dict.fromkeys(("float4", "float8"), "DOUBLE"),
    **dict.fromkeys(("json", "jsonb"), "JSON"),
    **{name: name.upper() for name in ("bool", "date", "timestamp", "timestamptz")},
}


def copy_in(
    connection: Connection, engine: Engine, table: str, rows: str, srids: Mapping[str, int], *, frozen: bool = False
) -> None:
    """Copy an engine query's rows into a table. Columns match by name, since an added one is last in the table.

    `frozen` rows are visible to older snapshots too. Postgres allows that in the transaction that truncated the table.
    """
    types = engine.types(rows)
    columns = (f"{_sent(sql.name(name), kind, srids.get(name, 0))} AS {sql.name(name)}" for name, kind in types.items())
    statement = f"COPY {table} ({sql.names(types)}) FROM STDIN (FREEZE {frozen})"
    with (
        closing(_as_text(engine, f"SELECT {', '.join(columns)} FROM ({rows})")) as chunks,
        connection.cursor().copy(statement.encode()) as copy,
    ):
        for chunk in chunks:
            copy.write(chunk)


def copy_frozen(connection: Connection, engine: Engine, target: str, query: str) -> None:
    """Add a Postgres query's rows to a table, frozen. They go through a scratch file, since only COPY can freeze."""
    file = engine.file(".copy")
    with file.open("w+b") as data:
        with connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT binary)".encode()) as copy:
            data.writelines(copy)
        data.seek(0)
        with connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT binary, FREEZE)".encode()) as copy:
            for chunk in iter(partial(data.read, CHUNK_BYTES), b""):
                copy.write(chunk)
    file.unlink()


def _as_text(engine: Engine, rows: str) -> Generator[bytes, None, None]:
    """Yield a query's rows in COPY's text format while the engine is still writing them, so that Postgres can begin.

    They pass through a pipe, because the engine writes the parts of an ordinary file out of order.
    """
    reading_end, writing_end = os.pipe()

    def write() -> None:
        try:
            engine.execute(f"COPY ({rows}) TO '/dev/fd/{writing_end}' ({TEXT_FORMAT})")
        finally:
            os.close(writing_end)

    # If the caller gives up, closing the pipe stops the engine.
    with ThreadPoolExecutor(1) as thread, os.fdopen(reading_end, "rb") as pipe:
        writing = thread.submit(write)
        yield from iter(partial(pipe.read, CHUNK_BYTES), b"")
        writing.result()


def _sent(value: str, kind: str, srid: int) -> str:
    """Return SQL for a value as COPY's text format spells it."""
    if kind == "TIMESTAMP WITH TIME ZONE":
        # The connection is in UTC, and the engine spells a plain timestamp several times as fast.
        return f"make_timestamp(epoch_us({value}))"
    if kind.startswith("GEOMETRY"):
        return f"'SRID={srid};' || hex(ST_AsWKB({value}))"
    if NEEDS_NO_ESCAPES.fullmatch(kind):
        return value
    escaped = f"CAST({value} AS VARCHAR)"
    for character, escape in ESCAPES.items():
        escaped = f"replace({escaped}, chr({ord(character)}), {sql.literal(escape)})"
    return escaped


def copy_out(connection: Connection, engine: Engine, query: str) -> str:
    """Run a query in Postgres, and return the name of an engine table with its result."""
    query += "\n"  # it may end in a comment
    # Asking for binary results allows one statement only, and planning it alone shows that it is a whole one.
    connection.execute(f"EXPLAIN (COSTS false) {query}".encode(), binary=True)
    columns = connection.execute(f"SELECT * FROM ({query}) AS q LIMIT 0".encode()).description or []
    file = engine.file(".csv")
    statement = f"COPY ({query}) TO STDOUT (FORMAT csv, FORCE_QUOTE *, NULL 'null')"
    with file.open("wb") as data, connection.cursor().copy(statement.encode()) as copy:
        data.writelines(copy)
    texts = _scan(file, len(columns))
    shapes = _shape_types(connection) if any(not connection.adapters.types.get(c.type_code) for c in columns) else ()
    typed = (
        (
            f"ST_GeomFromWKB(unhex(c{n}))"
            if column.type_code in shapes
            else f"CAST(c{n} AS {_type(engine, texts, n, column)})"
        )
        + f" AS {sql.name(column.name)}"
        for n, column in enumerate(columns)
    )
    table = engine.table(f"SELECT {', '.join(typed)} FROM {texts}")
    file.unlink()
    return table


def _shape_types(connection: Connection) -> list[int]:
    """Return the numbers of PostGIS's types, which differ from one database to the next."""
    return [oid for (oid,) in connection.execute("SELECT oid FROM pg_type WHERE typname IN ('geometry', 'geography')")]


def _scan(file: Path, width: int) -> str:
    columns = ", ".join(f"c{n}: 'VARCHAR'" for n in range(width))
    return f"""read_csv(
        {sql.literal(str(file))}, columns = {{{columns}}}, auto_detect = false, header = false, parallel = false,
        nullstr = 'null', allow_quoted_nulls = false, new_line = '\\n', quote = '"', escape = '"',
        max_line_size = {MAX_ROW_BYTES}, buffer_size = {MAX_ROW_BYTES}, hive_partitioning = false
    )"""


def _type(engine: Engine, texts: str, position: int, column: psycopg.Column) -> str:
    if column.type_display.startswith("numeric") and not column.type_display.endswith("]"):
        if column.precision and column.precision <= 38:
            return f"DECIMAL({column.precision},{column.scale})"
        # A sum or an average states no scale, so the scale is taken from its values.
        whole, scale, odd = engine.row(f"""
            SELECT max(length(split_part(c{position}, '.', 1))), max(length(split_part(c{position}, '.', 2))),
                   bool_or(regexp_matches(c{position}, '[a-z]'))
            FROM {texts}
        """)
        fits = not odd and (whole or 0) + (scale or 0) <= 38
        return "VARCHAR" if not fits else f"DECIMAL(38,{scale})" if scale else "HUGEINT"
    return ENGINE_TYPES.get(re.sub(r"\(.*\)", "", column.type_display), "VARCHAR")
