"""The Delta output: works out which of a table's files a change replaces."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pyarrow as pa

from tallybook.adapters.outputs.base import Change, Found, Output, Tail
from tallybook.adapters.outputs.delta import expiry, log
from tallybook.adapters.outputs.delta.columns import stored_schema
from tallybook.adapters.outputs.delta.data_files import DataFiles
from tallybook.adapters.outputs.delta.state import DROPPED, MARKER, MARKER_TEXT, State
from tallybook.adapters.outputs.delta.table import DamagedLogError, Table
from tallybook.adapters.outputs.folders import Folder
from tallybook.adapters.outputs.lakehouse import MovedOnError
from tallybook.adapters.outputs.parquet import FILE_BYTES, rows_before, stored_start

SMALL_BYTES = FILE_BYTES // 4
MAX_SMALL_FILES = 15


class DeltaOutput(Output):
    replaces, takes_files = Tail, True

    def __init__(self, folder: Folder, scratch: Path, retention: timedelta) -> None:
        log.require_usable(folder)
        self._folder, self._scratch, self._retention = folder, scratch, retention

    def find(self, table: str) -> Found | None:
        found = self._open(table)
        return Found(found.state.position, found.is_intact) if found.exists else None

    def check_columns(self, table: str, schema: pa.Schema) -> None:
        stored_schema(table, schema)

    def write(self, table: str, change: Change) -> None:
        schema = stored_schema(table, change.rows.schema)
        found = self._open_at(table, change.previous)
        if DROPPED in found.files:
            expiry.remove(found)
            found = self._open(table)
        if MARKER not in found.files:
            found.folder.write(MARKER, MARKER_TEXT)
        files = DataFiles(found.folder, self._scratch, schema, change.ordered_by)
        if isinstance(change.replaces, Tail):
            _replace_tail(found, files, change, change.replaces)
        else:
            retention = expiry.properties_for(self._retention)
            state = State(position=change.position, ordered_by=change.ordered_by, retention=retention)
            found.overwrite(schema, files.store(change.rows), state)

    def mark(self, table: str, position: str, previous: str) -> None:
        found = self._open_at(table, previous)
        found.replace([], [], found.state.but(position=position, is_intact=found.is_intact), changes_rows=False)

    def read(self, table: str) -> pa.RecordBatchReader:
        delta = self._open(table).delta
        return pa.RecordBatchReader.from_stream(delta.scan()).cast(pa.schema(delta.schema().to_arrow()))

    def drop(self, table: str) -> list[str]:
        found = Table(table, self._folder.below(table))
        with suppress(DamagedLogError):
            found.require_ours()
        return expiry.remove(found) + found.folder.remove_old_versions()

    def forget_past(self, table: str) -> list[str]:
        if not (found := self._open(table)).exists:
            return self.drop(table)
        expiry.forget_past(found, self._retention)
        return found.folder.remove_old_versions()

    def tidy(self, table: str) -> None:
        if not ((found := self._open(table)).exists and found.is_intact):
            return
        # The live rows' files are replaced by each write, so merging them would gain nothing.
        spans = {key: span for key, span in found.state.files.items() if span and key in found.live}
        small = sorted((key for key in spans if found.live[key] < SMALL_BYTES), key=lambda key: spans[key].first)
        if len(small) > MAX_SMALL_FILES:
            schema = stored_schema(table, pa.schema(found.delta.schema().to_arrow()))
            files = DataFiles(found.folder, self._scratch, schema, found.state.ordered_by)
            found.replace(small, files.write(files.read(small)), found.state, changes_rows=False)
            found = found.again()
        if found.state.retention != (retention := expiry.properties_for(self._retention)):
            found.set_properties(retention)
            found.replace([], [], found.state.but(retention=retention), changes_rows=False)
            found = found.again()
        expiry.expire(found, self._retention)

    def probe(self) -> None:
        self._folder.probe()

    def _open(self, name: str) -> Table:
        (table := Table(name, self._folder.below(name))).require_ours()
        return table

    def _open_at(self, name: str, position: str | None) -> Table:
        table = self._open(name)
        if position != (table.state.position if table.exists else None):
            raise MovedOnError(name)
        return table


def _replace_tail(table: Table, files: DataFiles, change: Change, tail: Tail) -> None:
    """Keep the files that end before the tail, and drop those within it. Any other is written again without it."""
    if not table.is_intact:
        raise MovedOnError(table.name)
    assert change.ordered_by
    start = stored_start(tail, files.schema.field(change.ordered_by).type)
    spans = table.state.files if table.state.ordered_by == change.ordered_by else {}
    removed = table.live.keys() - {key for key, span in spans.items() if span and span.last < start}
    astride = removed - {key for key, span in spans.items() if not span or span.first >= start}
    added = files.write(rows_before(start, change.ordered_by, files.read(sorted(astride)))) + files.store(change.rows)
    state = table.state.but(position=change.position, ordered_by=change.ordered_by)
    table.replace(removed, added, state, changes_rows=True)
