"""The fourth step: carries out decisions, and makes the warehouse hold what the lake has admitted.

A decision is written to the lake before the warehouse acts on it. Whatever stops a process between
the two, the next one finds the difference and finishes the job.
"""

import shlex
import time
from collections.abc import Iterable
from datetime import datetime

import duckdb

from tallybook.adapters.warehouse.revision import Revision
from tallybook.core.progress import Progress
from tallybook.errors import RevisionRefusedError, StoreError, TallybookError, UnavailableError
from tallybook.history.comparison import StagedTables
from tallybook.history.forecast import Forecast
from tallybook.history.judge import Decision, Judge, Refusal
from tallybook.history.replay import Replayer
from tallybook.model.manifest import REFUSED, Problem, Signature
from tallybook.model.timeline import Delivery, in_order
from tallybook.project import Stores
from tallybook.project.delivery_log import DeliveryLog


class Committer:
    def __init__(self, log: DeliveryLog, stores: Stores, tables: StagedTables, *, anew: bool = False) -> None:
        """With `anew`, the warehouse's table is made again even if it looks right."""
        self._log, self._stores, self._tables = log, stores, tables
        self._loaded, is_usable = stores.warehouse.contents(log.source)
        log.require_all_of_warehouse(self._loaded)
        self._table_is_usable = is_usable and not anew
        self._in_order = in_order(log.timeline.by_sqn[sqn] for sqn in self._loaded)

    @property
    def committed(self) -> list[Delivery] | None:
        """The deliveries that the warehouse holds, or None if its table has to be made anew."""
        return list(self._in_order) if self._table_is_usable else None

    def carry_out(self, decision: Decision, started: float, accepted: Signature | None = None) -> None:
        """An admitted delivery is loaded in one transaction, with all that it changes in later ones."""
        if isinstance(decision, Refusal):
            self._log.refuse(decision.delivery, decision.problem)
        else:
            admission = self._log.admit(decision.delivery, decision.overlapped, accepted=accepted)
            decision.revision.decided_at = admission.at
            self._commit(decision.revision, started)

    def load_batch(self, batch: list[Delivery], judge: Judge, progress: Progress) -> int:
        """Judge `foreseeable` deliveries in turn, and load them in one transaction. Return how many were judged.

        Those after a refused one are not judged, since they were compared as if it had been admitted. An error in
        judging also ends the batch, perhaps before its first delivery, and is raised when a delivery meets it alone.
        """
        started, refusal = time.monotonic(), None
        admitted_at: dict[int, datetime] = {}
        with self._stores.engine.scope():
            forecast = Forecast(judge.replayer, list(self._in_order), batch)
            with self._log.admitting() as admit:
                for delivery in batch:
                    if admitted_at and delivery not in forecast.comparisons:
                        break
                    progress(f"loading {delivery.name}")
                    try:
                        if refusal := judge.refusal(delivery, forecast):
                            break
                    except (TallybookError, duckdb.Error, OSError):
                        break
                    admitted_at[delivery.sqn] = admit(delivery).at
            try:
                if admitted_at:
                    self._commit(forecast.revision(admitted_at), started)
            except RevisionRefusedError:
                self.catch_up(progress)  # it loads them in smaller transactions, up to the one at fault
        if refusal:
            self.carry_out(refusal, started)
        return len(admitted_at) + bool(refusal)

    def catch_up(self, progress: Progress) -> None:
        """Commit whatever the lake has decided and the warehouse does not show yet."""
        engine, timeline = self._stores.engine, self._log.timeline
        replayer = Replayer(self._log.source, engine, self._stores.warehouse, self._tables)
        if (committed := self.committed) is not None:
            try:
                replayer.play(committed, replayer.outstanding(timeline, committed), self._commit, progress)
            except RevisionRefusedError:
                self._unadmit_after_refused()
                raise
            self._table_is_usable = not replayer.has_skipped_a_decision(timeline)
        if not self._table_is_usable:
            with engine.scope():
                started = time.monotonic()
                self._commit(replayer.whole_history(timeline, progress), started)
        self._record(timeline.by_sqn)

    def _unadmit_after_refused(self) -> None:
        """Send back to be judged the deliveries that were admitted in a batch after the one that the warehouse refuses.

        They were compared with a history that has that one, and it may now be retracted.
        """
        unloaded = [d for d in self._log.timeline.admitted() if d.manifest.awaits_load and d.sqn not in self._loaded]
        if unloaded and not self._log.refusal:
            reason = f"It waits for {unloaded[0].name}, which the warehouse has refused."
            for delivery in reversed(unloaded[1:]):  # a crash then leaves none admitted without those before it
                self._log.refuse(delivery, Problem(status="pending", rule=REFUSED, reason=reason))

    def _commit(self, revision: Revision, started: float) -> None:
        try:
            self._stores.warehouse.commit(self._log.source, revision)
        except StoreError as error:
            raise RevisionRefusedError(f"{error}{self._way_out(revision)}") from error
        except UnavailableError as error:
            if revision.known_from and isinstance(error.__cause__, duckdb.OutOfMemoryException):
                raise RevisionRefusedError(str(error)) from error
            raise
        self._log.has_committed = True
        if not self._table_is_usable:
            self._loaded, self._table_is_usable = {}, True
        for sqn in revision.removed:
            del self._loaded[sqn]
        written = {row.delivery_sqn: row for row in [*revision.added, *revision.recounted]}
        self._loaded |= written
        self._in_order = in_order(self._log.timeline.by_sqn[sqn] for sqn in self._loaded)
        seconds = (time.monotonic() - started) / max(len(revision.added), 1)
        self._record(revision.removed | written.keys(), seconds)

    def _way_out(self, revision: Revision) -> str:
        """Return advice for a refused revision that has one new delivery."""
        match [row for row in revision.added if row.sqn not in self._loaded]:
            case [row] if revision.based_on is not None:
                return (
                    f" This stops {row.name} from loading. If that file is at fault, leave it out with "
                    f"`tallybook retract {self._log.source.name} {shlex.quote(row.name)} --sqn {row.sqn}`."
                )
        return ""

    def _record(self, sqns: Iterable[int], seconds: float | None = None) -> None:
        """Copy to these deliveries' manifests the counts that the warehouse has committed for them."""
        outdated = []
        for sqn in sqns:
            delivery, row = self._log.timeline.by_sqn[sqn], self._loaded.get(sqn)
            manifest, changes = delivery.manifest, row.changes if row else None
            if manifest.changes != changes:
                manifest.changes = changes
                if changes:
                    counts = self._tables.summary(delivery).counts() | dict(changes)
                    manifest.add_event("loaded", seconds, counts=counts)
                outdated.append(manifest)
        if outdated:
            self._log.save_many(outdated)
