"""The fourth step: carries out decisions, and makes the warehouse hold what the lake has admitted.

A decision is written to the lake before the warehouse acts on it. Whatever stops a process between
the two, the next one finds the difference and finishes the job.
"""

import time

from tallybook.core.progress import Progress
from tallybook.history.comparison import StagedTables
from tallybook.history.judge import Decision, Refusal
from tallybook.history.replay import Replayer
from tallybook.model.manifest import Signature
from tallybook.model.timeline import Delivery, in_order
from tallybook.pipeline.delivery_log import DeliveryLog
from tallybook.project import Stores
from tallybook.warehouse.revision import Loaded, Revision


class Committer:
    def __init__(self, log: DeliveryLog, stores: Stores, tables: StagedTables, *, anew: bool = False) -> None:
        """With `anew`, the warehouse's table is made again even if it looks right."""
        self._log, self._stores, self._tables = log, stores, tables
        self._loaded, is_usable = stores.warehouse.contents(log.source)
        log.require_all_of_warehouse(self._loaded)
        self._table_is_usable = is_usable and not anew

    @property
    def committed(self) -> list[Delivery] | None:
        """The deliveries that the warehouse holds, or None if its table has to be made anew."""
        return in_order(self._log.timeline.by_sqn[sqn] for sqn in self._loaded) if self._table_is_usable else None

    def carry_out(self, decision: Decision, started: float, accepted: Signature | None = None) -> None:
        """An admitted delivery is loaded in one transaction, with all that it changes in later ones."""
        if isinstance(decision, Refusal):
            self._log.refuse(decision.delivery, decision.problem)
        else:
            admission = self._log.admit(decision.delivery, decision.overlapped, accepted=accepted)
            decision.revision.decided_at = admission.at
            self._commit(decision.revision, started)

    def catch_up(self, progress: Progress) -> None:
        """Commit whatever the lake has decided and the warehouse does not show yet."""
        engine, timeline = self._stores.engine, self._log.timeline
        replayer = Replayer(self._log.source, engine, self._stores.warehouse, self._tables)
        if (committed := self.committed) is None:
            with engine.scope():
                started = time.monotonic()
                self._commit(replayer.whole_history(timeline, progress), started)
        for milestone in [] if committed is None else replayer.outstanding(timeline, committed):
            with engine.scope():
                started = time.monotonic()
                self._commit(replayer.revision(self.committed, milestone, progress), started)
        for delivery in self._log.timeline.by_sqn.values():
            self._record(delivery)

    def _commit(self, revision: Revision, started: float) -> None:
        self._stores.warehouse.commit(self._log.source, revision)
        self._log.has_committed = True
        if not self._table_is_usable:
            self._loaded, self._table_is_usable = {}, True
        for sqn in revision.removed:
            del self._loaded[sqn]
        written = {row.delivery_sqn: row for row in [*revision.added, *revision.recounted]}
        self._loaded |= written
        seconds = (time.monotonic() - started) / max(len(revision.added), 1)
        for sqn in revision.removed | written.keys():
            self._record(self._log.timeline.by_sqn[sqn], seconds)

    def _record(self, delivery: Delivery, seconds: float | None = None) -> None:
        """Copy to a delivery's manifest the counts that the warehouse has committed for it."""
        row: Loaded | None = self._loaded.get(delivery.sqn)
        manifest, changes = delivery.manifest, row.changes if row else None
        if manifest.changes != changes:
            manifest.changes = changes
            if changes:
                manifest.add_event("loaded", seconds, counts=self._tables.summary(delivery).counts() | dict(changes))
            self._log.save(manifest)
