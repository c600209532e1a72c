"""MySQL and MariaDB, through dlt's destination for SQLAlchemy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from tallybook.adapters.outputs.base import OutputError
from tallybook.adapters.outputs.dlt.columns import Kinds, Limits
from tallybook.adapters.outputs.dlt.databases.base import COMMENT, LOCK_SECONDS, Database, WorkTable

# A server's own mode may cut a value short with a warning, or read an empty text as NULL. Its engine may not roll back.
SESSION = f"""
    SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', default_storage_engine = InnoDB, sql_safe_updates = 0,
        lock_wait_timeout = {LOCK_SECONDS}
"""
LOGIN_SECONDS = 10
INDEXED_CHARACTERS, INDEXED_COLUMNS = 150, 4  # InnoDB's limit is 3,072 bytes, at four a character


class MySql(Database):
    destination = "sqlalchemy"
    limits = Limits(name=r"[\x01-\uffff]{0,63}[\x21-\uffff]", has_nan=False)
    is_tested = True

    def _credentials(self) -> Any:
        stated = super()._credentials()
        url = sa.make_url(stated) if isinstance(stated, str) else sa.URL.create(**{"drivername": "mysql", **stated})
        if url.get_backend_name() not in ("mysql", "mariadb"):
            raise OutputError(
                "Through SQLAlchemy, Tallybook writes only to MySQL and MariaDB, since it has to know what a database "
                "holds exactly. For another database, give `dlt` its own name, such as postgres or mssql.",
                permanent=True,
            )
        url = url.set(drivername=f"mysql+{url.drivername.partition('+')[2] or 'pymysql'}")
        # PyMySQL's connect_timeout does not cover the login, so a server that says nothing would be awaited for ever.
        self._limits_login = url.get_driver_name() == "pymysql" and "read_timeout" not in url.query
        timeout = {"read_timeout": str(LOGIN_SECONDS)} if self._limits_login else {}
        return url.update_query_dict({"charset": "utf8mb4", **timeout}).render_as_string(hide_password=False)

    def _connect(self) -> None:
        super()._connect()
        if self._limits_login:
            self.sql.native_connection.connection.dbapi_connection._read_timeout = None
        self.execute(SESSION)
        [(packet, lowers_names)] = self.execute("SELECT @@max_allowed_packet, @@lower_case_table_names")
        self.limits = replace(self.limits, value_bytes=packet // 2 - 1024)  # escaping may double a value's length
        self.client.capabilities.has_case_sensitive_identifiers = not lowers_names
        # Only these collations tell 'a' from 'A', 'á' and 'a '.
        collation = "utf8mb4_nopad_bin" if self.sql.dialect.is_mariadb else "utf8mb4_0900_bin"
        self.types = {
            "text": mysql.LONGTEXT(charset="utf8mb4", collation=collation),
            "binary": mysql.LONGBLOB(),
            "time": mysql.TIME(fsp=6),
        }

    def column(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def execute(self, statement: str, *values: str) -> Sequence[Sequence[Any]]:
        return super().execute(statement if values else statement.replace(":", r"\:"), *values)  # or `:a` is a value

    def _tables(self) -> Sequence[Sequence[Any]]:
        return self.execute(
            "SELECT table_name, table_comment FROM information_schema.tables WHERE table_schema = %s", self.schema
        )

    def stored_columns(self, table: str) -> dict[str, Any]:
        found = self.execute(f"SHOW FULL COLUMNS FROM {self.table(table)}")
        return {name: (kind, collation) for name, kind, collation, *_ in found}

    @contextmanager
    def _cursor(self, query: str) -> Iterator[Any]:
        streamed = sa.text(query.replace(":", r"\:")).execution_options(stream_results=True)
        with self.sql.execute_query(streamed) as cursor:
            yield cursor

    def _array(self, values: Sequence[Any], arrow: pa.DataType) -> pa.Array:
        if pa.types.is_time(arrow):  # the driver gives a duration
            return pa.array(values, pa.duration("us")).view(arrow)
        return super()._array(values, arrow)

    def create(self, table: str, kinds: Kinds, *, is_keys: bool = False) -> None:
        """Without an index, MariaDB would read all changed keys again for each row of the real table."""
        created = self.client._to_table_object(self.describe(table, kinds))
        if is_keys:
            columns = list(kinds)[:INDEXED_COLUMNS]
            lengths = {name: INDEXED_CHARACTERS for name in columns if kinds[name] in ("text", "binary")}
            sa.Index("by_key", *(created.c[name] for name in columns), mysql_length=lengths)
        self.sql.create_table(created)

    def replace_table(self, table: str, rows: WorkTable) -> None:
        """Grants and views go by a table's name, so they outlast the exchange. Both other names are work tables'."""
        new, old = (f"{rows.name.removesuffix('`')}_{age}`" for age in ("new", "old"))
        self.execute(f"CREATE TABLE {new} COMMENT '{COMMENT}' AS SELECT {rows.renamed} FROM {rows.name}")
        is_there = any(self.table(name) == table for name in self.tables())
        self.execute(f"RENAME TABLE {f'{table} TO {old}, ' if is_there else ''}{new} TO {table}")

    def remove_deleted_rows(self, table: str) -> None:
        self.execute(f"ALTER TABLE {table} FORCE")
