"""The dlt output itself: it keeps the connection, and takes a change through its steps."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace

import pyarrow as pa
from dlt.destinations.exceptions import DatabaseException

from tallybook.adapters.outputs.base import Change, Found, Keys, Output, OutputContext, OutputError, Rows, TableError
from tallybook.adapters.outputs.dlt import drivers, positions, reading
from tallybook.adapters.outputs.dlt.columns import OWN_PREFIX, Kinds, exact_kinds, schema_of
from tallybook.adapters.outputs.dlt.connection import Connection
from tallybook.adapters.outputs.dlt.destinations import DESTINATIONS
from tallybook.adapters.outputs.dlt.entries import DltPlugin, filled_in
from tallybook.adapters.outputs.dlt.isolation import isolated
from tallybook.adapters.outputs.dlt.loading import (
    ALL_ROWS,
    LOADS,
    VERSIONS,
    has_work,
    load,
    load_keys,
    remove_work,
    work_table,
)
from tallybook.adapters.outputs.dlt.positions import COLUMNS, POSITIONS, State
from tallybook.core.foreign_code import each_guarded, show_error

PROBE = f"{OWN_PREFIX}probe"


def open_output(entries: DltPlugin, context: OutputContext) -> Output:
    kind = DESTINATIONS[entries.dlt]
    if kind.factory == "sqlalchemy":
        with suppress(Exception):  # connecting says what is wrong with the credentials
            kind = drivers.behind(drivers.url_of(filled_in(entries.credentials)))
    return (DltOutputByKeys if kind.same_text else DltOutput)(entries, context)


class DltOutput(Output):
    """It takes whole tables, since it does not know how its database compares keys."""

    def __init__(self, entries: DltPlugin, context: OutputContext) -> None:
        self._entries, self._context = entries, context
        self._db: Connection | None = None

    def find(self, table: str) -> Found | None:
        with self._session() as db:
            state = positions.state_of(db, table)
            return Found(state.position, positions.is_intact(db, table, state)) if state else None

    def check_columns(self, table: str, schema: pa.Schema) -> None:
        with self._session() as db:
            exact_kinds(table, _no_rows(schema), (), db.limits)

    def write(self, table: str, change: Change) -> None:
        keys = change.replaces.values if isinstance(change.replaces, Keys) else None
        with self._session() as db:
            if len(table.encode()) > db.client.capabilities.max_identifier_length:
                raise TableError(f"The name {table} is too long there. Rename its source or mart.")
            kinds = exact_kinds(table, change.rows, change.key, db.limits)
            key_kinds = exact_kinds(table, keys, change.key, db.limits) if keys else {}
        with self._session(writes=True, columns=len(kinds)) as db, _removing_work(db, table):
            before = positions.state_at(db, table, change.previous)
            if keys and not (before and before.kinds == kinds and positions.is_intact(db, table, before)):
                raise positions.moved_on(table)
            if not db.columns(POSITIONS):
                with _removing_work(db, POSITIONS):
                    load(db, POSITIONS, _no_rows(schema_of(COLUMNS)), COLUMNS)
            is_made_anew = before and not positions.can_take(db, table, before, kinds)
            if before and is_made_anew and db.kind.swap:
                _load_checked(db, work_table(table), change.rows, kinds, None)
                under_way = _swap(db, table, before, kinds)
            else:
                replaced = load_keys(db, table, keys, key_kinds) if keys else ALL_ROWS
                if is_made_anew:
                    _drop_table(db, table)
                has_comment = bool(before and before.has_comment and not is_made_anew)
                under_way = State(change.previous or change.position, kinds, db.columns(table), None, has_comment)
                positions.store(db, table, under_way)
                _load_checked(db, table, change.rows, kinds, replaced)
            if (now := positions.state_of(db, table)) != under_way:
                positions.store(db, table, replace(now or under_way, rows=None))  # it may have both writers' rows
                raise positions.moved_on(table)
            columns, rows = db.columns(table), positions.count(db, table)
            positions.store(db, table, State(change.position, kinds, columns, rows, positions.give_comment(db, table)))

    def mark(self, table: str, position: str, previous: str) -> None:
        with self._session(writes=True) as db:
            state = positions.state_at(db, table, previous)
            assert state
            positions.store(db, table, replace(state, position=position))

    def read(self, table: str) -> pa.RecordBatchReader:
        with self._session() as db:
            if not (state := positions.state_of(db, table)):
                raise TableError(f"It has no table {table}.")
            stored = {name.casefold() for name in db.columns(table)}
            kinds = {name: kind for name, kind in state.kinds.items() if name.casefold() in stored}

        def batches() -> Iterator[pa.RecordBatch]:
            """The rows have a connection of their own, which is busy until the last is read."""
            with isolated(self._context.scratch):
                db = Connection(self._entries, self._context, columns=len(kinds))
            with closing(db), closing(rows := reading.read(db, table, kinds, ALL_ROWS)):
                yield from each_guarded(lambda: rows, lambda: isolated(self._context.scratch))

        return pa.RecordBatchReader.from_batches(schema_of(kinds), batches())

    def drop(self, table: str) -> list[str]:
        with self._session() as db:
            state, has_positions = positions.state_of(db, table), db.columns(POSITIONS)
        self.tidy(table)
        if has_positions:
            with self._session(writes=True) as db:
                if state:
                    _drop_table(db, table)
                db.execute(f"DELETE FROM {db.table(POSITIONS)} WHERE table_name = %s", table)
        return []

    def forget_past(self, table: str) -> list[str]:
        self.tidy(table)
        with self._session() as db:
            statement = positions.state_of(db, table) and db.kind.compact
        try:
            if statement:
                with self._session(writes=True) as db:
                    db.execute(statement.format(db.table(table)))
        except DatabaseException as error:
            show_error(f"Rewriting {table}", error)
            return [
                "The table could not be rewritten without them. Another session may be using it, so run again later."
            ]
        return []

    def tidy(self, table: str) -> None:
        """Remove the work tables of a killed run. A destination looks after its own files."""
        with self._session() as db:
            is_due = has_work(db, table)
        if is_due:
            with self._session(writes=True) as db:
                remove_work(db, table)

    def probe(self) -> None:
        """Load a table with no rows. In a schema that we do not use yet, remove what dlt has made for that too."""
        if (file := self._entries.local_path(self._context.root)) and not file.exists():
            folder = next(parent for parent in file.parents if parent.exists())
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise OutputError("The DuckDB file cannot be made. Check its path in `credentials`.", permanent=True)
            return
        with self._session(writes=True) as db:
            schemas, new = (nullcontext, db.sql.with_staging_dataset), []
            for schema in schemas:
                with schema():
                    new.append((not db.sql.has_dataset(), [name for name in (VERSIONS, LOADS) if not db.columns(name)]))
            try:
                with _removing_work(db, PROBE):
                    load(db, PROBE, _no_rows(schema_of(COLUMNS)), COLUMNS, replacing=ALL_ROWS)
            finally:
                is_used = db.columns(POSITIONS)
                for schema, (is_new, tables) in zip(schemas, new, strict=True):
                    with schema():
                        db.sql.drop_tables(*filter(db.columns, [PROBE] if is_used else [PROBE, *tables]))
                        if is_new and not is_used and db.sql.has_dataset():
                            db.drop_new_schema()

    def close(self) -> None:
        if db := self._db:
            self._db = None
            db.close()

    @contextmanager
    def _session(self, *, writes: bool = False, columns: int = 0) -> Iterator[Connection]:
        """Yield a connection. It is closed after a failure, and always if it keeps other programs out of a file."""
        with isolated(self._context.scratch):
            try:
                if not self._db:
                    self._db = Connection(self._entries, self._context, writes=writes, columns=columns)
                    _refuse_a_warehouse(self._db)
                yield self._db
            except BaseException:
                self.close()
                raise
            if self._entries.dlt == "duckdb":
                self.close()


class DltOutputByKeys(DltOutput):
    replaces = Keys


def _no_rows(schema: pa.Schema) -> Rows:
    return Rows(schema, 0, schema.empty_table().to_reader)


@contextmanager
def _removing_work(db: Connection, table: str) -> Iterator[None]:
    """Remove a table's work tables before and after the block. The next run does so if the connection has failed."""
    remove_work(db, table)
    try:
        yield
    except BaseException:
        with suppress(Exception):
            remove_work(db, table)
        raise
    remove_work(db, table)


