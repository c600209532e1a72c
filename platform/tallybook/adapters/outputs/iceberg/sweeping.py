"""Deletes the files that a table no longer needs, which Iceberg leaves to its users.

A folder may be shared with a neighbour: a table that someone has renamed, or one that came after ours. Its files stay.
"""

import gzip
import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain

from pyiceberg.manifest import read_manifest_list
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from tallybook.adapters.outputs.iceberg.file_io import FolderIO
from tallybook.adapters.outputs.iceberg.locations import folder_at, is_same, key_below
from tallybook.adapters.outputs.iceberg.table import ENTRY, POSITION, OurTable, origin_of
from tallybook.errors import TallybookError

# What Iceberg's writers put into a table's folder. Any other file there is somebody's own.
TABLE_FILE = re.compile(r"(data|metadata)/.*\.(parquet|avro|orc|puffin|stats|metadata\.json(\.gz)?)(\.crc)?", re.DOTALL)
METADATA_FILE = re.compile(r"metadata/(?:v?(\d+))?[^/]*\.metadata\.json(\.gz)?")


@dataclass(frozen=True)
class _Description:
    """What a metadata file says about its table."""

    table_uuid: str
    location: str
    entry: str | None  # None unless Tallybook has made the table
    position: str | None
    follows: str  # the location of the metadata file before it
    manifest_lists: list[str]
    statistics: list[str]


