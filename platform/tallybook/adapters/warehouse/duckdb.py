"""The embedded warehouse: a DuckDB file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.base import Comments, Warehouse
from tallybook.adapters.warehouse.derived import DerivedState, DerivedTables
from tallybook.adapters.warehouse.duckdb_file import DuckDBFile
from tallybook.adapters.warehouse.relations import Relation
from tallybook.adapters.warehouse.upgrade import DuckDBUpgrade
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import QueryError, StoreError, UsageError

MANY_ROWS = 10_000
MAY_CHANGE_TABLES = re.compile("CREATE|DROP|ALTER")


class DuckDBWarehouse(Warehouse):
    DIALECT = "duckdb"
    ROW_HASH = "md5_number_lower(CAST(_tb_row AS TEXT))"
    SEES_THE_ENGINE = True

    def __init__(self, location: str, root: Path, engine: Engine, wait: float) -> None:
        self._engine, self._file = engine, DuckDBFile(root / Path(location).expanduser(), engine, wait)
        self._in_transaction = self._kept_open = False
        self._tables: set[tuple[str, ...]] | None = None  # as last listed in this transaction, which is slow to do
        self.derived, self._upgrade = DuckDBDerivedTables(self), DuckDBUpgrade(self, self._file)

    @contextmanager
    def connected(self, *, write: bool = False) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        if write:
            self._upgrade.run()
        self._file.attach(write=write)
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
            if self._kept_open and write:
                self._file.give_others_a_turn()
            else:
                self._file.detach()

    def close(self) -> None:
        self._file.detach()

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Keep the file attached between writes. Detaching writes a checkpoint, which is slower than a small write."""
        self._kept_open = True
        try:
            yield
        finally:
            self._kept_open = False
            self._file.detach()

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

    def clear_free_space(self, tables: Sequence[tuple[str, str]]) -> list[str]:
        self._file.detach()
        self._file.attach(write=True)
        self._file.rewrite(self._file.storage_version())
        return []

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

    def in_engine(self, query: str) -> str:
        self.execute(f"DESCRIBE {query}")  # this explains a table that is not as Tallybook left it
        return f"({query})"

    def columns(self, table: str) -> dict[str, str]:
        return self._engine.types(f"FROM {table}")

    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int | None) -> bool:
        table, declared = sql.name("marts", mart), self.declared(columns)
        self.execute(f"CREATE OR REPLACE TEMP TABLE shape ({declared})")
        if self.has_table("marts", mart) and [*self.columns(table).items()] == [*self.columns("shape").items()]:
            return False
        self._create_schema("marts")
        with _users_sql():  # the mart's query may give a type that the file cannot store
            self.execute(f"CREATE OR REPLACE TABLE {table} ({declared})")
        return True

    def append(self, table: str, *rows: str) -> None:
        for query in rows:
            self.execute(f"INSERT INTO {table} {query}")

    def upload(self, rows: str) -> str:
        return f"({rows})"

    @contextmanager
    def _replacing_history(self, source: Source) -> Iterator[None]:
        with self.keeping_comments(source.name, relations.REQUIRED):
            for table in relations.TABLES:
                self.execute(f"CREATE OR REPLACE TABLE {table(source.name)} ({self.declared(table.types(source))})")
            self._create_views(source, with_feed=self._has_feed(source.name))
        yield

    @contextmanager
    def keeping_comments(self, source: str, replaced: Sequence[Relation]) -> Iterator[None]:
        """Put back the comments of the tables and views that the block replaces."""
        comments = {relation: self._comments(relation.name(source)) for relation in replaced}
        yield
        for relation, found in comments.items():
            if found:
                present = {"", *self._column_names(relation.name(source))}
                kept = {column: text for column, text in found.items() if column in present}
                self._set_comments(relation.name(source), relation.kind, kept)

    def create_view(self, view: Relation, source: Source, query: str) -> None:
        self.execute(f"CREATE OR REPLACE VIEW {view(source.name)} AS {query}")

    def _create_as_of(self, source: Source) -> None:
        """Read the argument as text, since DuckDB 1.x has no overloads by type."""
        query = views.as_of_query(source.name, source.columns, views.instant_of("CAST(_tb_at AS VARCHAR)"))
        self.execute(f"CREATE OR REPLACE MACRO {relations.as_of(source.name)}(_tb_at) AS TABLE {query}")

    def _drop_as_of(self, source: str) -> None:
        if self.has_table("history", source):  # DuckDB would also drop the macro of a name in another letter case
            self.execute(f"DROP MACRO TABLE IF EXISTS {relations.as_of(source)}")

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

    def _has_relation(self, name: str) -> bool:
        return self.has_table("history", name) or ("history", name) in self._view_definitions()

    def _spelling_of(self, name: str) -> str | None:
        """DuckDB takes names that differ only in letter case for one."""
        listed = "SELECT table_name FROM information_schema.tables WHERE table_catalog = 'warehouse'"
        found = self._engine.rows(
            f"{listed} AND table_schema = 'history' AND lower(table_name) = lower({sql.literal(name)})"
        )
        return found[0][0] if found else None

    def users_views_on(self, source: str) -> list[str]:
        """Search the views' SQL, since DuckDB does not record what a view reads."""
        with self.connected():
            found, own = self._view_definitions().items(), {*relations.REQUIRED, *self.relations_of(source)}
        names = "|".join(map(re.escape, relations.names(source, [*own, relations.as_of])))
        mention = re.compile(rf'\bhistory"?\."?({names})\b', re.IGNORECASE)
        ours = {("history", name) for name in relations.names(source, own)}
        return [".".join(view) for view, text in found if view not in ours and mention.search(text)]

    def _view_definitions(self) -> dict[tuple[str, str], str]:
        listed = "duckdb_views() WHERE database_name = 'warehouse' AND NOT internal"
        rows = self._engine.rows(f"SELECT schema_name, view_name, sql FROM {listed}")
        return {(schema, name): text for schema, name, text in rows}

    def defines(self, name: str) -> bool | None:
        if not self._file.path.exists():
            return None
        names = "SELECT function_name FROM duckdb_functions() UNION ALL SELECT type_name FROM duckdb_types()"
        return bool(self.query(f"FROM ({names}) AS known(name) WHERE lower(name) = {sql.literal(name.lower())}"))

    def has_table(self, schema: str, table: str) -> bool:
        if self._tables is None or not self._in_transaction:
            listed = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'warehouse'"
            self._tables = set(self._engine.rows(listed))
        return (schema, table) in self._tables


