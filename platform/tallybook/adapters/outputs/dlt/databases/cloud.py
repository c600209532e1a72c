"""Snowflake, Databricks and BigQuery. Each loads Parquet, and replaces a table in one statement."""

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from tallybook.adapters.outputs.dlt.columns import OWN_PREFIX, Limits
from tallybook.adapters.outputs.dlt.databases.base import COMMENT, Database, WorkTable

NUMERIC_WHOLE_DIGITS = 29  # of BigQuery's NUMERIC


class Snowflake(Database):
    destination = "snowflake"
    limits = Limits(name=r"[^\0]{1,255}", value_bytes=8 * 2**20)
    fixed_options = MappingProxyType({"keep_staged_files": False})
    same_text = "TO_BINARY({0}, 'UTF-8') = TO_BINARY({1}, 'UTF-8')"  # an account may have a default collation

    def column(self, name: str) -> str:
        """Names are in upper case, in which a query needs no quotes for them."""
        return str(self.sql.escape_column_name(name))

    def _tables(self) -> Sequence[Sequence[Any]]:
        return self.execute(
            "SELECT table_name, comment FROM information_schema.tables WHERE table_schema = %s", self.schema
        )

    def replace_table(self, table: str, rows: WorkTable) -> None:
        self.execute(
            f"CREATE OR REPLACE TABLE {table} COPY GRANTS COMMENT = '{COMMENT}' "
            f"AS SELECT {rows.renamed} FROM {rows.name}"
        )


class Databricks(Database):
    """It has no transaction over two tables, but each change of a table is one commit."""

    destination = "databricks"
    limits = Limits(name=r"[^\0]{1,255}", has_time=False)
    fixed_options = MappingProxyType({"keep_staged_files": False, "insert_api": "copy_into"})
    has_transactions = False
    reads_arrow = True

    def _tables(self) -> Sequence[Sequence[Any]]:
        tables = f"{self.sql.catalog_name()}.information_schema.tables"
        return self.execute(f"SELECT table_name, comment FROM {tables} WHERE table_schema = %s", self.schema)

    def replace_table(self, table: str, rows: WorkTable) -> None:
        """Column mapping lets a name have spaces and punctuation."""
        self.execute(
            f"CREATE OR REPLACE TABLE {table} COMMENT '{COMMENT}' TBLPROPERTIES ('delta.columnMapping.mode' = 'name') "
            f"AS SELECT {rows.renamed} FROM {rows.name}"
        )

    def replace_rows(self, table: str, rows: WorkTable) -> None:
        self.execute(f"INSERT OVERWRITE {table} {rows.insert}")

    def replace_keys(self, table: str, rows: WorkTable, keys: WorkTable) -> None:
        """The source has each new row, which matches nothing, and each key, which matches its old rows."""
        is_key, values = f"{OWN_PREFIX}is_key", ", ".join(rows.columns.values())
        padded = ", ".join(keys.columns.get(real, "NULL") for real in rows.columns)
        matches = " AND ".join(f"{real} = {rows.columns[real]}" for real in keys.columns)
        self.execute(f"""
            MERGE INTO {table}
            USING (SELECT FALSE AS {is_key}, {values} FROM {rows.name} UNION ALL SELECT TRUE, {padded} FROM {keys.name})
                AS changes
            ON {is_key} AND {matches}
            WHEN MATCHED THEN DELETE
            WHEN NOT MATCHED AND NOT {is_key} THEN INSERT ({", ".join(rows.columns)}) VALUES ({values})
        """)


class BigQuery(Database):
    destination = "bigquery"
    limits = Limits(name=r"(?!.*%%)[\w &%=+:'<>#|-]{1,300}", matches_nan=False)
    types = MappingProxyType({"timestamp": "DATETIME"})
    fixed_options = MappingProxyType({"autodetect_schema": False})
    reads_arrow = True

    def _connect(self) -> None:
        super()._connect()
        self.sql.has_dataset()  # the client logs in only now

    def _own_type(self, column: Mapping[str, Any]) -> Any:
        if digits := re.fullmatch(r"decimal\((\d+),(\d+)\)", column["x-kind"]):
            return "BIGNUMERIC" if int(digits[1]) - int(digits[2]) > NUMERIC_WHOLE_DIGITS else None
        return super()._own_type(column)

    def _tables(self) -> Sequence[Sequence[Any]]:
        if not self.sql.has_dataset():
            return []
        views = f"{self.sql.fully_qualified_dataset_name()}.INFORMATION_SCHEMA"
        return self.execute(f"""
            SELECT t.table_name, o.option_value FROM {views}.TABLES AS t
            LEFT JOIN {views}.TABLE_OPTIONS AS o ON o.table_name = t.table_name AND o.option_name = 'description'
        """)

    def replace_table(self, table: str, rows: WorkTable) -> None:
        self.execute(
            f"CREATE OR REPLACE TABLE {table} OPTIONS (description = '{COMMENT}') "
            f"AS SELECT {rows.renamed} FROM {rows.name}"
        )
