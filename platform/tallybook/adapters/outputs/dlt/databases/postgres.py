"""Postgres, and Redshift, which speaks its protocol."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Any

from dlt.common.data_writers.escape import escape_redshift_literal
from sqlalchemy import make_url

from tallybook.adapters.outputs.dlt.columns import Limits
from tallybook.adapters.outputs.dlt.databases.base import COMMENT, LOCK_SECONDS, Database, WorkTable

SYSTEM_COLUMNS = "tableoid|xmin|xmax|cmin|cmax|ctid"
TABLES = """
    SELECT relname, obj_description(c.oid, 'pg_class') FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE nspname = %s
"""


class PostgresFamily(Database):
    has_ddl_transactions = alters_columns = True

    def _tables(self) -> Sequence[Sequence[Any]]:
        return self.execute(TABLES, self.schema)

    @contextmanager
    def _cursor(self, query: str) -> Iterator[Any]:
        self.execute("SET timezone = 'UTC'; SET extra_float_digits = 2")
        with self.transaction(), self.sql.native_connection.cursor("rows") as cursor:  # a name keeps them on the server
            cursor.execute(query)
            yield cursor

    def replace_table(self, table: str, rows: WorkTable) -> None:
        self.execute(f"CREATE TABLE {table} AS SELECT {rows.renamed} FROM {rows.name}")
        self.execute(f"COMMENT ON TABLE {table} IS '{COMMENT}'")


class Postgres(PostgresFamily):
    destination = "postgres"
    limits = Limits(name=rf"(?!({SYSTEM_COLUMNS})$)[^\0]+", name_bytes=63, tells_case=True, has_nul=False)
    file_format = "csv"
    fixed_options = MappingProxyType({"csv_format": None})
    is_tested = True

    def _credentials(self) -> Any:
        """dlt asks for a password and a host, which libpq can also take from a socket, a file or the query."""
        stated = super()._credentials()
        if isinstance(stated, str):
            url = make_url(stated)
            stated = {**url.translate_connect_args(), "query": dict(url.query)}
        query = {"client_encoding": "utf8", "keepalives_idle": "30", "connect_timeout": 10} | stated.get("query", {})
        return {"password": "", "host": "", "connect_timeout": query["connect_timeout"], **stated, "query": query}

    def _connect(self) -> None:
        super()._connect()
        self.execute(f"SET lock_timeout = '{LOCK_SECONDS}s'")

    def is_warehouse(self) -> bool:
        has_log = self.execute(f"{TABLES} AND relname = 'change_log'", "metadata")
        return bool(has_log) and self.schema in ("history", "marts", "metadata")

    def load(self, table: str, file: Path, load_id: str) -> None:
        """dlt reads an empty text as NULL in each column that it knows to be nullable."""
        for column in self.client.schema.tables[table]["columns"].values():
            column["nullable"] = False
        super().load(table, file, load_id)

    def remove_deleted_rows(self, table: str) -> None:
        self.execute(f"VACUUM (FULL, ANALYZE) {table}")


class Redshift(PostgresFamily):
    destination = "redshift"
    limits = Limits(
        name=rf"(?!(?i:{SYSTEM_COLUMNS}|oid|insertxid|deletexid)$)[^\0]+",
        name_bytes=127,
        value_bytes=64_000,
        has_nul=False,
        has_time=False,
    )
    same_text = "{0} = {1} AND MD5({0}) = MD5({1})"  # = alone ignores trailing spaces

    def _connect(self) -> None:
        super()._connect()
        self.file_format = "parquet" if self.staging else "insert_values"
        self.client.capabilities.escape_literal = redshift_literal


def redshift_literal(value: Any) -> str:
    """dlt writes numbers as Python does, which SQL reads as another type, or not at all."""
    if isinstance(value, float):
        special = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        return f"CAST('{repr(value) if math.isfinite(value) else special}' AS float8)"
    return f"{value:f}" if isinstance(value, Decimal) else str(escape_redshift_literal(value))
