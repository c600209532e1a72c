"""BigQuery as the warehouse.

A transaction's statements are gathered, and sent as one script. In a session, a killed process would leave
its transaction open, and with it every other writer locked out, for up to a day.

A transaction cannot change a table's columns. So it fills NAME-next, which the same script then puts in the
table's place. While NAME-next exists the table is incomplete, and the next run makes it again.
"""

import json
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from google.cloud import bigquery

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.base import Comments, Warehouse
from tallybook.adapters.warehouse.bigquery.client import Address, Jobs, explained
from tallybook.adapters.warehouse.bigquery.clustering import clustering, history_layout, narrowed_to
from tallybook.adapters.warehouse.bigquery.download import column_types, download
from tallybook.adapters.warehouse.bigquery.googlesql import (
    NEXT,
    PRIVATE,
    STAGING,
    SYNTAX,
    Table,
    Translator,
    quoted,
    schema_of,
    stored_type,
    table_of,
)
from tallybook.adapters.warehouse.derived import NoDerivedTables
from tallybook.adapters.warehouse.metadata import SPECS
from tallybook.adapters.warehouse.relations import Relation
from tallybook.adapters.warehouse.upgrade import Upgrade
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import QueryError, StoreError, TallybookError, UsageError, plural

STAGING_SECONDS = 2 * 24 * 3600  # a load's id is repeated for a day at most, so its table outlasts that
CLOCK_SKEW = timedelta(minutes=5)  # by how much this machine's clock may lag behind Google's
MAX_PARTITIONS = 10_000
MAX_ROWS_AS_TEXT = 100  # a script may be at most a megabyte long
GUARD = f"Tallybook guard {uuid.uuid4().hex}"  # it is looked for in errors, where no quoted value can look like it
MART_LAYOUTS = {
    "DAY": "PARTITION BY `date`",
    "MONTH": "PARTITION BY DATE_TRUNC(`date`, MONTH) CLUSTER BY `date`",
    None: "",
}


@dataclass
class Transaction:
    statements: list[str] = field(default_factory=list)
    afterwards: list[str] = field(default_factory=list)  # DDL that runs after the commit
    redirects: dict[Table, Table] = field(default_factory=dict)
    guards: list[Callable[[int], TallybookError]] = field(default_factory=list)
    has_users_sql: bool = False


