"""Tells whether a table is ours and intact, and applies a loaded change to it together with its position."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from dlt.destinations.exceptions import DatabaseException

from tallybook.adapters.outputs.base import (
    ForeignTableError,
    TableError,
)
from tallybook.adapters.outputs.dlt.columns import Kinds
from tallybook.adapters.outputs.dlt.databases.base import MARK, Database, WorkTable
from tallybook.adapters.outputs.dlt.positions import POSITIONS, Positions, State
from tallybook.core.foreign_code import show_error


def apply(db: Database, table: str, rows: WorkTable, keys: WorkTable | None, before: State | None, new: State) -> None:
    """Change a table and its state in one transaction. Without one, the state says meanwhile that it is not intact."""
    name, positions = db.table(table), Positions(db, table)
    # `held` has the columns that the table is known to have. One that someone has altered is made anew.
    held: Kinds = before.kinds if before and before.definition == _definition(db, table) else {}
    keeps_columns = list(held.items()) == list(new.kinds.items())
    is_atomic = db.has_transactions and (keeps_columns or db.has_ddl_transactions)

    def require_unchanged() -> None:
        positions.lock()
        if (positions.read() if before else state_of(db, table)) != before:
            raise moved_on(table)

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
    with naming_views(table):
        if db.alters_columns and kept:
            added = {db.column(column): kind for column, kind in new.items() if column not in kept}
            db.replace_columns(name, rows, [db.column(column) for column in old if column not in kept], added)
            return
        if db.alters_columns and is_there:
            db.sql.drop_tables(table)
        db.replace_table(name, rows)


@contextmanager
def naming_views(table: str) -> Iterator[None]:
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


def has_table(db: Database, table: str) -> bool:
    """Return whether there is such a table. Raise ForeignTableError unless it has the comment that ours are given."""
    comment = db.tables().get(db.folded(table))
    if comment is not None and MARK not in comment:
        raise ForeignTableError(table)
    return comment is not None


def state_of(db: Database, table: str) -> State | None:
    if not has_table(db, table):
        return None
    if db.folded(POSITIONS) in db.tables() and (state := Positions(db, table).read()):
        return state
    raise TableError(
        f"{table} has no row in {POSITIONS}, so it is not known whose it is. Nothing was written there. "
        "Drop or rename the table, and the next run makes it again."
    )


def _definition(db: Database, table: str) -> str:
    return hashlib.sha256(repr(db.stored_columns(table)).encode()).hexdigest()[:16]


def is_intact(db: Database, table: str, state: State) -> bool:
    return state.rows == db.count(table) and state.definition == _definition(db, table)


def require_position(table: str, state: State | None, position: str | None) -> State | None:
    if (state and state.position) != position:
        raise moved_on(table)
    return state


def moved_on(table: str) -> TableError:
    return TableError(f"Someone else has changed {table} meanwhile. Nothing was written there. Run again.")
