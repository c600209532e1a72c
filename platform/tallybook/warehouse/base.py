"""The logic that all warehouses share. An adapter adds its connection and its bulk transfers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, ClassVar

from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.errors import StoreError, TallybookError, UnavailableError
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Changes, Staged
from tallybook.model.timeline import Delivery, Position
from tallybook.warehouse import views
from tallybook.warehouse.views import LOADED, SPECS


@dataclass(frozen=True)
class Loaded:
    """A row of `metadata.loaded`."""

    delivery_sqn: int
    name: str
    as_of: datetime
    sort_name: str
    checksum: str
    rows: int
    rejected: int
    duplicates: int
    inserted: int
    updated: int
    deleted: int
    unchanged: int

    @classmethod
    def of(cls, delivery: Delivery, staged: Staged, changes: Changes) -> "Loaded":
        (as_of, sort_name), counts = delivery.position, staged.counts() | changes.model_dump()
        return cls(delivery.sqn, delivery.name, as_of, sort_name, delivery.manifest.checksum, **counts)

    @property
    def sqn(self) -> int:
        return self.delivery_sqn

    @property
    def position(self) -> Position:
        return self.as_of, self.sort_name

    @property
    def changes(self) -> Changes:
        return Changes(inserted=self.inserted, updated=self.updated, deleted=self.deleted, unchanged=self.unchanged)


@dataclass
class Revision:
    """One transaction on a source's history."""

    based_on: set[int] | None  # the deliveries that the warehouse must hold; None makes the table anew
    removed: set[int] = field(default_factory=set)
    added: list[Loaded] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)  # engine queries for the history rows of `added`