class BigQueryWarehouse(Warehouse):
    DIALECT = "bigquery"
    HASH = "farm_fingerprint"
    SYNTAX = SYNTAX
    DEFERS_WRITES = True

    def __init__(self, location: str, root: Path, engine: Engine, wait: float) -> None:
        address = Address.of(location)
        self._engine, self._jobs, self._sql = engine, Jobs(address, wait), Translator(address.project, address.prefix)
        self._open: Transaction | None = None
        self._schemas: set[str] = set()  # the datasets that are known to exist
        self.derived, self._upgrade = NoDerivedTables(self), Upgrade(self)

    def close(self) -> None:
        self._jobs.close()

    @contextmanager
    def connected(self, *, write: bool = False) -> Iterator[None]:
        if self._open or not write:
            yield
            return
        self._upgrade.run()
        transaction = self._open = Transaction()
        try:
            yield
        except Exception:
            with suppress(TallybookError):
                for unused in transaction.redirects.values():
                    self._jobs.run(f"DROP TABLE {self._sql.table(unused)}")
            raise
        finally:
            self._open = None
        if transaction.statements:
            self._send(transaction)

    def _send(self, transaction: Transaction) -> None:
        script = ["BEGIN TRANSACTION", *transaction.statements, "COMMIT TRANSACTION", *transaction.afterwards]
        try:
            self._jobs.run(";\n".join(script))
        except QueryError as error:
            if guard := re.search(rf"{GUARD} (\d+): (\d+)", str(error)):
                raise transaction.guards[int(guard[1])](int(guard[2])) from None
            raise (error if transaction.has_users_sql else _altered(error)) from None

    @property
    def _transaction(self) -> Transaction:
        assert self._open, "only within connected(write=True)"
        return self._open

    @property
    def _redirects(self) -> dict[Table, Table]:
        return self._open.redirects if self._open else {}

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        with _our_sql():
            return self._run(statement)

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        if self._open:
            self._open.has_users_sql = True
        return self._run(statement)

    def _run(self, statement: str) -> list[tuple[Any, ...]]:
        text = self._sql.portable(statement, self._redirects)
        if not text.startswith("SELECT"):
            self._transaction.statements.append(text)
            return []
        with explained():
            return [tuple(row) for row in self._jobs.run(text)]

    def forbid(self, query: str, error: Callable[[int], TallybookError]) -> None:
        label = sql.literal(f"{GUARD} {len(self._transaction.guards)}: ")
        self._transaction.guards.append(error)
        found = self._sql.portable(query, self._redirects)
        self._transaction.statements.append(
            f"SELECT ERROR(CONCAT({label}, CAST(q.found AS STRING))) FROM ({found}) AS q"
        )

    def _exclude_other_writers(self, source: Source) -> None:
        """Update the source's row to force a conflict. Transactions that only insert could both pass the guards."""
        self.execute(f"UPDATE {SPECS} SET config = config WHERE source = {sql.literal(source.name)}")

    def select(self, query: str) -> str:
        return self._download(self._sql.portable(query, self._redirects))

    def select_native(self, query: str) -> str:
        text = self._sql.native(query, self._redirects)
        if not self._jobs.is_one_select(text):
            raise UsageError("Give one read-only query, such as a SELECT.")
        return self._download(text)

    def _download(self, query: str) -> str:
        rows = self._jobs.run(query)
        declared: dict[str, str] = {}
        for table in set(re.findall(r"history(?:_private)?`?\.`?(\w+)", query)):
            for source in filter(None, {relation.source_of(table) for relation in relations.REQUIRED}):
                if spec := self.stored_spec(source):
                    declared |= relations.history.types(spec)
        return download(self._engine, rows, declared)

    def first_row(self, query: str) -> Sequence[Any]:
        """Return a query's first row. Pending writes are run first and rolled back, so that the query sees them."""
        written = self._open.statements if self._open else []
        first = f"SELECT TO_JSON_STRING(_tb_row) FROM ({self._sql.native(query, self._redirects)}) AS _tb_row LIMIT 1"
        trial = ["BEGIN TRANSACTION", *written, f"SET _tb_answer = ({first})", "ROLLBACK TRANSACTION"]
        script = ["DECLARE _tb_answer STRING", *trial, "SELECT _tb_answer"] if written else [first]
        with explained():
            found = [row[0] for row in self._jobs.run(";\n".join(script)) if row[0]]
        return [value for row in found for _, value in json.loads(row, object_pairs_hook=list)]

    @contextmanager
    def materialized(self, query: str) -> Iterator[str]:
        self._create_schema(STAGING)
        table = STAGING, f"rows_{uuid.uuid4().hex}"
        self._jobs.run(
            f"CREATE OR REPLACE TABLE {self._sql.table(table)} AS {self._sql.native(query, self._redirects)}"
        )
        yield sql.name(*table)

    def append(self, table: str, *rows: str) -> None:
        """Add the results of engine queries to a table, with one load job for all of them."""
        files = [self._engine.write(self._numbered(query))[0] for query in rows]
        if len(files) > 1:
            files.append(self._engine.write(f"FROM {sql.parquet(*files)}")[0])
        self.execute(f"INSERT INTO {table} SELECT * FROM {self._load(files[-1])}")
        for file in files:
            file.unlink()

    def insert(self, table: str, rows: Sequence[Sequence[sql.Value]]) -> None:
        if len(rows) <= MAX_ROWS_AS_TEXT:
            super().insert(table, rows)
        else:
            self.append(table, f"FROM (VALUES {', '.join(f'({sql.literals(row)})' for row in rows)})")

    def upload(self, rows: str) -> str:
        file, _ = self._engine.write(self._numbered(rows))
        columns = ", ".join(f"c{n} AS {sql.name(name)}" for n, name in enumerate(self._engine.types(rows)))
        table = self._load(file)
        file.unlink()
        return f"(SELECT {columns} FROM {table})"

    def _numbered(self, rows: str) -> str:
        """Rename columns to c0, c1, …, since a load job refuses some names. JSON and shapes go as text."""
        columns = (
            f"CAST({sql.name(name)} AS {'VARCHAR' if kind.startswith(('JSON', 'GEOMETRY')) else kind}) AS c{n}"
            for n, (name, kind) in enumerate(self._engine.types(rows).items())
        )
        return f"SELECT {', '.join(columns)} FROM ({rows})"

    def _load(self, file: Path) -> str:
        self._create_schema(STAGING)
        with _our_sql():
            return sql.name(STAGING, self._jobs.load(file, self._sql.dataset(STAGING)))

    def clear_free_space(self, tables: Sequence[tuple[str, str]]) -> list[str]:
        """Do nothing, since BigQuery manages its own storage."""
        return []

    def expiring_copies(self, made_before: datetime) -> list[str]:
        """Describe the staging tables. They are not dropped, since all sources share them and a load may need one."""
        dataset = self._sql.dataset(STAGING)
        if not (found := self._jobs.count_tables(dataset, made_before + CLOCK_SKEW)):
            return []
        return [
            f"The dataset {dataset} has {plural(found, 'table')} that may hold the rows, and that expire within two "
            "days. To be rid of them sooner, drop its tables while nothing is loading."
        ]

    def out_of_reach(self) -> list[str]:
        return ["BigQuery's time travel and fail-safe storage"]

    def has_table(self, schema: str, table: str) -> bool:
        return self._find((schema, table)) is not None

    def _find(self, table: Table) -> bigquery.Table | None:
        return self._jobs.table(self._sql.dataset(schema_of(table)), table[1])

    def _narrowed_to(self, source: Source, keys: str) -> str:
        return narrowed_to(source, keys, self._engine)

    def is_complete(self, schema: str, table: str) -> bool:
        return self.has_table(schema, table) and not self.has_table(*_next((schema, table)))

    def columns(self, table: str) -> dict[str, str]:
        found = self._find(table_of(table))
        return column_types(found.schema) if found else {}

    def ensure_table(self, schema: str, table: str, columns: Mapping[str, str]) -> None:
        if not self.has_table(schema, table):
            self._create_schema(schema)
            name, layout = self._sql.table((schema, table)), f"CLUSTER BY {quoted(next(iter(columns)))}"
            self._define(f"CREATE TABLE IF NOT EXISTS {name} ({self.declared(columns)}) {layout}")

    def add_count(self, table: str, column: str) -> None:
        """Add the column and then fill it, since BigQuery gives the existing rows no default."""
        table, column = self._sql.table(table_of(table)), quoted(column)
        self._define(f"ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {column} INT64")
        self._define(f"UPDATE {table} SET {column} = 0 WHERE {column} IS NULL")

    def _create_schema(self, schema: str) -> None:
        if schema not in self._schemas:
            self._jobs.ensure_dataset(self._sql.dataset(schema), STAGING_SECONDS if schema == STAGING else None)
            self._schemas.add(schema)

    def _define(self, *statements: str) -> None:
        with _our_sql():
            self._jobs.run(";\n".join(statements))

    def declared(self, columns: Mapping[str, str]) -> str:
        return ", ".join(f"{quoted(name)} {stored_type(kind)}" for name, kind in columns.items())

    def _has_shape(self, table: Table, columns: Mapping[str, str]) -> bool:
        wanted = [(name, stored_type(kind)) for name, kind in columns.items()]
        return self.is_complete(*table) and [*self.columns(sql.name(*table)).items()] == wanted

    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int | None) -> bool:
        table, unit = ("marts", mart), None if days is None else "DAY" if days <= MAX_PARTITIONS else "MONTH"
        found = self._find(table)
        is_laid_out = found and (found.time_partitioning.type_ if found.time_partitioning else None) == unit
        if is_laid_out and self._has_shape(table, columns):
            return False
        self._create_schema("marts")
        self._begin_next(table, columns, MART_LAYOUTS[unit])
        make_room = [] if is_laid_out or not found else [f"DROP TABLE IF EXISTS {self._sql.table(table)}"]
        self._transaction.afterwards += [*make_room, *self._replacement(table, columns, MART_LAYOUTS[unit])]
        return True

    def _require_no_obstacles(self, source: Source) -> None:
        for name in sorted(self._tables_to_replace(source)):
            self._refuse_to_drop_policies(("history", name))

    def _tables_to_replace(self, source: Source) -> set[str]:
        """Return those of a source's tables that cannot be refilled as they are."""
        tables, before = _tables_of(source), self.stored_spec(source.name)
        replaced = {name for name, columns in tables.items() if not self._has_shape(("history", name), columns)}
        if not before or self.view_queries(Source.of(source.name, before)) != self.view_queries(source):
            replaced.add(source.name)  # so that NAME-next marks the source as incomplete until it has its new views
        return replaced

    @contextmanager
    def _replacing_history(self, source: Source) -> Iterator[None]:
        self._create_schema(PRIVATE)
        self._finish_replacing(source.name)
        tables, replaced = _tables_of(source), self._tables_to_replace(source)
        for name, columns in tables.items():
            if name in replaced:
                self._begin_next(("history", name), columns, history_layout(source))
            elif found := self._clustered_otherwise(("history", name), source):
                self._jobs.cluster(found, clustering(source))
            self.execute(f"DELETE FROM {sql.name('history', name)} WHERE TRUE")  # this also makes a retry safe
        self._transaction.afterwards += self._history_replacement(source, replaced)
        yield

    def _finish_replacing(self, name: str) -> None:
        """Finish an interrupted replacement. Any rows in NAME-next were committed, and the views may read them."""
        following = {table: _next(("history", table)) for table in relations.names(name, relations.TABLES)}
        left = {table: found for table, found in following.items() if self.has_table(*found)}
        for found in left.values():
            self._jobs.wait_for_jobs_on(self._sql.table(found))
        left = {table: found for table, found in left.items() if self.has_table(*found)}
        has_rows = any(self.execute(f"SELECT 1 FROM {sql.name(*found)} LIMIT 1") for found in left.values())
        if has_rows and (spec := self.sources().get(name)):
            source = Source.of(name, TableSpec.model_validate_json(spec))
            for table, columns in _tables_of(source).items():  # the views need all of them
                if table not in left and not self.has_table("history", table):
                    missing = self._sql.table(("history", table))
                    self._define(f"CREATE TABLE {missing} ({self.declared(columns)}) {history_layout(source)}")
            self._define(*self._history_replacement(source, left))

    def _has_relation(self, name: str) -> bool:
        """Count a table whose replacement was interrupted, and of which only NAME-next is left."""
        return self.has_table("history", name) or self.has_table(*_next(("history", name)))

    def _rename(self, relation: Relation, old: str, new: str) -> None:
        """Rename a table at once, as DDL cannot be in a transaction. A NAME-next goes along with its table."""
        for ending in NEXT, "":
            if self.has_table(*(table := ("history", relation.name(old) + ending))):
                self._define(f"ALTER TABLE {self._sql.table(table)} RENAME TO {quoted(relation.name(new) + ending)}")

    def _drop(self, relation: Relation, source: str) -> None:
        named = "history", relation.name(source)
        dropped = [named, _next(named)] if relation.kind == "TABLE" else [named]
        self._define(*(f"DROP {relation.kind} IF EXISTS {self._sql.table(table)}" for table in dropped))

    def _create_views(self, source: Source, *, with_feed: bool) -> None:
        """Leave the feed and `NAME_as_of` to `refresh_views`, where a lack of rights to functions stops nothing."""
        self._define(*self._views(source, {}))

    def create_view(self, view: Relation, source: Source, query: str) -> None:
        self._define(self._view(view, source, query, {}))

    def _create_as_of(self, source: Source) -> None:
        """Read the argument as text, since BigQuery has no overloads. It reads a time without a zone as UTC."""
        text = "CAST(_tb_at AS STRING)"
        instant = f"TIMESTAMP(IF(STRPOS({text}, ':') = 0, CONCAT({text}, ' 23:59:59.999999'), {text}))"
        function, versions = (
            self._sql.table(table_of(name(source.name))) for name in (relations.as_of, relations.versions)
        )
        self._define(
            f"CREATE OR REPLACE TABLE FUNCTION {function}(_tb_at ANY TYPE) AS "
            f"SELECT {', '.join(map(quoted, source.columns))} FROM {versions} AS _tb_table "
            f"WHERE {views.live_at(instant)}"
        )

    def _drop_as_of(self, source: str) -> None:
        with suppress(TallybookError):  # a function that is left holds no rows, and must not stop a rename or removal
            self._define(f"DROP TABLE FUNCTION IF EXISTS {self._sql.table(table_of(relations.as_of(source)))}")

    def _comments(self, relation: str) -> Comments:
        found = self._find(("history", relation))
        return {"": found.description} | {column.name: column.description for column in found.schema} if found else {}

    def _set_comments(self, relation: str, kind: str, comments: Comments) -> None:
        if found := self._find(("history", relation)):
            # BigQuery refuses a longer description.
            self._jobs.describe(found, {n: text and text[: 1024 if n else 16_384] for n, text in comments.items()})

    def type_name(self, kind: str) -> str:
        return stored_type(kind)

    def location_of(self, schema: str) -> tuple[str | None, str]:
        return self._sql.project, self._sql.prefix + schema

    def _begin_next(self, table: Table, columns: Mapping[str, str], layout: str) -> None:
        self._refuse_to_drop_policies(table)
        name = self._sql.table(_next(table))
        # Not OR REPLACE, which a table that was left with another layout would refuse.
        self._jobs.run(f"DROP TABLE IF EXISTS {name};\nCREATE TABLE {name} ({self.declared(columns)}) {layout}")
        self._transaction.redirects[table] = _next(table)

    def _refuse_to_drop_policies(self, table: Table) -> None:
        """Raise if the table has access policies. Replacing it would drop them, and expose the data that they hide."""
        found = self._find(table)
        if found is None:
            return
        tags = (column.to_api_repr() for column in found.schema)
        is_tagged = any((tag.get("policyTags") or {}).get("names") or tag.get("dataPolicies") for tag in tags)
        if is_tagged or self._jobs.has_row_access_policy(found):
            raise StoreError(
                f"{'.'.join(table)} has to be replaced, which would drop its policy tags and row access policies, so "
                "it was left as it is. Suspend its readers' access, remove the policies, run again, and put them back."
            )

    def _replacement(self, table: Table, columns: Mapping[str, str], layout: str) -> tuple[str, str]:
        """Return the statement that puts NAME-next in a table's place, and the one that then drops NAME-next."""
        name, following = self._sql.table(table), self._sql.table(_next(table))
        replace = f"CREATE OR REPLACE TABLE {name} ({self.declared(columns)}) {layout} AS SELECT * FROM {following}"
        return replace, f"DROP TABLE {following}"

    def _history_replacement(self, source: Source, replaced: Collection[str]) -> list[str]:
        """Return the statements that replace these tables and the views, which read NAME-next meanwhile."""
        tables = {("history", name): columns for name, columns in _tables_of(source).items() if name in replaced}
        steps = [self._replacement(table, columns, history_layout(source)) for table, columns in tables.items()]
        # BigQuery cannot replace a table by one with another layout.
        make_room = [
            f"DROP TABLE IF EXISTS {self._sql.table(t)}" for t in tables if self._clustered_otherwise(t, source)
        ]
        has_readers = tables and self.has_table("history", source.name)
        meanwhile = self._views(source, {table: _next(table) for table in tables}) if has_readers else []
        return [
            *meanwhile,
            *make_room,
            *(replace for replace, _ in steps),
            *self._views(source, {}),
            *(drop for _, drop in steps),
        ]

    def _clustered_otherwise(self, table: Table, source: Source) -> bigquery.Table | None:
        """Return the table if it exists with another clustering than the source needs."""
        found = self._find(table)
        return found if found and found.clustering_fields != clustering(source) else None

    def _views(self, source: Source, redirects: dict[Table, Table]) -> list[str]:
        """Return the statements that replace the views. None reads another, so each is valid once it is replaced."""
        return [self._view(view, source, query, redirects) for view, query in self.view_queries(source).items()]

    def _view(self, view: Relation, source: Source, query: str, redirects: dict[Table, Table]) -> str:
        name = self._sql.table(("history", view.name(source.name)))
        return f"CREATE OR REPLACE VIEW {name} AS {self._sql.portable(query, redirects)}"


def _tables_of(source: Source) -> dict[str, dict[str, str]]:
    return {table.name(source.name): table.types(source) for table in relations.TABLES}


def _next(table: Table) -> Table:
    return table[0], table[1] + NEXT


def _altered(error: QueryError) -> StoreError:
    said = "a statement failed; BigQuery's job history shows why." if error.is_about_data else error
    return StoreError(
        f"The warehouse is not as Tallybook left it: {said} `tallybook rebuild SOURCE` makes a source's tables again."
    )


@contextmanager
def _our_sql() -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        raise _altered(error) from None
