"""Postgres as the warehouse."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, dropwhile
from pathlib import Path
from typing import Any, ClassVar

import psycopg

from tallybook.config.crs import srid
from tallybook.config.source import Source
from tallybook.core import postgres_connection, sql
from tallybook.core.engine import Engine
from tallybook.errors import QueryError, StoreError, UsageError
from tallybook.model.kinds import applies_in_turn
from tallybook.warehouse import derived, feed, views
from tallybook.warehouse.base import Comments, Warehouse, history_columns, relation_names, table_names, tables_of
from tallybook.warehouse.postgres import as_of, indexes
from tallybook.warehouse.postgres.copy import Connection, copy_in, copy_out
from tallybook.warehouse.postgres.dependent_views import View, options_of, views_calling, views_on
from tallybook.warehouse.postgres.derived_tables import PostgresDerivedTables
from tallybook.warehouse.postgres.privileges import copy_grants, keep_to_owner, oid_of
from tallybook.warehouse.postgres.replication import identify_published_rows, identify_rows
from tallybook.warehouse.revision import Revision

BULK_ROWS = 100_000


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

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        cursor = self._db.execute(statement.encode())
        return cursor.fetchall() if cursor.description else []

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        with self.connected(), _users_sql():
            return self.execute(statement)

    def select(self, query: str) -> str:
        with self.connected(), _users_sql(), self._db.transaction(force_rollback=True):
            self.execute("SET TRANSACTION READ ONLY")
            return copy_out(self._db, self._engine, query)

    def select_native(self, query: str) -> str:
        return self.select(_without_semicolon(query))

    def append(self, table: str, *rows: str) -> None:
        for query in rows:
            copy_in(self._db, self._engine, table, query, self._srids)

    def upload(self, rows: str) -> str:
        [(may_create,)] = self.execute("""
            SELECT has_database_privilege(current_database(), 'TEMPORARY')
               AND current_setting('transaction_read_only') = 'off'
        """)
        if not may_create:
            return self._inlined(rows)
        table = f"uploaded_{next(self._numbers)}"
        self.execute(f"CREATE TEMP TABLE {table} ({self._declared(self._engine.types(rows))}) ON COMMIT DROP")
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

    def clear_free_space(self, tables: Sequence[tuple[str, str]]) -> list[str]:
        """Rewrite the tables, and replace their planner statistics, which quote values."""
        left = []
        for schema, table in tables:
            name = sql.name(schema, table)
            with self.connected():
                if not self.has_table(schema, table):
                    continue
            try:
                self.execute(f"VACUUM (FULL, ANALYZE) {name}")  # it cannot run in a transaction
            except psycopg.Error as error:
                raise postgres_connection.explain(error, "warehouse") from error
            statistics = f"SELECT FROM pg_stats WHERE (schemaname, tablename) = ({sql.literals((schema, table))})"
            if self.query(f"SELECT 1 WHERE EXISTS ({statistics}) AND NOT EXISTS (SELECT FROM {name})"):
                left.append(
                    f"{schema}.{table} is empty, so Postgres keeps its old planner statistics, which may quote values. "
                    f"A superuser removes them with: DELETE FROM pg_statistic WHERE starelid = '{name}'::regclass"
                )
        return left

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

    def _create_table(self, table: str, columns: Mapping[str, str]) -> None:
        super()._create_table(table, columns)
        identify_rows(self._db, table)

    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int | None) -> bool:
        table, wanted = sql.name("marts", mart), self._as_stored(columns)
        if self.columns(table) == wanted:
            return False
        postgres_connection.create_schema(self._db, "marts")
        with self.reshaping(table, wanted, ours=()):
            if days is not None:
                self.execute(f'CREATE INDEX IF NOT EXISTS _tb_{indexes.short(mart)} ON {table} ("date")')
        return True

    @contextmanager
    def _replacing_history(self, source: Source) -> Iterator[None]:
        ours = [views.versions(source.name), views.current(source.name), views.known(source.name)]
        has_feed = self._has_feed(source.name)
        ours += [feed.view(source.name)] if has_feed else []
        history, known = views.history(source.name), views.known(source.name)
        new_tables = [t for t in (views.revised(source.name), views.silent(source.name)) if not self.columns(t)]
        has_known = bool(self.columns(known))
        with ExitStack() as reshaping:
            if self.columns(history) != self._as_stored(history_columns(source)):
                reshaping.enter_context(self._without_as_of(source.name))
            for table, columns in tables_of(source).items():
                reshaping.enter_context(self.reshaping(sql.name("history", table), self._as_stored(columns), ours))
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

    @contextmanager
    def _without_as_of(self, source: str) -> Iterator[None]:
        """Drop `NAME_as_of`, whose columns cannot be altered. The views that call it are restored after the block."""
        set_aside = as_of.callers(source, self.execute)
        for view in reversed(set_aside):
            with _carrying_over(view):
                view.drop(self.execute)
        self._drop_as_of(source)
        yield
        for view in set_aside:
            with _carrying_over(view):
                view.create(self.execute)
                view.restore(self.execute)

    def _create_as_of(self, source: Source) -> None:
        stored = self.columns(views.history(source.name))
        as_of.create(source.name, {name: kind for name, kind in stored.items() if name in source.columns}, self.execute)

    def _drop_as_of(self, source: str) -> None:
        for function in as_of.overloads(source, self.execute):
            self.execute(f"DROP FUNCTION {function}")

    def _create_feed(self, source: Source) -> None:
        """A new feed gets the privileges of `NAME_known`, whose rows it shows."""
        if self._may_have_feed(source.name):
            is_new = not self._has_feed(source.name)
            self._replace_feed(source)
            if is_new:
                shown = {known: name for name, known in feed.row_columns(source).items()}
                copy_grants(views.known(source.name), feed.view(source.name), shown, self.execute)

    def _replace_feed(self, source: Source) -> None:
        self.replace_view(feed.view(source.name), feed.query(source), [*feed.OWN_COLUMNS, *feed.row_columns(source)])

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
                self.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {derived.live(source.name)}")

    def _revise(self, source: Source, revision: Revision) -> None:
        """Apply a revision. A bulk load into an empty table builds the indexes afterwards, which is much faster."""
        self._srids = {name: srid(column.crs) for name, column in source.columns.items() if column.kind == "geometry"}
        is_bulk = not revision.based_on and sum(row.inserted + row.updated for row in revision.added) >= BULK_ROWS
        if is_bulk:
            indexes.keep(source.name, table_names(source.name), [], self.execute)
        super()._revise(source, revision)
        if is_bulk or revision.based_on is None:
            indexes.keep(source.name, table_names(source.name), indexes.of_history(source), self.execute)
        if is_bulk and not applies_in_turn(source):  # without statistics, the next delivery might scan the table
            self.execute(f"ANALYZE {views.history(source.name)} ({sql.names(indexes.searched_columns(source))})")

    def _as_stored(self, columns: Mapping[str, str]) -> dict[str, str]:
        """Return the columns with their types as Postgres spells them."""
        if "GEOMETRY" in columns.values() and self.execute("SELECT to_regtype('geometry')") == [(None,)]:
            raise StoreError(
                "A geometry column needs PostGIS, which the warehouse's database does not have on its search path. "
                "Install PostGIS on the server, run CREATE EXTENSION postgis in that database, and run again."
            )
        self.execute(f"CREATE TEMP TABLE shape ({self._declared(columns)})")
        stored = self.columns("pg_temp.shape")
        self.execute("DROP TABLE pg_temp.shape")
        return stored

    @contextmanager
    def reshaping(self, table: str, wanted: dict[str, str], ours: Collection[str]) -> Iterator[None]:
        """Empty a table and alter it to the wanted columns. It is never dropped, so grants and indexes survive.

        The caller must create the views named in `ours` inside the block. Other views are restored afterwards.
        """
        if not self.columns(table):
            self._create_table(table, wanted)
        self.execute(f"DELETE FROM {table}")  # TRUNCATE would show running readers an empty table
        found = self.columns(table)
        alterations = [
            f"ALTER {sql.name(name)} TYPE {wanted[name]} USING NULL" if name in wanted else f"DROP {sql.name(name)}"
            for name, kind in found.items()
            if wanted.get(name) != kind
        ]
        set_aside = views_on(table, self.execute) if alterations else []
        for view in reversed(set_aside):
            with _carrying_over(view):
                view.drop(self.execute)
        alterations += [f"ADD {sql.name(name)} {kind}" for name, kind in wanted.items() if name not in found]
        if alterations:
            self.execute(f"ALTER TABLE {table} {', '.join(alterations)}")
        yield
        for view in set_aside:
            with _carrying_over(view):
                if view.name not in ours:
                    view.create(self.execute)
                elif view.options:
                    self.execute(f"ALTER VIEW {view.name} SET {view.options.removeprefix('WITH')}")
                view.restore(self.execute)

    def _create_views(self, source: Source) -> None:
        """Create or replace the source's views and `NAME_as_of`. A feed that does not exist is left to `publish`."""
        self.create_plain_views(source)
        self.replace_view(views.known(source.name), views.known_query(source), list(views.known_columns(source)))
        if self._has_feed(source.name):
            self._replace_feed(source)
        self._create_as_of(source)

    def create_plain_views(self, source: Source) -> None:
        """Create or replace `NAME_versions` and `NAME_current`, so that they read the history itself."""
        self.replace_view(views.versions(source.name), views.versions_query(source), views.versions_columns(source))
        self.replace_view(views.current(source.name), _current_query(source), list(source.columns))

    def replace_view(self, view: str, query: str, columns: list[str]) -> None:
        """Create or replace a view. Postgres requires a replacement to keep the old columns' order."""
        in_order = dict.fromkeys([*self.columns(view), *columns])
        options = options_of(view, self.execute)  # replacing a view would reset them
        self.execute(f"CREATE OR REPLACE VIEW {view} {options} AS SELECT {sql.names(in_order)} FROM ({query}) AS v")

    def users_views_on(self, source: str) -> list[str]:
        with self.connected():
            tables = [sql.name("history", name) for name in self.relations_of(source) + self.derived_tables_of(source)]
            found = {view.name for table in tables for view in views_on(table, self.execute)}
            found |= {view.name for view in views_calling(as_of.overloads(source, self.execute), self.execute)}
        return sorted(found - set(tables))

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