class DuckDBDerivedTables(DerivedTables):
    _warehouse: DuckDBWarehouse

    def state_of(self, source: str) -> DerivedState:
        live, ended = relations.names(source, relations.DERIVED)
        ours = "database_name = 'warehouse' AND schema_name = 'history'"
        alike = sql.among("lower(name)", [name.lower() for name in (source, live, ended)])
        our_views = sql.among("name", relations.names(source, [relations.current, relations.versions]))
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
        return DerivedState(
            source, columns, sum(bool(reads_live.search(view or "")) for name, view in found if name not in columns)
        )

    def _point_views(self, source: Source, *, at_derived: bool) -> None:
        with self._warehouse.keeping_comments(source.name, [relations.versions, relations.current]):
            super()._point_views(source, at_derived=at_derived)

    def _prepare(self, source: Source, changed_rows: int, ended_rows: int) -> None:
        """Put off compacting the live table until a third of it is deleted rows.

        DuckDB would rewrite its row groups as soon as two could be merged, which takes longer than the update itself.
        A small update keeps that default, because each adds a small row group that is worth merging.
        """
        if ended_rows >= MANY_ROWS:
            wanted = sql.literals(("warehouse", "history", relations.live.name(source.name)))
            [(stored, live)] = self._warehouse.execute(f"""
                SELECT estimated_size, (SELECT count(*) FROM {relations.live(source.name)})
                FROM duckdb_tables() WHERE (database_name, schema_name, table_name) = ({wanted})
            """)
            self._warehouse.checkpoint_at_commit(compact=stored + changed_rows > 1.5 * live)


@contextmanager
def _users_sql() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        is_about_sql = isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException)
        raise QueryError(str(error).partition("\n\nLINE")[0], is_about_data=not is_about_sql) from error
