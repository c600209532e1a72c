"""The Delta output: works out which of a table's files a change replaces."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from pathlib import Path

import pyarrow as pa
from deltalake import Schema
from deltalake.exceptions import DeltaError

from tallybook.adapters.outputs.base import Change, Found, Output, Tail
from tallybook.adapters.outputs.delta import expiry
from tallybook.adapters.outputs.delta.columns import stored_schema
from tallybook.adapters.outputs.delta.data_files import FILE_BYTES, DataFiles
from tallybook.adapters.outputs.delta.state import MARKER, MARKER_TEXT, State
from tallybook.adapters.outputs.delta.table import Table, columns_of, moved_on, retention_properties
from tallybook.adapters.outputs.folders import Folder

SMALL_BYTES = FILE_BYTES // 4
MAX_SMALL_FILES = 15
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class DeltaOutput(Output):
    replaces = Tail

    def __init__(self, folder: Folder, scratch: Path, retention: timedelta) -> None:
        self._folder, self._scratch, self._retention = folder, scratch, retention

    def find(self, table: str) -> Found | None:
        found = self._open(table)
        return Found(found.state.position, found.is_intact) if found.exists else None

    def check_columns(self, table: str, schema: pa.Schema) -> None:
        stored_schema(table, schema)

    def write(self, table: str, change: Change) -> None:
        schema = stored_schema(table, change.rows.schema)
        found = self._open_at(table, change.previous)
        files = DataFiles(found.folder, self._scratch, schema, change.ordered_by)
        if MARKER not in found.files:
            found.folder.write(MARKER, MARKER_TEXT)
        if isinstance(change.replaces, Tail):
            self._replace_tail(found, files, change, _as_integer(change.replaces.start))
            return
        state = State(
            position=change.position,
            version=0,
            is_intact=True,
            columns=columns_of(Schema.from_arrow(schema)),
            ordered_by=change.ordered_by,
            files={},
        )
        if found.exists:
            found.overwrite(schema, files.write(change.rows.read()), state)
        else:
            found.create(schema, files.write(change.rows.read()), state, self._retention)

    def _replace_tail(self, table: Table, files: DataFiles, change: Change, start: int) -> None:
        """Keep the files that end before the tail, and drop those within it. Any other is written again without it."""
        if not table.is_intact:
            raise moved_on(table.name)
        spans = table.state.files if table.state.ordered_by == change.ordered_by else {}
        spans = {key: span for key, span in spans.items() if key in table.live}
        kept = {key: span for key, span in spans.items() if span and span.last < start}
        within = {key for key, span in spans.items() if not span or span.first >= start}
        astride = sorted(table.live.keys() - kept.keys() - within)
        added = files.write(chain(_before(start, files, astride), change.rows.read()))
        changes = {"position": change.position, "ordered_by": change.ordered_by, "files": kept}
        table.replace([*within, *astride], added, table.state.model_copy(update=changes), changes_rows=True)

    def mark(self, table: str, position: str, previous: str) -> None:
        found = self._open_at(table, previous)
        state = found.state.model_copy(update={"position": position, "is_intact": found.is_intact})
        found.replace([], [], state, changes_rows=False)

    def read(self, table: str) -> pa.RecordBatchReader:
        delta = self._open(table).delta
        return pa.RecordBatchReader.from_stream(delta.scan()).cast(pa.schema(delta.schema().to_arrow()))

    def drop(self, table: str) -> list[str]:
        found = Table(table, self._folder.below(table))
        try:
            found.require_ours()
        except DeltaError:  # the log is damaged
            if MARKER not in found.files:
                raise
        if found.files and MARKER not in found.files:
            found.folder.write(MARKER, MARKER_TEXT)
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
            others = {key: span for key, span in found.state.files.items() if key in found.live.keys() - small}
            state = found.state.model_copy(update={"files": others})
            found.replace(small, files.write(files.read(small)), state, changes_rows=False)
            found = found.again()
        if (
            not (wanted := retention_properties(self._retention)).items()
            <= found.delta.metadata().configuration.items()
        ):
            found.set_properties(wanted)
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
            raise moved_on(name)
        return table


def _as_integer(start: datetime | date | int) -> int:
    """Return a tail's start as Parquet stores it."""
    if isinstance(start, datetime):
        return (start.replace(tzinfo=start.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
    return (start - EPOCH.date()).days if isinstance(start, date) else start


def _before(start: int, files: DataFiles, keys: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of these files that are not in the tail."""
    for batch in files.read(keys):
        import pyarrow.compute as pc

        column = batch[files.ordered_by]
        integers = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        yield batch.filter(pc.less(integers, start))
