"""The statements and bulk transfers that a warehouse offers, apart from what it knows of sources."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from typing import Any, ClassVar

from tallybook.adapters.warehouse.parameters import Syntax
from tallybook.core import sql
from tallybook.errors import TallybookError


class Database(ABC):
    """A warehouse takes portable SQL, in the engine's dialect.

    Only `select_native`, `first_row` and `materialized` take SQL in the warehouse's own DIALECT.
    """

    DIALECT: ClassVar[str]  # sqlglot's name for its SQL
    TYPES: ClassVar[Mapping[str, str]] = {}  # its names for the engine's types, where they differ
    HASH: ClassVar[str] = "hash"  # its function from text to an evenly spread integer
    ROW_HASH: ClassVar[str | None] = None  # its SQL for a hash of the row `_tb_row`; None where scans are billed
    SYNTAX: ClassVar[Syntax] = Syntax()  # how parameters get into its SQL
    SEES_THE_ENGINE: ClassVar[bool] = False  # whether its queries can read the engine's tables
    BINDS_VIEWS: ClassVar[bool] = False  # whether a view follows a renamed table, and keeps it from being dropped
    DEFERS_WRITES: ClassVar[bool] = False  # whether a transaction's writes are sent only when it ends

    @abstractmethod
    def connected(self, *, write: bool = False) -> AbstractContextManager[None]:
        """Open a scope for statements, which are one transaction if `write` is set. Scopes may be nested."""

    @abstractmethod
    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """Run one of Tallybook's own statements, and return its rows.

        A write may be deferred until the transaction ends. Only `first_row` and `forbid` are sure to see it.
        """

    @abstractmethod
    def query(self, statement: str) -> list[tuple[Any, ...]]:
        """Run a statement on a user's rows. Unlike `execute`, it raises QueryError if the statement fails."""

    @abstractmethod
    def select(self, query: str) -> str:
        """Run one read-only query, and return the name of an engine table with its result."""

    @abstractmethod
    def append(self, table: str, *rows: str) -> None:
        """Add the results of engine queries to a table."""

    @abstractmethod
    def upload(self, rows: str) -> str:
        """Make an engine query's result readable in the warehouse while connected, and return it as a FROM item."""

    @abstractmethod
    def has_table(self, schema: str, table: str) -> bool: ...

    @abstractmethod
    def columns(self, table: str) -> dict[str, str]:
        """Return a table's columns in order, with this warehouse's names for their types."""

    @abstractmethod
    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int | None) -> bool:
        """Give a mart's table these columns and room for `days` days. Return whether that emptied the table.

        With None, the mart has no period, and its table is not laid out by `date`.
        """

    @abstractmethod
    def clear_free_space(self, tables: Sequence[tuple[str, str]]) -> list[str]:
        """Remove every trace of the rows that these tables had before they were emptied, and of dropped tables.

        Return what had to be left. A later call tries that again.
        """

    def defines(self, name: str) -> bool | None:
        """Return whether any schema has a function or a type of this name, or None if that cannot be told."""
        return None

    def expiring_copies(self, made_before: datetime) -> list[str]:
        """Describe the copies of rows, made before a time, that Tallybook must leave to expire and that still exist."""
        return []

    def out_of_reach(self) -> list[str]:
        """Name the copies of deleted rows that the warehouse's server keeps or sends, each as a phrase for a list."""
        return []

    def interrupt(self) -> None:  # noqa: B027
        """Cancel, from another thread, the statement that the warehouse's server is running, if that is possible."""

    def close(self) -> None:  # noqa: B027
        """Close the connection, if this warehouse keeps one."""

    def kept_open(self) -> AbstractContextManager[None]:
        """Keep the warehouse open across many short transactions, where that is faster."""
        return nullcontext()

    def in_engine(self, query: str) -> str:
        """Make one of our own queries' result readable in the engine while connected, and return it as a FROM item."""
        return self.select(query)

    def select_native(self, query: str) -> str:
        """Run a user's read-only query, and return the name of an engine table with its result."""
        return self.select(query)

    def first_row(self, query: str) -> Sequence[Any]:
        """Return the first row of a user's query, or an empty sequence if it has no rows."""
        return next(iter(self.query(f"SELECT * FROM ({query}) AS q LIMIT 1")), ())

    @contextmanager
    def materialized(self, query: str) -> Iterator[str]:
        """Yield the name of a temporary table with the result of a user's query. It needs a transaction."""
        self.query(f"CREATE TEMP TABLE _tb_kept AS {query}")
        yield "_tb_kept"
        self.execute("DROP TABLE _tb_kept")  # after a fault, the rollback drops it

    def insert(self, table: str, rows: Sequence[Sequence[sql.Value]]) -> None:
        if rows:
            self.execute(f"INSERT INTO {table} VALUES {', '.join(f'({sql.literals(row)})' for row in rows)}")

    def insert_selected(self, table: str, columns: Sequence[str], query: str) -> None:
        """Add the result of a query on the warehouse's own tables, which has the types of these columns, to a table."""
        self.execute(f"INSERT INTO {table} ({sql.names(columns)}) {query}")

    def empty(self, table: str) -> None:
        """Remove all of a table's rows, in a way that lets `clear_free_space` leave no trace of them."""
        self.execute(f"DELETE FROM {table} WHERE TRUE")

    def forbid(self, query: str, error: Callable[[int], TallybookError]) -> None:
        """Abort the transaction if a query gives a row. Its one column, `found`, is a count or a delivery_sqn."""
        if found := self.execute(query):
            raise error(found[0][0])

    def is_complete(self, schema: str, table: str) -> bool:
        """Return whether the table exists, with no change of its columns left unfinished."""
        return self.has_table(schema, table)

    def ensure_table(self, schema: str, table: str, columns: Mapping[str, str]) -> None:
        if not self.has_table(schema, table):
            self._create_schema(schema)
            self.create_table(sql.name(schema, table), columns)

    def create_table(self, table: str, columns: Mapping[str, str]) -> None:
        self.execute(f"CREATE TABLE IF NOT EXISTS {table} ({self.declared(columns)})")

    def add_count(self, table: str, column: str) -> None:
        """Add an integer column to a table, with 0 in the rows that it has."""
        self.execute(f"ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {sql.name(column)} BIGINT DEFAULT 0")

    def _create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")

    def declared(self, columns: Mapping[str, str]) -> str:
        return ", ".join(f"{sql.name(name)} {self.type_name(kind)}" for name, kind in columns.items())

    def type_name(self, kind: str) -> str:
        """Return this warehouse's name for one of the engine's types."""
        return self.TYPES.get(kind, kind)

    def location_of(self, schema: str) -> tuple[str | None, str]:
        """Return the database and the schema that other tools must name. None is the database they connect to."""
        return None, schema
