"""The ledger in Postgres, whose advisory locks keep a source to one process across machines."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa

from tallybook.core import postgres_connection
from tallybook.core.locks import busy
from tallybook.errors import TallybookError, UnavailableError
from tallybook.ledger import tables
from tallybook.ledger.base import Ledger, lock_label


class PostgresLedger(Ledger):
    def __init__(self, location: str, root: Path, wait: float) -> None:
        self._url, self._wait = location, wait
        self._locks: list[psycopg.Connection[Any]] = []
        database = sa.create_engine("postgresql+psycopg://", creator=self._connect, hide_parameters=True)
        super().__init__(database, schema=tables.SCHEMA)

    def _connect(self) -> psycopg.Connection[Any]:
        connection = postgres_connection.connect(self._url, "ledger", self._wait)
        connection.autocommit = False
        return connection

    @contextmanager
    def _own_connection(self) -> Iterator[psycopg.Connection[Any]]:
        try:
            with closing(postgres_connection.connect(self._url, "ledger", self._wait)) as connection:
                yield connection
        except psycopg.Error as error:
            raise postgres_connection.explain(error, "ledger") from error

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

    def _explain(self, error: sa.exc.DBAPIError) -> TallybookError:
        assert isinstance(error.orig, psycopg.Error)
        return postgres_connection.explain(error.orig, "ledger")
