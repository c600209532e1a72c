"""The second step: keeps a staged table in the lake for each raw file."""

import hashlib
import time
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import StagedLostError, StoreError
from tallybook.lake.layout import Part
from tallybook.lake.overlay import Overlay
from tallybook.lake.staged import StagedTable
from tallybook.model.manifest import Staged
from tallybook.model.timeline import Delivery
from tallybook.pipeline.book import Book

if TYPE_CHECKING:
    from tallybook.spark.driver import Driver


def checked_raw(book: Book, delivery: Delivery) -> Path:
    """The raw file, which no history is made from unless it is still what arrived."""
    raw = book.lake.raw(delivery.manifest)
    if delivery.sqn not in book.fresh:
        with raw.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != delivery.manifest.checksum:
                key = book.lake.raw_key(delivery.manifest)
                raise StoreError(f"The raw file {key} no longer has its checksum. Restore it from a backup.")
        book.fresh.add(delivery.sqn)
    return raw


def stage_raw(
    book: Book, source: Source, delivery: Delivery, base: StagedTable | None = None, *, commit_chunks: bool = False
) -> tuple[Staged, dict[Part, Path]]:
    """Reads the raw file by its format, or through the source's `wrangle`."""
    from tallybook.staging.whole_file import stage_file  # a run with nothing new needs no Arrow

    raw = checked_raw(book, delivery)
    if not source.wrangle:
        return stage_file(book.engine, source, raw, delivery.sqn, base)
    from tallybook.hooks.wrangle import open_wrangled

    keep = partial(book.lake.chunk, source.fingerprint, delivery.sqn) if commit_chunks else None
    return stage_file(
        book.engine, source, raw, delivery.sqn, base, partial(open_wrangled, name=delivery.name, keep=keep)
    )


class Stager:
    """A source's staged tables under one config, each made when it is first asked for."""

    def __init__(self, book: Book, source: Source | None = None) -> None:
        self._book, self._source = book, source or book.source
        self._fingerprint = self._source.fingerprint
        self._tried: set[int] = set()

    @cached_property
    def spark(self) -> "Driver | None":
        """If the source asks for it. A rehearsal's lake is on this machine alone, where executors cannot see it."""
        if self._source.engine != "spark" or isinstance(self._book.lake.store, Overlay):
            return None
        from tallybook.spark.driver import Driver

        return Driver(self._book, self._source, self)

    def summary(self, delivery: Delivery) -> Staged:
        """A file that could not be staged is tried again, once a run."""
        staged = delivery.manifest.staged.get(self._fingerprint)
        if staged is None or (staged.problem and delivery.sqn not in self._tried):
            return self.stage(delivery)
        return staged

    def unread_names(self, delivery: Delivery) -> list[str]:
        """Return every header or path that no column reads. Some may be data, so they must not reach a log."""
        from tallybook.formats import open_table

        if self._source.wrangle:  # a hook is not run again for this
            return self.summary(delivery).unknown_columns
        with closing(open_table(checked_raw(self._book, delivery), self._source, self._book.engine)) as table:
            return [table.header[position].strip() for position in table.match(self._source).unread]

    def table(self, delivery: Delivery) -> StagedTable:
        """Of a delivery that has no problem."""
        return StagedTable(delivery.sqn, self.summary(delivery), self._locate)

    def scan(self, delivery: Delivery, part: Part = "rows") -> str:
        return self.table(delivery).scan(part)

    def trial(self, delivery: Delivery, source: Source) -> str | None:
        """Return a FROM item for the delivery's good rows under another config. The lake keeps nothing of it."""
        _, files = stage_raw(self._book, source, delivery)
        return sql.parquet(files["rows"]) if files else None

    def _locate(self, sqn: int, part: Part) -> list[Path]:
        delivery = self._book.timeline.by_sqn[sqn]
        try:
            return self._book.lake.staged_files(self._fingerprint, delivery.manifest, part)
        except StagedLostError:
            self.stage(delivery)
            return self._book.lake.staged_files(self._fingerprint, delivery.manifest, part)

    def _base_for(self, delivery: Delivery) -> StagedTable | None:
        """The one that it had, since others may be patches on it; or else that of the last to arrive before it."""
        by_sqn = self._book.timeline.by_sqn
        if earlier := delivery.manifest.staged.get(self._fingerprint):
            return self.table(by_sqn[earlier.base]) if earlier.base else None
        for sqn in range(delivery.sqn - 1, 0, -1):
            if (staged := by_sqn[sqn].manifest.staged.get(self._fingerprint)) and staged.dialect:
                return self.table(by_sqn[staged.base or sqn])
        return None

    def stage(self, delivery: Delivery) -> Staged:
        """Stage the raw file, whether or not that was done before."""
        book, manifest, started = self._book, delivery.manifest, time.monotonic()
        book.progress(f"staging {delivery.name}")
        earlier = manifest.staged.get(self._fingerprint)
        staged, files = self._make(delivery, earlier)
        self._tried.add(delivery.sqn)
        if staged.problem and earlier and not earlier.problem:
            raise StoreError(f"{delivery.name} was staged before, but cannot be now: {staged.problem.reason}")
        for part, file in files.items():
            staged.checksums |= book.lake.put_staged(self._fingerprint, delivery.sqn, part, file)
        if staged != earlier:
            manifest.staged[self._fingerprint] = staged
            if not staged.problem and (earlier is None or earlier.problem):
                manifest.note("staged", time.monotonic() - started, None, **staged.counts())
            book.save(manifest)
        if self._source.wrangle:
            book.lake.discard_chunks(self._fingerprint, delivery.sqn)
        book.lake.discard_stray_pieces(self._fingerprint, manifest)
        return staged

    def _make(self, delivery: Delivery, earlier: Staged | None) -> tuple[Staged, dict[Part, Path]]:
        """A hook runs on this machine. What was staged here is staged here again, as others may be patches on it."""
        was_staged_here = earlier and earlier.checksums and not earlier.is_in_pieces
        if self.spark and not self._source.wrangle and not was_staged_here:
            return self.spark.stage(delivery, checked_raw(self._book, delivery)), {}
        return stage_raw(self._book, self._source, delivery, self._base_for(delivery), commit_chunks=True)
