"""Removes destroyed values from Postgres's planner statistics, which quote the tables that have been analyzed.

ANALYZE replaces a table's statistics, but their old rows stay in the catalog's files until VACUUM FULL rewrites those.
That keeps whatever an older transaction may still see, so the result is checked afterwards. Until the check passes,
each table has a mark in `metadata.scrubbed`, written by the transaction that replaced or dropped its statistics.
"""

import time
from collections.abc import Sequence

from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.metadata import SCRUBBED, SCRUBBED_COLUMNS
from tallybook.adapters.warehouse.postgres.privileges import oid_of
from tallybook.adapters.warehouse.postgres.replication import is_published
from tallybook.core import sql
from tallybook.errors import StoreError, some

MARK = "old statistics"  # a mark's `part`; its `token` is the table's name, and its `source` is empty
CATALOGS = ("pg_statistic", "pg_statistic_ext_data")
REWRITE = f"VACUUM FULL {', '.join(CATALOGS)}"
OWNS_DATABASE = "(SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database())"
LEFT = "Postgres's files still have old planner statistics, which may quote the rows."
POLL = 0.1  # seconds
# A slot in use moves on only with Postgres's record of running transactions, every 15 seconds. So it gets more time.
WAITS_FOR_A_SLOT = 4


class Statistics:
    def __init__(self, db: Database, wait: float) -> None:
        self._db, self._wait = db, wait
        self._has_marked = False  # only then is it worth waiting for older transactions to end

    def mark_dropped(self, tables: Sequence[str]) -> None:
        """Mark those of these tables that have statistics. Call it in the transaction that drops them, beforehand."""
        for table in filter(self._has_statistics, tables):
            self._mark(table)

    def clear(self, tables: Sequence[str]) -> list[str]:
        """Remove the old statistics of these tables and of dropped ones. Return what had to be left."""
        if left := [fault for table in tables if (fault := self._replace(table))]:
            return left
        marks = f"{SCRUBBED} WHERE part = '{MARK}' AND ({sql.among('token', tables)} OR to_regclass(token) IS NULL)"
        with self._db.connected():
            newest = f"SELECT xmin::text FROM {marks} AND age(xmin) >= 0 ORDER BY age(xmin) LIMIT 1"
            found = self._db.execute(newest) if self._db.has_table("metadata", "scrubbed") else []
        if not found:
            return []
        marked = f"age({sql.literal(found[0][0])}::xid)"
        if fault := self._rewrite_catalogs(marked):
            return [fault]
        with self._db.connected(write=True):
            self._db.execute(f"DELETE FROM {marks} AND age(xmin) >= {marked}")
        return []

    def _has_statistics(self, table: str, condition: str = "TRUE") -> bool:
        return self._is_true(f"""EXISTS (
            SELECT FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
            JOIN pg_stats AS s ON (schemaname, tablename) = (nspname, relname)
            JOIN pg_attribute AS a ON attrelid = c.oid AND a.attname = s.attname
            WHERE c.oid = {oid_of(table)} AND {condition}
        )""")

    def _is_true(self, condition: str) -> bool:
        return self._db.execute(f"SELECT {condition}") == [(True,)]

    def _mark(self, table: str) -> None:
        self._db.ensure_table("metadata", "scrubbed", SCRUBBED_COLUMNS)
        self._db.execute(f"DELETE FROM {SCRUBBED} WHERE part = '{MARK}' AND token = {sql.literal(table)}")
        self._db.insert(SCRUBBED, [("", MARK, table)])
        self._has_marked = True

    def _is_marked(self, table: str) -> bool:
        """Return whether a table was marked after it was last emptied, which rewrote its row in pg_class."""
        return self._db.has_table("metadata", "scrubbed") and self._is_true(f"""EXISTS (
            SELECT FROM {SCRUBBED} AS mark, pg_class AS c
            WHERE part = '{MARK}' AND token = {sql.literal(table)} AND c.oid = {oid_of(table)}
              AND age(mark.xmin) BETWEEN 0 AND age(c.xmin)
        )""")

    def _replace(self, table: str) -> str | None:
        """Replace a table's statistics if it has any, and mark it. Return why that could not be done."""
        shown = table.replace('"', "")
        try:
            with self._db.connected(write=True):
                if self._has_statistics(table) and not self._is_marked(table):
                    self._analyze(table)
                    self._mark(table)
        except StoreError as error:
            return (
                f"The planner statistics of {shown} may quote the rows. {error} A superuser removes them with: "
                f"DELETE FROM pg_statistic WHERE starelid = '{table}'::regclass; {REWRITE}"
            )
        return None

    def _analyze(self, table: str) -> None:
        """Run ANALYZE, or raise in the cases where it would leave the statistics as they are without an error."""
        execute, quotes = self._db.execute, "num_nonnulls(most_common_vals, histogram_bounds, most_common_elems) > 0"
        if self._is_true("has_table_privilege('pg_statistic', 'DELETE')"):
            execute(f"DELETE FROM pg_statistic WHERE starelid = {oid_of(table)}")
        owns_table = f"(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = {oid_of(table)})"
        if not self._is_true(f"{owns_table} OR {OWNS_DATABASE}"):
            raise StoreError("Only the table's owner can replace them.")
        if self._has_statistics(table, f"attstattarget = 0 AND {quotes}"):
            raise StoreError("ANALYZE skips its columns that have SET STATISTICS 0.")
        if self._is_true(f"EXISTS (SELECT FROM {table})"):
            execute(f"ANALYZE {table}")
        elif not is_published(self._db, table):  # ANALYZE skips an empty table, so it gets a row that nobody else sees
            execute(f"INSERT INTO {table} DEFAULT VALUES; ANALYZE {table}; DELETE FROM {table}")
        elif self._has_statistics(table, quotes):
            raise StoreError("The table is empty and published, so ANALYZE cannot replace them until it has rows.")

    def _rewrite_catalogs(self, marked: str) -> str | None:
        """Rewrite the catalogs without the rows that were deleted up to an age. Return why that could not be done."""
        with self._db.connected():
            may_rewrite = self._is_true(OWNS_DATABASE)
        if may_rewrite:
            if obstacles := self._wait_for_obstacles(marked):
                return f"{LEFT} It keeps them for {some(obstacles)}. The first run after that has ended removes them."
            self._db.execute(REWRITE)  # it cannot run in a transaction
        # A rewrite replaces the catalog's row in pg_class, and sets relfrozenxid to the oldest transaction it spared.
        with self._db.connected():
            if self._is_true(f"""NOT EXISTS (
                SELECT FROM pg_class WHERE oid IN ({", ".join(map(oid_of, CATALOGS))}) AND pg_relation_size(oid) > 0
                AND NOT (age(xmin) BETWEEN 0 AND {marked} - 1 AND age(relfrozenxid) < {marked})
            )"""):
                return None
            [(database, role)] = self._db.execute("SELECT quote_ident(current_database()), quote_ident(current_user)")
        if may_rewrite:
            return f"{LEFT} It keeps them for an older transaction, or for vacuum_defer_cleanup_age. Run again later."
        return (
            f"{LEFT} Only the database's owner can remove them. Have that role run `{REWRITE}` while no older "
            f"transaction is open, or `ALTER DATABASE {database} OWNER TO {role}`. Then run again."
        )

    def _wait_for_obstacles(self, marked: str) -> list[str]:
        """Name what may still see the rows that were deleted up to an age. Every role may read these columns."""
        started, wait = time.monotonic(), self._wait if self._has_marked else 0
        while True:
            with self._db.connected():
                found = self._db.execute(f"""
                    SELECT CASE WHEN datname IS NULL THEN 'the standby that is served by process ' || pid
                                ELSE format('the open transaction of process %s in the database %s', pid, datname) END,
                           1
                    FROM pg_stat_activity
                    WHERE pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
                      AND (age(backend_xid) >= {marked}
                           OR age(backend_xmin) >= {marked} AND coalesce(datname = current_database(), TRUE))
                    UNION ALL
                    SELECT 'the prepared transaction ' || gid, 1 FROM pg_prepared_xacts
                    WHERE age(transaction) >= {marked}
                    UNION ALL
                    SELECT 'the backlog of the replication slot ' || slot_name,
                           CASE WHEN active THEN {WAITS_FOR_A_SLOT} ELSE 1 END
                    FROM pg_replication_slots WHERE greatest(age(xmin), age(catalog_xmin)) >= {marked}
                """)
            if not found or time.monotonic() > started + wait * min(waits for _, waits in found):
                return [name for name, _ in found]
            time.sleep(POLL)
