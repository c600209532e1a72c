"""Reading and writing the ledger, on any database."""

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.database import LedgerDatabase, Row
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.errors import StoreError
from tallybook.model.manifest import Manifest

WHOLE_LEDGER = "the ledger"  # a lock's name that no source can have
SOURCE_COLUMNS = (
    (tables.source, "name"),
    (tables.source_attribute, "source"),
    (tables.delivery, "source"),
    (tables.delivery_status, "source"),
)


def lock_label(name: str) -> str:
    """Return what a message calls the lock with this name."""
    if name.startswith("outputs."):
        return f"The output {name.removeprefix('outputs.')}"
    return "The ledger" if name == WHOLE_LEDGER else f"The source {name}"


def status_rows(source: str, manifest: Manifest) -> list[Row]:
    """Return a delivery's rows for `metadata.delivery_status`."""
    reached = (event for event in manifest.events if event.step not in ("admitted", "pending"))
    return [
        {"source": source, "delivery_sqn": manifest.sqn, "step": step, "status": event.step}
        | {"reached_at": event.at, "seconds": event.seconds, "reason": event.reason}
        | {count: event.counts.get(count) for count in tables.COUNTS}
        for step, event in enumerate(reached, 1)
    ]


class Ledger(ABC):
    """The ledger's tables. A ledger that does not exist yet reads as empty, and `prepare` creates it."""

    def __init__(self, database: LedgerDatabase) -> None:
        self.database = database
        self._ready = False

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[None]:
        """Lock a source against every other process that uses this ledger. Raise BusyError if the wait runs out."""

    def confirm_locks(self) -> None:  # noqa: B027
        """Raise if a lock that this process took may have been lost."""

    def _may_exist(self) -> bool:
        return True

    def close(self) -> None:
        self.database.close()

    def prepare(self) -> None:
        """Make the ledger, or bring an older one up to date."""
        if not self._ready and self._revision() != tables.REVISION:
            with self.lock(WHOLE_LEDGER):
                self._migrate()
        self._ready = True

    def exists(self) -> bool:
        if not self._ready and self._revision():
            self.prepare()
        return self._ready

    def is_up_to_date(self) -> bool:
        """Return whether the ledger exists in today's format, so that reading it converts nothing."""
        return self._revision() == tables.REVISION

    def _revision(self) -> str | None:
        if not self._may_exist():
            return None
        db = self.database
        with db.transaction():
            found = db.select(tables.version, {}) if db.has_table(tables.version) else []
        revision: str | None = found[0]["version_num"] if found else None
        if revision and (revision > tables.REVISION or len(revision) != len(tables.REVISION)):
            raise StoreError(
                f"The ledger has format version {revision}, which is newer than this Tallybook's "
                f"({tables.REVISION}). Upgrade Tallybook. Nothing was changed."
            )
        return revision

    def _migrate(self) -> None:
        if self._revision() is None:
            self._create()
        else:
            self.upgrade()

    def _create(self) -> None:
        """Create the current tables directly, which is much quicker than importing Alembic."""
        with self.database.transaction():
            for table in *tables.ALL, tables.version:
                self.database.create(table)
            self.database.insert(tables.version, [{"version_num": tables.REVISION}])

    def upgrade(self) -> None:
        from tallybook.adapters.ledger.migrating import migrate

        migrate(self.database)

    def read(self, table: tables.LedgerTable, **equal: str) -> list[Row]:
        if not self.exists():
            return []
        with self.database.transaction():
            return self.database.select(table, equal)

    def entries(self, source: str) -> list[Entry]:
        """Return a source's deliveries in order of arrival."""
        rows = self.read(tables.delivery, source=source)
        return [Entry(**{name: value for name, value in row.items() if name != "source"}) for row in rows]

    def manifests_that_reached(self, statuses: Sequence[str]) -> list[tuple[str, str]]:
        """Return the source and the manifest of each delivery that has ever had one of these statuses."""
        if not self.exists():
            return []
        db = self.database
        wanted = ", ".join(db.PLACEHOLDER for _ in statuses)
        reached = f"SELECT source, delivery_sqn FROM {db.name_of(tables.delivery_status)} WHERE status IN ({wanted})"
        listed = f"SELECT source, manifest FROM {db.name_of(tables.delivery)}"
        with db.transaction():
            return db.execute(
                f"{listed} WHERE (source, delivery_sqn) IN ({reached}) ORDER BY 1, delivery_sqn", statuses
            )

    def change_tokens(self) -> dict[str, int]:
        """Return, for each source that has deliveries, a value that changes whenever one of them does.

        It is the same in every process, and in whatever order the database reads the rows.
        """
        if not self.exists():
            return {}
        db = self.database
        states = f"SELECT source, {db.CONCATENATE}(status || manifest_version, ' ') FROM {db.name_of(tables.delivery)}"
        with db.transaction():
            found = db.execute(f"{states} GROUP BY source")
        return {name: zlib.crc32(" ".join(sorted(text.split())).encode()) for name, text in found}

    def digests(self) -> dict[str, str]:
        """Return, for each source, the digest of the config that its deliveries were last judged under."""
        return {row["name"]: row["digest"] for row in self.read(tables.source)}

    def publish(self, source: str, entries: Sequence[Entry]) -> None:
        steps = [step for entry in entries for step in status_rows(source, entry.read_manifest())]
        keys, db = [{"source": source, "delivery_sqn": entry.delivery_sqn} for entry in entries], self.database
        with db.transaction():
            db.delete(tables.delivery, *keys)
            db.delete(tables.delivery_status, *keys)
            db.insert(tables.delivery, [{"source": source, **vars(entry)} for entry in entries])
            db.insert(tables.delivery_status, steps)

    def describe(self, source: Source) -> None:
        """Fill the static tables from a config."""
        row = {
            "name": source.name,
            "description": source.description,
            "origin": source.origin,
            "load": source.load_name,
        }
        row |= {"fingerprint": source.fingerprint, "digest": source.digest}
        if self.read(tables.source, name=source.name) == [row]:
            return
        attributes = [
            {"source": source.name, "attribute": name, "type": column.type, "position": position}
            | {"is_key": name in source.key, "tracked": column.track, "optional": column.optional}
            | {"required": column.required or name in source.key, "description": column.description}
            | {"source_names": json.dumps(column.from_ or [name], ensure_ascii=False)}
            for position, (name, column) in enumerate(source.columns.items(), 1)
        ]
        db = self.database
        with self.lock(WHOLE_LEDGER), db.transaction():
            db.delete(tables.source, {"name": source.name})
            db.delete(tables.source_attribute, {"source": source.name})
            db.insert(tables.source, [row])
            db.insert(tables.source_attribute, attributes)
            _list_attributes(db)

    def sources(self) -> set[str]:
        """Return the name of every source that has a row in the ledger."""
        if not self.exists():
            return set()
        db = self.database
        names = " UNION ".join(f"SELECT {column} FROM {db.name_of(table)}" for table, column in SOURCE_COLUMNS)
        with db.transaction():
            return {name for (name,) in db.execute(names)}

    def rename(self, old: str, new: str) -> None:
        with self.database.transaction():
            for table, column in SOURCE_COLUMNS:
                self.database.update(table, column, old, new)

    def remove(self, source: str) -> None:
        with self.lock(WHOLE_LEDGER), self.database.transaction():
            for table, column in SOURCE_COLUMNS:
                self.database.delete(table, {column: source})
            _list_attributes(self.database)


def _list_attributes(db: LedgerDatabase) -> None:
    """Fill `metadata.attribute` with the attributes that any source has."""
    in_use = f"SELECT DISTINCT attribute, type FROM {db.name_of(tables.source_attribute)}"
    db.delete(tables.attribute, {})
    db.execute(f"INSERT INTO {db.name_of(tables.attribute)} (name, type) {in_use}")
