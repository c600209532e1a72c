"""The embedded ledger: a SQLite file, with lock files beside it."""

import sqlite3
from contextlib import AbstractContextManager, closing
from datetime import UTC, datetime
from pathlib import Path

from tallybook.adapters.ledger.base import Ledger, lock_label
from tallybook.adapters.ledger.database import LedgerDatabase
from tallybook.adapters.ledger.tables import LedgerTable
from tallybook.core.locks import file_lock
from tallybook.errors import LockTimeoutError, StoreError, TallybookError, UnavailableError


class SQLiteLedger(Ledger):
    def __init__(self, location: str, root: Path, wait: float) -> None:
        self._path, self._wait = root / Path(location).expanduser(), wait
        super().__init__(_SQLite(self._path, wait))

    def _may_exist(self) -> bool:
        return self._path.exists()

    def _migrate(self) -> None:
        try:
            with closing(self.database.connect()) as connection:
                connection.execute("PRAGMA journal_mode = WAL")  # readers and the writer never block each other
        except sqlite3.Error as error:
            raise self.database.explain(error) from error
        super()._migrate()

    def lock(self, name: str) -> AbstractContextManager[None]:
        return file_lock(self._path.parent / "locks" / f"{name.replace(' ', '-')}.lock", lock_label(name), self._wait)


class _SQLite(LedgerDatabase):
    DIALECT, SCHEMA, ERROR = "sqlite", None, sqlite3.Error
    PLACEHOLDER, INSTANT, CONCATENATE = "?", "DATETIME", "group_concat"

    def __init__(self, path: Path, wait: float) -> None:
        super().__init__()
        self._path, self._wait = path, wait

    def connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, self._wait, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = NORMAL")  # a last commit lost to a power cut is in the lake
        return connection

    def has_table(self, table: LedgerTable) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", [table.name]))

    def stored(self, value: object) -> object:
        if isinstance(value, datetime):
            return value.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
        return value

    def explain(self, error: sqlite3.Error) -> TallybookError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return LockTimeoutError(
                f"The ledger {self._path} is locked by another program. Nothing is lost: run again."
            )
        if isinstance(error, sqlite3.OperationalError) and "no such" not in str(error):
            return UnavailableError(
                f"The ledger {self._path} cannot be used now: {error}. Nothing is lost: check the disk, and run again."
            )
        return StoreError(
            f"The ledger {self._path} is damaged: {error}. Move it away: `tallybook run` makes it again from the lake."
        )
