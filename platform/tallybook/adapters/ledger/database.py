"""Runs the ledger's statements through a database's own driver.

SQLAlchemy is left to the migrations, because importing it would add a tenth to a daily load.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import RLock
from typing import Any, ClassVar

from tallybook.adapters.ledger.tables import LedgerTable, Ordinal
from tallybook.core import sql
from tallybook.errors import TallybookError

Row = dict[str, Any]
TYPES = {str: "TEXT", int: "BIGINT", Ordinal: "INTEGER", bool: "BOOLEAN", float: "FLOAT"}


class LedgerDatabase(ABC):
    """One connection, opened when it is first needed. Statements must run inside `transaction`."""

    DIALECT: ClassVar[str]  # SQLAlchemy's name for the database and its driver
    SCHEMA: ClassVar[str | None]  # that holds the tables
    ERROR: ClassVar[type[Exception]]  # the base of the driver's errors
    PLACEHOLDER: ClassVar[str]
    INSTANT: ClassVar[str]  # the type of a timestamp
    CONCATENATE: ClassVar[str]  # the aggregate that joins texts

    def __init__(self) -> None:
        self._connection: Any = None
        self._in_use = RLock()

    @abstractmethod
    def connect(self) -> Any:
        """Open a DB-API connection that begins no transaction by itself."""

    @abstractmethod
    def explain(self, error: Any) -> TallybookError:
        """Translate one of the driver's errors."""

    @abstractmethod
    def has_table(self, table: LedgerTable) -> bool: ...

    def stored(self, value: object) -> object:
        """Return a value as the driver is to get it."""
        return value

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._in_use:
            try:
                self._connection = self._connection or self.connect()
                self._connection.execute("BEGIN")
                yield
                self._connection.execute("COMMIT")
            except BaseException as error:
                self.close()  # that rolls back, and the next transaction does not inherit a broken connection
                if isinstance(error, self.ERROR):
                    raise self.explain(error) from error
                raise

    def execute(self, statement: str, values: Iterable[object] = ()) -> list[tuple[Any, ...]]:
        cursor = self._connection.execute(statement, [*map(self.stored, values)])
        return cursor.fetchall() if cursor.description else []

    def name_of(self, table: LedgerTable) -> str:
        return sql.name(*filter(None, (self.SCHEMA, table.name)))

    def create(self, table: LedgerTable) -> None:
        types = TYPES | {datetime: self.INSTANT}
        columns = ", ".join(
            f"{sql.name(name)} {types[kind]} {'' if name in table.nullable else 'NOT NULL'}"
            for name, kind in table.columns.items()
        )
        self.execute(
            f"CREATE TABLE IF NOT EXISTS {self.name_of(table)} ({columns}, PRIMARY KEY ({sql.names(table.key)}))"
        )

    def select(self, table: LedgerTable, equal: Mapping[str, object]) -> list[Row]:
        """Return the rows that have these values, in the order of the table's key."""
        found = self.execute(
            f"SELECT {sql.names(table.columns, 't')} FROM {self.name_of(table)} AS t "
            f"WHERE {self._having(equal)} ORDER BY {sql.names(table.key)}",
            equal.values(),
        )
        rows = [dict(zip(table.columns, values, strict=True)) for values in found]
        for name, kind in table.columns.items():
            for row in rows if kind in (bool, datetime) else ():
                row[name] = bool(row[name]) if kind is bool else _in_utc(row[name])
        return rows

    def insert(self, table: LedgerTable, rows: Sequence[Row]) -> None:
        places = ", ".join(self.PLACEHOLDER for _ in table.columns)
        self._connection.cursor().executemany(
            f"INSERT INTO {self.name_of(table)} ({sql.names(table.columns)}) VALUES ({places})",
            [[self.stored(row[name]) for name in table.columns] for row in rows],
        )

    def delete(self, table: LedgerTable, *equal: Row) -> None:
        """Delete the rows that have the values of any of these, which must all name the same columns."""
        statement = f"DELETE FROM {self.name_of(table)} WHERE {self._having(equal[0])}"
        self._connection.cursor().executemany(statement, [[*row.values()] for row in equal])

    def update(self, table: LedgerTable, column: str, old: str, new: str) -> None:
        has_value = self._having([column])
        self.execute(f"UPDATE {self.name_of(table)} SET {has_value} WHERE {has_value}", [new, old])

    def _having(self, columns: Iterable[str]) -> str:
        return " AND ".join(f"{sql.name(column)} = {self.PLACEHOLDER}" for column in columns) or "TRUE"


def _in_utc(stored: datetime | str | None) -> datetime | None:
    """Read a timestamp. SQLite has it as text, in UTC and without a zone."""
    if isinstance(stored, str):
        return datetime.fromisoformat(stored).replace(tzinfo=UTC)
    return stored and stored.astimezone(UTC)
