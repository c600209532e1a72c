"""The table, beside the others in the schema, that has the position of each and tells whether it is ours and intact."""

import json
from collections.abc import Set
from dataclasses import dataclass

from tallybook.adapters.outputs.base import ForeignTableError, TableError
from tallybook.adapters.outputs.dlt.columns import OWN_PREFIX, Kinds
from tallybook.adapters.outputs.dlt.connection import Connection

POSITIONS = f"{OWN_PREFIX}positions"
COLUMNS = {"table_name": "text", "revision": "bigint", "state": "text"}
COMMENT = "Tallybook writes this table. You may reword this comment, but keep one."


@dataclass(frozen=True)
class State:
    """A table's position, and what the table was like when that was written."""

    position: str
    kinds: Kinds
    columns: dict[str, int]  # as `Connection.columns` gave them
    rows: int | None  # None while a load is under way
    has_comment: bool = False


def state_of(db: Connection, table: str) -> State | None:
    """Return None if there is no such table.

    Raise ForeignTableError if it has no position. It is foreign too if it lacks the comment or most of the columns that
    ours had, since then someone has made it after dropping ours.
    """
    if not (columns := db.columns(table).keys()):
        return None
    query = f"SELECT state FROM {db.table(POSITIONS)} WHERE table_name = %s ORDER BY revision DESC"
    if db.columns(POSITIONS) and (found := db.execute(query, table)):
        state = State(**json.loads(found[0][0]))
        is_alike = _are_alike(columns, state.columns.keys()) or _are_alike(columns, as_stored(db, state.kinds).keys())
        if is_alike and (not state.has_comment or _has_comment(db, table)):
            return state
    raise ForeignTableError(table)


def state_at(db: Connection, table: str, position: str | None) -> State | None:
    state = state_of(db, table)
    if (state and state.position) != position:
        raise moved_on(table)
    return state


def store(db: Connection, table: str, state: State) -> None:
    """The new state is added before the old one is deleted, so that a table has one at every moment."""
    positions = db.table(POSITIONS)
    [(last,)] = db.execute(f"SELECT max(revision) FROM {positions} WHERE table_name = %s", table)
    revision, text = int(last or 0) + 1, json.dumps(vars(state), separators=(",", ":"))
    db.execute(f"INSERT INTO {positions} ({', '.join(COLUMNS)}) VALUES (%s, {revision}, %s)", table, text)
    db.execute(f"DELETE FROM {positions} WHERE table_name = %s AND revision < {revision}", table)


def give_comment(db: Connection, table: str) -> bool:
    """Give a table a comment unless it has one, where the destination has comments. Return whether it has one now."""
    if db.kind.comment_query and not _has_comment(db, table):
        db.execute(db.kind.set_comment.format(db.table(table), f"'{COMMENT}'"))
    return _has_comment(db, table)


def count(db: Connection, table: str) -> int:
    return int(db.execute(f"SELECT count(*) FROM {db.table(table)}")[0][0])


def is_intact(db: Connection, table: str, state: State) -> bool:
    return state.rows == count(db, table) and state.columns == db.columns(table)


def can_take(db: Connection, table: str, state: State, kinds: Kinds) -> bool:
    """Return whether a table lacks at most some columns to have these kinds. dlt can only add columns."""
    old, new, columns = as_stored(db, state.kinds), as_stored(db, kinds), db.columns(table)
    return not any(new[name] in db.kind.cannot_add for name in new.keys() - columns) and all(
        name in new and old.get(name) == new[name] and state.columns.get(name, digest) == digest
        for name, digest in columns.items()
    )


def as_stored(db: Connection, kinds: Kinds) -> Kinds:
    """Spell the names of columns in the letter case that the destination gives them."""
    return {db.sql.escape_column_name(name, quote=False): kind for name, kind in kinds.items()}


def moved_on(table: str) -> TableError:
    return TableError(f"Someone else has changed {table} meanwhile. Run again.")


def _has_comment(db: Connection, table: str) -> bool:
    names = (db.sql.escape_column_name(name, quote=False) for name in (db.sql.dataset_name, table))
    return any(comment for (comment,) in db.execute(db.kind.comment_query, *names)) if db.kind.comment_query else False


def _are_alike(some: Set[str], others: Set[str]) -> bool:
    return len(some & others) > len(some ^ others)
