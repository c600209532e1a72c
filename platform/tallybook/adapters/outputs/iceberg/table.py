"""A table that Tallybook has made: its position, whether its rows still go with that, and its commits."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError
from pyiceberg.manifest import DataFile, ManifestEntry, ManifestFile, read_manifest_list
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table import update as updates
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of

from tallybook.adapters.outputs import parquet
from tallybook.adapters.outputs.iceberg.columns import arrow_schema
from tallybook.adapters.outputs.iceberg.file_io import FolderIO
from tallybook.adapters.outputs.iceberg.locations import folder_at, key_below
from tallybook.adapters.outputs.lakehouse import MovedOnError
from tallybook.errors import TallybookError

# These are table properties, which change in the same commit as the rows, and outlast any snapshot.
POSITION = "tallybook.position"
ANCHOR = "tallybook.anchor"
ENTRY = "tallybook.entry"  # a digest of the catalog and the name under which the table was made

OUR_FILE = re.compile(r"(?:^|/)tallybook-([0-9a-f]{32})-(\d+)-[^/]+$")


class Anchor(NamedTuple):
    """The snapshot whose rows go with the position, and what it takes to know it again once it has expired."""

    snapshot_id: int
    sequence_number: int | None
    records: int
    schema_id: int
    spec_id: int

    def as_property(self) -> dict[str, str]:
        return {ANCHOR: json.dumps(self._asdict())}


class Origin(NamedTuple):
    """What the name of a file that Tallybook has written says about it."""

    table_uuid: str
    snapshot_id: int


def origin_of(location: str) -> Origin | None:
    return Origin(match[1], int(match[2])) if (match := OUR_FILE.search(location)) else None


class OurTable:
    """One state of a table. Nothing outside its `folder` is ever written or deleted."""

    def __init__(self, table: Table, io: FolderIO, location: str, creation: Iterable[updates.TableUpdate] = ()) -> None:
        """`location` is where the table belongs. `creation` has the updates that make it, if it is not there yet."""
        self._table, self._creation = table, tuple(creation)
        self.name, self.io, self.location = table.name()[-1], io, location
        self.folder = folder_at(location, io.properties)
        table.io = io

    @property
    def metadata(self) -> TableMetadata:
        return self._table.metadata

    @property
    def metadata_location(self) -> str:
        return self._table.metadata_location

    @property
    def position(self) -> str | None:
        """It is None for a table that has been begun, and never written."""
        return self.metadata.properties.get(POSITION)

    @property
    def is_displaced(self) -> bool:
        """Whether its files are elsewhere, as when its catalog was copied with a project's folder."""
        return self.metadata.location != self.location

    @property
    def is_intact(self) -> bool:
        if self.entries is None or not self._follows_anchor():
            return False
        stored = {key: file.size for key, file in self.folder.files().items()}
        return all(
            file.spec_id == self.metadata.default_spec_id
            and stored.get(self.key_of(file.file_path) or "") == file.file_size_in_bytes
            for file in (entry.data_file for entry in self.entries)
        )

    @cached_property
    def entries(self) -> list[ManifestEntry] | None:
        """The files of the current snapshot, or None if there is no telling."""
        if self.is_displaced or not (snapshot := self.metadata.current_snapshot()):
            return None
        try:
            return [entry for manifest in self.manifests(snapshot) for entry in manifest.fetch_manifest_entry(self.io)]
        except TallybookError:
            raise
        except Exception:  # a file is lost, or is damaged in any of the ways that a decoder can stumble over
            return None

    def manifests(self, snapshot: Snapshot) -> Iterator[ManifestFile]:
        return read_manifest_list(self.io.new_input(snapshot.manifest_list))

    def key_of(self, location: str) -> str | None:
        return key_below(self.location, location)

    def new_file(self, folder: str, snapshot_id: int, ending: str) -> str:
        """Return the location for a file. It holds no value, and tells what a killed write has left."""
        return f"{self.location}/{folder}/tallybook-{self.metadata.table_uuid.hex}-{snapshot_id}-{ending}"

    def scan(self) -> pa.RecordBatchReader:
        """Read the rows with pyiceberg, which follows whatever anyone has done to them, but takes much more memory."""
        return self._table.scan().to_arrow_batch_reader()

    def read(self, files: Iterable[DataFile], scratch: Path) -> Iterator[pa.RecordBatch]:
        """Yield the rows of some files of an intact table."""
        columns = arrow_schema(self.metadata.schema())
        for file in files:
            if origin_of(file.file_path):
                with self.folder.local(self.key_of(file.file_path) or "", scratch) as path:
                    yield from parquet.read_file(path, columns)
            else:  # someone's compaction has written it, with names and a layout that only pyiceberg allows for
                from pyiceberg.expressions import AlwaysTrue
                from pyiceberg.io.pyarrow import ArrowScan

                scan = ArrowScan(self.metadata, self.io, self.metadata.schema(), AlwaysTrue())
                yield from (batch.cast(columns) for batch in scan.to_record_batches([FileScanTask(file)]))

    def anchor_here(self) -> Anchor:
        """Return the anchor at the current snapshot of an intact table."""
        snapshot, metadata = self.metadata.current_snapshot(), self.metadata
        assert snapshot and self.entries is not None
        records = sum(entry.data_file.record_count for entry in self.entries)
        return Anchor(
            snapshot.snapshot_id,
            snapshot.sequence_number,
            records,
            metadata.current_schema_id,
            metadata.default_spec_id,
        )

    def commit(self, changes: Iterable[updates.TableUpdate]) -> "OurTable":
        """Make one commit, and return the table's new state. It is never tried again on top of someone else's."""
        metadata = self.metadata
        required: tuple[updates.TableRequirement, ...] = (updates.AssertCreate(),)
        if not self._creation:
            required = (
                updates.AssertTableUUID(uuid=metadata.table_uuid),
                updates.AssertRefSnapshotId(ref="main", snapshot_id=metadata.current_snapshot_id),
                updates.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
                updates.AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id),
            )
        moving = [updates.SetLocationUpdate(location=self.location)] if self.is_displaced else []
        catalog = self._table.catalog
        try:
            answer = catalog.commit_table(self._table, required, (*self._creation, *moving, *changes))
        except (CommitFailedException, TableAlreadyExistsError):
            raise MovedOnError(self.name) from None
        table = Table(
            self._table.name(), answer.metadata, answer.metadata_location, self.io, catalog, self._table.config
        )
        return OurTable(table, self.io, self.location)

    def _follows_anchor(self) -> bool:
        """Return whether the current snapshot is the anchor's, or has come from it by compaction alone."""
        try:
            anchor = Anchor(**json.loads(self.metadata.properties.get(ANCHOR, "")))
        except (TypeError, ValueError):
            return False
        here = self.anchor_here()
        if (here.records, here.schema_id, here.spec_id) != (anchor.records, anchor.schema_id, anchor.spec_id):
            return False
        for snapshot in ancestors_of(self.metadata.current_snapshot(), self.metadata):
            if snapshot.snapshot_id == anchor.snapshot_id:
                return True
            if not snapshot.summary or snapshot.summary.operation != Operation.REPLACE:
                return False
            if snapshot.parent_snapshot_id is None:  # pyiceberg forgets a parent when that expires
                return snapshot.sequence_number == (anchor.sequence_number or 0) + 1
            if snapshot.parent_snapshot_id == anchor.snapshot_id:
                return True
        return False
