"""Reads a delivery's raw file into staged rows. It chooses how the file is opened, and stores no table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.headers import plain
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress
from tallybook.erasure.eraser import read_elsewhere, selectors_of
from tallybook.errors import StoreError
from tallybook.model.manifest import Staged
from tallybook.model.timeline import Delivery, for_delivery
from tallybook.project.delivery_log import DeliveryLog

if TYPE_CHECKING:
    from tallybook.staging.whole_file import Reader


class RawReader:
    """Reads raw files for a stager, whose config is `source`."""

    def __init__(self, log: DeliveryLog, source: Source, engine: Engine) -> None:
        self._log, self._source, self._engine = log, source, engine

    def read(
        self, delivery: Delivery, source: Source, base: StagedTable | None = None, *, commit_chunks: bool = False
    ) -> tuple[Staged, dict[Part, Path]]:
        """Read a raw file into Parquet files in the scratch folder, by its format or through the `wrangle` hook."""
        from tallybook.staging.whole_file import stage_file

        with self._log.lake.scope():
            raw, reader = self._log.raw_file(delivery), self._reader(delivery, source, commit_chunks)
            if imported := delivery.manifest.imported:
                from tallybook.staging.imported import stage_import

                staged, files = stage_import(self._engine, source, raw, delivery.sqn, imported, reader)
            else:
                staged, files = stage_file(self._engine, _config_of(delivery, source), raw, delivery.sqn, base, reader)
        return counting_erased(staged, delivery, source), files

    def read_together(
        self, deliveries: Sequence[Delivery], progress: Progress
    ) -> Iterator[dict[Delivery, tuple[Staged, dict[Part, Path]]]]:
        """Read small files with shared queries, and yield results in groups. Any file left out needs `read`."""
        from tallybook.staging.small_files import RawFile, stage_together

        def raw_files() -> Iterator[RawFile]:
            for delivery in deliveries:
                progress(f"staging {delivery.name}")
                with suppress(StoreError):  # `read` reports a lost or damaged file
                    yield RawFile(delivery.sqn, self._log.raw_file(delivery), _config_of(delivery, self._source))

        by_sqn = {delivery.sqn: delivery for delivery in deliveries}
        for results in stage_together(self._engine, raw_files()):
            yield {
                by_sqn[sqn]: (counting_erased(staged, by_sqn[sqn], self._source), files)
                for sqn, (staged, files) in results.items()
            }

    def _reader(self, delivery: Delivery, source: Source, commit_chunks: bool) -> "Reader":
        """Choose what opens a raw file: its format's reader or the hook, less any erased rows that it has to keep."""
        if self.may_have_erased_rows(delivery) and (selectors := selectors_of(source, self._log.erasures)):
            from tallybook.erasure.redaction.withholding import open_withholding

            return partial(open_withholding, name=delivery.name, selectors=selectors)
        if source.wrangle and not delivery.is_import:
            from tallybook.adapters.hooks.wrangle import open_wrangled

            keep = partial(self._log.lake.staged.chunk, source.fingerprint, delivery.sqn) if commit_chunks else None
            return partial(open_wrangled, name=delivery.name, keep=keep)
        from tallybook.adapters.formats import open_table

        return open_table

    def may_have_erased_rows(self, delivery: Delivery) -> bool:
        """Whether this config may read an erased key from a raw file. Only the config in force has searched them."""
        manifest, log = delivery.manifest, self._log
        if manifest.must_search_again or (manifest.redaction and manifest.redaction.withheld):
            return True
        return self._source.fingerprint != log.source.fingerprint and bool(read_elsewhere(self._source, log.erasures))


def _config_of(delivery: Delivery, source: Source) -> Source:
    """Return the config by which a delivery's stored file is read."""
    source = for_delivery(source, delivery)
    if source.delivery and (as_of := _erased_as_of(delivery, source)):
        by_name = source.as_of.model_copy(update={"column": None, "format": None})
        return source.but(as_of=by_name, delivery=replace(source.delivery, as_of=as_of))
    return source


def _erased_as_of(delivery: Delivery, source: Source) -> datetime | None:
    """Return the date of a file that is dated by a column, and has lost all of its rows to erasures."""
    redaction = delivery.manifest.redaction
    return redaction.as_of if redaction and source.as_of.column else None


def counting_erased(staged: Staged, delivery: Delivery, source: Source) -> Staged:
    """Add to the counts of a stored file the rows that were erased from it."""
    if (redaction := delivery.manifest.redaction) and not staged.problem:
        staged.erased = sum(redaction.rows.values()) + redaction.withheld
        staged.rows += staged.erased
        if as_of := _erased_as_of(delivery, source):  # the file was read without `as_of.column`
            staged.as_of, dating = as_of, plain(source.as_of.column or "")
            staged.unknown_columns = [name for name in staged.unknown_columns if plain(name) != dating]
    return staged
