"""The embedded warehouse: a DuckDB file, attached to the engine only while it is being used.

One writer locks out every other process and one reader locks out writers, so nobody holds it for long.
"""

import logging
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from tallybook.adapters.warehouse import derived, feed, views
from tallybook.adapters.warehouse.base import Comments, Warehouse
from tallybook.adapters.warehouse.derived import DerivedTables, Survey
from tallybook.adapters.warehouse.tables import relation_names, table_names, tables_of
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.core.locks import busy, file_lock
from tallybook.errors import QueryError, StoreError, TallybookError, UsageError

POLL, LONGEST_ATTACHED = 0.01, 1  # seconds
MANY_ROWS = 10_000
MAY_CHANGE_TABLES = re.compile("CREATE|DROP|ALTER")
# How DuckDB's error starts if another process, or this one, has a file open. The file's path comes only after that.
IN_USE = re.compile(r"[\w ]+ Error: (Could not set lock on file|Unique file handle conflict)")
# Clients from DuckDB 1.3 on can open this format. In older ones, grouping by a text with NULLs takes twice as long.
STORAGE_VERSION = "v1.3.0"

log = logging.getLogger(__name__)


class DuckDBWarehouse(Warehouse):
    DIALECT = "duckdb"
    SEES_THE_ENGINE = True

    def __init__(self, location: str, root: Path, engine: Engine, wait: float) -> None:
        self._path = root / Path(location).expanduser()
        self._engine, self._wait = engine, wait
        self._attached_at: float | None = None
        self._in_transaction = self._kept_open = self._has_written = False
        self._tables: set[tuple[str, ...]] | None = None  # as last listed in this transaction, which is slow to do
        self.derived = DuckDBDerivedTables(self)

    @contextmanager
    def connected(self, *, write: bool = False) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        if write and not self._path.exists():
            self._create()
        if self._attached_at is None:
            self._attach(write)
        if write and not self._has_written:
            self._has_written = True
            self._convert()
        self._in_transaction, self._tables = True, None
        try:
            self._engine.execute(f"SET search_path = {sql.literal(self._search_path())}; BEGIN")
            yield
            self._engine.execute("COMMIT")
        except BaseException:
            with suppress(duckdb.Error):  # a failed COMMIT has rolled back already
                self._engine.db.execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False
            if not (self._kept_open and write):
                self._detach()
            elif time.monotonic() - (self._attached_at or 0) > LONGEST_ATTACHED:
                self._detach()
                time.sleep(3 * POLL)  # let a waiting process take the file

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Keep the file attached between writes. Detaching writes a checkpoint, which is slower than a small write."""
        self._kept_open = True
        try:
            yield
        finally:
            self._kept_open = False
            self._detach()

    def _detach(self) -> None:
        if self._attached_at is not None:
            self._attached_at = None
            self._engine.execute("USE memory; DETACH warehouse; RESET checkpoint_threshold; RESET max_vacuum_tasks")

    def checkpoint_at_commit(self, *, compact: bool) -> None:
        """Write this transaction straight to the file, and not first to the write-ahead log. That is as durable."""
        vacuum = "RESET max_vacuum_tasks" if compact else "SET max_vacuum_tasks = 0"
        self._engine.execute(f"SET checkpoint_threshold = '256kB'; {vacuum}")

    def _search_path(self) -> str:
        """Return a search path that includes the engine's schemas, so that `tallybook sql` sees the ledger."""
        path = ["warehouse.main"]
        if self._engine.schemas:
            shared = f"duckdb_schemas() WHERE {sql.among('schema_name', self._engine.schemas)}"
            path += [
                ".".join(schema) for schema in self._engine.rows(f"SELECT database_name, schema_name FROM {shared}")
            ]
        return ",".join(path)

    def _create(self) -> None:
        """Create the file under a temporary name and rename it, since a file cut short by a crash would never open."""
        unfinished = self._path.with_name(f"{self._path.name}.new")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(self._path.with_name(f"{self._path.name}.lock"), "The warehouse", self._wait):
            if not self._path.exists():
                for stale in unfinished, self._path.with_name(f"{self._path.name}.wal"):
                    stale.unlink(missing_ok=True)
                options = f"TYPE duckdb, STORAGE_VERSION {sql.literal(STORAGE_VERSION)}"
                self._engine.execute(
                    f"ATTACH {sql.literal(str(unfinished))} AS unfinished ({options}); DETACH unfinished"
                )
                unfinished.rename(self._path)

    def _convert(self) -> None:
        """Rewrite an attached file that DuckDB 1.x cannot open. If that fails, the file is used as it is."""
        if self._storage_version().startswith("v1."):
            return
        try:
            self._rewrite(STORAGE_VERSION)
        except (duckdb.Error, TallybookError, OSError) as error:  # its message may quote a row
            log.warning(
                f"{self._path.name} could not be converted for DuckDB 1.x clients ({type(error).__name__}), and is "
                "used as it is. Converting needs room for a copy, and tables that use only what DuckDB 1.3 can store."
            )
        self._attach(write=True)

    def _storage_version(self) -> str:
        [(version,)] = self._engine.rows(
            "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'warehouse'"
        )
        return re.sub(r"[^\w.].*", "", version)  # the tag is a range, such as v1.0.0+

    def clear_free_space(self, tables: Sequence[tuple[str, str]]) -> list[str]:
        self._detach()
        self._attach(write=True)
        self._rewrite(self._storage_version())
        return []

    def _rewrite(self, version: str) -> None:
        """Copy the attached database to a new file, which takes the old one's place while both are locked."""
        path = self._path.resolve()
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
            self._detach()
            self._engine.execute("DETACH DATABASE IF EXISTS compacted")

    def _attach(self, write: bool) -> None:
        target = f"{sql.literal(str(self._path))} AS warehouse (TYPE duckdb, READ_ONLY {not write})"
        deadline = time.monotonic() + self._wait
        while self._attached_at is None:
            try:
                self._engine.db.execute(f"ATTACH {target}" if self._path.exists() else "ATTACH ':memory:' AS warehouse")
                self._attached_at = time.monotonic()
            except duckdb.Error as error:
                if not IN_USE.match(str(error)):
                    raise StoreError(
                        f"Cannot open the warehouse: {error}\nIf the file is damaged, move it away: "
                        "`tallybook run` makes it again from the lake."
                    ) from error
                if time.monotonic() > deadline:
                    raise busy(f"The warehouse file {self._path}", self._wait) from error
                time.sleep(POLL)

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        if MAY_CHANGE_TABLES.search(statement):
            self._tables = None
        try:
            return self._engine.rows(statement)
        except (duckdb.CatalogException, duckdb.BinderException) as error:
            raise StoreError(
                f"The warehouse is not as Tallybook left it: {str(error).splitlines()[0]} "
                "`tallybook rebuild SOURCE` makes a source's tables again."
            ) from error
        except duckdb.ConstraintException:  # its message quotes the row
            raise StoreError("The warehouse refused a row. Has a constraint been added to one of its tables?") from None

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        with self.connected(), _users_sql():
            return self._engine.rows(statement)

    def select(self, query: str) -> str:
        with self.connected(), _users_sql():
            if [statement.type for statement in duckdb.extract_statements(query)] != [duckdb.StatementType.SELECT]:
                raise UsageError("Give one read-only query, such as a SELECT.")
            return self._engine.table(f"FROM query({sql.literal(query)})")

    def columns(self, table: str) -> dict[str, str]:
        return self._engine.types(f"FROM {table}")

    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int | None) -> bool:
        table, declared = sql.name("marts", mart), self.declared(columns)
        self.execute(f"CREATE OR REPLACE TEMP TABLE shape ({declared})")
        if self.has_table("marts", mart) and [*self.columns(table).items()] == [*self.columns("shape").items()]:
            return False
        self._create_schema("marts")
        self.execute(f"CREATE OR REPLACE TABLE {table} ({declared})")
        return True

    def append(self, table: str, *rows: str) -> None:
        for query in rows:
            self.execute(f"INSERT INTO {table} {query}")

    def upload(self, rows: str) -> str:
        return f"({rows})"

    @contextmanager
    def _replacing_history(self, source: Source) -> Iterator[None]:
        with self.keeping_comments(relation_names(source.name)):
            for table, columns in tables_of(source).items():
                self.execute(f"CREATE OR REPLACE TABLE {sql.name('history', table)} ({self.declared(columns)})")
            self._create_views(source)
        yield

    @contextmanager
    def keeping_comments(self, relations: Sequence[str]) -> Iterator[None]:
        """Put back the comments of the tables and views that the block replaces."""
        comments = {name: self._comments(name) for name in relations}
        yield
        for name, found in comments.items():
            if found:
                present = {"", *self._column_names(name)}
                kept = {column: text for column, text in found.items() if column in present}
                self._set_comments(name, "TABLE" if self.has_table("history", name) else "VIEW", kept)

    def _create_views(self, source: Source) -> None:
        self.execute(f"""
            CREATE OR REPLACE VIEW {views.known(source.name)} AS {views.known_query(source)};
            CREATE OR REPLACE VIEW {views.versions(source.name)} AS {views.versions_query(source)};
            CREATE OR REPLACE VIEW {views.current(source.name)} AS {views.current_query(source)}
        """)
        self._create_feed(source)
        self._create_as_of(source)

    def _create_feed(self, source: Source) -> None:
        if self._may_have_feed(source.name):
            self.ensure_table("metadata", "change_log", feed.LOG_COLUMNS)
            self.execute(f"CREATE OR REPLACE VIEW {feed.view(source.name)} AS {feed.query(source)}")

    def _create_as_of(self, source: Source) -> None:
        """Read the argument as text, since DuckDB 1.x has no overloads by type."""
        query = views.as_of_query(source.name, source.columns, views.instant_of("CAST(_tb_at AS VARCHAR)"))
        self.execute(f"CREATE OR REPLACE MACRO {views.as_of(source.name)}(_tb_at) AS TABLE {query}")

    def _drop_as_of(self, source: str) -> None:
        if self.has_table("history", source):  # DuckDB would also drop the macro of a name in another letter case
            self.execute(f"DROP MACRO TABLE IF EXISTS {views.as_of(source)}")

    def _comments(self, relation: str) -> Comments:
        ours = "database_name = 'warehouse' AND schema_name = 'history' AND comment IS NOT NULL"
        name = sql.literal(relation)
        if self.has_table("history", relation):
            own = f"SELECT '', comment FROM duckdb_tables() WHERE {ours} AND table_name = {name}"
        elif self._has_relation(relation):
            own = f"SELECT '', comment FROM duckdb_views() WHERE {ours} AND view_name = {name}"
        else:
            return {}
        of_columns = f"SELECT column_name, comment FROM duckdb_columns() WHERE {ours} AND table_name = {name}"
        return dict(self.execute(f"{own} UNION ALL {of_columns}"))

    def _column_names(self, relation: str) -> set[str]:
        """Ask the catalog, which also answers for a view whose table is gone."""
        wanted = sql.literals(("warehouse", "history", relation))
        listed = f"duckdb_columns() WHERE (database_name, schema_name, table_name) = ({wanted})"
        return {name for (name,) in self.execute(f"SELECT column_name FROM {listed}")}

    def _rename_relations(self, old: str, new: str) -> None:
        self._drop_as_of(old)
        renamed = dict(zip(table_names(old), table_names(new), strict=True))
        for name in self.relations_of(old):
            relation = sql.name("history", name)
            if name in renamed:
                self.execute(f"ALTER TABLE {relation} RENAME TO {sql.name(renamed[name])}")
            else:
                self.execute(f"DROP VIEW {relation}")

    def _has_relation(self, name: str) -> bool:
        return self.has_table("history", name) or ("history", name) in self._view_definitions()

    def users_views_on(self, source: str) -> list[str]:
        """Search the views' SQL, since DuckDB does not record what a view reads."""
        with self.connected():
            found, relations = self._view_definitions().items(), {*relation_names(source), *self.relations_of(source)}
        names = "|".join(map(re.escape, [*relations, f"{source}_as_of"]))
        mention = re.compile(rf'\bhistory"?\."?({names})\b', re.IGNORECASE)
        ours = {("history", name) for name in relations}
        return [".".join(view) for view, text in found if view not in ours and mention.search(text)]

    def _view_definitions(self) -> dict[tuple[str, str], str]:
        listed = "duckdb_views() WHERE database_name = 'warehouse' AND NOT internal"
        rows = self._engine.rows(f"SELECT schema_name, view_name, sql FROM {listed}")
        return {(schema, name): text for schema, name, text in rows}

    def has_table(self, schema: str, table: str) -> bool:
        if self._tables is None or not self._in_transaction:
            listed = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'warehouse'"
            self._tables = set(self._engine.rows(listed))
        return (schema, table) in self._tables


