"""SQL Server and Azure SQL."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from dlt.common.data_writers.escape import escape_mssql_literal

from tallybook.adapters.outputs.dlt.columns import Limits
from tallybook.adapters.outputs.dlt.databases.base import COMMENT, LOCK_SECONDS, Database, WorkTable

LONGEST_PLAIN_TEXT = 2_000  # characters that surely fit in nvarchar(4000)


class SqlServer(Database):
    destination = "mssql"
    limits = Limits(name=r"[\x01-\uffff]{0,127}[\x21-\uffff]", has_nul=False, has_nan=False)
    file_format = "insert_values"
    has_ddl_transactions = alters_columns = True
    # Every collation ignores trailing spaces, and most ignore letter case.
    same_text = "{0} = {1} AND CAST({0} AS varbinary(max)) = CAST({1} AS varbinary(max))"

    def _connect(self) -> None:
        super()._connect()
        self.execute(f"SET XACT_ABORT ON; SET LOCK_TIMEOUT {LOCK_SECONDS * 1000}")
        self.client.capabilities.escape_literal = sql_server_literal

    def _tables(self) -> Sequence[Sequence[Any]]:
        return self.execute(
            """
            SELECT o.name, CAST(p.value AS nvarchar(4000)) FROM sys.objects AS o
            LEFT JOIN sys.extended_properties AS p
                ON p.class = 1 AND p.major_id = o.object_id AND p.minor_id = 0 AND p.name = 'Tallybook'
            WHERE o.schema_id = SCHEMA_ID(%s)
            """,
            self.schema,
        )

    def count(self, table: str) -> int:
        return int(self.execute(f"SELECT count_big(*) FROM {self.table(table)}")[0][0])

    def replace_table(self, table: str, rows: WorkTable) -> None:
        self.execute(f"SELECT {rows.renamed} INTO {table} FROM {rows.name}")
        self.execute(
            "DECLARE @table sysname = OBJECT_NAME(OBJECT_ID(%s)); "
            f"EXEC sp_addextendedproperty 'Tallybook', N'{COMMENT}', 'SCHEMA', %s, 'TABLE', @table",
            table,
            self.schema,
        )


def sql_server_literal(value: Any) -> str:
    """Mend the literals of dlt's that SQL Server would round or cut short.

    It reads a number as a float only with an exponent, and as a decimal only without. It cuts a text that is joined
    from pieces at 4,000 characters, unless the first piece is of the longest type.
    """
    if isinstance(value, float):
        return f"{value:.16e}"
    if isinstance(value, Decimal):
        return f"{value:f}"
    is_long = isinstance(value, str) and len(value) > LONGEST_PLAIN_TEXT
    return ("CAST(N'' AS nvarchar(max)) + " if is_long else "") + str(escape_mssql_literal(value))
