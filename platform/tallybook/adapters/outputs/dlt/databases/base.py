"""One schema of a destination: looking at its tables, having dlt load them, and changing them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from dlt.common.libs.pyarrow import get_column_type_from_py_arrow

from tallybook.adapters.outputs.base import OutputContext
from tallybook.adapters.outputs.dlt.columns import Kinds, Limits, type_of
from tallybook.adapters.outputs.dlt.databases.connection import Connection
from tallybook.adapters.outputs.dlt.entries import DltPlugin

MARK = "Tallybook writes this table"
COMMENT = f"{MARK}, and knows it by this comment."
LOCK_SECONDS = 60  # how long a statement waits for another session's lock, where the default is for ever
CELLS_IN_A_BATCH = 200_000


@dataclass(frozen=True)
class WorkTable:
    """A loaded work table. All its names are quoted."""

    name: str
    columns: dict[str, str]  # each column of the real table, with the one that has its values here
    kinds: Kinds  # by the real table's columns

    @property
    def insert(self) -> str:
        """What follows `INSERT INTO table`."""
        return f"({', '.join(self.columns)}) SELECT {', '.join(self.columns.values())} FROM {self.name}"

    @property
    def renamed(self) -> str:
        """A select list that gives the columns their real names."""
        return ", ".join(f"{here} AS {real}" for real, here in self.columns.items())


class Database(Connection, ABC):
    limits: Limits
    file_format = "parquet"
    types: Mapping[str, Any] = {}  # by kind, where dlt's choice would not hold every value
    has_transactions = True
    has_ddl_transactions = False
    alters_columns = False  # true where replacing a table would lose its grants, or is refused for the sake of a view
    is_tested = False  # whether Tallybook's tests run on the real thing. If not, each work table is read back
    reads_arrow = False
    is_exclusive = False  # whether a connection keeps other programs out, and so has to be brief
    same_text = "{0} = {1}"  # has to tell letter case, accents and trailing spaces apart

    def __init__(self, entries: DltPlugin, context: OutputContext, *, writes: bool) -> None:
        super().__init__(entries, context, writes=writes)
        mapper, by_dlt = self.client.type_mapper, self.client.type_mapper.to_destination_type
        mapper.to_destination_type = lambda column, table: self._own_type(column) or by_dlt(column, table)

    # Names

    def folded(self, table: str) -> str:
        """Return the name under which `tables` lists a table."""
        name: str = self.sql.make_qualified_table_name_path(table, quote=False)[-1]
        return name if self.client.capabilities.has_case_sensitive_identifiers else name.lower()

    def table(self, name: str) -> str:
        return str(self.sql.make_qualified_table_name(name))

    def column(self, name: str) -> str:
        return str(self.sql.escape_column_name(name, casefold=False))

    @property
    def schema(self) -> str:
        """The schema's name as the catalog has it."""
        return str(self.client.capabilities.casefold_identifier(self.entries.schema_))

    # Queries

    def execute(self, statement: str, *values: str) -> Sequence[Sequence[Any]]:
        """Run a statement. Only one that has no name of the user's columns can take values, each as %s."""
        return self.sql.execute_sql(statement, *values) or []

    def transaction(self) -> AbstractContextManager[Any]:
        return self.sql.begin_transaction() if self.has_transactions else nullcontext()

    def tables(self) -> dict[str, str]:
        """Return the comment of each table and view in the schema."""
        tells_case = self.client.capabilities.has_case_sensitive_identifiers
        return {name if tells_case else name.lower(): comment or "" for name, comment in self._tables()}

    @abstractmethod
    def _tables(self) -> Sequence[Sequence[Any]]: ...

    def is_warehouse(self) -> bool:
        """Return whether the schema is one that Tallybook keeps a warehouse in."""
        return False

    def stored_columns(self, table: str) -> dict[str, Any]:
        return dict(self.client.get_storage_table(table)[1])

    def count(self, table: str) -> int:
        return int(self.execute(f"SELECT count(*) FROM {self.table(table)}")[0][0])

    def batches(self, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Yield a query's rows in the given types, without holding them all."""
        size = CELLS_IN_A_BATCH // len(schema) + 1
        if self.reads_arrow:
            with self.sql.execute_query(query) as cursor:
                for part in cursor.iter_arrow(size):
                    yield from pa.table(part).rename_columns(schema.names).cast(schema).to_batches()
            return
        with self._cursor(query) as cursor:
            while rows := cursor.fetchmany(size):
                columns = zip(zip(*rows, strict=True), schema.types, strict=True)
                yield pa.record_batch([self._array(values, arrow) for values, arrow in columns], schema)

    def _cursor(self, query: str) -> AbstractContextManager[Any]:
        return self.sql.execute_query(query)  # type: ignore[no-any-return]

    def _array(self, values: Sequence[Any], arrow: pa.DataType) -> pa.Array:
        if pa.types.is_timestamp(arrow) or pa.types.is_binary(arrow):
            return pa.array(values, arrow)
        return pa.array(values).cast(arrow)  # unlike a conversion, a cast refuses to round

    # Loading, which is dlt's work

    def describe(self, table: str, kinds: Kinds) -> Any:
        """Tell dlt of a table, and return its description of that."""
        columns = {
            name: {"name": name, "x-kind": kind, **get_column_type_from_py_arrow(type_of(kind))}
            for name, kind in kinds.items()
        }
        for client in filter(None, (self.client, self.staging)):
            client.schema.tables[table] = {"name": table, "columns": columns, "write_disposition": "append"}
        return self.client.prepare_load_table(table)

    def _own_type(self, column: Mapping[str, Any]) -> Any:
        return self.types.get(column["x-kind"])

    def create_schema(self) -> bool:
        """Create the schema if it is missing, and return whether it was."""
        if is_missing := not self.sql.has_dataset():
            self.sql.create_dataset()
        return is_missing

    def drop_schema(self) -> None:
        self.execute(f"DROP SCHEMA {self.sql.fully_qualified_dataset_name()}")

    def create(self, table: str, kinds: Kinds, *, is_keys: bool = False) -> None:
        """Create a table of our own, whose names need no care."""
        columns = list(self.describe(table, kinds)["columns"].values())
        for statement in self.client._get_table_update_sql(table, columns, False):
            self.execute(statement)

    def load(self, table: str, file: Path, load_id: str) -> None:
        """Append a file to a table. With a staging bucket, the file goes there first, and a note says where it is."""
        if self.staging:
            url = self._run(self.staging, table, str(file), load_id).make_remote_url()
            (file := file.with_suffix(".reference")).write_text(url, "utf-8")
        self._run(self.client, table, str(file), load_id)

    def _run(self, client: Any, table: str, file: str, load_id: str) -> Any:
        """Run dlt's job for a file. dlt's own runner would log an error's message, which may quote a value."""
        described = client.prepare_load_table(table)
        job = client.create_load_job(described, file, load_id)
        job.set_run_vars(load_id, client.schema, described)
        job._job_client = client
        job.run()
        return job

    # Changing a real table, whose name is quoted. Where there are transactions, the caller has begun one.

    @abstractmethod
    def replace_table(self, table: str, rows: WorkTable) -> None:
        """Make a table with COMMENT and a work table's columns and rows. Readers see it or its predecessor."""

    def replace_rows(self, table: str, rows: WorkTable) -> None:
        self.execute(f"DELETE FROM {table} WHERE 1 = 1")
        self.execute(f"INSERT INTO {table} {rows.insert}")

    def replace_keys(self, table: str, rows: WorkTable, keys: WorkTable) -> None:
        self.execute(f"DELETE FROM {table} WHERE EXISTS (SELECT 1 FROM {keys.name} WHERE {self._has_key(keys)})")
        self.execute(f"INSERT INTO {table} {rows.insert}")

    def _has_key(self, keys: WorkTable) -> str:
        return " AND ".join(
            (self.same_text if keys.kinds[real] == "text" else "{0} = {1}").format(real, here)
            for real, here in keys.columns.items()
        )

    def replace_columns(self, table: str, rows: WorkTable, gone: Sequence[str], new: Kinds) -> None:
        """Replace all rows, and drop and add some columns. The others keep their place, grants and views."""
        self.execute(f"DELETE FROM {table}")
        for column in gone:
            self.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        described = self.describe("new_columns", new)
        for column, details in described["columns"].items():
            held_as = self.client.type_mapper.to_destination_type(details, described)
            self.execute(f"ALTER TABLE {table} ADD {column} {held_as}")
        self.execute(f"INSERT INTO {table} {rows.insert}")

    def remove_deleted_rows(self, table: str) -> None:
        """Take deleted rows out of a table's files, as far as a statement can. `out_of_reach` names the rest."""
