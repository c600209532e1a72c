"""Merges a table's small files, and expires its snapshots."""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from pyiceberg.table import update as updates
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from tallybook.adapters.outputs.iceberg.snapshots import NextSnapshot
from tallybook.adapters.outputs.iceberg.table import OurTable

SMALL_BYTES = 8 << 20
FILES_WORTH_MERGING = 8


def merge_small_files(table: OurTable, scratch: Path) -> OurTable:
    """Merge the small files of each partition of an intact table that has enough of them."""
    entries, small = table.entries or [], defaultdict(list)
    for file in (entry.data_file for entry in entries if entry.data_file.file_size_in_bytes < SMALL_BYTES):
        small[repr(file.partition)].append(file)
    # The manifest has the latest files first. The merged file has its rows in the order in which they came.
    merged = [file for files in small.values() if len(files) >= FILES_WORTH_MERGING for file in reversed(files)]
    if not merged:
        return table
    snapshot = NextSnapshot(table, table.metadata.schema(), table.metadata.spec())
    snapshot.keep(entry for entry in entries if entry.data_file not in merged)
    snapshot.add(table.read(merged, scratch), scratch)
    return table.commit(snapshot.finish({}, is_compaction=True))


def overdue_snapshots(metadata: TableMetadata, retention: timedelta) -> list[Snapshot]:
    """Return the snapshots that were replaced longer ago than the retention, but for those of a tag or a branch."""
    replaced = {old.snapshot_id: new.timestamp_ms for old, new in pairwise(metadata.snapshot_log)}
    named = {metadata.current_snapshot_id, *(ref.snapshot_id for ref in metadata.refs.values())}
    limit = (datetime.now(UTC) - retention).timestamp() * 1000
    unnamed = (snapshot for snapshot in metadata.snapshots if snapshot.snapshot_id not in named)
    return [snapshot for snapshot in unnamed if replaced.get(snapshot.snapshot_id, snapshot.timestamp_ms) <= limit]


def expire(table: OurTable, snapshots: Collection[Snapshot]) -> OurTable:
    """Take snapshots out of the metadata, with their tags, branches and statistics. This deletes no file."""
    if not (ids := [snapshot.snapshot_id for snapshot in snapshots]):
        return table
    metadata = table.metadata
    changes: list[updates.TableUpdate] = [
        *(updates.RemoveSnapshotRefUpdate(ref_name=name) for name, r in metadata.refs.items() if r.snapshot_id in ids),
        *(
            updates.RemovePartitionStatisticsUpdate(snapshot_id=file.snapshot_id)
            for file in metadata.partition_statistics
            if file.snapshot_id in ids
        ),
        # Some REST catalogs take only one snapshot in an update.
        *(updates.RemoveSnapshotsUpdate(snapshot_ids=[snapshot_id]) for snapshot_id in ids),
    ]
    if table.is_intact:  # the snapshots that prove it may be among those that go
        changes.append(updates.SetPropertiesUpdate(updates=table.anchor_here().as_property()))
    return table.commit(changes)