def _load_checked(db: Connection, table: str, rows: Rows, kinds: Kinds, replacing: str | None) -> None:
    load(db, table, rows, kinds, replacing=replacing)
    if not db.kind.is_tested:
        reading.require_same(db, table, rows, kinds, replacing or ALL_ROWS)


def _swap(db: Connection, table: str, before: State, kinds: Kinds) -> State:
    """Put a table's work table in its place, and return the state that is stored meanwhile.

    That state fits either table, and has no column's real digest, so after a kill the table is made anew again.
    """
    assert db.kind.swap
    under_way = State(before.position, kinds, dict.fromkeys(db.columns(table), 0), rows=None)
    names = {"old": table, "new": work_table(table), "spare": f"{work_table(table)}_spare"}
    statement = db.kind.swap.format(name=db.sql.escape_column_name(table), **{k: db.table(v) for k, v in names.items()})
    positions.store(db, table, under_way)
    try:
        with _naming_views(table):
            db.execute(statement)
    except TableError:
        positions.store(db, table, before)
        raise
    return under_way


def _drop_table(db: Connection, table: str) -> None:
    with _naming_views(table):
        db.sql.drop_tables(table)


@contextmanager
def _naming_views(table: str) -> Iterator[None]:
    try:
        yield
    except DatabaseException as error:
        if "other objects depend on it" not in str(error):
            raise
        show_error(f"Dropping {table}", error)
        raise TableError(
            f"A view depends on {table}, which has to go, or to be made anew since a column goes or changes its type. "
            "The table is as it was. Drop that view, and try again."
        ) from None


def _refuse_a_warehouse(db: Connection) -> None:
    """In a DuckDB file any schema counts, since only the warehouse's own locks may guard its file."""
    name, schema = db.entries.dlt, db.entries.schema_
    if name == "duckdb" or (name == "postgres" and schema in ("history", "marts", "metadata")):
        with db.sql.with_alternative_dataset_name("metadata"):
            if db.columns("change_log"):
                raise OutputError(
                    "Its tables would lie among those of a Tallybook warehouse. Give the output another `schema`, or "
                    "for DuckDB a file of its own.",
                    permanent=True,
                )
