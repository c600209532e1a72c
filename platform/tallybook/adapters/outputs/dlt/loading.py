"""Has a dlt pipeline load a change, and removes the work tables that this takes.

dlt loads the rows into a table of its staging schema. One transaction of its own then deletes the rows that meet a
condition, and inserts the staged ones. The changed keys are loaded first, into a table to which that condition refers.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import dlt
import pyarrow as pa
import pyarrow.compute as pc
from dlt.load.exceptions import LoadClientJobException
from dlt.pipeline.exceptions import PipelineStepFailed

from tallybook.adapters.outputs.base import OutputError, Rows
from tallybook.adapters.outputs.dlt.columns import OWN_PREFIX, Kinds, batches_as, schema_of
from tallybook.adapters.outputs.dlt.connection import PIPELINE, Connection
from tallybook.core.foreign_code import show_error

ALL_ROWS = "1 = 1"
VERSIONS, LOADS = "_dlt_version", "_dlt_loads"  # dlt's own tables, which have no cell
HINTS = {"timestamp": {"data_type": "timestamp", "timezone": False}}  # or dlt makes it an instant in UTC
NO_RIGHT = re.compile(r"denied|not authorized|insufficient privilege", re.IGNORECASE)
INDEXED_CHARACTERS, INDEXED_COLUMNS = 150, 4  # InnoDB's limit is 3,072 bytes, at four a character


def load(db: Connection, table: str, rows: Rows, kinds: Kinds, *, replacing: str | None = None) -> None:
    """Add rows to a table, in place of those that meet a condition. dlt makes the table, or adds columns to it."""

    def batches() -> Iterator[Any]:
        yield from batches_as(rows, kinds) if rows.count else [schema_of(kinds).empty_table()]

    disposition: Any = "append"
    if replacing:
        disposition = {"disposition": "merge", "strategy": "delete-insert", "destination_scope": replacing}
    _forget_schemas(db)
    hints: Any = {name: {"x-kind": kind, **HINTS.get(kind, {})} for name, kind in kinds.items()}
    resource = dlt.resource(batches(), name="rows", table_name=table, columns=hints, write_disposition=disposition)
    try:
        with db.pipeline() as pipeline:
            pipeline.run(resource, loader_file_format=_file_format(db, rows, kinds))
    except PipelineStepFailed as error:
        if isinstance(error.exception, LoadClientJobException) or not NO_RIGHT.search(str(error.exception)):
            raise error.exception from None  # without dlt's advice on how to resume the pipeline
        show_error("Making a table", error.exception)
        raise OutputError(
            f"The login could not make a table in the schema {db.sql.dataset_name}, or in "
            f"{db.sql.staging_dataset_name}, where dlt stages the rows. Give it the right to, or name another "
            "`schema`.",
            permanent=True,
        ) from None
    db.reconnect()


def load_keys(db: Connection, table: str, keys: Rows, kinds: Kinds) -> str:
    """Load the changed keys of a table, and return the condition that its rows with those keys meet."""
    numbered = {f"{OWN_PREFIX}{number}": kind for number, kind in enumerate(kinds.values())}
    load(db, work_table(table), keys, numbered)
    name, quoted = db.table(work_table(table)), db.sql.escape_column_name
    if db.kind.factory == "sqlalchemy":  # without an index, MariaDB and SQLite read all the keys for each row
        is_mysql = db.sql.dialect_name == "mysql"
        parts = [
            quoted(column) + (f"({INDEXED_CHARACTERS})" if is_mysql and kind in ("text", "binary") else "")
            for column, kind in numbered.items()
        ]
        index = f"by_key ON {name}" if is_mysql else f"{db.table(work_table(table) + '_index')} ON {work_table(table)}"
        db.execute(f"CREATE INDEX {index} ({', '.join(parts[:INDEXED_COLUMNS])})")
    assert db.kind.same_text
    matches = " AND ".join(
        (db.kind.same_text if kind == "text" else "{0} = {1}").format(quoted(real), quoted(here))
        for real, (here, kind) in zip(kinds, numbered.items(), strict=True)
    )
    return db.kind.has_key.format(keys=name, matches=matches, columns=", ".join(map(quoted, kinds)))


def has_work(db: Connection, table: str) -> bool:
    with db.sql.with_staging_dataset():
        is_staged = bool(db.columns(table))
    return is_staged or bool(db.columns(work_table(table)))


def remove_work(db: Connection, table: str) -> None:
    """The files in a staging bucket go first, since only the work tables show that a killed run has left any."""
    if db.bucket:
        with db.pipeline(to_bucket=True) as pipeline, suppress(FileNotFoundError):
            files: Any = pipeline.destination_client()
            files.truncate_tables([table, work_table(table)])
    for schema, name in (nullcontext(), work_table(table)), (db.sql.with_staging_dataset(), table):
        with schema:
            if db.columns(name):
                db.sql.drop_tables(name)


def work_table(table: str) -> str:
    """Name the table that has a table's changed keys during a write, or its rows while it is made anew."""
    return f"{OWN_PREFIX}work_{hashlib.sha256(table.lower().encode()).hexdigest()[:12]}"


def _forget_schemas(db: Connection) -> None:
    """dlt makes no table for a schema that it has stored before, even if that table has been dropped since."""
    for schema in nullcontext(), db.sql.with_staging_dataset():
        with schema:
            if db.columns(VERSIONS):
                db.execute(f"DELETE FROM {db.table(VERSIONS)} WHERE schema_name = %s", PIPELINE)


def _file_format(db: Connection, rows: Rows, kinds: Kinds) -> Any:
    """dlt's CSV is many times as fast as its literals, but has no empty text, no bytes, and no comma in a name."""
    if db.kind.file_format != "csv":
        return db.kind.file_format
    texts = (values for batch in batches_as(rows, kinds) for values in batch.columns if values.type == pa.string())
    if "binary" in kinds.values() or "," in "".join(kinds) or any(pc.any(pc.equal(v, "")).as_py() for v in texts):
        return "insert_values"
    return "csv"
