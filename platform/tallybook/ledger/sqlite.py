"""The embedded ledger: a SQLite file, with lock files beside it."""

import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path

import sqlalchemy as sa

from tallybook.core.locks import file_lock
from tallybook.errors import StoreError, TallybookError, UnavailableError
from tallybook.ledger.base import Ledger, lock_label


class SQLiteLedger(Ledger):
    def __init__(self, location: str, root: Path, wait: float) -> None:
        self._path, self._wait = root / Path(location).expanduser(), wait
        database = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.QueuePool, hide_parameters=True)
        # Python's driver would leave a migration's DDL outside the transaction.
        sa.event.listen(database, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        super().__init__(database, schema=None)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, self._wait, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = NORMAL")  # a last commit lost to a power cut is in the lake
        return connection

    def _may_exist(self) -> bool:
        return self._path.exists()

    def _migrate(self) -> None:
        with closing(self._database.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA journal_mode = WAL")  # readers and the writer never block each other
        super()._migrate()

    def lock(self, name: str) -> AbstractContextManager[None]:
        return file_lock(self._path.parent / "locks" / f"{name.replace(' ', '-')}.lock", lock_label(name), self._wait)

    def _explain(self, error: sa.exc.DBAPIError) -> TallybookError:
        if isinstance(error, sa.exc.OperationalError) and "no such" not in str(error.orig):
            return UnavailableError(
                f"The ledger {self._path} cannot be used now: {error.orig}. "
                "Nothing is lost: check the disk, and run again."
            )
        return StoreError(
            f"The ledger {self._path} is damaged: {error.orig}. "
            "Move it away: `tallybook run` makes it again from the lake."
        )
