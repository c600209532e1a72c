"""Makes a table's next snapshot. It has one manifest, so manifests never need merging."""

from collections.abc import Collection, Iterable, Iterator
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import update as updates
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record

from tallybook.adapters.outputs.iceberg.columns import arrow_schema
from tallybook.adapters.outputs.iceberg.data_files import describe
from tallybook.adapters.outputs.iceberg.table import Anchor, OurTable
from tallybook.adapters.outputs.parquet import write_files

LIVE = "is_current"


def partition_spec(schema: Schema, ordered_by: str | None, metadata: TableMetadata | None = None) -> PartitionSpec:
    """Keep a history's live rows apart, so that a load replaces their files and only adds to those of the past."""
    earlier = metadata.partition_specs if metadata else []
    sources = [field.field_id for field in schema.fields if field.name == LIVE and ordered_by == "valid_to"]
    for spec in earlier:
        if [(f.source_id, f.transform) for f in spec.fields] == [(source, IdentityTransform()) for source in sources]:
            return spec
    field_id = max((metadata and metadata.last_partition_id) or 0, PARTITION_FIELD_ID_START - 1) + 1
    fields = (PartitionField(source, field_id, IdentityTransform(), LIVE) for source in sources)
    return PartitionSpec(*fields, spec_id=max((spec.spec_id for spec in earlier), default=-1) + 1)


class NextSnapshot:
    """Starts with no files. Those of the current snapshot that are not kept are deleted from the table."""

    def __init__(self, table: OurTable, schema: Schema, spec: PartitionSpec) -> None:
        self._table, self._schema, self._spec = table, schema, spec
        self._id = table.metadata.new_snapshot_id()
        self._added: list[DataFile] = []
        self._kept: list[ManifestEntry] = []

    def keep(self, entries: Iterable[ManifestEntry]) -> None:
        self._kept += entries

    def add(self, batches: Iterable[pa.RecordBatch], scratch: Path) -> None:
        """Write rows to files of their own."""
        is_live = itemgetter(LIVE) if self._spec.fields else None
        for path, live in write_files(batches, arrow_schema(self._schema), scratch, "zstd", is_live):
            location = self._table.new_file("data", self._id, f"{len(self._added)}.parquet")
            self._added.append(describe(path, self._schema, location, Record(live) if is_live else Record()))
            self._table.folder.move_in(location.removeprefix(f"{self._table.location}/"), path)

    def finish(self, properties: dict[str, str], *, is_compaction: bool = False) -> list[updates.TableUpdate]:
        """Write the manifest and its list. Return the updates that make this snapshot current, with the properties."""
        table, metadata = self._table, self._table.metadata
        kept = {entry.data_file for entry in self._kept}
        deleted = [entry for entry in table.entries or () if entry.data_file not in kept]
        only_adds = metadata.current_snapshot_id is None or (table.entries is not None and not deleted)
        operation = Operation.REPLACE if is_compaction else Operation.APPEND if only_adds else Operation.OVERWRITE
        snapshot = Snapshot(
            snapshot_id=self._id,
            parent_snapshot_id=metadata.current_snapshot_id,
            sequence_number=metadata.next_sequence_number(),
            manifest_list=table.new_file("metadata", self._id, "list.avro"),
            summary=self._summary(operation, deleted),
            schema_id=self._schema.schema_id,
        )
        # A manifest has data files of one spec. Any others leave the table by not being listed.
        alike = [
            e
            for e in deleted
            if (e.data_file.spec_id, e.data_file.content) == (self._spec.spec_id, DataFileContent.DATA)
        ]
        manifests = self._write_manifest(alike)
        file = table.io.new_output(snapshot.manifest_list)
        with write_manifest_list(
            2, file, self._id, snapshot.parent_snapshot_id, snapshot.sequence_number, "deflate"
        ) as to:
            to.add_manifests(manifests)
        records = sum(file.record_count for file in self._files)
        anchor = Anchor(self._id, snapshot.sequence_number, records, self._schema.schema_id, self._spec.spec_id)
        return [
            *self._layout_updates(),
            updates.AddSnapshotUpdate(snapshot=snapshot),
            updates.SetSnapshotRefUpdate.model_validate(
                {"ref-name": "main", "type": "branch", "snapshot-id": self._id}
            ),
            updates.SetPropertiesUpdate(updates=properties | anchor.as_property()),
        ]

    @property
    def _files(self) -> list[DataFile]:
        return [*self._added, *(entry.data_file for entry in self._kept)]

    def _write_manifest(self, deleted: Collection[ManifestEntry]) -> list[ManifestFile]:
        if not (self._files or deleted):
            return []
        file = self._table.io.new_output(self._table.new_file("metadata", self._id, "manifest.avro"))
        with write_manifest(2, self._spec, self._schema, file, self._id, "deflate") as writer:
            for added in self._added:
                writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=added))
            for entry in self._kept:
                writer.existing(entry)
            for entry in deleted:
                writer.delete(_without_metrics(entry))
        return [writer.to_manifest_file()]

    def _summary(self, operation: Operation, deleted: Iterable[ManifestEntry]) -> Summary:
        changes = SnapshotSummaryCollector().metrics
        for file in self._added:
            changes.add_file(file)
        for entry in deleted:
            changes.remove_file(entry.data_file)
        totals = {
            "total-data-files": len(self._files),
            "total-records": sum(file.record_count for file in self._files),
            "total-files-size": sum(file.file_size_in_bytes for file in self._files),
            **dict.fromkeys(("total-delete-files", "total-position-deletes", "total-equality-deletes"), 0),
        }
        return Summary(operation, **changes.to_dict(), **{name: str(total) for name, total in totals.items()})

    def _layout_updates(self) -> Iterator[updates.TableUpdate]:
        metadata, schema, spec = self._table.metadata, self._schema, self._spec
        if schema.schema_id != metadata.current_schema_id:
            if metadata.schema_by_id(schema.schema_id) is None:
                yield updates.AddSchemaUpdate(schema_=schema)
            yield updates.SetCurrentSchemaUpdate(schema_id=schema.schema_id)
        if spec.spec_id != metadata.default_spec_id:
            if spec.spec_id not in metadata.specs():
                yield updates.AddPartitionSpecUpdate(spec=spec)
            yield updates.SetDefaultSpecUpdate(spec_id=spec.spec_id)


def _without_metrics(entry: ManifestEntry) -> ManifestEntry:
    """Return the entry of a file that leaves the table. Its bounds are values, which may be the very ones to erase."""
    file = entry.data_file
    bare = DataFile.from_args(
        content=file.content,
        file_path=file.file_path,
        file_format=file.file_format,
        partition=file.partition,
        record_count=file.record_count,
        file_size_in_bytes=file.file_size_in_bytes,
    )
    return ManifestEntry.from_args(
        data_file=bare,
        sequence_number=entry.sequence_number,
        file_sequence_number=entry.file_sequence_number,
        status=entry.status,
    )
