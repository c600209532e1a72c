"""The steps that come before any write to the warehouse: fetch, stage and judge. A run and a preview share them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import duckdb

from tallybook.adapters.lake.overlay import Overlay
from tallybook.adapters.origins.base import Origin
from tallybook.config.source import Source
from tallybook.core.progress import Progress
from tallybook.erasure.eraser import read_elsewhere, require_erased_columns
from tallybook.errors import RebuildRefusedError, StoreError, TallybookError
from tallybook.history.judge import Decision, Judge
from tallybook.load.fetch import Fetched, fetch
from tallybook.load.quality import RuleCheck, broken_rules
from tallybook.load.reconfigure import discard_other_stagings, rebuild_cause, require_no_losses
from tallybook.load.rewriting import finish_erasures
from tallybook.load.stage import Stager
from tallybook.model.batches import batches, first_batch
from tallybook.model.timeline import Delivery
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog


class Planner:
    def __init__(
        self, project: Project, configured: Source, stores: Stores, log: DeliveryLog, progress: Progress
    ) -> None:
        self._project, self._configured, self._stores, self._log = project, configured, stores, log
        self._progress = progress
        stores.engine.expect_columns(max(len(configured.columns), len(log.source.columns)))
        self.stager = self._stager(log.source)
        self._tried_together: set[Delivery] = set()

    def _stager(self, source: Source) -> Stager:
        return Stager(self._project, self._log, source, self._stores.engine, self._progress)

    def fetch(self, only: Collection[str] | None = None, origin: Origin | None = None) -> Fetched:
        """A project that only reads is refused at the first new file, and keeps no note of what it has looked at."""
        log, engine = self._log, self._stores.engine
        if log.refusal:
            copies = {sqn: log.entry(delivery) for sqn, delivery in log.timeline.by_sqn.items()}
            log = DeliveryLog(Overlay(log.lake.store, engine.file(".lake")), self._configured, copies)
            log.refusal = self._log.refusal
        return fetch(log, self._configured, self._project.root, engine, self._progress, only, origin)

    @property
    def rebuild_cause(self) -> str | None:
        """Why the history has to be made again for the config as it is now, if it has to."""
        return rebuild_cause(self._log.source, self._configured)

    def adopt_config(self, *, confirmed: bool = False) -> bool:
        """Put a changed config into force, unless it loses data unconfirmed. Return whether it had changed."""
        log, source = self._log, self._configured
        if not self.rebuild_cause:
            return False
        log.require_ownership()
        require_erased_columns(source, log.erasures)
        if any(erasure.lifted_at for erasure in log.erasures.records):
            discard_other_stagings(log, self.stager)  # an earlier trial may have left out rows that are let through now
        log.lake.note_trial(source.fingerprint)
        stager = self._stager(source)
        if not confirmed:
            try:
                require_no_losses(log, source, self._stores, self.stager, stager)
            except RebuildRefusedError as error:
                if moved := read_elsewhere(source, log.erasures):
                    error.args = (f"{error} {moved} Confirming also erases for good the rows that match there.",)
                raise
        log.adopt(source)
        self.stager = stager
        finish_erasures(log, self._stores.engine, stager, self._progress)  # the new config may find further rows
        return True

    def review_admitted(self, committed: list[Delivery] | None) -> None:
        """Stage the admitted deliveries that the warehouse lacks, and hold those that the config cannot load."""
        timeline = self._log.timeline
        # What was known in the past is made of all that have ever been admitted.
        past = (d for d in timeline.by_sqn.values() if d.manifest.has_been("admitted") and not d.manifest.is_purged)
        for delivery in self._stage_in_batches(past):
            with suppress(StoreError):
                self.stage(delivery)
        reviewed = set(committed or ())
        while entering := [delivery for delivery in timeline.admitted() if delivery not in reviewed]:
            reviewed.update(entering)
            for delivery in entering:
                if not delivery.staged or delivery.staged.problem:  # now its fault stops the run, or it is tried again
                    self.stage(delivery)
                if refusal := self.judge.review(delivery):  # the version that it replaced is then admitted again
                    self._log.refuse(delivery, refusal.problem)

    def waiting(self) -> list[Delivery]:
        """Return the deliveries to judge, in order. Those that are dated by a column have to be staged for that."""
        timeline = self._log.timeline
        if self._log.source.as_of.column:
            for delivery in self._stage_in_batches(d for d in timeline.by_sqn.values() if not d.manifest.is_retracted):
                self.stage(delivery)
        return timeline.waiting()

    def stage_ahead(self, waiting: Iterable[Delivery]) -> None:
        """Stage the first batch of these deliveries together."""
        self._stage_together(first_batch(waiting))

    def stage_for_judging(self, delivery: Delivery, *, accepted: bool = False) -> None:
        """Stage a delivery, even a delta that has to wait. Such a delta is not tried again until its turn comes."""
        if accepted or not delivery.staged or not self._log.timeline.blocker(delivery):
            self.stage(delivery)

    def _stage_in_batches(self, deliveries: Iterable[Delivery]) -> Iterator[Delivery]:
        """Stage the small deliveries among these together, and yield each that is still not staged."""
        for batch in batches([delivery for delivery in deliveries if not delivery.staged]):
            self._stage_together(batch)
            yield from (delivery for delivery in batch if not delivery.staged)

    def _stage_together(self, batch: list[Delivery]) -> None:
        """A fault is left for `stage` to meet in its delivery's turn, so that those before it are still loaded."""
        source = self._log.source
        batch = [d for d in batch if not (d.staged or d.error or d in self._tried_together)]
        if len(batch) > 1 and not (source.wrangle or self.stager.comparer):  # those can be slow on a small file
            self._tried_together.update(batch)
            self._log.lake.store.release()
            with suppress(TallybookError, duckdb.Error, OSError):
                self.stager.stage_many(batch)

    def decide(self, delivery: Delivery, committed: list[Delivery] | None, *, accepted: bool = False) -> Decision:
        """Judge a delivery, after `stage_for_judging`."""
        self._progress(f"loading {delivery.name}")
        return self.judge.decide(delivery, committed, accepted=accepted)

    def stage(self, delivery: Delivery) -> None:
        """Stage a delivery, unless its name cannot be read."""
        self._log.lake.store.release()
        if not delivery.error:
            self.stager.stage(delivery)

    @property
    def judge(self) -> Judge:
        log, engine, warehouse = self._log, self._stores.engine, self._stores.warehouse
        return Judge(log.source, log.timeline, self.stager, engine, warehouse, lambda d: broken_rules(self.rules(d)))

    def rules(self, delivery: Delivery) -> RuleCheck:
        return RuleCheck(self._project, self._stores, self._log, self.stager.table(delivery))
