"""The logic that all warehouses share. An adapter adds its connection and its bulk transfers."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple, fields
from datetime import UTC, datetime
from typing import Any, ClassVar

from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.errors import StoreError, TallybookError, UnavailableError
from tallybook.model.kinds import Kind, kind_of
from tallybook.model.timeline import IMPORT_ORDER
from tallybook.warehouse import feed, views
from tallybook.warehouse.derived import DerivedTables
from tallybook.warehouse.revision import Loaded, Revision
from tallybook.warehouse.views import LOADED, SPANS, SPECS

SCRUBBED_COLUMNS = dict.fromkeys(("source", "part", "token"), "VARCHAR")
SPAN_COLUMNS = {
    "source": "VARCHAR",
    "delivery_sqn": "BIGINT",
    "as_of": "TIMESTAMPTZ",
    "sort_name": "VARCHAR",
    "known_from": "TIMESTAMPTZ",
    "known_to": "TIMESTAMPTZ",
}
# The descriptions that were last written as comments, and whether the source's views have been replaced since.
PUBLISHED = sql.name("metadata", "published")
PUBLISHED_COLUMNS = {"source": "VARCHAR", "descriptions": "VARCHAR", "is_current": "BOOLEAN"}

Comments = Mapping[str, str | None]  # by the column's name; "" stands for the table or view itself


class Warehouse(ABC):
    """A warehouse takes portable SQL, in the engine's dialect.

    Only `select_native`, `first_row` and `materialized` take SQL in the warehouse's own DIALECT.
    """

    DIALECT: ClassVar[str]  # sqlglot's name for its SQL
    TYPES: ClassVar[Mapping[str, str]] = {}  # its names for the engine's types, where they differ
    HASH: ClassVar[str] = "hash"  # its function from text to an evenly spread integer
    SEES_THE_ENGINE: ClassVar[bool] = False  # whether its queries can read the engine's tables
    BINDS_VIEWS: ClassVar[bool] = False  # whether a view follows a renamed table, and keeps it from being dropped
    derived: DerivedTables | None = None  # None where the views always work out the versions from the history
    _has_all_counts = False  # true once `metadata.loaded` has been seen with every column

    def interrupt(self) -> None:  # noqa: B027
        """Cancel, from another thread, the statement that the warehouse's server is running, if that is possible."""

    @abstractmethod
    def connected(self, *, write: bool = False) -> AbstractContextManager[None]:
        """Open a scope for statements, which are one transaction if `write` is set. Scopes may be nested."""

    @abstractmethod
    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """Run one of Tallybook's own statements, and return its rows.

        A write may be deferred until the transaction ends. Only `first_row` and `_forbid` are sure to see it.
        """

    @abstractmethod
    def query(self, statement: str) -> list[tuple[Any, ...]]:
        """Run a statement on a user's rows. Unlike `execute`, it raises QueryError if the statement fails."""

    @abstractmethod
    def select(self, query: str) -> str:
        """Run one read-only query, and return the name of an engine table with its result."""

    @abstractmethod
    def append(self, table: str, *rows: str) -> None:
        """Add the results of engine queries to a table."""

    @abstractmethod
    def upload(self, rows: str) -> str:
        """Make an engine query's result readable in the warehouse while connected, and return it as a FROM item."""

    @abstractmethod
    def has_table(self, schema: str, table: str) -> bool: ...

    @abstractmethod
    def columns(self, table: str) -> dict[str, str]:
        """Return a table's columns in order, with this warehouse's names for their types."""

    @abstractmethod
    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int | None) -> bool:
        """Give a mart's table these columns and room for `days` days. Return whether that emptied the table.

        With None, the mart has no period, and its table is not laid out by `date`.
        """

    @abstractmethod
    def clear_free_space(self, tables: Sequence[tuple[str, str]]) -> list[str]:
        """Remove every trace of the rows that were deleted from these tables. Return what had to be left."""

    def select_native(self, query: str) -> str:
        """Run a user's read-only query, and return the name of an engine table with its result."""
        return self.select(query)

    def first_row(self, query: str) -> Sequence[Any]:
        """Return the first row of a user's query, or an empty sequence if it has no rows."""
        return next(iter(self.query(f"SELECT * FROM ({query}) AS q LIMIT 1")), ())

    @contextmanager
    def materialized(self, query: str) -> Iterator[str]:
        """Yield the name of a temporary table with the result of a user's query. It needs a transaction."""
        self.query(f"CREATE TEMP TABLE _tb_kept AS {query}")
        yield "_tb_kept"
        self.execute("DROP TABLE _tb_kept")  # after a fault, the rollback drops it

    def insert(self, table: str, rows: Sequence[Sequence[sql.Value]]) -> None:
        if rows:
            self.execute(f"INSERT INTO {table} VALUES {', '.join(f'({sql.literals(row)})' for row in rows)}")

    def is_complete(self, schema: str, table: str) -> bool:
        """Return whether the table exists, with no change of its columns left unfinished."""
        return self.has_table(schema, table)

    def kept_open(self) -> AbstractContextManager[None]:
        """Keep the warehouse open across many short transactions, where that is faster."""
        return nullcontext()

    def ensure_table(self, schema: str, table: str, columns: Mapping[str, str]) -> None:
        if not self.has_table(schema, table):
            self._create_schema(schema)
            self._create_table(sql.name(schema, table), columns)

    def _create_table(self, table: str, columns: Mapping[str, str]) -> None:
        self.execute(f"CREATE TABLE IF NOT EXISTS {table} ({self._declared(columns)})")

    def stored_spec(self, source: str) -> TableSpec | None:
        """Return the spec that the source's table was built with, or None if there is no such table."""
        with self.connected():
            if not (self.has_table("metadata", "meaning") and self.has_table("history", source)):
                return None
            found = self.execute(f"SELECT config FROM {SPECS} WHERE source = {sql.literal(source)}")
        return TableSpec.model_validate_json(found[0][0]) if found else None

    def loaded(self, source: str) -> dict[int, Loaded]:
        with self.connected():
            if not self.has_table("metadata", "loaded"):
                return {}
            lacking = self._counts_lacking()
            columns = ", ".join("0" if column.name in lacking else sql.name(column.name) for column in fields(Loaded))
            rows = self.execute(f"SELECT {columns} FROM {LOADED} WHERE source = {sql.literal(source)}")
        return {sqn: Loaded(sqn, name, as_of.astimezone(UTC), *rest) for sqn, name, as_of, *rest in rows}

    def spellings(self, source: str) -> set[str]:
        """Return the sources with loaded deliveries that have this name in any letter case."""
        with self.connected():
            if not self.has_table("metadata", "loaded"):
                return set()
            alike = f"lower(source) = {sql.literal(source.lower())}"
            return {name for (name,) in self.execute(f"SELECT DISTINCT source FROM {LOADED} WHERE {alike}")}

    def contents(self, source: Source) -> tuple[dict[int, Loaded], bool]:
        """Return the loaded deliveries, and whether the source's table is whole and was made under this config."""
        with self.connected():
            spec, loaded = self.stored_spec(source.name), self.loaded(source.name)
            is_current = spec is not None and spec.fingerprint == source.fingerprint
            return loaded, is_current and all(self.is_complete("history", table) for table in tables_of(source))

    def known_through(self, source: str) -> datetime | None:
        """Return the time of the latest decision that the source's tables show."""
        with self.connected():
            [times] = self.execute(
                f"SELECT max(known_from), max(known_to) FROM {SPANS} WHERE source = {sql.literal(source)}"
            )
        return max(filter(None, times), default=None)

    def rows_of_keys(self, source: Source, keys: str) -> str:
        """Return an engine table with every history row of the keys that an engine query selects."""
        with self.connected():
            joined = f"JOIN {self.upload(keys)} AS k ON {sql.equal(source.key, 'h', 'k')}"
            narrowed = self._narrowed_to(source, keys)
            return self.select(f"SELECT h.* FROM {views.history(source.name)} AS h {joined} WHERE {narrowed}")

    def _narrowed_to(self, source: Source, keys: str) -> str:
        """Return a condition on `h` that these keys meet, for a warehouse where a join alone would read every row."""
        return "TRUE"

    def commit(self, source: Source, revision: Revision) -> None:
        """Apply a revision in one transaction, and roll it back if its row counts do not add up."""
        self._upgrade_metadata()
        with self.connected(write=True):
            self._exclude_other_writers(source)
            self._log_change(source.name, revision)
            if revision.based_on is not None:
                with self.derived.following(source, revision) if self.derived else nullcontext():
                    self._revise(source, revision)
                return
            self._create_metadata()
            self._make_way_for(source.name)
            self._mark_unpublished(source.name)
            for table in LOADED, SPECS, SPANS:
                self.execute(f"DELETE FROM {table} WHERE source = {sql.literal(source.name)}")
            self.insert(SPECS, [(source.name, json.dumps(source.stored_entries()))])
            with self._replacing_history(source):
                self._revise(source, revision)
                if self.derived:
                    self.derived.rebuild(source)

    def _log_change(self, source: str, revision: Revision | None) -> None:
        """Give a revision the feed's next number. Without one, only begin the feed if it has not begun."""
        ours = f"source = {sql.literal(source)}"
        self.ensure_table("metadata", "change_log", feed.LOG_COLUMNS)
        [(last,)] = self.execute(f"SELECT max(change_sqn) FROM {feed.LOG} WHERE {ours}")
        if last and not revision:
            return
        # The clock keeps the number rising even where the log was lost, as when a source is removed and added again.
        number = max((last or 0) + 1, time.time_ns() // 1_000_000)
        if last and revision and revision.based_on is not None:
            times = sorted(filter(None, {revision.decided_at, *revision.known_from.values()}))
            is_used = f"{sql.among('known_from', times)} OR {sql.among('known_to', times)}"
            # If two transactions share a time, their rows cannot be told apart, and only a reload is right.
            if times and not self.execute(f"SELECT 1 FROM {SPANS} WHERE {ours} AND ({is_used}) LIMIT 1"):
                self.insert(feed.LOG, [(source, number, at) for at in times])
                return
        self.execute(f"DELETE FROM {feed.LOG} WHERE {ours}")
        self.insert(feed.LOG, [(source, number, None)])

    def publish(self, source: Source) -> None:
        """Bring a loaded source's derived tables, feed, `NAME_as_of` and comments up to date. They usually are."""
        ours = f"source = {sql.literal(source.name)}"
        texts = {"": source.description} | {name: column.description for name, column in source.columns.items()}
        wanted = {name: text for name, text in texts.items() if text}
        with self.connected():
            recorded = f"SELECT descriptions, is_current FROM {PUBLISHED} WHERE {ours}"
            found = self.execute(recorded) if self.has_table("metadata", "published") else []
            before, is_current = (json.loads(found[0][0]), found[0][1]) if found else ({}, False)
            are_derived = not self.derived or self.derived.are_in_order(source)
            if (is_current and before == wanted and are_derived) or not self.contents(source)[1]:
                return
        with self.connected(write=True):
            self._exclude_other_writers(source)
            if self.derived and not are_derived:
                self.derived.rebuild(source)
            self._log_change(source.name, None)
            if not is_current:
                self._create_feed(source)
                self._create_as_of(source)
            self._describe(source, wanted, before)
            self.ensure_table("metadata", "published", PUBLISHED_COLUMNS)
            self.execute(f"DELETE FROM {PUBLISHED} WHERE {ours}")
            self.insert(PUBLISHED, [(source.name, json.dumps(wanted), True)])

    def _describe(self, source: Source, wanted: Comments, before: Comments) -> None:
        """Write descriptions as comments. Where there is none, a comment is removed only if Tallybook wrote it."""
        if not (wanted or before):
            return
        for relation in source.name, f"{source.name}_versions", f"{source.name}_current":
            found = self._comments(relation)
            outdated = {name: None for name, text in before.items() if found.get(name) == text}
            changed = {name: text for name, text in {**outdated, **wanted}.items() if found.get(name) != text}
            if changed:
                self._set_comments(relation, "TABLE" if relation == source.name else "VIEW", changed)

    def _mark_unpublished(self, source: str) -> None:
        if self.has_table("metadata", "published"):
            self.execute(f"UPDATE {PUBLISHED} SET is_current = FALSE WHERE source = {sql.literal(source)}")

    def _has_feed(self, source: str) -> bool:
        """Return whether `NAME_changes` is this source's feed, and not another source's table or a user's view."""
        name = source + feed.SUFFIX
        if not self._has_relation(name) or name in self.sources():
            return False
        return set(feed.OWN_COLUMNS) <= self._column_names(name)

    def _may_have_feed(self, source: str) -> bool:
        """Return whether the name `NAME_changes` is free for this source's feed."""
        name = source + feed.SUFFIX
        if name.lower() in map(str.lower, self.sources()):
            return False
        return self._has_feed(source) or not self._has_relation(name)

    def _make_way_for(self, name: str) -> None:
        """Drop the feed or the derived table whose name a new source's table needs."""
        if self.derived:
            self.derived.make_way_for(name)
        for other in self.sources() if name.lower().endswith(feed.SUFFIX) else ():
            if (other + feed.SUFFIX).lower() == name.lower() and self._has_feed(other):
                self._drop_feed(other)

    def _drop_feed(self, source: str) -> None:
        self.execute(f"DROP VIEW {feed.view(source)}")

    def _column_names(self, relation: str) -> set[str]:
        return set(self.columns(sql.name("history", relation)))

    @abstractmethod
    def _create_feed(self, source: Source) -> None:
        """Create or replace `NAME_changes`, unless something else has that name."""

    @abstractmethod
    def _create_as_of(self, source: Source) -> None:
        """Create or replace `NAME_as_of`."""

    @abstractmethod
    def _drop_as_of(self, source: str) -> None:
        """Drop `NAME_as_of` if it exists."""

    @abstractmethod
    def _comments(self, relation: str) -> Comments:
        """Return the comments of a table or view in the `history` schema."""

    def _set_comments(self, relation: str, kind: str, comments: Comments) -> None:
        for column, text in comments.items():
            parts = "history", relation
            target = f"COLUMN {sql.name(*parts, column)}" if column else f"{kind} {sql.name(*parts)}"
            self.execute(f"COMMENT ON {target} IS {sql.literal(text)}")

    def type_name(self, kind: str) -> str:
        """Return this warehouse's name for one of the engine's types."""
        return self.TYPES.get(kind, kind)

    def location_of(self, schema: str) -> tuple[str | None, str]:
        """Return the database and the schema that other tools must name. None is the database they connect to."""
        return None, schema

    def sources(self) -> dict[str, str]:
        """Return each source that has been built here, with its spec as JSON."""
        with self.connected():
            has_specs = self.has_table("metadata", "meaning")
            return dict(self.execute(f"SELECT source, config FROM {SPECS}")) if has_specs else {}

    def relations_of(self, source: str) -> list[str]:
        """Return those of a source's tables and views that exist, in exactly this letter case."""
        with self.connected():
            found = [name for name in relation_names(source) if self._has_relation(name)]
            return [*found, source + feed.SUFFIX] if self._has_feed(source) else found

    def derived_tables_of(self, source: str) -> list[str]:
        """Return those of a source's derived tables that exist."""
        with self.connected():
            return self.derived.survey(source).ours if self.derived else []

    def users_views_on(self, source: str) -> list[str]:
        """Return the users' own views that read a source's tables or views, as far as this warehouse can tell."""
        return []

    def rename_source(self, old: str, new: str) -> None:
        """Rename a source's tables, views and metadata. After an interruption, calling this again finishes it."""
        with self.connected(write=True):
            spec = self.sources().get(old)
            is_whole = all(
                any(self.has_table("history", t) for t in pair)
                for pair in zip(*map(table_names, (old, new)), strict=True)
            )
            source = Source.of(new, TableSpec.model_validate_json(spec)) if spec and is_whole else None
            self._mark_unpublished(old)
            with self.derived.renaming(old, new, source) if self.derived else nullcontext():
                self._rename_relations(old, new)
                if source:
                    self._create_views(source)  # they quote the source's name
            for table in self._metadata_of_sources():
                self.execute(f"UPDATE {table} SET source = {sql.literal(new)} WHERE source = {sql.literal(old)}")

    def drop_source(self, source: str) -> None:
        """Drop a source's tables, views and metadata. After an interruption, calling this again finishes it."""
        with self.connected(write=True):
            self._drop_as_of(source)
            self._drop_relations(source)
            if self.derived:
                self.derived.drop(source)
            for table in self._metadata_of_sources():
                self.execute(f"DELETE FROM {table} WHERE source = {sql.literal(source)}")

    def _metadata_of_sources(self) -> list[str]:
        tables = "loaded", "meaning", "loaded_span", "scrubbed", "change_log", "published"
        return [sql.name("metadata", table) for table in tables if self.has_table("metadata", table)]

    def _has_relation(self, name: str) -> bool:
        """Return whether the `history` schema has a table or a view of this name."""
        return self.has_table("history", name)

    def _drop_relations(self, source: str) -> None:
        for name in reversed(self.relations_of(source)):
            self.execute(f"DROP {'TABLE' if name in table_names(source) else 'VIEW'} {sql.name('history', name)}")

    @abstractmethod
    def _rename_relations(self, old: str, new: str) -> None:
        """Rename those of a source's tables that exist, and rename or drop its views."""

    @abstractmethod
    def _create_views(self, source: Source) -> None:
        """Create or replace a source's views."""

    def _revise(self, source: Source, revision: Revision) -> None:
        history, ours = views.history(source.name), f"source = {sql.literal(source.name)}"
        expected = revision.based_on or set()
        self._forbid(
            f"""SELECT count(*) AS found FROM {LOADED} WHERE {ours} HAVING count(*) <> {len(expected)}
                OR count(CASE WHEN {views.of_deliveries(expected)} THEN 1 END) <> {len(expected)}""",
            lambda _: UnavailableError(f"Another process changed the history of {source.name} meanwhile. Run again."),
        )
        self._take_out(source, revision)
        if rows := [*revision.rows, *([f"FROM {revision.restated}"] if revision.restated else [])]:
            self.append(history, *rows)
        if revision.silent_rows:
            self.append(views.silent(source.name), *revision.silent_rows)
        self._record_knowledge(source, revision)
        if counted := [*revision.added, *revision.recounted]:
            self.insert(LOADED, [(source.name, *astuple(row)) for row in counted])
            self._reconcile(source, {row.delivery_sqn: row for row in counted})

    def _take_out(self, source: Source, revision: Revision) -> None:
        """Move the rows that leave the history to the table of revised rows, which `NAME_known` reads."""
        ours, at = f"source = {sql.literal(source.name)}", sql.literal(revision.decided_at)
        revised, columns = views.revised(source.name), sql.names(history_columns(source))
        removed = [views.of_deliveries(revision.removed)] if revision.removed else []
        for leaving in [*removed, *self._matching(source, revision.withdrawn)]:
            self.execute(f"""
                INSERT INTO {revised} ({columns}, _tb_known_from, _tb_known_to)
                SELECT {columns}, _tb_known_from, {at} FROM ({views.standing_rows(source)}) AS h WHERE {leaving}
            """)
            self.execute(f"DELETE FROM {revised} AS h WHERE _tb_known_to IS NULL AND {leaving}")
            self.execute(f"DELETE FROM {views.history(source.name)} AS h WHERE {leaving}")
        for leaving in [*removed, *self._matching(source, revision.silent_withdrawn)] if source.valid_from else ():
            self.execute(f"DELETE FROM {views.silent(source.name)} AS h WHERE {leaving}")
        for leaving in removed:
            self.execute(f"UPDATE {SPANS} SET known_to = {at} WHERE {ours} AND known_to IS NULL AND {leaving}")
        if outdated := revision.removed | {row.delivery_sqn for row in revision.recounted}:
            self.execute(f"DELETE FROM {LOADED} WHERE {ours} AND {views.of_deliveries(outdated)}")

    def _matching(self, source: Source, rows: str | None) -> list[str]:
        """Return the condition that a row of `h` is in an engine table, if there is such a table."""
        if not rows:
            return []
        identity = views.row_identity(source)
        uploaded = self.upload(f"SELECT {sql.names(identity)} FROM {rows}")
        return [f"EXISTS (SELECT 1 FROM {uploaded} AS w WHERE {sql.equal(identity, 'w', 'h')})"]

    def _record_knowledge(self, source: Source, revision: Revision) -> None:
        """Record from when the revision's rows are known. A row is known since its delivery, unless it is restated."""
        if revision.past:
            for table, rows in zip((views.revised(source.name), SPANS), revision.past, strict=True):
                self.append(table, f"FROM {rows}")
            return
        self.insert(f"{SPANS} (source, delivery_sqn, as_of, sort_name, known_from)", revision.spans(source.name))
        if revision.restated:
            times = f"{sql.literal(revision.decided_at)} AS _tb_known_from, CAST(NULL AS TIMESTAMPTZ) AS _tb_known_to"
            self.append(views.revised(source.name), f"SELECT *, {times} FROM {revision.restated}")

    def _reconcile(self, source: Source, added: dict[int, Loaded]) -> None:
        def mismatch(sqn: int) -> StoreError:
            return StoreError(
                f"The {added[sqn].rows:,} rows of {added[sqn].name} do not add up in the warehouse, so nothing "
                f"was loaded. `tallybook verify {source.name}` finds the cause."
            )

        for sqn, row in added.items():
            kind = Kind.SNAPSHOT if row.sort_name == IMPORT_ORDER else kind_of(source, row.name)
            if row.rows != sum(kind.row_outcomes(vars(row)).values()):
                raise mismatch(sqn)
        stored = ", ".join(f"-count(CASE WHEN change_indicator = '{change}' THEN 1 END)" for change in "IUD")
        self._forbid(
            f"""SELECT delivery_sqn AS found FROM (
                SELECT delivery_sqn, inserted AS i, updated AS u, deleted AS d FROM {LOADED}
                WHERE source = {sql.literal(source.name)} AND {views.of_deliveries(added)}
                UNION ALL
                SELECT delivery_sqn, {stored}
                FROM {views.history(source.name)} WHERE {views.of_deliveries(added)} GROUP BY delivery_sqn
            ) AS counts GROUP BY delivery_sqn HAVING sum(i) <> 0 OR sum(u) <> 0 OR sum(d) <> 0""",
            mismatch,
        )

    def _forbid(self, query: str, error: Callable[[int], TallybookError]) -> None:
        """Abort the transaction if a query gives a row. Its one column, `found`, is a count or a delivery_sqn."""
        if found := self.execute(query):
            raise error(found[0][0])

    def _counts_lacking(self) -> list[str]:
        """Return the columns that `metadata.loaded` lacks because an earlier release made it."""
        if self._has_all_counts or not self.has_table("metadata", "loaded"):
            return []
        present = self.columns(LOADED)
        lacking = [column.name for column in fields(Loaded) if column.name not in present]
        self._has_all_counts = not lacking
        return lacking

    def _upgrade_metadata(self) -> None:
        """Add the lacking counts in a short transaction of their own, since that locks a table of all sources."""
        if not self._has_all_counts:
            with self.connected(write=True):
                for count in self._counts_lacking():
                    self._add_count(count)

    def _add_count(self, count: str) -> None:
        self.execute(f"ALTER TABLE {LOADED} ADD COLUMN IF NOT EXISTS {sql.name(count)} BIGINT DEFAULT 0")

    def _create_metadata(self) -> None:
        kinds: dict[object, str] = {int: "BIGINT", str: "VARCHAR", datetime: "TIMESTAMPTZ"}
        loaded = {"source": "VARCHAR"} | {column.name: kinds[column.type] for column in fields(Loaded)}
        self.ensure_table("metadata", "loaded", loaded)
        self.ensure_table("metadata", "meaning", {"source": "VARCHAR", "config": "VARCHAR"})
        self._create_schema("history")
        self.ensure_table("metadata", "loaded_span", SPAN_COLUMNS)
        # It is made before the first erasure, so that restoring an older backup also puts back its older state.
        self.ensure_table("metadata", "scrubbed", SCRUBBED_COLUMNS)

    def _create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")

    @abstractmethod
    def _replacing_history(self, source: Source) -> AbstractContextManager[None]:
        """Provide an empty history table with the source's columns and views, for the caller to fill."""

    def _exclude_other_writers(self, source: Source) -> None:  # noqa: B027
        """Lock the source until the transaction ends, if this warehouse allows concurrent writers."""

    def close(self) -> None:  # noqa: B027
        """Close the connection, if this warehouse keeps one."""

    def _declared(self, columns: Mapping[str, str]) -> str:
        return ", ".join(f"{sql.name(name)} {self.type_name(kind)}" for name, kind in columns.items())


def history_columns(source: TableSpec) -> dict[str, str]:
    """Return the history table's columns, with the engine's names for their types."""
    own = {name: column.sql_type for name, column in source.columns.items()}
    return own | {"change_indicator": "VARCHAR", "valid_from": "TIMESTAMPTZ", "delivery_sqn": "BIGINT"}


def tables_of(source: Source) -> dict[str, dict[str, str]]:
    """Return the columns of each table that a source has in the `history` schema, by the table's name."""
    columns = history_columns(source)
    revised = columns | dict.fromkeys(["_tb_known_from", "_tb_known_to"], "TIMESTAMPTZ")
    return dict(zip(table_names(source.name), (columns, revised, columns), strict=True))


def table_names(source: str) -> tuple[str, str, str]:
    return source, f"_{source}_revised", f"_{source}_silent"


def view_names(source: str) -> tuple[str, str, str]:
    return f"{source}_versions", f"{source}_current", f"{source}_known"


def relation_names(source: str) -> tuple[str, ...]:
    """Return the names that a source takes in the `history` schema, each after those that it reads."""
    return *table_names(source), *view_names(source)
