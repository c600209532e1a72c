"""Replaces a source's old raw text files with compressed ones.

The source's lock is held only to open a batch of files, and again to swap the results in. In between, the work is done
on files that have no name. So a new delivery is not kept waiting, and a process that is killed leaves no copy of rows
that an erasure has taken out meanwhile.
"""

import codecs
import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from tempfile import TemporaryFile
from typing import IO, Literal

from tallybook.adapters.formats.multipart import starts_as_parts
from tallybook.adapters.lake import bzip2, layout, moves
from tallybook.adapters.lake.raw_files import COMPRESSED, altered, may_shrink
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.ledger.base import Ledger
from tallybook.core.progress import Progress
from tallybook.errors import UsageError
from tallybook.model.batches import grouped
from tallybook.model.manifest import Manifest
from tallybook.project import Project
from tallybook.project.ownership import Ownership
from tallybook.service.upkeep.old_files import Compacted, OldFile

MAX_RATIO = 0.9  # a file that shrinks less stays as it is
HEAD_BYTES = 8192
WIDE_TEXT = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)  # the only text that has NUL bytes
BATCH_FILES, BATCH_BYTES = 32, 16 << 20  # small files share the lock and the cores


@dataclass
class _Work:
    """A file that is being compressed. `original` stays readable even if the lake's file is removed."""

    file: OldFile
    checksum: str
    original: BufferedReader
    compressed: IO[bytes]
    left_as: Literal["incompressible", "damaged"] | None = None

    def compress(self, threads: int) -> None:
        """Write the compressed file, and prove that it gives back the bytes that the manifest describes."""
        # An erasure may have made the file so small that readers count on it staying in place.
        size = os.fstat(self.original.fileno()).st_size
        if not (may_shrink(self.file.key, size) and _may_be_text(self.original.read(HEAD_BYTES))):
            self.left_as = "incompressible"
            return
        self.original.seek(0)
        if hashlib.file_digest(self.original, "sha256").hexdigest() != self.checksum:
            self.left_as = "damaged"
            return
        self.original.seek(0)
        self.compressed.writelines(bzip2.compress(self.original, threads))
        if self.compressed.tell() >= MAX_RATIO * self.original.tell() or not self._comes_back(threads):
            self.left_as = "incompressible"

    def _comes_back(self, threads: int) -> bool:
        self.compressed.seek(0)
        digest = hashlib.sha256()
        try:
            for piece in bzip2.decompress(self.compressed, threads):
                digest.update(piece)
        except bzip2.DamagedError:
            return False
        return digest.hexdigest() == self.checksum


def _may_be_text(head: bytes) -> bool:
    """Return whether a file with these first bytes is text, or an uncompressed zip of parts that may be text."""
    return b"\0" not in head or head.startswith(WIDE_TEXT) or starts_as_parts(head)


class Compactor:
    """Compresses files of one source, and counts them in `result`. The caller does not hold the source's lock."""

    def __init__(self, project: Project, ledger: Ledger, result: Compacted, threads: int) -> None:
        self._project, self._ledger, self._result, self._threads = project, ledger, result, threads
        self._name, self._store = result.source, project.store()
        self._lake = SourceLake(self._store, self._name)

    def compact(self, files: Sequence[OldFile], progress: Progress, deadline: float | None = None) -> None:
        """Compress the files. None is started after `deadline`, which is a time of `time.monotonic`."""
        done = 0
        for batch in grouped(files, lambda file: file.size, BATCH_FILES if deadline is None else 1, BATCH_BYTES):
            progress(f"compressing file {done + 1:,} of {len(files):,}")
            with ExitStack() as opened:
                with self._locked():
                    works = [work for file in batch if (work := self._open(file, opened))]
                self._compress(works)
                with self._locked():
                    self._swap_in(works)
            done += len(batch)
            if deadline is not None and time.monotonic() >= deadline:
                return

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._ledger.lock(self._name):
            moves.refuse_half_moved(self._store, self._name)
            if self._name not in self._store.folders():
                raise UsageError(f"The source {self._name} has been renamed or removed meanwhile.")
            Ownership(self._project, self._store, self._name).require()
            with self._store.scratch(self._name):
                yield

    def _is_raw_file_of(self, manifest: Manifest, file: OldFile) -> bool:
        return not manifest.is_purged and self._lake.raw.key(manifest) == file.key

    def _open(self, file: OldFile, opened: ExitStack) -> _Work | None:
        """Open a file for compressing. Return None if it has gone, or if its delivery's manifest does not name it."""
        if not self._is_raw_file_of(manifest := self._lake.manifests.read(file.sqn), file):
            self._lake.raw.discard_strays(manifest)
            return None
        try:
            original = opened.enter_context(self._store.local(file.key).open("rb"))
        except FileNotFoundError:  # another process has compressed it
            return None
        compressed = opened.enter_context(TemporaryFile(dir=self._store.temporary_folder()))  # noqa: SIM115
        return _Work(file, manifest.stored_checksum, original, compressed)

    def _compress(self, works: list[_Work]) -> None:
        if len(works) == 1:  # a large file is compressed from this thread, where Ctrl-C stops it at once
            works[0].compress(self._threads)
        elif works:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(partial(_Work.compress, threads=max(self._threads // len(works), 1)), works))

    def _is_current(self, work: _Work) -> bool:
        """Return whether the delivery still has the bytes that were compressed. An erasure or a purge changes that."""
        manifest = self._lake.manifests.read(work.file.sqn)
        return self._is_raw_file_of(manifest, work.file) and manifest.stored_checksum == work.checksum

    def _swap_in(self, works: list[_Work]) -> None:
        if layout.check_format(self._store) < layout.FORMAT_VERSION:
            layout.mark(self._store)  # an earlier release would take a compressed file for a lost one
        record = self._lake.read_uncompressed()
        before = dict(record.files)
        for work in filter(self._is_current, works):
            record.files.pop(key := work.file.key_in_source, None)
            if work.left_as:
                record.files[key] = work.left_as
            else:
                self._replace(work)
            if work.left_as == "damaged":
                self._result.errors.append(altered(work.file.key))
        if record.files != before:
            self._lake.write_uncompressed(record)

    def _replace(self, work: _Work) -> None:
        key, named = work.file.key, self._store.temporary_folder() / "compressed"
        work.compressed.seek(0)
        with named.open("wb") as file:
            shutil.copyfileobj(work.compressed, file)
        self._ledger.confirm_locks()
        self._store.put({key + COMPRESSED: named})
        if not self._is_current(work):  # another project has claimed the source meanwhile, and erased rows
            self._store.remove(key + COMPRESSED)
            return
        self._store.remove(key)
        self._result.files += 1
        self._result.bytes_before += work.original.tell()
        self._result.bytes_after += work.compressed.tell()
