"""Reading and writing the ledger, on any database."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tallybook.config.source import Source
from tallybook.errors import StoreError, TallybookError
from tallybook.ledger import tables
from tallybook.ledger.entry import Entry
from tallybook.model.manifest import Manifest

WHOLE_LEDGER = "the ledger"  # a lock's name that no source can have
SOURCE_COLUMNS = (
    tables.source.c.name,
    tables.source_attribute.c.source,
    tables.delivery.c.source,
    tables.delivery_status.c.source,
)


def lock_label(name: str) -> str:
    """Return what a message calls the lock with this name."""
    return "The ledger" if name == WHOLE_LEDGER else f"The source {name}"


def status_rows(source: str, manifest: Manifest) -> list[dict[str, Any]]:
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

    def __init__(self, database: sa.Engine, schema: str | None) -> None:
        self._database = database.execution_options(schema_translate_map={tables.SCHEMA: schema})
        self._schema = schema
        self._ready = False

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[None]:
        """Lock a source against every other process that uses this ledger. Raise BusyError if the wait runs out."""

    @abstractmethod
    def _explain(self, error: sa.exc.DBAPIError) -> TallybookError: ...

    def confirm_locks(self) -> None:  # noqa: B027
        """Raise if a lock that this process took may have been lost."""

    def _may_exist(self) -> bool:
        return True

    def close(self) -> None:
        self._database.dispose()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._database.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise self._explain(error) from error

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
        with self.transaction() as db:
            if not sa.inspect(db).has_table(tables.VERSION_TABLE, self._schema):
                return None
            revision: str | None = db.scalar(sa.select(tables.version))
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
        """Create the current tables directly. Importing Alembic would add a tenth to a large first load."""
        with self.transaction() as db:
            tables.metadata.create_all(db)
            tables.version.create(db, checkfirst=True)
            db.execute(sa.insert(tables.version).values(version_num=tables.REVISION))

    def upgrade(self) -> None:
        from alembic import command, config

        with self.transaction() as db:
            settings = config.Config(attributes={"connection": db, "schema": self._schema})
            settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
            command.upgrade(settings, "head")

    def read(self, table: sa.Table, **equal: str) -> list[dict[str, Any]]:
        if not self.exists():
            return []
        with self.transaction() as db:
            found = db.execute(sa.select(table).filter_by(**equal).order_by(*table.primary_key))
            return [dict(row) for row in found.mappings()]

    def entries(self, source: str) -> list[Entry]:
        """Return a source's deliveries in order of arrival."""
        rows = self.read(tables.delivery, source=source)
        return [Entry(**{name: value for name, value in row.items() if name != "source"}) for row in rows]

    def change_tokens(self) -> dict[str, int]:
        """Return, for each source that has deliveries, a value that changes whenever one of them does."""
        if not self.exists():
            return {}
        row = tables.delivery.c
        states = sa.func.aggregate_strings(row.status + row.manifest_version, " ")
        with self.transaction() as db:
            return {name: hash(text) for name, text in db.execute(sa.select(row.source, states).group_by(row.source))}

    def digests(self) -> dict[str, str]:
        """Return, for each source, the digest of the config that its deliveries were last judged under."""
        return {row["name"]: row["digest"] for row in self.read(tables.source)}

    def publish(self, source: str, entries: Sequence[Entry]) -> None:
        steps = [step for entry in entries for step in status_rows(source, entry.read_manifest())]
        with self.transaction() as db:
            for table in tables.delivery, tables.delivery_status:
                old = sa.delete(table).filter_by(source=source, delivery_sqn=sa.bindparam("sqn"))
                db.execute(old, [{"sqn": entry.delivery_sqn} for entry in entries])
            db.execute(sa.insert(tables.delivery), [{"source": source, **vars(entry)} for entry in entries])
            db.execute(sa.insert(tables.delivery_status), steps)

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
        with self.lock(WHOLE_LEDGER), self.transaction() as db:
            db.execute(sa.delete(tables.source).filter_by(name=source.name))
            db.execute(sa.delete(tables.source_attribute).filter_by(source=source.name))
            db.execute(sa.insert(tables.source), [row])
            db.execute(sa.insert(tables.source_attribute), attributes)
            _list_attributes(db)

    def sources(self) -> set[str]:
        """Return the name of every source that has a row in the ledger."""
        if not self.exists():
            return set()
        with self.transaction() as db:
            return set(db.scalars(sa.union(*map(sa.select, SOURCE_COLUMNS))))

    def rename(self, old: str, new: str) -> None:
        with self.transaction() as db:
            for column in SOURCE_COLUMNS:
                db.execute(sa.update(column.table).where(column == old).values({column.name: new}))

    def remove(self, source: str) -> None:
        with self.lock(WHOLE_LEDGER), self.transaction() as db:
            for column in SOURCE_COLUMNS:
                db.execute(sa.delete(column.table).where(column == source))
            _list_attributes(db)


def _list_attributes(db: sa.Connection) -> None:
    """Fill `metadata.attribute` with the attributes that any source has."""
    in_use = sa.select(*tables.source_attribute.c["attribute", "type"]).distinct()
    db.execute(sa.delete(tables.attribute))
    db.execute(sa.insert(tables.attribute).from_select(["name", "type"], in_use))
