"""ClickHouse. It has no transactions, so a reader may briefly miss the rows of the keys that are being replaced."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from tallybook.adapters.outputs.dlt.columns import Limits
from tallybook.adapters.outputs.dlt.databases.base import COMMENT, Database, WorkTable

ROWS_IN_A_BLOCK = 10_000


class ClickHouse(Database):
    destination = "clickhouse"
    # dlt splits a statement at each ; and takes %( for a value.
    limits = Limits(name=r"[^\0;%]+", tells_case=True, years=(1900, 2299), matches_nan=False, has_time=False)
    # Date begins in 1970, and a time without a zone would be shown in the server's.
    types = MappingProxyType({"date": "Date32", "timestamp": "DateTime64(6,'UTC')"})
    has_transactions = False

    def _connect(self) -> None:
        super()._connect()
        self.execute("SELECT 1")  # the driver logs in only now

    def _tables(self) -> Sequence[Sequence[Any]]:
        return self.execute("SELECT name, comment FROM system.tables WHERE database = %s", self.sql.database_name)

    def create_schema(self) -> bool:
        return False  # it is only a prefix

    @contextmanager
    def _cursor(self, query: str) -> Iterator[Any]:
        with self.sql.native_connection.cursor() as cursor:
            cursor.set_stream_results(True, ROWS_IN_A_BLOCK)
            cursor.execute(query)
            yield cursor

    def replace_table(self, table: str, rows: WorkTable) -> None:
        from dlt.destinations.impl.clickhouse.typing import TABLE_ENGINE_TYPE_TO_CLICKHOUSE_ATTR

        engine = TABLE_ENGINE_TYPE_TO_CLICKHOUSE_ATTR[self.client.config.table_engine_type]
        self.execute(
            f"CREATE OR REPLACE TABLE {table} ENGINE = {engine} ORDER BY tuple() "
            f"AS (SELECT {rows.renamed} FROM {rows.name}) COMMENT '{COMMENT}'"
        )

    replace_rows = replace_table

    def replace_keys(self, table: str, rows: WorkTable, keys: WorkTable) -> None:
        listed = f"SELECT {', '.join(keys.columns.values())} FROM {keys.name}"
        self.execute(f"DELETE FROM {table} WHERE ({', '.join(keys.columns)}) IN ({listed})")
        self.execute(f"INSERT INTO {table} {rows.insert}")
