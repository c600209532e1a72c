"""Postgres as the warehouse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import psycopg

from tallybook.adapters.warehouse import derived, feed, views
from tallybook.adapters.warehouse.base import Comments, Warehouse
from tallybook.adapters.warehouse.derived import BULK_ROWS
from tallybook.adapters.warehouse.postgres import as_of, in_place, indexes, obstacles, plain_views, users_sql
from tallybook.adapters.warehouse.postgres.copy import Connection, copy_frozen, copy_in, copy_out
from tallybook.adapters.warehouse.postgres.dependent_views import views_calling, views_on
from tallybook.adapters.warehouse.postgres.derived_tables import PostgresDerivedTables
from tallybook.adapters.warehouse.postgres.privileges import copy_grants, keep_to_owner, oid_of
from tallybook.adapters.warehouse.postgres.replication import (
    identify_published_rows,
    identify_rows,
    is_published,
    publications,
)
from tallybook.adapters.warehouse.postgres.statistics import Statistics
from tallybook.adapters.warehouse.revision import Revision
from tallybook.adapters.warehouse.tables import history_columns, relation_names, table_names, tables_of
from tallybook.config.crs import srid
from tallybook.config.source import Source
from tallybook.core import postgres_connection, sql
from tallybook.core.engine import Engine
from tallybook.model.kinds import applies_in_turn

WORTH_SORTING = range(5_000, BULK_ROWS)  # numbers of rows


class PostgresWarehouse(Warehouse):
    DIALECT = "postgres"
    HASH = "hashtext"
    BINDS_VIEWS = True
    # JSON stays json: jsonb would reformat numbers, so unchanged values would look changed.
    TYPES: ClassVar[Mapping[str, str]] = {
        "VARCHAR": "TEXT",
        "DOUBLE": "DOUBLE PRECISION",
        "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
    }

    def __init__(self, location: str, root: Path, engine: Engine, wait: float) -> None:
        self._url, self._engine, self._wait = location, engine, wait
        self._connection: Connection | None = None
        self._depth = 0
        self._has_written = False
        self._srids: dict[str, int] = {}  # of the geometry columns of the source that is being written
        self._numbers = count(1)
        self._emptied: set[str] = set()  # the tables that the open transaction has truncated
        self._statistics = Statistics(self, wait)
        self.derived: PostgresDerivedTables = PostgresDerivedTables(self)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def interrupt(self) -> None:
        if self._connection:
            with suppress(psycopg.Error):
                self._connection.cancel_safe()

    @property
    def _db(self) -> Connection:
        if self._connection is None or (self._connection.closed and not self._depth):
            self._connection = postgres_connection.connect(self._url, "warehouse", self._wait)
        return self._connection

    @contextmanager
    def connected(self, *, write: bool = False) -> Iterator[None]:
        if self._depth:
            yield
            return
        try:
            if write and not self._has_written:
                identify_published_rows(self._db)
                self._has_written = True
            with self._db.transaction():
                self._depth = 1
                # A reader needs one snapshot throughout. A writer must see what earlier writers committed.
                self.execute(f"SET TRANSACTION ISOLATION LEVEL {'READ COMMITTED' if write else 'REPEATABLE READ'}")
                yield
        except psycopg.Error as error:
            raise postgres_connection.explain(error, "warehouse") from error
        finally:
            self._depth = 0
            self._emptied.clear()

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        cursor = self._db.execute(statement.encode())
        return cursor.fetchall() if cursor.description else []

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        with self.connected(), users_sql.explained():
            return self.execute(statement)

    def select(self, query: str) -> str:
        with self.connected(), users_sql.explained(), self._db.transaction(force_rollback=True):
            self.execute("SET TRANSACTION READ ONLY")
            return copy_out(self._db, self._engine, query)

    def select_native(self, query: str) -> str:
        return self.select(users_sql.without_semicolon(query))

    def append(self, table: str, *rows: str) -> None:
        for query in rows:
            copy_in(self._db, self._engine, table, query, self._srids, frozen=table in self._emptied)

    def insert_selected(self, table: str, columns: Sequence[str], query: str) -> None:
        if table in self._emptied:
            copy_frozen(self._db, self._engine, f"{table} ({sql.names(columns)})", query)
        else:
            super().insert_selected(table, columns, query)

    def upload(self, rows: str) -> str:
        [(may_create,)] = self.execute("""
            SELECT has_database_privilege(current_database(), 'TEMPORARY')
               AND current_setting('transaction_read_only') = 'off'
        """)
        if not may_create:
            return self._inlined(rows)
        table = f"uploaded_{next(self._numbers)}"
        self.execute(f"CREATE TEMP TABLE {table} ({self.declared(self._engine.types(rows))}) ON COMMIT DROP")
        self.append(table, rows)
        self.execute(f"ANALYZE {table}")
        return table

    def _inlined(self, rows: str) -> str:
        """Return a FROM item that spells out an engine query's rows, for a role or a replica that can only read."""
        types = self._engine.types(rows)
        texts = self._engine.row(
            f"SELECT {', '.join(f'list({sql.name(name)}::VARCHAR)' for name in types)} FROM ({rows})"
        )
        arrays = (
            f"CAST(ARRAY[{sql.literals(values or ())}] AS {self.TYPES.get(kind, kind)}[])"
            for values, kind in zip(texts, types.values(), strict=True)
        )
        return f"(SELECT * FROM unnest({', '.join(arrays)}) AS _tb_rows({sql.names(types)}))"

    def has_table(self, schema: str, table: str) -> bool:
        return bool(self.columns(sql.name(schema, table)))

    def columns(self, table: str) -> dict[str, str]:
        found = self.execute(f"""
            SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = to_regclass({sql.literal(table)}) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
        """)
        return dict(found)

    def empty(self, table: str) -> None:
        """Give a table, its indexes and its long values new files. Postgres drops the old ones at the commit.

        Deleted rows would outlast even VACUUM FULL beside an older transaction, and each would be sent to subscribers.
        An older transaction would see a truncated table as empty, so the rows that refill it are written frozen, which
        makes them visible to every transaction.
        """
        if is_published(self, table, "pubdelete AND NOT pubtruncate"):  # its subscribers learn only of deletes
            super().empty(table)
        self.execute(f"TRUNCATE {table}")
        self._emptied.add(table)

    def clear_free_space(self, tables: Sequence[tuple[str, str]]) -> list[str]:
        """Clear the planner statistics, since emptying or dropping a table leaves nothing else of its rows."""
        try:
            return self._statistics.clear([sql.name(*table) for table in tables])
        except psycopg.Error as error:
            raise postgres_connection.explain(error, "warehouse") from error

    def out_of_reach(self) -> list[str]:
        with self.connected():
            subscribers = [f"the subscribers of the publication {name}" for name in publications(self._db)]
        return ["Postgres's WAL, its archives and replicas", *subscribers]

    def _exclude_other_writers(self, source: Source) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock({postgres_connection.lock_number('warehouse', source.name)})")

    def _create_metadata(self) -> None:
        if all(self.has_table("metadata", table) for table in ("loaded", "meaning", "loaded_span")):
            postgres_connection.create_schema(self._db, "history")
            return
        has_loaded = self.has_table("metadata", "loaded")  # format 1 had no spans yet
        super()._create_metadata()
        # Names are to sort by their bytes, as on every warehouse, whatever the database's locale.
        for table in views.SPANS, *([] if has_loaded else [views.LOADED]):
            self.execute(f'ALTER TABLE {table} ALTER sort_name TYPE TEXT COLLATE "C"')
        self.execute(f"CREATE UNIQUE INDEX IF NOT EXISTS loaded_once ON {views.LOADED} (source, delivery_sqn)")
        self.execute(f"CREATE INDEX IF NOT EXISTS loaded_span_of ON {views.SPANS} (source, delivery_sqn)")

    def _create_schema(self, schema: str) -> None:
        self.execute(postgres_connection.LOCK_SCHEMAS)  # what follows may race to create a table, too
        postgres_connection.create_schema(self._db, schema)

    def create_table(self, table: str, columns: Mapping[str, str]) -> None:
        super().create_table(table, columns)
        identify_rows(self._db, table)

    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int | None) -> bool:
        table, wanted = sql.name("marts", mart), self._as_stored(columns)
        if self.columns(table) == wanted:
            return False
        postgres_connection.create_schema(self._db, "marts")
        with in_place.reshaping(self, table, wanted, ours=(), truncate=False):  # days are not written frozen
            if days is not None:
                self.execute(f'CREATE INDEX IF NOT EXISTS _tb_{indexes.short(mart)} ON {table} ("date")')
        return True

    def _as_stored(self, columns: Mapping[str, str]) -> dict[str, str]:
        return in_place.as_stored(self._db, {name: self.type_name(kind) for name, kind in columns.items()})

    def require_replaceable(self, source: Source) -> None:
        name = source.name
        with self.connected():
            tables = {sql.name("history", t): self._as_stored(columns) for t, columns in tables_of(source).items()}
            history, survey = tables[views.history(name)], self.derived.survey(name)
            survey = replace(survey, columns={**survey.columns, name: history})
            tables |= {sql.name("history", table): survey.wanted_columns[table] for table in survey.ours}
            kinds = tables[views.revised(name)] | {"valid_to": history["valid_from"], "is_current": "boolean"}
            known = {shown: kinds[stored] for shown, stored in views.known_columns(source).items()}
            changes = {shown: known[stored] for shown, stored in feed.row_columns(source).items()}
            readers = {
                views.current(name): {column: kinds[column] for column in source.columns},
                views.as_of(name): {column: kinds[column] for column in source.columns},
                views.versions(name): {column: kinds[column] for column in views.versions_columns(source)},
                views.known(name): known,
            }
            if self._has_feed(name):
                readers[feed.view(name)] = {"change_sqn": "bigint", "change_type": "text"} | changes
            obstacles.require_none(self, self._db, name, tables, readers)

    @contextmanager
    def _replacing_history(self, source: Source) -> Iterator[None]:
        self.require_replaceable(source)
        ours = [views.versions(source.name), views.current(source.name), views.known(source.name)]
        has_feed = self._has_feed(source.name)
        ours += [feed.view(source.name)] if has_feed else []
        history, known = views.history(source.name), views.known(source.name)
        new_tables = [t for t in (views.revised(source.name), views.silent(source.name)) if not self.columns(t)]
        has_known = bool(self.columns(known))
        with ExitStack() as reshaping:
            if self.columns(history) != self._as_stored(history_columns(source)):
                reshaping.enter_context(in_place.without_as_of(self, source.name))
            for table, columns in tables_of(source).items():
                reshaping.enter_context(
                    in_place.reshaping(self, sql.name("history", table), self._as_stored(columns), ours)
                )
            self._create_views(source)
            if has_feed:
                self._replace_feed(source)  # it may have been set aside, and then gets its old privileges back
            # The schema's default privileges would show these rows to a role that may not read the history.
            for table in new_tables:
                keep_to_owner(table, history, self.execute)
            if not has_known:
                shown = {stored: name for name, stored in views.known_columns(source).items()}
                copy_grants(history, known, shown, self.execute)
            yield

    def _create_as_of(self, source: Source) -> None:
        stored = self.columns(views.history(source.name))
        as_of.create(source.name, {name: kind for name, kind in stored.items() if name in source.columns}, self.execute)

    def _drop_as_of(self, source: str) -> None:
        as_of.drop(source, self.execute)

    def _create_feed(self, source: Source) -> None:
        """A new feed gets the privileges of `NAME_known`, whose rows it shows."""
        if self._may_have_feed(source.name):
            is_new = not self._has_feed(source.name)
            self._replace_feed(source)
            if is_new:
                shown = {known: name for name, known in feed.row_columns(source).items()}
                copy_grants(views.known(source.name), feed.view(source.name), shown, self.execute)

    def _replace_feed(self, source: Source) -> None:
        in_place.replace_view(
            self, feed.view(source.name), feed.query(source), [*feed.OWN_COLUMNS, *feed.row_columns(source)]
        )

    def _comments(self, relation: str) -> Comments:
        found = self.execute(f"""
            SELECT coalesce(attname, ''), description
            FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
            WHERE classoid = 'pg_class'::regclass AND objoid = {oid_of(sql.name("history", relation))}
        """)
        return dict(found)

    def commit(self, source: Source, revision: Revision) -> None:
        """Commit, and vacuum the live table if it has many dead rows. Autovacuum comes too late for a backfill."""
        self._upgrade_metadata()
        with self.connected(write=True):
            super().commit(source, revision)
            is_bloated = self.derived.is_bloated(source.name)
        if is_bloated:
            with suppress(psycopg.Error):  # the revision is committed, and autovacuum does the same later
                self.execute(f"VACUUM (TRUNCATE false) {derived.live(source.name)}")

    def _revise(self, source: Source, revision: Revision) -> None:
        """Apply a revision. A bulk load into an empty table builds the indexes afterwards, which is much faster.

        A smaller one sends its rows in the order of their keys, so that the indexes' pages are visited in turn.
        """
        self._srids = {name: srid(column.crs) for name, column in source.columns.items() if column.kind == "geometry"}
        is_bulk = not revision.based_on and sum(row.inserted + row.updated for row in revision.added) >= BULK_ROWS
        if is_bulk:
            indexes.keep(source.name, table_names(source.name), [], self.execute)
        elif source.key and sum(row.inserted + row.updated + row.deleted for row in revision.added) in WORTH_SORTING:
            revision = replace(
                revision, rows=[f"FROM ({rows}) ORDER BY {sql.names(source.key)}" for rows in revision.rows]
            )
        super()._revise(source, revision)
        if is_bulk or revision.based_on is None:
            indexes.keep(source.name, table_names(source.name), indexes.of_history(source), self.execute)
        if is_bulk and not applies_in_turn(source):  # without statistics, the next delivery might scan the table
            self.execute(f"ANALYZE {views.history(source.name)} ({sql.names(indexes.searched_columns(source))})")

    def _create_views(self, source: Source) -> None:
        """Create or replace the source's views and `NAME_as_of`. A feed that does not exist is left to `publish`."""
        plain_views.create(self, source)
        in_place.replace_view(
            self, views.known(source.name), views.known_query(source), list(views.known_columns(source))
        )
        if self._has_feed(source.name):
            self._replace_feed(source)
        self._create_as_of(source)

    def users_views_on(self, source: str) -> list[str]:
        with self.connected():
            tables = [sql.name("history", name) for name in self.relations_of(source) + self.derived_tables_of(source)]
            found = {view.name for table in tables for view in views_on(table, self.execute)}
            found |= {view.name for view in views_calling(as_of.overloads(source, self.execute), self.execute)}
        return sorted(found - set(tables))

    def drop_source(self, source: str) -> None:
        with self.connected(write=True):
            tables = [*table_names(source), *self.derived_tables_of(source)]
            self._statistics.mark_dropped([sql.name("history", table) for table in tables])
            super().drop_source(source)

    def _rename_relations(self, old: str, new: str) -> None:
        """Rename the tables, views and indexes in place, so that grants, policies and users' views stay with them."""
        renamed = dict(zip(relation_names(old), relation_names(new), strict=True))
        renamed[old + feed.SUFFIX] = new + feed.SUFFIX
        if self._has_feed(old) and self._has_relation(new + feed.SUFFIX):
            self._drop_feed(old)
        for function in as_of.overloads(old, self.execute):
            self.execute(f"ALTER FUNCTION {function} RENAME TO {sql.name(f'{new}_as_of')}")
        for name in self.relations_of(old):
            self.execute(f"ALTER TABLE {sql.name('history', name)} RENAME TO {sql.name(renamed[name])}")
        indexes.rename(old, new, self.execute)
