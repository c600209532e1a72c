"""The file of the embedded warehouse, which is attached to the engine only while it is being used.

One writer locks out every other process and one reader locks out writers, so nobody holds it for long.
"""

import re
import shutil
import time
from pathlib import Path
from threading import TIMEOUT_MAX, RLock

import duckdb

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.core.locks import busy, file_lock
from tallybook.errors import StoreError

POLL, LONGEST_ATTACHED = 0.01, 1  # seconds
# How DuckDB's error starts if another process, or this one, has a file open. The file's path comes only after that.
IN_USE = re.compile(r"[\w ]+ Error: (Could not set lock on file|Unique file handle conflict)")
# Clients from DuckDB 1.3 on can open this format. In older ones, grouping by a text with NULLs takes twice as long.
STORAGE_VERSION = "v1.3.0"
# A file's lock belongs to the process, so a thread that closed the file would unlock it for the other threads.
# They therefore take turns with each file.
_turns: dict[Path, RLock] = {}


class DuckDBFile:
    """A database file, which the engine knows as `warehouse` while it is attached."""

    def __init__(self, path: Path, engine: Engine, wait: float) -> None:
        self.path, self._engine, self._wait = path, engine, wait
        self._attached_at: float | None = None
        self._turn = _turns.setdefault(path.resolve(), RLock())

    def attach(self, *, write: bool) -> None:
        """Attach the file, unless it is attached. If it does not exist, a writer creates it and a reader sees none."""
        if self._attached_at is not None:
            return
        deadline = time.monotonic() + self._wait
        if not self._turn.acquire(timeout=min(self._wait, TIMEOUT_MAX)):
            raise busy(f"The warehouse file {self.path.name}", self._wait)
        try:
            if write and not self.path.exists():
                self._create()
            while not self._try_to_attach(write):
                if time.monotonic() > deadline:
                    raise busy(f"The warehouse file {self.path.name}", self._wait)
                time.sleep(POLL)
        except BaseException:
            self._turn.release()
            raise
        self._attached_at = time.monotonic()

    def _try_to_attach(self, write: bool) -> bool:
        target = f"{sql.literal(str(self.path))} AS warehouse (TYPE duckdb, READ_ONLY {not write})"
        try:
            self._engine.db.execute(f"ATTACH {target}" if self.path.exists() else "ATTACH ':memory:' AS warehouse")
        except duckdb.Error as error:
            if IN_USE.match(str(error)):
                return False
            raise StoreError(
                f"Cannot open the warehouse: {error}\nIf the file is damaged, move it away: "
                "`tallybook run` makes it again from the lake."
            ) from error
        return True

    def detach(self) -> None:
        if self._attached_at is not None:
            self._attached_at = None
            try:
                self._engine.execute("USE memory; DETACH warehouse; RESET checkpoint_threshold; RESET max_vacuum_tasks")
            finally:
                self._turn.release()

    def give_others_a_turn(self) -> None:
        """Detach the file if it has been attached for long, and pause so that a waiting process can take it."""
        if time.monotonic() - (self._attached_at or 0) > LONGEST_ATTACHED:
            self.detach()
            time.sleep(3 * POLL)

    def storage_version(self) -> str:
        [(version,)] = self._engine.rows(
            "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'warehouse'"
        )
        return re.sub(r"[^\w.].*", "", version)  # the tag is a range, such as v1.0.0+

    def rewrite(self, version: str) -> None:
        """Copy the attached database to a new file, which takes the old one's place while both are locked."""
        path = self.path.resolve()
        copy = path.with_name(f"{path.name}.copy")
        try:
            _remove(copy)
            options = f"TYPE duckdb, STORAGE_VERSION {sql.literal(version)}"
            self._engine.execute(f"CHECKPOINT warehouse; ATTACH {sql.literal(str(copy))} AS compacted ({options})")
            shutil.copymode(path, copy)
            self._engine.execute("COPY FROM DATABASE warehouse TO compacted; CHECKPOINT compacted")
            copy.replace(path)
        except BaseException:
            _remove(copy)
            raise
        finally:
            self.detach()
            self._engine.execute("DETACH DATABASE IF EXISTS compacted")

    def _create(self) -> None:
        """Create the file under a temporary name and rename it, since a file cut short by a crash would never open."""
        unfinished = self.path.with_name(f"{self.path.name}.new")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(self.path.with_name(f"{self.path.name}.lock"), "The warehouse", self._wait):
            if not self.path.exists():
                for stale in unfinished, self.path.with_name(f"{self.path.name}.wal"):
                    stale.unlink(missing_ok=True)
                options = f"TYPE duckdb, STORAGE_VERSION {sql.literal(STORAGE_VERSION)}"
                self._engine.execute(
                    f"ATTACH {sql.literal(str(unfinished))} AS unfinished ({options}); DETACH unfinished"
                )
                unfinished.rename(self.path)


def _remove(database: Path) -> None:
    for file in database, database.with_name(f"{database.name}.wal"):
        file.unlink(missing_ok=True)
