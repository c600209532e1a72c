"""A DuckDB file."""

from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from tallybook.adapters.outputs.base import OutputError
from tallybook.adapters.outputs.dlt.columns import Kinds, Limits
from tallybook.adapters.outputs.dlt.databases.base import CELLS_IN_A_BATCH, COMMENT, Database, WorkTable
from tallybook.core import sql
from tallybook.core.foreign_code import show_error

CATALOG = "tallybook output"  # by default a file's catalog has the file's name, which may be the schema's too
MEGABYTES, MEGABYTES_A_COLUMN = 256, 3  # DuckDB spills rows to disk, but not its buffers for each column


class DuckDb(Database):
    destination = "duckdb"
    limits = Limits(name=r"[^\0]+", years=None)
    has_ddl_transactions = is_tested = is_exclusive = True

    def _credentials(self) -> Any:
        self._engine = duckdb.connect(
            config={
                "threads": 2,
                "memory_limit": f"{MEGABYTES}MB",
                "temp_directory": str(self.context.scratch / "spill"),
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
        )
        self._widest = 0
        return self._engine

    def _connect(self) -> None:
        """A connection that only reads creates no file, changes none, and lets other readers in."""
        super()._connect()
        self.execute("SET enable_progress_bar = false")
        file = self.entries.local_path(self.context.root)
        assert file
        if self.writes:
            file.parent.mkdir(parents=True, exist_ok=True)
        if self.writes or file.exists():
            mode = "READ_WRITE" if self.writes else "READ_ONLY"
            self.execute(f"ATTACH {sql.literal(str(file))} AS {sql.name(CATALOG)} (TYPE duckdb, {mode})")
            self.execute(f"USE {sql.name(CATALOG)}")

    def _explained(self, error: Exception) -> OutputError:
        if self.client is None:
            return super()._explained(error)
        show_error("Opening the DuckDB file", error)
        if "Could not set lock" in str(error) or "file handle conflict" in str(error):
            return OutputError("Another program has the DuckDB file open. Close it there, and run again.")
        return OutputError("The DuckDB file cannot be opened. Check its path in `credentials`.", permanent=True)

    def close(self) -> None:
        super().close()
        if hasattr(self, "_engine"):
            self._engine.close()

    def _tables(self) -> Sequence[Sequence[Any]]:
        return self.execute(
            "SELECT table_name, table_comment FROM information_schema.tables WHERE lower(table_schema) = lower(%s)",
            self.schema,
        )

    def is_warehouse(self) -> bool:
        """Any schema counts, since only the warehouse's own locks may guard its file."""
        return bool(self.execute("FROM duckdb_tables() WHERE schema_name = 'metadata' AND table_name = 'change_log'"))

    def create_schema(self) -> bool:
        is_missing = not self.execute("FROM duckdb_schemas() WHERE lower(schema_name) = lower(%s)", self.schema)
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {sql.name(self.schema)}")
        return is_missing

    def stored_columns(self, table: str) -> dict[str, Any]:
        return {name: kind for name, kind, *_ in self.execute(f"DESCRIBE {self.table(table)}")}

    def _allow_memory_for(self, columns: int) -> None:
        self._widest = max(self._widest, columns)
        self.execute(f"SET memory_limit = '{MEGABYTES + MEGABYTES_A_COLUMN * self._widest}MB'")

    def create(self, table: str, kinds: Kinds, *, is_keys: bool = False) -> None:
        self._allow_memory_for(len(kinds))
        super().create(table, kinds)

    def batches(self, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        self._allow_memory_for(len(schema))
        for batch in self.sql.native_connection.sql(query).to_arrow_reader(CELLS_IN_A_BATCH // len(schema) + 1):
            yield batch.rename_columns(schema.names).cast(schema)

    def _run(self, client: Any, table: str, file: str, load_id: str) -> Any:
        return super()._run(client, table, file.replace("'", "''"), load_id)  # dlt puts the path between quotes

    def replace_table(self, table: str, rows: WorkTable) -> None:
        self.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT {rows.renamed} FROM {rows.name}")
        self.execute(f"COMMENT ON TABLE {table} IS '{COMMENT}'")

    def remove_deleted_rows(self, table: str) -> None:
        self.execute("CHECKPOINT")
