"""The tables of a dlt output: finding them, and applying a change together with its position."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib import import_module

import pyarrow as pa
from dlt.destinations.exceptions import DatabaseException

from tallybook.adapters.outputs.base import (
    Change,
    ForeignTableError,
    Found,
    Keys,
    Output,
    OutputContext,
    OutputError,
    TableError,
)
from tallybook.adapters.outputs.dlt.columns import Kinds, exact_kinds, schema_of
from tallybook.adapters.outputs.dlt.databases.base import MARK, Database, WorkTable
from tallybook.adapters.outputs.dlt.destinations import DESTINATIONS
from tallybook.adapters.outputs.dlt.entries import DltPlugin
from tallybook.adapters.outputs.dlt.isolation import isolated
from tallybook.adapters.outputs.dlt.positions import COLUMNS, POSITIONS, Positions, State
from tallybook.adapters.outputs.dlt.work_tables import WorkTables
from tallybook.core.foreign_code import show_error


class DltOutput(Output):
    replaces = Keys

    def __init__(self, entries: DltPlugin, context: OutputContext) -> None:
        self._entries, self._context = entries, context
        self._db: Database | None = None

    def find(self, table: str) -> Found | None:
        with self._session() as db:
            state = _state_of(db, table)
            return Found(state.position, _is_intact(db, table, state)) if state else None

    def write(self, table: str, change: Change) -> None:
        with self._session() as db:
            if len(table.encode()) > db.client.capabilities.max_identifier_length:
                raise TableError(f"The name {table} is too long there. Rename its source or mart.")
            before = _require(table, _state_of(db, table), change.previous)
            kinds = exact_kinds(table, change.rows, change.key, db.limits)
            if isinstance(change.replaces, Keys):
                key_kinds = exact_kinds(table, change.replaces.values, change.key, db.limits)
                if not (before and before.kinds == kinds and _is_intact(db, table, before)):
                    raise _moved_on(table)
        with self._cleaning_up(table), self._session(writes=True) as db:
            db.create_schema()
            if db.folded(POSITIONS) not in db.tables():
                db.create(POSITIONS, COLUMNS)
            (work := WorkTables(db, table)).remove()
            rows, keys = work.load(change.rows, kinds), None
            if isinstance(change.replaces, Keys):
                keys = work.load(change.replaces.values, key_kinds, is_keys=True)
            _apply(db, table, rows, keys, before, State(change.position, kinds, None, ""))
            work.remove()

    def mark(self, table: str, position: str, previous: str) -> None:
        with self._session(writes=True) as db:
            state, positions = _require(table, _state_of(db, table), previous), Positions(db, table)
            assert state
            with db.transaction():
                positions.lock()
                _require(table, positions.read(), previous)
                positions.write(replace(state, position=position))

    def read(self, table: str) -> pa.RecordBatchReader:
        with self._session() as db:
            if not (state := _state_of(db, table)):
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
            is_there, has_positions = _is_there(db, table), db.folded(POSITIONS) in db.tables()
        self.tidy(table)
        if is_there or has_positions:
            with self._session(writes=True) as db:
                if is_there:
                    with _naming_views(table):
                        db.sql.drop_tables(table)
                if has_positions:
                    Positions(db, table).remove()
        return []

    def forget_past(self, table: str) -> list[str]:
        self.tidy(table)
        with self._session() as db:
            is_there = _is_there(db, table)
        if is_there:
            with self._session(writes=True) as db:
                db.remove_deleted_rows(db.table(table))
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
        with self._session(writes=True) as db:
            try:
                is_new, work = db.create_schema(), WorkTables(db, POSITIONS)
                work.create(COLUMNS)
                work.remove()
                if is_new and not db.tables():
                    db.drop_schema()
            except DatabaseException as error:
                show_error("Making a table", error)
                raise OutputError(
                    f"It lets the login in, but not make a table in the schema {self._entries.schema_}.", permanent=True
                ) from None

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


def _apply(db: Database, table: str, rows: WorkTable, keys: WorkTable | None, before: State | None, new: State) -> None:
    """Change a table and its state in one transaction. Without one, the state says meanwhile that it is not intact."""
    name, positions = db.table(table), Positions(db, table)
    # `held` has the columns that the table is known to have. One that someone has altered is made anew.
    held: Kinds = before.kinds if before and before.definition == _definition(db, table) else {}
    keeps_columns = list(held.items()) == list(new.kinds.items())
    is_atomic = db.has_transactions and (keeps_columns or db.has_ddl_transactions)

    def require_unchanged() -> None:
        positions.lock()
        if (positions.read() if before else _state_of(db, table)) != before:
            raise _moved_on(table)

    if not is_atomic:
        with db.transaction():
            require_unchanged()
            positions.write(replace(before or new, rows=None))
    with db.transaction() if is_atomic else nullcontext():
        if is_atomic:
            require_unchanged()
        if keys:
            db.replace_keys(name, rows, keys)
        elif keeps_columns:
            db.replace_rows(name, rows)
        else:
            _replace_columns(db, table, rows, held, new.kinds, is_there=before is not None)
        definition = before.definition if before and keeps_columns else _definition(db, table)
        positions.write(replace(new, rows=db.count(table), definition=definition))


def _replace_columns(db: Database, table: str, rows: WorkTable, old: Kinds, new: Kinds, *, is_there: bool) -> None:
    name, kept = db.table(table), dict(old.items() & new.items())
    with _naming_views(table):
        if db.alters_columns and kept:
            added = {db.column(column): kind for column, kind in new.items() if column not in kept}
            db.replace_columns(name, rows, [db.column(column) for column in old if column not in kept], added)
            return
        if db.alters_columns and is_there:
            db.sql.drop_tables(table)
        db.replace_table(name, rows)


@contextmanager
def _naming_views(table: str) -> Iterator[None]:
    try:
        yield
    except DatabaseException as error:
        if "other objects depend on it" not in str(error):
            raise
        show_error(f"Changing {table}", error)
        raise TableError(
            f"A view depends on {table}, or on a column of it that has to go or to change its type. The table is as it "
            "was. Drop that view, and try again."
        ) from None


def _is_there(db: Database, table: str) -> bool:
    """Return whether there is such a table. Raise ForeignTableError unless it has the comment that ours are given."""
    comment = db.tables().get(db.folded(table))
    if comment is not None and MARK not in comment:
        raise ForeignTableError(table)
    return comment is not None


def _state_of(db: Database, table: str) -> State | None:
    if not _is_there(db, table):
        return None
    if db.folded(POSITIONS) in db.tables() and (state := Positions(db, table).read()):
        return state
    raise TableError(
        f"{table} has no row in {POSITIONS}, so it is not known whose it is. Nothing was written there. "
        "Drop or rename the table, and the next run makes it again."
    )


def _definition(db: Database, table: str) -> str:
    return hashlib.sha256(repr(db.stored_columns(table)).encode()).hexdigest()[:16]


def _is_intact(db: Database, table: str, state: State) -> bool:
    return state.rows == db.count(table) and state.definition == _definition(db, table)


def _require(table: str, state: State | None, position: str | None) -> State | None:
    if (state and state.position) != position:
        raise _moved_on(table)
    return state


def _moved_on(table: str) -> TableError:
    return TableError(f"Someone else has changed {table} meanwhile. Nothing was written there. Run again.")
