"""Clears away what is left after rows or files were destroyed in the lake, as by `erase` or `purge`.

The lake has a token that changes with every destruction, and the warehouse records the token for which each of its
parts was cleaned. So the next run cleans a warehouse that was interrupted, or put back from an older backup.
"""

import uuid
from collections.abc import Iterable

from tallybook.core import sql
from tallybook.lake.layout import SourceLake
from tallybook.lake.store import Replicating
from tallybook.project import Stores
from tallybook.warehouse.tables import SCRUBBED_COLUMNS, table_names

SCRUBBED = sql.name("metadata", "scrubbed")
HISTORY, FREE_SPACE, EVERYTHING = "history", "free space", "everything"  # each mart is a part too, as marts.NAME


def note_destruction(lake: SourceLake) -> None:
    """Record that the source's stores must be cleaned. Call it before anything is destroyed."""
    lake.write_destruction(uuid.uuid4().hex)


def out_of_reach(stores: Stores) -> list[str]:
    """Name the places that may keep destroyed rows and that Tallybook cannot clean, each as a phrase for a list."""
    return [
        "the files at the origin",
        "backups, copies and disk snapshots of the lake and the warehouse",
        "exports, reports, and tables that others have made from the history",
        *(stores.lake.out_of_reach() if isinstance(stores.lake, Replicating) else []),
        *stores.warehouse.out_of_reach(),
    ]


class Scrub:
    """The clean-up after a source's latest destruction."""

    def __init__(self, stores: Stores, source: str) -> None:
        self._stores, self._source = stores, source
        self._ours = f"source = {sql.literal(source)}"
        self._token = SourceLake(stores.lake, source).read_destruction()

    def is_due(self, part: str) -> bool:
        if self._token is None:
            return False
        warehouse = self._stores.warehouse
        with warehouse.connected():
            done = f"{self._ours} AND part = {sql.literal(part)} AND token = {sql.literal(self._token)}"
            return not (
                warehouse.has_table("metadata", "scrubbed")
                and warehouse.execute(f"SELECT part FROM {SCRUBBED} WHERE {done}")
            )

    def record(self, part: str) -> None:
        """Record that a part is clean. Whatever was deleted from it now lies in the warehouse's free space."""
        warehouse = self._stores.warehouse
        with warehouse.connected(write=True):
            warehouse.ensure_table("metadata", "scrubbed", SCRUBBED_COLUMNS)
            warehouse.execute(f"DELETE FROM {SCRUBBED} WHERE {self._ours} AND {sql.among('part', [part, FREE_SPACE])}")
            warehouse.insert(SCRUBBED, [(self._source, part, self._token)])

    def clear_free_space(self, marts: Iterable[str]) -> list[str]:
        """Remove deleted rows from the warehouse's files, and old versions from the lake. Return what is left."""
        own = [*table_names(self._source), *self._stores.warehouse.derived_tables_of(self._source)]
        tables = [("history", table) for table in own] + [("marts", mart) for mart in marts]
        left = self._stores.warehouse.clear_free_space(tables) + self._stores.lake.remove_old_versions(self._source)
        self.record(FREE_SPACE)
        return left