class Sweeper:
    """The files that a table's folder has now. Make it before loading the table, so that no newer file is deleted."""

    def __init__(self, location: str, io: FolderIO) -> None:
        self.location, self._io, self._folder = location, io, folder_at(location, io.properties)
        self._files = self._folder.files()
        self._keys = set(filter(TABLE_FILE.fullmatch, self._files))

    def is_foreign(self, entry: str, is_listed: Callable[[str], bool]) -> bool:
        """Return whether a new table must not be made here. The arguments are those of `remove_all_but`.

        It would take other files for its own. And readers that go by the folder would take it for the table of another
        catalog that lies here. A table that was renamed in this catalog stays in the folder, so that one is allowed.
        """
        if not (described := self._descriptions(self._keys).values()):
            return bool(self._files) and not any(map(origin_of, self._keys))
        others = {one.table_uuid for one in described if self._is_of_another(one, entry)}
        return not all(map(is_listed, others))

    def remove_unneeded(self, table: OurTable, expired: Iterable[Snapshot]) -> None:
        """Delete the files of snapshots that have expired, old metadata files, and what our killed writes have left.

        What another writer has not committed yet is safe from this.
        """
        metadata = table.metadata
        logged = self._keys_of([table.metadata_location, *(entry.metadata_file for entry in metadata.metadata_log)])
        others = self._descriptions(self._keys - logged)
        strangers = {other.table_uuid for other in others.values()} - {metadata.table_uuid.hex}
        retained = {snapshot.snapshot_id for snapshot in metadata.snapshots}
        origins = {key: origin for key in self._keys if (origin := origin_of(key))}
        unneeded = {k for k, o in origins.items() if o.table_uuid not in strangers and o.snapshot_id not in retained}
        unneeded |= self._reached_from(snapshot.manifest_list for snapshot in expired)
        unneeded -= self._keys_of(entry.data_file.file_path for entry in table.entries or ())
        for snapshot in metadata.snapshots:
            if unneeded:
                unneeded -= self._reached_from([snapshot.manifest_list])
        latest = _version(table.key_of(table.metadata_location) or "")
        for key in filter(METADATA_FILE.fullmatch, self._keys - logged):
            # Readers that go by the folder take the highest number, which a restored catalog has left behind.
            # So only what may be another writer's commit under way stays. That would keep the position.
            if other := others.get(key):
                is_under_way = is_same(other.follows, table.metadata_location) and other.position == table.position
                is_unneeded = other.table_uuid not in strangers and not is_under_way
            else:  # it is half written
                is_unneeded = not strangers and _version(key) <= latest
            if is_unneeded:
                unneeded.add(key)
        self._delete(unneeded)

    def remove_all_but(
        self, kept: OurTable | None, *, uuid: str | None, entry: str, is_listed: Callable[[str], bool]
    ) -> None:
        """Delete all that the table `uuid` and any earlier table of its `entry` have left, but for what `kept` needs.

        `is_listed` says whether the catalog has a table with a uuid, under whatever name.
        """
        described = self._descriptions(self._keys)
        tables = {one.table_uuid: one for one in described.values() if one.table_uuid != uuid}
        neighbours = {
            one.table_uuid
            for one in tables.values()
            if self._is_of_another(one, entry) or (is_same(one.location, self.location) and is_listed(one.table_uuid))
        }
        ours = {key: one for key, one in described.items() if one.table_uuid not in neighbours}
        if neighbours or not (uuid or ours):
            doomed = {key for key in self._keys if (origin := origin_of(key)) and origin.table_uuid not in neighbours}
            doomed |= set(ours) | self._needed_by(ours.values())
            doomed -= self._needed_by(one for one in described.values() if one.table_uuid in neighbours)
        else:
            doomed = set(self._keys)
        if kept:
            doomed -= self._keys_of([kept.metadata_location]) | self._needed_now(kept.metadata)
        self._delete(doomed)

    def _is_of_another(self, one: _Description, entry: str) -> bool:
        """With another location, the files of a table of ours are mere copies: the paths in them lead elsewhere."""
        return not one.entry or (one.entry != entry and is_same(one.location, self.location))

    def _needed_now(self, metadata: TableMetadata) -> set[str]:
        snapshots = {snapshot.snapshot_id: snapshot.manifest_list for snapshot in metadata.snapshots}
        statistics = chain(metadata.statistics, metadata.partition_statistics)
        paths = (file.statistics_path for file in statistics if file.snapshot_id in snapshots)
        return self._reached_from(snapshots.values()) | self._keys_of(paths)

    def _needed_by(self, descriptions: Iterable[_Description]) -> set[str]:
        listed = list(descriptions)
        lists = {location for one in listed for location in one.manifest_lists}
        return self._reached_from(lists) | self._keys_of(path for one in listed for path in one.statistics)

    def _reached_from(self, manifest_lists: Iterable[str]) -> set[str]:
        """Return the keys of these lists, of their manifests, and of the live files in those."""
        reached = set()
        for location in (location for location in manifest_lists if self._keys_of([location])):
            reached.add(location)
            try:
                for manifest in read_manifest_list(self._io.new_input(location)):
                    if manifest.manifest_path not in reached:
                        reached.add(manifest.manifest_path)
                        reached.update(entry.data_file.file_path for entry in manifest.fetch_manifest_entry(self._io))
            except TallybookError:
                raise
            except Exception:  # a file is lost or damaged, so that nobody can read this snapshot any more
                continue
        return self._keys_of(reached)

    def _keys_of(self, locations: Iterable[str]) -> set[str]:
        return self._keys.intersection(key_below(self.location, location) for location in locations)

    def _descriptions(self, keys: Iterable[str]) -> dict[str, _Description]:
        """Read the metadata files among some keys, as plain JSON, since a neighbour may have any format."""
        found = {}
        for key in filter(METADATA_FILE.fullmatch, keys):
            data = self._folder.read(key) or b""
            try:
                stated = json.loads(gzip.decompress(data) if ".gz" in key else data)
            except (ValueError, EOFError, gzip.BadGzipFile):  # its write was killed
                continue
            statistics = chain(stated.get("statistics", ()), stated.get("partition-statistics", ()))
            found[key] = _Description(
                table_uuid=stated.get("table-uuid", "").replace("-", ""),
                location=stated.get("location", ""),
                entry=stated.get("properties", {}).get(ENTRY),
                position=stated.get("properties", {}).get(POSITION),
                follows=(stated.get("metadata-log") or [{}])[-1].get("metadata-file", ""),
                manifest_lists=[snapshot.get("manifest-list", "") for snapshot in stated.get("snapshots", ())],
                statistics=[file["statistics-path"] for file in statistics],
            )
        return found

    def _delete(self, keys: Collection[str]) -> None:
        """Metadata files go last, since they prove whose the other files are if this is killed."""
        described = set(filter(METADATA_FILE.fullmatch, keys))
        for chosen in filter(None, (set(keys) - described, described)):
            self._folder.delete(chosen)
        self._keys -= set(keys)


def _version(key: str) -> int:
    match = METADATA_FILE.fullmatch(key)
    return int(match[1]) if match and match[1] else -1
