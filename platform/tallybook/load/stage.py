"""The second step: keeps a staged table in the lake for each raw file."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.headers import plain
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress
from tallybook.erasure.eraser import read_elsewhere, selectors_of
from tallybook.erasure.kept_coverage import kept_scope
from tallybook.errors import StagedLostError, StoreError
from tallybook.history import scopes
from tallybook.model.batches import SMALL_BYTES
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Manifest, Staged
from tallybook.model.part_names import by_stem
from tallybook.model.scope import scope_is_in_rows
from tallybook.model.timeline import Delivery, for_delivery
from tallybook.project import Project
from tallybook.project.delivery_log import DeliveryLog

if TYPE_CHECKING:
    from tallybook.load.spark.driver import Driver
    from tallybook.staging.whole_file import Reader

MAX_SCOPE_DIGESTS = 100
PATCH_PARTS = ("added", "dropped")


class Stager:
    """Makes a source's staged tables under one config, and reads them. A file that is lost is made again."""

    def __init__(self, project: Project, log: DeliveryLog, source: Source, engine: Engine, progress: Progress) -> None:
        self._project, self._log, self._source, self._engine, self._progress = project, log, source, engine, progress
        self._fingerprint = source.fingerprint
        self._tried: set[int] = set()
        self._abandoned_base: int | None = None  # a delivery that no patch may be based on any more

    @cached_property
    def comparer(self) -> "Driver | None":
        """The Spark cluster, if the source asks for one."""
        if self._source.engine != "spark":
            return None
        from tallybook.load.spark.driver import Driver

        return Driver(self._project, self._log.lake, self._engine, self._source, self)

    def stage(self, delivery: Delivery) -> Staged:
        """Stage a delivery unless it has been. A file that could not be staged is tried again, once a run."""
        return self.restage(delivery) if self._is_due(delivery) else self.summary(delivery)

    def _is_due(self, delivery: Delivery) -> bool:
        staged = delivery.manifest.staged.get(self._fingerprint)
        return staged is None or (staged.problem is not None and delivery.sqn not in self._tried)

    def stage_many(self, deliveries: Sequence[Delivery]) -> None:
        """Stage those of the deliveries that have not been, so that `stage` finds each of them staged."""
        self.restage_many([delivery for delivery in deliveries if self._is_due(delivery)])

    def restage_many(self, deliveries: Sequence[Delivery]) -> None:
        """Stage the raw files, whether or not that was done before. Small ones go first, many at a time.

        The lake's local copies are released on the way, so the caller must not be using any.
        """
        is_plain = not self._source.wrangle and self._source.engine != "spark"
        ordinary = (d for d in deliveries if is_plain and not (d.is_import or self._may_have_erased_rows(d)))
        small = [delivery for delivery in ordinary if delivery.manifest.size <= SMALL_BYTES]
        done = self._stage_together(small) if len(small) > 1 else set()
        for delivery in deliveries:
            if delivery.sqn not in done:
                self._log.lake.store.release()
                self.restage(delivery)

    def _stage_together(self, deliveries: Sequence[Delivery]) -> set[int]:
        """Stage those small files that can share their queries, and return their numbers."""
        from tallybook.staging.small_files import RawFile, stage_together

        def raw_files() -> Iterator[RawFile]:
            for delivery in deliveries:
                self._progress(f"staging {delivery.name}")
                with suppress(StoreError):  # staging it by itself reports a lost or damaged file
                    yield RawFile(delivery.sqn, self._log.raw_file(delivery), _config_of(delivery, self._source))

        by_sqn, done, started = {delivery.sqn: delivery for delivery in deliveries}, set[int](), time.monotonic()
        for results in stage_together(self._engine, raw_files()):
            for sqn, (staged, _) in results.items():
                _counting_erased(staged, by_sqn[sqn], self._source)
            self._keep({by_sqn[sqn]: result for sqn, result in results.items()}, started)
            self._log.lake.store.release()
            done, started = done | results.keys(), time.monotonic()
        return done

    def summary(self, delivery: Delivery) -> Staged:
        """Return what staging found in a delivery, which must have been staged."""
        return delivery.manifest.staged[self._fingerprint]

    def read_raw(
        self, delivery: Delivery, source: Source, base: StagedTable | None = None, *, commit_chunks: bool = False
    ) -> tuple[Staged, dict[Part, Path]]:
        """Read a raw file into Parquet files in the scratch folder, by its format or through the `wrangle` hook."""
        with self._log.lake.raw_files.using(self._log.lake.raw_key(delivery.manifest)):
            staged, files = self._read_stored(delivery, source, base, commit_chunks)
        return _counting_erased(staged, delivery, source), files

    def _read_stored(
        self, delivery: Delivery, source: Source, base: StagedTable | None, commit_chunks: bool
    ) -> tuple[Staged, dict[Part, Path]]:
        from tallybook.staging.whole_file import stage_file  # a run with nothing new needs no Arrow

        raw, reader = self._log.raw_file(delivery), self._reader(delivery, source, commit_chunks)
        if imported := delivery.manifest.imported:
            from tallybook.staging.imported import stage_import

            return stage_import(self._engine, source, raw, delivery.sqn, imported, reader)
        return stage_file(self._engine, _config_of(delivery, source), raw, delivery.sqn, base, reader)

    def _reader(self, delivery: Delivery, source: Source, commit_chunks: bool) -> "Reader":
        """Choose what opens a raw file: its format's reader or the hook, less any erased rows that it has to keep."""
        if self._may_have_erased_rows(delivery) and (selectors := selectors_of(source, self._log.erasures)):
            from tallybook.erasure.redaction.withholding import open_withholding

            return partial(open_withholding, name=delivery.name, selectors=selectors)
        if source.wrangle and not delivery.is_import:
            from tallybook.adapters.hooks.wrangle import open_wrangled

            keep = partial(self._log.lake.chunk, source.fingerprint, delivery.sqn) if commit_chunks else None
            return partial(open_wrangled, name=delivery.name, keep=keep)
        from tallybook.adapters.formats import open_table

        return open_table

    def _may_have_erased_rows(self, delivery: Delivery) -> bool:
        """Whether this config may read an erased key from a raw file. Only the config in force has searched them."""
        manifest, log = delivery.manifest, self._log
        if manifest.must_search_again or (manifest.redaction and manifest.redaction.withheld):
            return True
        return self._fingerprint != log.source.fingerprint and bool(read_elsewhere(self._source, log.erasures))

    def unread_names(self, delivery: Delivery) -> list[str]:
        """Return every header or path that no column reads. Some may be data, so they must not reach a log."""
        from tallybook.adapters.formats import open_table

        if self._source.wrangle or delivery.is_import:  # a hook is not run again for this
            return self.summary(delivery).unknown_columns
        source = for_delivery(self._source, delivery)
        with closing(open_table(self._log.raw_file(delivery), source, self._engine)) as table:
            return [table.header[position].strip() for position in table.match(source).unread]

    def table(self, delivery: Delivery) -> StagedTable:
        """Return the staged table of a delivery whose staging found no problem."""
        return StagedTable(delivery.sqn, self._summary_of, self._locate)

    def scan(self, delivery: Delivery, part: Part = "rows") -> str:
        return self.table(delivery).scan(part)

    def trial(self, delivery: Delivery, source: Source) -> str | None:
        """Return a FROM item for the delivery's good rows under another config. The lake keeps nothing of it."""
        _, files = self.read_raw(delivery, source)
        return sql.parquet(files["rows"]) if files else None

    def _summary_of(self, sqn: int) -> Staged:
        return self.summary(self._log.timeline.by_sqn[sqn])

    def _locate(self, sqn: int, part: Part) -> list[Path]:
        delivery = self._log.timeline.by_sqn[sqn]
        try:
            return self._log.lake.staged_files(self._fingerprint, delivery.manifest, part)
        except StagedLostError:
            self.restage(delivery)
            return self._log.lake.staged_files(self._fingerprint, delivery.manifest, part)

    def _base_for(self, delivery: Delivery) -> StagedTable | None:
        """Choose the table to store this delivery as a patch on, and fold that table's chain if it is too long.

        The base is the latest earlier arrival that has digests and the same values in its file name.
        A restaged delivery keeps its base, because a query that is being built may count on its files.
        """
        by_sqn = self._log.timeline.by_sqn
        earlier = delivery.manifest.staged.get(self._fingerprint)
        if earlier and (not earlier.base or earlier.base != self._abandoned_base):
            return self.table(by_sqn[earlier.base]) if earlier.base else None
        for other in map(by_sqn.__getitem__, range(delivery.sqn - 1, 0, -1)):
            staged = other.manifest.staged.get(self._fingerprint)
            is_alike = staged and staged.dialect and other.name_values == delivery.name_values
            if is_alike and other.sqn != self._abandoned_base:
                self._fold_if_outgrown(other)
                return self.table(other)
        return None

    def _fold_if_outgrown(self, delivery: Delivery) -> None:
        """Store a patch as a whole table, so that the next chain starts from it. Its rows are not typed again."""
        from tallybook.staging.patches import has_outgrown

        if not has_outgrown(table := self.table(delivery)):
            return
        lake, manifest = self._log.lake, delivery.manifest
        file, _ = self._engine.write(f"FROM {table.scan()}")
        others = {name: crc for name, crc in table.summary.checksums.items() if not name.endswith(PATCH_PARTS)}
        checksums = others | lake.put_staged(self._fingerprint, delivery.sqn, "rows", file)
        folded = {"base": None, "dropped": None, "checksums": checksums}
        manifest.staged[self._fingerprint] = table.summary.model_copy(update=folded)
        self._log.save(manifest)
        lake.discard_stray_pieces(self._fingerprint, manifest)

    def detach(self, delivery: Delivery) -> None:
        """Make sure that no other delivery's staged table needs this one's files, so that they can be destroyed."""
        log, self._abandoned_base = self._log, delivery.sqn

        def loses_its_base(config: str, staged: Staged) -> bool:
            base = log.timeline.by_sqn.get(staged.base or 0)
            return base is not None and (base is delivery or config not in base.manifest.staged)

        for other in log.timeline.by_sqn.values():
            if (staged := other.manifest.staged.get(self._fingerprint)) and staged.base == delivery.sqn:
                log.lake.store.release()
                self.restage(other)
        for manifest in log.timeline.manifests:  # a config that is only being tried may have patches on it too
            kept = {config: staged for config, staged in manifest.staged.items() if not loses_its_base(config, staged)}
            if kept != manifest.staged:
                manifest.staged = kept
                log.save(manifest)

    @staticmethod
    def in_detaching_order(manifests: Iterable[Manifest]) -> list[Manifest]:
        """Order deliveries that are all to be destroyed, so that `detach` reads the raw file of none of them."""
        return sorted(manifests, key=lambda manifest: -manifest.sqn)  # a patch has a higher number than its base

    def replace_rows_of(self, rewritten: Collection[int]) -> None:
        """Make again each staged table that was made from these deliveries' raw files, which have changed."""
        lake, fingerprint = self._log.lake, self._fingerprint
        lake.discard_chunks(fingerprint)
        for sqn, delivery in sorted(self._log.timeline.by_sqn.items()):  # a base comes before its patches
            staged = delivery.manifest.staged.get(fingerprint)
            if staged and (sqn in rewritten or staged.base in rewritten):
                lake.store.release()
                self.restage(delivery)
            elif sqn in rewritten:  # a staging that was cut short may have left files
                lake.store.delete(lake.staged_folder(fingerprint, sqn))

    def restage(self, delivery: Delivery) -> Staged:
        """Stage the raw file, whether or not that was done before."""
        started, earlier = time.monotonic(), delivery.manifest.staged.get(self._fingerprint)
        self._progress(f"staging {delivery.name}")
        staged, files = self._make(delivery, earlier)
        self._tried.add(delivery.sqn)
        if staged.problem and earlier and not earlier.problem:
            raise StoreError(f"{delivery.name} was staged before, but cannot be now: {staged.problem.reason}")
        self._keep({delivery: (staged, files)}, started)
        return staged

    def _keep(self, results: Mapping[Delivery, tuple[Staged, dict[Part, Path]]], started: float) -> None:
        """Store staged files in the lake, and then the manifests that name them."""
        log, fingerprint = self._log, self._fingerprint
        checksums = log.lake.put_staged_tables(fingerprint, {d.sqn: files for d, (_, files) in results.items()})
        for delivery, (staged, _) in results.items():
            staged.checksums |= checksums[delivery.sqn]
            if not staged.problem:
                self._note_coverage(delivery, staged)
        summaries = {delivery: staged for delivery, (staged, _) in results.items()}
        log.record_staged(fingerprint, summaries, (time.monotonic() - started) / len(results))
        for delivery in results if self._source.wrangle else ():
            log.lake.discard_chunks(fingerprint, delivery.sqn)
        log.lake.discard_stray_pieces(fingerprint, *(delivery.manifest for delivery in results))

    def _note_coverage(self, delivery: Delivery, staged: Staged) -> None:
        """Add to a summary the delivery's scope and the names of its parts, if the source has those."""
        if self._source.scope and not delivery.is_import and kind_of(self._source, delivery.name).is_snapshot:
            self._stage_scope(delivery, staged)
        if self._source.parts:
            from tallybook.adapters.formats.multipart import part_names

            staged.parts = by_stem(part_names(self._log.raw_file(delivery)))

    def _stage_scope(self, delivery: Delivery, staged: Staged) -> None:
        """Store the part of the table that a snapshot covers, beside its rows."""
        from tallybook.staging.cells import name_row

        source, engine, lake = for_delivery(self._source, delivery), self._engine, self._log.lake
        own = delivery.manifest.model_copy(update={"staged": {self._fingerprint: staged}})

        def locate(sqn: int, part: Part) -> list[Path]:
            return lake.staged_files(self._fingerprint, own, part) if sqn == own.sqn else self._locate(sqn, part)

        table = StagedTable(own.sqn, lambda sqn: staged if sqn == own.sqn else self._summary_of(sqn), locate)
        rows = table.scan() if scope_is_in_rows(source) else name_row(source)
        if staged.filtered and source.scope and scope_is_in_rows(source):  # scope is fixed before rows are filtered
            filtered = table.scan("filtered_scope")
            rows = f"(SELECT {sql.names(source.scope.names)} FROM {rows} UNION ALL FROM {filtered})"
        kept = kept_scope(self._log, engine, source, delivery.manifest)
        if kept and source.scope and source.scope.between:
            rows = f"(SELECT {sql.name(source.scope.between)} FROM {rows} UNION ALL FROM {kept})"
        elif kept:
            erased, staged.erased_scopes = engine.write(scopes.unrecognised(source, rows, kept))
            if staged.erased_scopes:
                staged.checksums |= lake.put_staged(self._fingerprint, delivery.sqn, "erased_scope", erased)
        file, combinations = engine.write(scopes.of_rows(source, rows))
        if source.scope and source.scope.columns and combinations <= MAX_SCOPE_DIGESTS:
            digests = engine.rows(f"SELECT {scopes.digest(source)} FROM {sql.parquet(file)} ORDER BY 1")
            staged.scope = [digest for (digest,) in digests]
        staged.checksums |= lake.put_staged(self._fingerprint, delivery.sqn, "scope", file)

    def _make(self, delivery: Delivery, earlier: Staged | None) -> tuple[Staged, dict[Part, Path]]:
        """Stage on the cluster or on this machine. Hooks run here, and a table that may be a base is remade here."""
        was_staged_here = earlier and earlier.checksums and not earlier.is_in_pieces
        stays_here = self._source.wrangle or was_staged_here or delivery.is_import or delivery.manifest.inherited
        if self.comparer and not (stays_here or self._may_have_erased_rows(delivery)):
            staged = self.comparer.stage(delivery, self._log.raw_file(delivery))
            return _counting_erased(staged, delivery, self._source), {}
        return self.read_raw(delivery, self._source, self._base_for(delivery), commit_chunks=True)


def _config_of(delivery: Delivery, source: Source) -> Source:
    """Return the config by which a delivery's stored file is read."""
    source = for_delivery(source, delivery)
    if source.delivery and (as_of := _erased_as_of(delivery, source)):
        return source.but(as_of=type(source.as_of)(), delivery=replace(source.delivery, as_of=as_of))
    return source


def _erased_as_of(delivery: Delivery, source: Source) -> datetime | None:
    """Return the date of a file that is dated by a column, and has lost all of its rows to erasures."""
    redaction = delivery.manifest.redaction
    return redaction.as_of if redaction and source.as_of.column else None


def _counting_erased(staged: Staged, delivery: Delivery, source: Source) -> Staged:
    """Add to the counts of a stored file the rows that were erased from it."""
    if (redaction := delivery.manifest.redaction) and not staged.problem:
        staged.erased = sum(redaction.rows.values()) + redaction.withheld
        staged.rows += staged.erased
        if as_of := _erased_as_of(delivery, source):  # the file was read without `as_of.column`
            staged.as_of, dating = as_of, plain(source.as_of.column or "")
            staged.unknown_columns = [name for name in staged.unknown_columns if plain(name) != dating]
    return staged