class DuckDBDerivedTables(DerivedTables):
    _warehouse: DuckDBWarehouse

    def survey(self, source: str) -> Survey:
        live, ended = derived.names(source)
        ours = "database_name = 'warehouse' AND schema_name = 'history'"
        alike = sql.among("lower(name)", [name.lower() for name in (source, live, ended)])
        our_views = sql.among("name", [f"{source}_current", f"{source}_versions"])
        found = self._warehouse.execute(f"""
            SELECT name, sql FROM (
                SELECT table_name AS name, NULL AS sql FROM duckdb_tables() WHERE {ours}
                UNION ALL SELECT view_name, sql FROM duckdb_views() WHERE {ours}
            ) WHERE {alike} OR {our_views}
        """)
        columns = {
            name: {} if view else self._warehouse.columns(sql.name("history", name))
            for name, view in found
            if name == source or name.lower() in (live.lower(), ended.lower())
        }
        reads_live = re.compile(rf'\bhistory"?\."?{live}\b')
        return Survey(
            source, columns, sum(bool(reads_live.search(view or "")) for name, view in found if name not in columns)
        )

    def _point_views(self, source: Source, *, at_derived: bool) -> None:
        queries = derived if at_derived else views
        with self._warehouse.keeping_comments([f"{source.name}_versions", f"{source.name}_current"]):
            self._warehouse.execute(f"""
                CREATE OR REPLACE VIEW {views.versions(source.name)} AS {queries.versions_query(source)};
                CREATE OR REPLACE VIEW {views.current(source.name)} AS {queries.current_query(source)}
            """)

    @contextmanager
    def _emptying(self, source: Source, survey: Survey) -> Iterator[None]:
        for name, columns in survey.wanted_columns.items():
            declared = ", ".join(f"{sql.name(column)} {kind}" for column, kind in columns.items())
            self._warehouse.execute(f"CREATE OR REPLACE TABLE {sql.name('history', name)} ({declared})")
        yield

    def _prepare(self, source: Source, changed_rows: int, ended_rows: int) -> None:
        """Put off compacting the live table until a third of it is deleted rows.

        DuckDB would rewrite its row groups as soon as two could be merged, which takes longer than the update itself.
        A small update keeps that default, because each adds a small row group that is worth merging.
        """
        if ended_rows >= MANY_ROWS:
            wanted = sql.literals(("warehouse", "history", derived.names(source.name)[0]))
            [(stored, live)] = self._warehouse.execute(f"""
                SELECT estimated_size, (SELECT count(*) FROM {derived.live(source.name)})
                FROM duckdb_tables() WHERE (database_name, schema_name, table_name) = ({wanted})
            """)
            self._warehouse.checkpoint_at_commit(compact=stored + changed_rows > 1.5 * live)


def _remove(database: Path) -> None:
    for file in database, database.with_name(f"{database.name}.wal"):
        file.unlink(missing_ok=True)


@contextmanager
def _users_sql() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        is_about_sql = isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException)
        raise QueryError(str(error).partition("\n\nLINE")[0], is_about_data=not is_about_sql) from error