@contextmanager
def _users_sql() -> Iterator[None]:
    try:
        yield
    except (psycopg.OperationalError, psycopg.errors.InsufficientPrivilege):
        raise
    except psycopg.DatabaseError as error:
        message = f"{error.diag.message_primary}. {error.diag.message_hint or ''}".strip()
        raise QueryError(message, is_about_data=not isinstance(error, psycopg.ProgrammingError)) from error


@contextmanager
def _carrying_over(view: View) -> Iterator[None]:
    try:
        yield
    except psycopg.ProgrammingError as error:
        raise StoreError(
            f"The config drops or retypes a column, and the view {view.name} cannot be carried over: "
            f"{error.diag.message_primary}. The table is as it was. Change or drop that view, and run again."
        ) from error


def _without_semicolon(query: str) -> str:
    """Return a user's one statement without the semicolon that may end it, so that it can be a subquery."""
    from sqlglot import TokenType, tokenize  # slow to import, and only a user's SQL needs it
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(query, "postgres")
    except TokenError:
        return query  # Postgres says what is wrong with it, and runs no more than one statement
    ending = list(dropwhile(lambda token: token.token_type != TokenType.SEMICOLON, tokens))
    if any(token.token_type != TokenType.SEMICOLON for token in ending):
        raise UsageError("Give one read-only query, such as a SELECT.")
    return query[: ending[0].start] if ending else query


def _current_query(source: Source) -> str:
    """Return the query of `NAME_current`. It uses no window function, so filters and LIMIT can use an index."""
    history = views.history(source.name)
    live = f"SELECT {sql.names(source.columns, 'h')} FROM {history} AS h WHERE h.change_indicator <> 'D'"
    if not source.key:
        return live
    is_later = views.is_later(source, "later", "h")
    same_key = sql.equal(source.key, "later", "h")
    return f"{live} AND NOT EXISTS (SELECT FROM {history} AS later WHERE {same_key} AND {is_later})"
