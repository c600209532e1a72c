"""Gives readers a raw file's original name and bytes, whether or not the lake has compressed it.

Compaction stores KEY.bz2 and then removes KEY, so a reader that looks in the opposite order always finds one of them.
The manifest names KEY throughout, so nothing that watches manifests sees a change.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tallybook.adapters.lake.store import Store
from tallybook.errors import StoreError

COMPRESSED = ".bz2"
MIN_BYTES = 4096  # a file up to this size takes one block on a disk, however it is stored
BINARY_ENDINGS = (COMPRESSED, ".gz", ".gzip", ".xz", ".zst", ".zstd", ".zip", ".parquet", ".xlsx", ".xlsm", ".ods")
MAX_KEPT_BYTES = 256 << 20  # the total size of the copies that are kept for reuse, besides those in use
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
    """The raw files that one process reads. It keeps few copies, so that a rebuild does not fill the disk."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._new: set[str] = set()  # the keys that this process has stored
        self._compressed: set[str] = set()  # the keys that it has found compressed
        self._copies: dict[str, tuple[Path, int]] = {}  # with their sizes; the most recently used comes last
        self._kept_bytes = 0
        self._in_use: list[str] = []

    def put_many(self, files: Mapping[str, Path]) -> None:
        self._store.put_many(files)
        self._new.update(files)

    def stored_key(self, key: str) -> str:
        """Return the key under which `local` has found the file."""
        return key + COMPRESSED if key in self._compressed else key

    def local(self, key: str) -> Path:
        """Return a path with the file's name and bytes. Outside `using`, it may go when another file is asked for."""
        if key in self._copies:
            self._copies[key] = self._copies.pop(key)
            return self._copies[key][0]
        try:
            file = self._store.local(key)
            if key in self._new or not may_shrink(key, file.stat().st_size):
                return file
            # Readers open a file many times, and a compaction may remove it from the lake in between.
            copy = link_or_copy(file, self._new_path(key))
        except FileNotFoundError:
            copy = self._decompressed(key)
        self._copies[key] = copy, (size := copy.stat().st_size)
        self._kept_bytes += size
        self._remove_old_copies()
        return copy

    @contextmanager
    def using(self, key: str) -> Iterator[None]:
        """Keep a file's copy while other files are read, as when the base of its patch has to be staged again."""
        self._in_use.append(key)
        try:
            yield
        finally:
            self._in_use.remove(key)

    def _new_path(self, key: str) -> Path:
        return self._store.temporary_folder() / key.rpartition("/")[2]

    def _decompressed(self, key: str) -> Path:
        from tallybook.adapters.lake import bzip2  # an ordinary load reads no compressed file

        try:
            stored = self._store.local(key + COMPRESSED).open("rb")
        except FileNotFoundError:
            raise StoreError(f"The lake has lost {key}. Restore it from a backup.") from None
        copy = self._new_path(key)
        try:
            with stored, copy.open("wb") as file:
                file.writelines(bzip2.decompress(stored, cores()))
        except bzip2.DamagedError:
            shutil.rmtree(copy.parent)
            raise altered(key + COMPRESSED) from None
        self._compressed.add(key)
        return copy

    def _remove_old_copies(self) -> None:
        for key in list(self._copies)[:-1] if self._kept_bytes > MAX_KEPT_BYTES else ():
            if self._kept_bytes > MAX_KEPT_BYTES and key not in self._in_use:
                copy, size = self._copies.pop(key)
                shutil.rmtree(copy.parent)
                self._kept_bytes -= size
