"""Postgres as the warehouse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import psycopg

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.base import Comments, Warehouse
from tallybook.adapters.warehouse.derived import BULK_ROWS
from tallybook.adapters.warehouse.metadata import LOADED, SPANS
from tallybook.adapters.warehouse.postgres import as_of, in_place, indexes, obstacles, users_sql
from tallybook.adapters.warehouse.postgres.copy import Connection, copy_frozen, copy_in, copy_out
from tallybook.adapters.warehouse.postgres.dependent_views import views_calling, views_on
from tallybook.adapters.warehouse.postgres.derived_tables import PostgresDerivedTables
from tallybook.adapters.warehouse.postgres.privileges import copy_grants, keep_to_owner, oid_of
from tallybook.adapters.warehouse.postgres.replication import identify_rows, is_published, publications
from tallybook.adapters.warehouse.postgres.statistics import Statistics
from tallybook.adapters.warehouse.relations import Relation
from tallybook.adapters.warehouse.revision import Revision
from tallybook.adapters.warehouse.upgrade import PostgresUpgrade
from tallybook.config.crs import srid
from tallybook.config.source import Source
from tallybook.core import postgres_connection, sql
from tallybook.core.engine import Engine
from tallybook.model.kinds import applies_in_turn

WORTH_SORTING = range(5_000, BULK_ROWS)  # numbers of rows


class PostgresWarehouse(Warehouse):
    DIALECT = "postgres"
    HASH = "hashtext"
    ROW_HASH = "hashtextextended(CAST(_tb_row AS TEXT), 0)"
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
        self._upgrade = PostgresUpgrade(self)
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
            if write:
                self._upgrade.run()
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

    def defines(self, name: str) -> bool:
        names = """
            SELECT proname::text FROM pg_proc UNION ALL SELECT typname::text FROM pg_type
            UNION ALL SELECT word FROM pg_get_keywords()
        """  # some functions, such as xmlforest, are part of the grammar
        wanted = sql.literal(name.lower())
        return bool(self.query(f"SELECT 1 FROM ({names}) AS known(name) WHERE lower(name) = {wanted}"))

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
        new_tables = [table for table in (LOADED, SPANS) if not self.columns(table)]
        super()._create_metadata()
        # Names are to sort by their bytes, as on every warehouse, whatever the database's locale.
        for table in new_tables:
            self.execute(f'ALTER TABLE {table} ALTER sort_name TYPE TEXT COLLATE "C"')
        self.execute(f"CREATE UNIQUE INDEX IF NOT EXISTS loaded_once ON {LOADED} (source, delivery_sqn)")
        self.execute(f"CREATE INDEX IF NOT EXISTS loaded_span_of ON {SPANS} (source, delivery_sqn)")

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

    def _require_no_obstacles(self, source: Source) -> None:
        with self.connected():
            tables = [*relations.TABLES, *self.derived.state_of(source.name).ours]
            readers = [*self._views_of(source.name), relations.as_of]
            shapes = ({r(source.name): self._as_stored(r.types(source)) for r in group} for group in (tables, readers))
            obstacles.require_none(self, self._db, source.name, *shapes)

    def _views_of(self, source: str) -> list[Relation]:
        return [*relations.VIEWS, *([relations.changes] if self._has_feed(source) else [])]

    @contextmanager
    def _replacing_history(self, source: Source) -> Iterator[None]:
        name, our_views = source.name, self._views_of(source.name)
        new = [relation for relation in relations.REQUIRED if not self.columns(relation(name))]
        shapes = {table(name): self._as_stored(table.types(source)) for table in relations.TABLES}
        with ExitStack() as reshaping:
            if self.columns(relations.history(name)) != shapes[relations.history(name)]:
                reshaping.enter_context(in_place.without_as_of(self, name))
            for table, columns in shapes.items():
                reshaping.enter_context(in_place.reshaping(self, table, columns, [view(name) for view in our_views]))
            self._create_views(source, with_feed=relations.changes in our_views)
            for relation in new:
                self._protect(relation, source)
            yield

    def _protect(self, new: Relation, source: Source) -> None:
        """Set a new relation's privileges. The schema's defaults could show rows to a role that may not read them."""
        if new.is_private:
            keep_to_owner(new(source.name), relations.history(source.name), self.execute)
        elif new.shows:
            copy_grants(new.shows(source.name), new(source.name), new.columns_from(new.shows, source), self.execute)

    def create_view(self, view: Relation, source: Source, query: str) -> None:
        in_place.replace_view(self, view(source.name), query, list(view.columns(source)))

    def view_queries(self, source: Source) -> dict[Relation, str]:
        """Give `NAME_current` a query without a window function, so that filters and LIMIT can use an index."""
        history = relations.history(source.name)
        live = f"SELECT {sql.names(source.columns, 'h')} FROM {history} AS h WHERE h.change_indicator <> 'D'"
        if source.key:
            is_later = f"{sql.equal(source.key, 'later', 'h')} AND {views.is_later(source, 'later', 'h')}"
            live += f" AND NOT EXISTS (SELECT FROM {history} AS later WHERE {is_later})"
        return super().view_queries(source) | {relations.current: live}

    def _create_feed(self, source: Source) -> None:
        had_feed = self._has_feed(source.name)
        super()._create_feed(source)
        if not had_feed and self._has_feed(source.name):
            self._protect(relations.changes, source)

    def _create_as_of(self, source: Source) -> None:
        stored = self.columns(relations.history(source.name))
        as_of.create(source.name, {name: kind for name, kind in stored.items() if name in source.columns}, self.execute)

    def _rename_as_of(self, old: str, new: str) -> None:
        for function in as_of.overloads(old, self.execute):
            self.execute(f"ALTER FUNCTION {function} RENAME TO {sql.name(relations.as_of.name(new))}")

    def _drop_as_of(self, source: str) -> None:
        as_of.drop(source, self.execute)

    def _comments(self, relation: str) -> Comments:
        found = self.execute(f"""
            SELECT coalesce(attname, ''), description
            FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
            WHERE classoid = 'pg_class'::regclass AND objoid = {oid_of(sql.name("history", relation))}
        """)
        return dict(found)

    def commit(self, source: Source, revision: Revision) -> None:
        """Commit, and vacuum the live table if it has many dead rows. Autovacuum comes too late for a backfill."""
        with self.connected(write=True):
            super().commit(source, revision)
            is_bloated = self.derived.is_bloated(source.name)
        if is_bloated:
            with suppress(psycopg.Error):  # the revision is committed, and autovacuum does the same later
                self.execute(f"VACUUM (TRUNCATE false) {relations.live(source.name)}")

    def _revise(self, source: Source, revision: Revision) -> None:
        """Apply a revision. A bulk load into an empty table builds the indexes afterwards, which is much faster.

        A smaller one sends its rows in the order of their keys, so that the indexes' pages are visited in turn.
        """
        self._srids = {name: srid(column.crs) for name, column in source.columns.items() if column.kind == "geometry"}
        tables = relations.names(source.name, relations.TABLES)
        is_bulk = not revision.based_on and sum(row.inserted + row.updated for row in revision.added) >= BULK_ROWS
        if is_bulk:
            indexes.keep(source.name, tables, [], self.execute)
        elif source.key and sum(row.inserted + row.updated + row.deleted for row in revision.added) in WORTH_SORTING:
            revision = replace(
                revision, rows=[f"FROM ({rows}) ORDER BY {sql.names(source.key)}" for rows in revision.rows]
            )
        super()._revise(source, revision)
        if is_bulk or revision.based_on is None:
            indexes.keep(source.name, tables, indexes.of_history(source), self.execute)
        if is_bulk and not applies_in_turn(source):  # without statistics, the next delivery might scan the table
            self.execute(f"ANALYZE {relations.history(source.name)} ({sql.names(indexes.searched_columns(source))})")

    def users_views_on(self, source: str) -> list[str]:
        with self.connected():
            tables = [relation(source) for relation in self.relations_of(source) + self.derived.state_of(source).ours]
            found = {view.name for table in tables for view in views_on(table, self.execute)}
            found |= {view.name for view in views_calling(as_of.overloads(source, self.execute), self.execute)}
        return sorted(found - set(tables))

    def drop_source(self, source: str) -> None:
        with self.connected(write=True):
            self._statistics.mark_dropped([sql.name("history", table) for table in self.tables_of(source)])
            super().drop_source(source)

    def rename_source(self, old: str, new: str) -> None:
        with self.connected(write=True):
            super().rename_source(old, new)
            indexes.rename(old, new, self.execute)
