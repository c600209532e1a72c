"""The ledger in Postgres, whose advisory locks keep a source to one process across machines."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.base import Ledger, lock_label
from tallybook.adapters.ledger.database import LedgerDatabase
from tallybook.core import postgres_connection
from tallybook.core.locks import busy
from tallybook.errors import TallybookError, UnavailableError


class PostgresLedger(Ledger):
    def __init__(self, location: str, root: Path, wait: float) -> None:
        self._wait = wait
        self._locks: list[psycopg.Connection[Any]] = []
        super().__init__(_Postgres(location, wait))

    @contextmanager
    def _own_connection(self) -> Iterator[psycopg.Connection[Any]]:
        try:
            with closing(self.database.connect()) as connection:
                yield connection
        except psycopg.Error as error:
            raise self.database.explain(error) from error

    def _migrate(self) -> None:
        with self._own_connection() as connection:
            postgres_connection.create_schema(connection, tables.SCHEMA)
        super()._migrate()

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold an advisory lock on a dedicated connection, so that the server frees it if this process dies."""
        with self._own_connection() as connection:
            try:
                connection.execute("SELECT pg_advisory_lock(%s)", [postgres_connection.lock_number("ledger", name)])
            except psycopg.errors.LockNotAvailable:
                raise busy(lock_label(name), self._wait) from None
            self._locks.append(connection)
            try:
                yield
            finally:
                self._locks.remove(connection)
                with suppress(psycopg.Error):  # closing frees it too, but only a moment later
                    connection.execute("SELECT pg_advisory_unlock_all()")

    def confirm_locks(self) -> None:
        try:
            for connection in self._locks:
                connection.execute("SELECT 1")
        except psycopg.Error as error:
            raise UnavailableError("The connection to the ledger was lost, and the source's lock with it.") from error


class _Postgres(LedgerDatabase):
    DIALECT, SCHEMA, ERROR = "postgresql+psycopg", tables.SCHEMA, psycopg.Error
    PLACEHOLDER, INSTANT, CONCATENATE = "%s", "TIMESTAMPTZ", "string_agg"

    def __init__(self, url: str, wait: float) -> None:
        super().__init__()
        self._url, self._wait = url, wait

    def connect(self) -> psycopg.Connection[Any]:
        return postgres_connection.connect(self._url, "ledger", self._wait)

    def has_table(self, table: tables.LedgerTable) -> bool:
        listed = "SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = %s"
        return bool(self.execute(listed, [self.SCHEMA, table.name]))

    def explain(self, error: psycopg.Error) -> TallybookError:
        return postgres_connection.explain(error, "ledger")
