"""Brings a warehouse that an earlier release made up to date. No other warehouse code knows of those releases.

An adapter runs its upgrade before it first writes. A command that only reads upgrades nothing, and reads `loaded`.
A source's own tables need no step here: a source that lacks one is incomplete, and its next run makes them all anew.
"""

import logging

import duckdb

from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.duckdb_file import STORAGE_VERSION, DuckDBFile
from tallybook.adapters.warehouse.metadata import COLUMNS, LOADED
from tallybook.core import sql
from tallybook.errors import TallybookError

log = logging.getLogger(__name__)


class Upgrade:
    """Adds the counts `filtered` and `erased`, which `metadata.loaded` did not have in 0.1.0."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._has_all_counts = self._has_begun = False

    def loaded(self) -> str | None:
        """Return a FROM item for `metadata.loaded` as it is after the upgrade, or None if there is no such table."""
        if not self._db.has_table("metadata", "loaded"):
            self._has_all_counts = True  # it will be made with them
            return None
        zeros = "".join(f", 0 AS {sql.name(count)}" for count in self._lacking_counts())
        return f"(SELECT *{zeros} FROM {LOADED}) AS _tb_loaded" if zeros else LOADED

    def run(self) -> None:
        """Upgrade the warehouse, unless that has been done. Call it outside a transaction, since it locks tables."""
        if not self._has_begun:
            self._has_begun = True  # the steps open transactions, which call this again
            try:
                self._take_steps()
            except BaseException:
                self._has_begun = False
                raise

    def _take_steps(self) -> None:
        if not self._has_all_counts:
            with self._db.connected(write=True):
                for count in self._lacking_counts() if self._db.has_table("metadata", "loaded") else ():
                    self._db.add_count(LOADED, count)

    def _lacking_counts(self) -> list[str]:
        if self._has_all_counts:
            return []
        present = self._db.columns(LOADED)
        lacking = [name for name in COLUMNS["loaded"] if name not in present]
        self._has_all_counts = not lacking
        return lacking


class DuckDBUpgrade(Upgrade):
    """Also rewrites a file in DuckDB's newest format, as 0.1.0 made it, so that DuckDB 1.x clients can open it."""

    def __init__(self, db: Database, file: DuckDBFile) -> None:
        super().__init__(db)
        self._file = file

    def _take_steps(self) -> None:
        super()._take_steps()
        self._file.attach(write=True)
        if not self._file.storage_version().startswith("v1."):
            try:
                self._file.rewrite(STORAGE_VERSION)
            except (duckdb.Error, TallybookError, OSError) as error:  # its message may quote a row
                log.warning(
                    f"{self._file.path.name} could not be converted for DuckDB 1.x clients ({type(error).__name__}), "
                    "and is used as it is. Converting needs room for a copy, and tables that use only what DuckDB 1.3 "
                    "can store."
                )


class PostgresUpgrade(Upgrade):
    """Also gives a replica identity to the tables in a publication that were made without one."""

    def _take_steps(self) -> None:
        for (table,) in self._db.execute("""
            SELECT DISTINCT format('%I.%I', p.schemaname, p.tablename)
            FROM pg_publication_tables AS p
            JOIN pg_namespace AS n ON n.nspname = p.schemaname
            JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = p.tablename
            WHERE p.schemaname IN ('history', 'marts', 'metadata') AND c.relreplident = 'd'
              AND pg_has_role(c.relowner, 'USAGE')
              AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
        """):
            self._db.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        super()._take_steps()
