"""A source's raw files. A reader gets a file's original name and bytes, whether or not the lake has compressed it.

Compaction stores KEY.bz2 and then removes KEY, so a reader that looks in the opposite order always finds one of them.
The manifest names KEY throughout, so nothing that watches manifests sees a change.
"""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tallybook.adapters.lake.layout import crc32, lost, safe_file_name
from tallybook.adapters.lake.manifests import Manifests
from tallybook.adapters.lake.scratch import LocalCopies
from tallybook.adapters.lake.store import Store
from tallybook.errors import StoreError
from tallybook.model.manifest import Manifest

COMPRESSED = ".bz2"
MIN_BYTES = 4096  # a file up to this size takes one block on a disk, however it is stored
BINARY_ENDINGS = (COMPRESSED, ".gz", ".gzip", ".xz", ".zst", ".zstd", ".zip", ".parquet", ".xlsx", ".xlsm", ".ods")
MAX_THREADS = 16


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, MAX_THREADS)


def may_shrink(name: str, size: int) -> bool:
    """Return whether compaction looks at a file with this name and size."""
    return size > MIN_BYTES and not name.lower().endswith(BINARY_ENDINGS)


def altered(key: str) -> StoreError:
    return StoreError(f"The raw file {key} no longer has its checksum. Restore it from a backup.")


def link_or_copy(file: Path, target: Path) -> Path:
    try:
        target.hardlink_to(file)
    except OSError:  # they are on two file systems, or on one without links
        shutil.copyfile(file, target)
    return target


class RawFiles:
    def __init__(self, store: Store, source: str, manifests: Manifests, copies: LocalCopies) -> None:
        self._store, self._source, self._manifests, self._copies = store, source, manifests, copies
        self._new: set[str] = set()  # the keys that this process has stored
        self._compressed: set[str] = set()  # the keys that it has found compressed

    def key(self, manifest: Manifest) -> str:
        return f"{self._source}/{manifest.raw}"

    def stored_key(self, manifest: Manifest) -> str:
        """Return the key under which `local` has found the file."""
        key = self.key(manifest)
        return key + COMPRESSED if key in self._compressed else key

    def put(self, files: Sequence[tuple[Manifest, Path]]) -> None:
        """Store deliveries' bytes, and record their keys in their manifests, which are written afterwards."""
        for manifest, _ in files:
            manifest.raw = f"raw/{manifest.sqn:06}/{manifest.stored_checksum[:16]}/{safe_file_name(manifest.name)}"
        by_key = {self.key(manifest): file for manifest, file in files}
        self._store.put(by_key)
        self._new.update(by_key)

    def local(self, manifest: Manifest) -> Path:
        """Return a path with the file's name and bytes."""
        key = self.key(manifest)
        if key not in self._new and may_shrink(key, manifest.size):
            return self._copies.use(key, lambda: self._copy(key))
        try:
            return self._store.local(key)
        except FileNotFoundError:
            return self._copies.use(key, lambda: self._decompressed(key))

    def _copy(self, key: str) -> Path:
        """Readers open a file many times, and a compaction may remove it from the lake in between."""
        try:
            return link_or_copy(self._store.local(key), self._new_path(key))
        except FileNotFoundError:
            return self._decompressed(key)

    def _new_path(self, key: str) -> Path:
        return self._store.temporary_folder() / key.rpartition("/")[2]

    def _decompressed(self, key: str) -> Path:
        from tallybook.adapters.lake import bzip2

        try:
            stored = self._store.local(key + COMPRESSED).open("rb")
        except FileNotFoundError:
            raise lost(key) from None
        copy = self._new_path(key)
        try:
            with stored, copy.open("wb") as file:
                file.writelines(bzip2.decompress(stored, cores()))
        except bzip2.DamagedError:
            shutil.rmtree(copy.parent)
            raise altered(key + COMPRESSED) from None
        self._compressed.add(key)
        return copy

    def put_kept_scope(self, sqn: int, file: Path) -> str:
        """Store the scope of a snapshot that is about to lose rows. Return its key below the source's folder."""
        key = f"raw/{sqn:06}/{crc32(file):08x}.scope.parquet"
        self._store.put({f"{self._source}/{key}": file})
        return key

    def kept_scope(self, key_in_source: str) -> Path:
        key = f"{self._source}/{key_in_source}"
        try:
            return self._store.local(key)
        except FileNotFoundError:
            raise lost(key) from None

    def listing(self) -> list[tuple[int, str]]:
        """Return the delivery's number and the key of each file in the source's raw folder."""
        keys = sorted(self._store.versions(f"{self._source}/raw"))
        return [(int(found[1]), key) for key in keys if (found := re.match(r"[^/]+/raw/(\d+)/", key))]

    def _stored_under(self, manifests: Sequence[Manifest]) -> set[str]:
        return set(self._store.versions(*(f"{self._source}/raw/{manifest.sqn:06}" for manifest in manifests)))

    def missing(self, manifests: Sequence[Manifest]) -> list[Manifest]:
        """Return those of the manifests whose raw file is not in the lake."""
        stored = self._stored_under(manifests)
        return [m for m in manifests if stored.isdisjoint({self.key(m), self.key(m) + COMPRESSED})]

    def strays(self, manifests: Sequence[Manifest]) -> set[str]:
        """Return the keys of the raw files that other attempts left under these manifests' numbers."""
        named = {self.key(manifest) + ending for manifest in manifests for ending in ("", COMPRESSED)}
        for redaction in filter(None, (manifest.redaction for manifest in manifests)):
            named |= {f"{self._source}/{key}" for key in [*redaction.scope_keys, redaction.scope] if key}
        return self._stored_under(manifests) - named

    def discard_strays(self, manifest: Manifest) -> None:
        """Remove raw files that other attempts left under this manifest's number. The manifest must be stored first."""
        self._manifests.discard_unnamed(self.strays([manifest]), manifest)

    def discard_unrecorded(self) -> None:
        """Remove the raw files of numbers that have no manifest, which a fetch that was cut short has left."""
        keys, recorded = self.listing(), self._manifests.versions()
        for sqn, key in keys:
            # A process with another ledger may be fetching. It notices the loss, unless it has written the manifest.
            if sqn not in recorded and not self._manifests.exists(sqn):
                self._store.remove(key)
