"""Clears away what is left after rows or files were destroyed in the lake, as by `erase` or `purge`.

The lake has a token that changes with every destruction, and the warehouse records the token for which each of its
parts was cleaned. So the next run cleans a warehouse that was interrupted or put back from an older backup,
and tries again those parts, and only those, in which something had to be left.
"""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.warehouse.metadata import SCRUBBED, SCRUBBED_COLUMNS
from tallybook.core import sql
from tallybook.project import Stores

# The parts of a clean-up, as `metadata.scrubbed` names them. A mart's part is MART followed by the mart's name.
# Format 2 recorded parts as clean though rows were left in them. It used other names, so its clean-ups are repeated.
HISTORY, MART, FREE_SPACE, OLD_VERSIONS = "history tables", "mart ", "free space", "old versions"
EXPIRY_REPORTED, EVERYTHING = "expiry reported", "all parts"
TABLES_CLEAN_SINCE = "tables clean since "  # followed by a time


def note_destruction(lake: SourceLake) -> None:
    """Record that the source's stores must be cleaned. Call it before anything is destroyed."""
    lake.write_destruction(uuid.uuid4().hex)


def out_of_reach(stores: Stores) -> list[str]:
    """Name the places that may keep destroyed rows and that Tallybook cannot clean, each as a phrase for a list."""
    return [
        "the files at the origin",
        "backups, copies and disk snapshots of the lake and the warehouse",
        "exports, reports, and tables that others have made from the history",
        *stores.lake.out_of_reach(),
        *stores.warehouse.out_of_reach(),
    ]


class Scrub:
    """The clean-up after a source's latest destruction. A part is recorded as clean only when nothing is left in it."""

    def __init__(self, stores: Stores, source: str) -> None:
        self._stores, self._source = stores, source
        self._ours = f"source = {sql.literal(source)}"
        self.token = SourceLake(stores.lake, source).read_destruction()
        self._unsaved: set[str] = set()  # the last steps share one write, since they are safe to repeat

    def is_due(self, part: str) -> bool:
        return self.token is not None and not self._recorded() & {part, EVERYTHING}

    def record(self, part: str) -> None:
        """Record that a part is clean. What was taken out of a table now lies in the warehouse's free space."""
        parts = self._recorded()
        if part == HISTORY or part.startswith(MART):
            parts = {other for other in parts if other != FREE_SPACE and not other.startswith(TABLES_CLEAN_SINCE)}
        self._write({*parts, part})

    def save(self) -> None:
        """Record what the last steps have done, where the clean-up as a whole stays due."""
        if self._unsaved:
            self._write(self._recorded())

    def _write(self, parts: set[str]) -> None:
        warehouse = self._stores.warehouse
        with warehouse.connected(write=True):
            warehouse.ensure_table("metadata", "scrubbed", SCRUBBED_COLUMNS)
            warehouse.execute(f"DELETE FROM {SCRUBBED} WHERE {self._ours}")
            warehouse.insert(SCRUBBED, [(self._source, part, self.token) for part in sorted(parts)])
        self._unsaved = set()

    def _recorded(self) -> set[str]:
        warehouse = self._stores.warehouse
        with warehouse.connected():
            query = f"SELECT part FROM {SCRUBBED} WHERE {self._ours} AND token = {sql.literal(self.token)}"
            stored = warehouse.execute(query) if warehouse.has_table("metadata", "scrubbed") else []
        return self._unsaved | {part for (part,) in stored}

    def _tables_clean_since(self) -> datetime:
        """Return a time from which the lake's files and the tables are clean, so that later copies of them are too."""
        for part in self._recorded():
            if part.startswith(TABLES_CLEAN_SINCE):
                return datetime.fromisoformat(part.removeprefix(TABLES_CLEAN_SINCE))
        now = datetime.now(UTC)
        self._unsaved.add(TABLES_CLEAN_SINCE + now.isoformat())
        return now

    def clear_free_space(self, marts: Iterable[str]) -> list[str]:
        """Remove deleted rows from the warehouse's files, if that is due. Return what is left."""
        if not self.is_due(FREE_SPACE):
            return []
        own = self._stores.warehouse.tables_of(self._source)
        tables = [("history", table) for table in own] + [("marts", mart) for mart in marts]
        return self._done_unless(self._stores.warehouse.clear_free_space(tables), FREE_SPACE)

    def remove_old_versions(self) -> list[str]:
        """Remove what the lake's storage keeps of replaced files, if that is due. Return what is left."""
        if not self.is_due(OLD_VERSIONS):
            return []
        # Where every new version is locked, later runs would keep adding to the work if there were no such time.
        left = SourceLake(self._stores.lake, self._source).remove_old_versions(self._tables_clean_since())
        return self._done_unless(left, OLD_VERSIONS)

    def expiring_copies(self) -> list[str]:
        """Describe the copies that may hold the destroyed rows until they expire."""
        return self._stores.warehouse.expiring_copies(self._tables_clean_since())

    def _done_unless(self, left: list[str], part: str) -> list[str]:
        if not left:
            self._unsaved.add(part)
        return left
