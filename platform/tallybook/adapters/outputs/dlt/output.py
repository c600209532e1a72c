"""The dlt output itself: it keeps the connection, and takes a change through its steps."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib import import_module

import pyarrow as pa
from dlt.destinations.exceptions import DatabaseException

from tallybook.adapters.outputs.base import (
    Change,
    Found,
    Keys,
    Output,
    OutputContext,
    OutputError,
    Rows,
    TableError,
)
from tallybook.adapters.outputs.dlt.columns import exact_kinds, schema_of
from tallybook.adapters.outputs.dlt.databases.base import Database
from tallybook.adapters.outputs.dlt.destinations import DESTINATIONS
from tallybook.adapters.outputs.dlt.entries import DltPlugin
from tallybook.adapters.outputs.dlt.isolation import isolated
from tallybook.adapters.outputs.dlt.positions import COLUMNS, POSITIONS, Positions, State
from tallybook.adapters.outputs.dlt.tables import (
    apply,
    has_table,
    is_intact,
    moved_on,
    naming_views,
    require_position,
    state_of,
)
from tallybook.adapters.outputs.dlt.work_tables import WorkTables
from tallybook.core.foreign_code import show_error


class DltOutput(Output):
    replaces = Keys

    def __init__(self, entries: DltPlugin, context: OutputContext) -> None:
        self._entries, self._context = entries, context
        self._db: Database | None = None

    def find(self, table: str) -> Found | None:
        with self._session() as db:
            state = state_of(db, table)
            return Found(state.position, is_intact(db, table, state)) if state else None

    def check_columns(self, table: str, schema: pa.Schema) -> None:
        with self._session() as db:
            exact_kinds(table, Rows(schema, 0, schema.empty_table().to_reader), (), db.limits)

    def write(self, table: str, change: Change) -> None:
        with self._session() as db:
            if len(table.encode()) > db.client.capabilities.max_identifier_length:
                raise TableError(f"The name {table} is too long there. Rename its source or mart.")
            before = require_position(table, state_of(db, table), change.previous)
            kinds = exact_kinds(table, change.rows, change.key, db.limits)
            if isinstance(change.replaces, Keys):
                key_kinds = exact_kinds(table, change.replaces.values, change.key, db.limits)
                if not (before and before.kinds == kinds and is_intact(db, table, before)):
                    raise moved_on(table)
        with self._cleaning_up(table), self._session(writes=True) as db:
            if db.folded(POSITIONS) not in db.tables():
                with self._naming_rights():
                    db.create_schema()
                    db.create(POSITIONS, COLUMNS)
            (work := WorkTables(db, table)).remove()
            rows, keys = work.load(change.rows, kinds), None
            if isinstance(change.replaces, Keys):
                keys = work.load(change.replaces.values, key_kinds, is_keys=True)
            apply(db, table, rows, keys, before, State(change.position, kinds, None, ""))
            work.remove()

    def mark(self, table: str, position: str, previous: str) -> None:
        with self._session(writes=True) as db:
            state, positions = require_position(table, state_of(db, table), previous), Positions(db, table)
            assert state
            with db.transaction():
                positions.lock()
                require_position(table, positions.read(), previous)
                positions.write(replace(state, position=position))

    def read(self, table: str) -> pa.RecordBatchReader:
        with self._session() as db:
            if not (state := state_of(db, table)):
                raise TableError(f"It has no table {table}.")
            stored = {name.casefold() for name in db.stored_columns(table)}
            kinds = {name: kind for name, kind in state.kinds.items() if name.casefold() in stored}
            query = f"SELECT {', '.join(map(db.column, kinds))} FROM {db.table(table)}"

        def batches() -> Iterator[pa.RecordBatch]:
            """The rows have a connection of their own, which is busy until the last is read."""
            with isolated(self._context.scratch):
                db = self._connect(writes=False)
            with closing(db):
                yield from db.batches(query, schema_of(kinds))

        return pa.RecordBatchReader.from_batches(schema_of(kinds), batches())

    def drop(self, table: str) -> list[str]:
        with self._session() as db:
            is_there, has_positions = has_table(db, table), db.folded(POSITIONS) in db.tables()
        self.tidy(table)
        if is_there or has_positions:
            with self._session(writes=True) as db:
                if is_there:
                    with naming_views(table):
                        db.sql.drop_tables(table)
                if has_positions:
                    Positions(db, table).remove()
        return []

    def forget_past(self, table: str) -> list[str]:
        self.tidy(table)
        with self._session() as db:
            is_there = has_table(db, table)
        if not is_there:
            return []
        try:
            with self._session(writes=True) as db:
                db.remove_deleted_rows(db.table(table))
        except DatabaseException as error:
            show_error(f"Rewriting {table}", error)
            return [
                "The table could not be rewritten without them. Another session may be using it, so run again later."
            ]
        return []

    def tidy(self, table: str) -> None:
        """Remove the work tables of a killed run. A destination looks after its own files."""
        with self._session() as db:
            left = WorkTables(db, table).left()
        if left:
            with self._session(writes=True) as db:
                WorkTables(db, table).remove()

    def probe(self) -> None:
        if (file := self._entries.local_path(self._context.root)) and not file.exists():
            folder = next(parent for parent in file.parents if parent.exists())
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise OutputError("The DuckDB file cannot be made. Check its path in `credentials`.", permanent=True)
            return
        with self._session(writes=True) as db, self._naming_rights():
            is_new, work = db.create_schema(), WorkTables(db, POSITIONS)
            work.create(COLUMNS)
            work.remove()
            if is_new and not db.tables():
                db.drop_schema()

    def close(self) -> None:
        if db := self._db:
            self._db = None
            db.close()

    def _connect(self, *, writes: bool) -> Database:
        module, name = DESTINATIONS[self._entries.dlt].database.split(":")
        kind: type[Database] = getattr(import_module(f"{__package__}.databases.{module}"), name)
        db = kind(self._entries, self._context, writes=writes)
        if db.is_warehouse():
            db.close()
            raise OutputError(
                "Its tables would lie among those of a Tallybook warehouse. Give the output another `schema`, or for "
                "DuckDB a file of its own.",
                permanent=True,
            )
        return db

    @contextmanager
    def _session(self, *, writes: bool = False) -> Iterator[Database]:
        """Yield a connection. After any failure it is closed, so that no later statement commits half a change."""
        with isolated(self._context.scratch):
            self._db = db = self._db or self._connect(writes=writes)
            try:
                yield db
            except BaseException:
                self.close()
                raise
            if db.is_exclusive:
                self.close()

    @contextmanager
    def _naming_rights(self) -> Iterator[None]:
        try:
            yield
        except DatabaseException as error:
            show_error("Making a table", error)
            raise OutputError(
                f"The login could not make a table in the schema {self._entries.schema_}. Give it the right to, or "
                "name another `schema`.",
                permanent=True,
            ) from None

    @contextmanager
    def _cleaning_up(self, table: str) -> Iterator[None]:
        """Remove a table's work tables if the block fails. The next run does so if the connection has failed."""
        try:
            yield
        except OutputError:
            raise
        except BaseException:
            with suppress(Exception):
                self.tidy(table)
            raise