class Warehouse(ABC):
    """A warehouse takes portable SQL, in the engine's dialect.

    Only `select_native`, `first_row` and `materialized` take SQL in the warehouse's own DIALECT.
    """

    DIALECT: ClassVar[str]  # sqlglot's name for its SQL
    TYPES: ClassVar[Mapping[str, str]] = {}  # its names for the engine's types, where they differ
    SEES_THE_ENGINE: ClassVar[bool] = False  # whether its queries can read the engine's tables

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
    def shape_mart(self, mart: str, columns: Mapping[str, str], days: int) -> bool:
        """Give a mart's table these columns and room for `days` days. Return whether that emptied the table."""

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
            self.execute(f"CREATE TABLE IF NOT EXISTS {sql.name(schema, table)} ({self._declared(columns)})")

    def stored_spec(self, source: str) -> TableSpec | None:
        """Return the spec that the source's table was built with, or None if there is no such table."""
        with self.connected():
            if not (self.has_table("metadata", "meaning") and self.has_table("history", source)):
                return None
            found = self.execute(f"SELECT config FROM {SPECS} WHERE source = {sql.literal(source)}")
        return TableSpec.model_validate_json(found[0][0]) if found else None

    def loaded(self, source: str) -> dict[int, Loaded]:
        columns = sql.names(column.name for column in fields(Loaded))
        with self.connected():
            if not self.has_table("metadata", "loaded"):
                return {}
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
            return loaded, is_current and self.is_complete("history", source.name)

    def rows_of_keys(self, source: Source, keys: str) -> str:
        """Return an engine table with every history row of the keys that an engine query selects."""
        with self.connected():
            joined = f"JOIN {self.upload(keys)} AS k ON {sql.equal(source.key, 'h', 'k')}"
            return self.select(f"SELECT h.* FROM {views.history(source.name)} AS h {joined}")

    def commit(self, source: Source, revision: Revision) -> None:
        """Apply a revision in one transaction, and roll it back if its row counts do not add up."""
        with self.connected(write=True):
            self._exclude_other_writers(source)
            if revision.based_on is not None:
                self._revise(source, revision)
                return
            self._create_metadata()
            for table in LOADED, SPECS:
                self.execute(f"DELETE FROM {table} WHERE source = {sql.literal(source.name)}")
            self.insert(SPECS, [(source.name, json.dumps(source.stored_entries()))])
            with self._replacing_history(source):
                self._revise(source, revision)

    def _revise(self, source: Source, revision: Revision) -> None:
        history, ours = views.history(source.name), f"source = {sql.literal(source.name)}"
        expected = revision.based_on or set()
        self._forbid(
            f"""SELECT count(*) AS found FROM {LOADED} WHERE {ours} HAVING count(*) <> {len(expected)}
                OR count(CASE WHEN {_of_deliveries(expected)} THEN 1 END) <> {len(expected)}""",
            lambda _: UnavailableError(f"Another process changed the history of {source.name} meanwhile. Run again."),
        )
        if revision.removed:
            removed = _of_deliveries(revision.removed)
            self.execute(f"DELETE FROM {history} WHERE {removed}")
            self.execute(f"DELETE FROM {LOADED} WHERE {ours} AND {removed}")
        if revision.rows:
            self.append(history, *revision.rows)
        if revision.added:
            self.insert(LOADED, [(source.name, *astuple(row)) for row in revision.added])
            self._reconcile(source, {row.delivery_sqn: row for row in revision.added})

    def _reconcile(self, source: Source, added: dict[int, Loaded]) -> None:
        def mismatch(sqn: int) -> StoreError:
            return StoreError(
                f"The {added[sqn].rows:,} rows of {added[sqn].name} do not add up in the warehouse, so nothing "
                f"was loaded. `tallybook verify {source.name}` finds the cause."
            )

        for sqn, row in added.items():
            if row.rows != sum(kind_of(source).row_outcomes(vars(row)).values()):
                raise mismatch(sqn)
        stored = ", ".join(f"-count(CASE WHEN change_indicator = '{change}' THEN 1 END)" for change in "IUD")
        self._forbid(
            f"""SELECT delivery_sqn AS found FROM (
                SELECT delivery_sqn, inserted AS i, updated AS u, deleted AS d FROM {LOADED}
                WHERE source = {sql.literal(source.name)} AND {_of_deliveries(added)}
                UNION ALL
                SELECT delivery_sqn, {stored}
                FROM {views.history(source.name)} WHERE {_of_deliveries(added)} GROUP BY delivery_sqn
            ) AS counts GROUP BY delivery_sqn HAVING sum(i) <> 0 OR sum(u) <> 0 OR sum(d) <> 0""",
            mismatch,
        )

    def _forbid(self, query: str, error: Callable[[int], TallybookError]) -> None:
        """Abort the transaction if a query gives a row. Its one column, `found`, is a count or a delivery_sqn."""
        if found := self.execute(query):
            raise error(found[0][0])

    def _create_metadata(self) -> None:
        kinds: dict[object, str] = {int: "BIGINT", str: "VARCHAR", datetime: "TIMESTAMPTZ"}
        loaded = {"source": "VARCHAR"} | {column.name: kinds[column.type] for column in fields(Loaded)}
        self.ensure_table("metadata", "loaded", loaded)
        self.ensure_table("metadata", "meaning", {"source": "VARCHAR", "config": "VARCHAR"})
        self._create_schema("history")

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
        return ", ".join(f"{sql.name(name)} {self.TYPES.get(kind, kind)}" for name, kind in columns.items())


def _of_deliveries(sqns: Collection[int]) -> str:
    """Return a condition that selects these deliveries. Dense numbers become a range, to keep the SQL short."""
    span = range(min(sqns, default=0), max(sqns, default=0) + 1)
    if len(span) >= 2 * len(sqns):
        return sql.among("delivery_sqn", sorted(sqns))
    gaps = sql.among("delivery_sqn", (sqn for sqn in span if sqn not in sqns))
    return f"(delivery_sqn BETWEEN {span[0]} AND {span[-1]} AND NOT {gaps})"


def history_columns(source: TableSpec) -> dict[str, str]:
    """Return the history table's columns, with the engine's names for their types."""
    own = {name: column.sql_type for name, column in source.columns.items()}
    return own | {"change_indicator": "VARCHAR", "valid_from": "TIMESTAMPTZ", "delivery_sqn": "BIGINT"}
