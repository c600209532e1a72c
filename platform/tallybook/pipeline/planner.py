"""The steps that come before any write to the warehouse: fetch, stage and judge. A run and a preview share them."""

from collections.abc import Collection
from contextlib import suppress

from tallybook.config.source import Source
from tallybook.core.progress import Progress
from tallybook.errors import StoreError
from tallybook.history.judge import Decision, Judge
from tallybook.model.timeline import Delivery
from tallybook.origins.base import Origin
from tallybook.pipeline.delivery_log import DeliveryLog
from tallybook.pipeline.eraser import require_erased_columns
from tallybook.pipeline.fetch import Fetched, fetch
from tallybook.pipeline.quality import RuleCheck, broken_rules
from tallybook.pipeline.reconfigure import require_no_losses
from tallybook.pipeline.stage import Stager
from tallybook.project import Project, Stores


class Planner:
    def __init__(
        self, project: Project, configured: Source, stores: Stores, log: DeliveryLog, progress: Progress
    ) -> None:
        self._project, self._configured, self._stores, self._log = project, configured, stores, log
        self._progress = progress
        stores.engine.expect_columns(max(len(configured.columns), len(log.source.columns)))
        self.stager = self._stager(log.source)

    def _stager(self, source: Source) -> Stager:
        return Stager(self._project, self._log, source, self._stores.engine, self._progress)

    def fetch(self, only: Collection[str] | None = None, origin: Origin | None = None) -> Fetched:
        return fetch(self._log, self._configured, self._project.root, self._stores.engine, self._progress, only, origin)

    def adopt_config(self, *, confirmed: bool = False) -> bool:
        """Put a changed config into force, unless it loses data unconfirmed. Return whether it had changed."""
        log, source = self._log, self._configured
        if source.fingerprint == log.source.fingerprint:
            return False
        require_erased_columns(source, log.erasures)
        log.lake.note_trial(source.fingerprint)
        stager = self._stager(source)
        if not confirmed:
            require_no_losses(log, source, self._stores, self.stager, stager)
        log.adopt(source)
        self.stager = stager
        return True

    def review_admitted(self, committed: list[Delivery] | None) -> None:
        """Stage the admitted deliveries that the warehouse lacks, and hold those that the config cannot load."""
        for delivery in self._log.timeline.by_sqn.values():  # what was known in the past is made of these too
            if delivery.staged is None and delivery.manifest.has_been("admitted") and not delivery.manifest.is_purged:
                with suppress(StoreError):
                    self.stage(delivery)
        reviewed = set(committed or ())
        while entering := [delivery for delivery in self._log.timeline.admitted() if delivery not in reviewed]:
            reviewed.update(entering)
            for delivery in entering:
                self.stage(delivery)
                if refusal := self.judge.review(delivery):  # the version that it replaced is then admitted again
                    self._log.refuse(delivery, refusal.problem)

    def waiting(self) -> list[Delivery]:
        """Return the deliveries to judge, in order. Those that are dated by a column have to be staged for that."""
        for delivery in self._log.timeline.by_sqn.values() if self._log.source.as_of.column else ():
            if delivery.staged is None and not delivery.manifest.is_retracted:
                self.stage(delivery)
        return self._log.timeline.waiting()

    def decide(self, delivery: Delivery, committed: list[Delivery] | None, *, accepted: bool = False) -> Decision:
        """Judge a delivery, which has been staged unless it waits behind another."""
        self._progress(f"loading {delivery.name}")
        return self.judge.decide(delivery, committed, accepted=accepted)

    def stage(self, delivery: Delivery) -> None:
        """A delivery whose name cannot be read is not read."""
        self._log.lake.store.release()
        if not delivery.error:
            self.stager.stage(delivery)

    @property
    def judge(self) -> Judge:
        log, engine, warehouse = self._log, self._stores.engine, self._stores.warehouse
        return Judge(log.source, log.timeline, self.stager, engine, warehouse, lambda d: broken_rules(self.rules(d)))

    def rules(self, delivery: Delivery) -> RuleCheck:
        return RuleCheck(self._project, self._stores, self._log, self.stager.table(delivery))
