"""Has dlt load rows into work tables, from which one transaction can then take them.

A work table's columns are numbered, so none of the user's names passes through a file or a loader. Its name starts with
a digest of the real table's, by which a later run finds what a killed one has left.
"""

import hashlib
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa
from dlt.common.data_writers import DataWriter

from tallybook.adapters.outputs.base import InexactError, Rows
from tallybook.adapters.outputs.dlt.columns import OWN_PREFIX, Kinds, schema_of
from tallybook.adapters.outputs.dlt.databases.base import Database, WorkTable

BYTES_IN_A_FILE = 128 * 2**20  # as Arrow counts them


class WorkTables:
    """The work tables of one real table."""

    def __init__(self, db: Database, table: str) -> None:
        self._db, self._table = db, table
        self._prefix = f"{OWN_PREFIX}work_{hashlib.sha256(table.lower().encode()).hexdigest()[:12]}_"

    def create(self, kinds: Kinds, *, is_keys: bool = False) -> str:
        """Each has a new name, so that two projects that race for a table cannot mix their rows."""
        self._db.create(name := self._prefix + secrets.token_hex(6), _numbered(kinds), is_keys=is_keys)
        return name

    def load(self, rows: Rows, kinds: Kinds, *, is_keys: bool = False) -> WorkTable:
        db, name, schema = self._db, self.create(kinds, is_keys=is_keys), schema_of(_numbered(kinds))

        def batches() -> Iterator[pa.RecordBatch]:
            return (batch.rename_columns(schema.names).cast(schema) for batch in rows.read() if batch.num_rows)

        waiting = batches()
        for first in waiting:
            with TemporaryDirectory(dir=db.context.scratch) as folder:
                file = Path(folder, f"{name}.{secrets.token_hex(5)}.0.{db.file_format}")  # as dlt names a job
                self._write(file, name, chain([first], waiting))
                db.load(name, file, load_id=name.removeprefix(self._prefix))
        real = list(map(db.column, kinds))
        loaded = WorkTable(
            db.table(name),
            dict(zip(real, map(db.column, schema.names), strict=True)),
            dict(zip(real, kinds.values(), strict=True)),
        )
        if not db.is_tested:
            arrived = db.batches(f"SELECT {', '.join(loaded.columns.values())} FROM {loaded.name}", schema)
            for column, sent, held in zip(kinds, _digests(batches(), schema), _digests(arrived, schema), strict=True):
                if sent != held:
                    raise InexactError(self._table, column, "it gave back other values than it was sent")
        return loaded

    def _write(self, file: Path, table: str, batches: Iterable[pa.RecordBatch]) -> None:
        """Have dlt write batches to a file, until that is large enough."""
        client, file_format, size = self._db.client, self._db.file_format, 0
        is_text = file_format == "insert_values"
        with file.open("w", encoding="utf-8", newline="") if is_text else file.open("wb") as stream:
            writer: Any = DataWriter.from_file_format(file_format, "arrow", stream, client.capabilities)  # type: ignore[arg-type]
            writer.write_header(client.schema.tables[table]["columns"])
            for batch in batches:
                writer.write_data([_with_hex(batch) if file_format == "csv" else batch])
                if (size := size + batch.nbytes) >= BYTES_IN_A_FILE:
                    break
            writer.write_footer()
            writer.close()

    def left(self) -> list[str]:
        start = self._db.folded(self._prefix)
        return [self._prefix + name.removeprefix(start).lower() for name in self._db.tables() if name.startswith(start)]

    def remove(self) -> None:
        """Drop them all. A table's staged files go first, since nothing else would lead to them."""
        for name in self.left():
            if staging := self._db.staging:
                self._db.describe(name, {})
                with suppress(FileNotFoundError):
                    staging.truncate_tables([name])
            self._db.sql.drop_tables(name)


def _numbered(kinds: Kinds) -> Kinds:
    return {f"{OWN_PREFIX}{number}": kind for number, kind in enumerate(kinds.values())}


def _with_hex(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Spell binary values as Postgres reads them from CSV."""
    for number, field in enumerate(batch.schema):
        if pa.types.is_binary(field.type):
            spelled = [None if value is None else rf"\x{value.hex()}" for value in batch[number].to_pylist()]
            batch = batch.set_column(number, field.name, pa.array(spelled, pa.string()))
    return batch


def _digests(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> list[int]:
    """Return a digest of each column's values, which does not depend on their order."""
    totals, sums = [0] * len(schema), ", ".join(f"sum(hash({name}))" for name in schema.names)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as engine:
        for batch in batches:
            [parts] = engine.from_arrow(pa.table(batch)).aggregate(sums).fetchall()
            totals = [total + (part or 0) for total, part in zip(totals, parts, strict=True)]
    return totals
