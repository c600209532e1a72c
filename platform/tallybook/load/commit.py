"""The fourth step: makes the warehouse hold what the lake has admitted.

A decision is written to the lake before the warehouse acts on it. Whatever stops a process between
the two, the next one finds the difference and finishes the job.
"""

import shlex
import time
from collections.abc import Iterable, Mapping

import duckdb

from tallybook.adapters.warehouse.revision import Loaded, Revision
from tallybook.core.progress import Progress
from tallybook.erasure.scrub import HISTORY, Scrub
from tallybook.errors import RevisionRefusedError, StoreError, UnavailableError
from tallybook.history.comparison import StagedTables
from tallybook.history.replay import Replayer
from tallybook.model.manifest import REFUSED, Problem
from tallybook.model.timeline import Delivery, in_order
from tallybook.project import Stores
from tallybook.project.delivery_log import DeliveryLog


class Committer:
    """Does all of a load's writing to the warehouse, and copies the committed counts to the manifests."""

    def __init__(self, log: DeliveryLog, stores: Stores) -> None:
        self._log, self._stores, self.warehouse = log, stores, stores.warehouse

    def has_destroyed_rows(self) -> bool:
        """Whether the history's tables may still have rows that were erased or purged in the lake."""
        return Scrub(self._stores, self._log.source.name).is_due(HISTORY)

    def note_destroyed_rows_gone(self) -> None:
        Scrub(self._stores, self._log.source.name).record(HISTORY)

    def open(self, tables: StagedTables, *, anew: bool = False) -> None:
        """Read what the warehouse holds. With `anew`, its table will be made again even if it looks right."""
        log, warehouse = self._log, self.warehouse
        loaded, is_usable = warehouse.contents(log.source)
        if loaded and not is_usable:
            loaded, is_usable = warehouse.contents(log.as_in_warehouse(warehouse.stored_spec(log.source.name)))
        self._start_from(tables, loaded, is_usable=is_usable and not anew)

    def _start_from(self, tables: StagedTables, loaded: dict[int, Loaded], *, is_usable: bool) -> None:
        self._log.require_all_of_warehouse(loaded)
        self._tables, self._loaded, self._table_is_usable = tables, loaded, is_usable
        self._in_order = in_order(self._log.timeline.by_sqn[sqn] for sqn in self._loaded)

    @property
    def committed(self) -> list[Delivery]:
        """The deliveries that the warehouse holds, in order. There are none if its table has yet to be made anew."""
        return list(self._in_order) if self._table_is_usable else []

    @property
    def replayer(self) -> Replayer:
        return Replayer(self._log.source, self._stores.engine, self.warehouse, self._tables)

    def catch_up(self, progress: Progress) -> None:
        """Commit whatever the lake has decided and the warehouse does not show yet."""
        replayer, timeline, committed = self.replayer, self._log.timeline, self.committed
        if self._table_is_usable:
            try:
                replayer.play(committed, replayer.outstanding(timeline, committed), self.commit, progress)
            except RevisionRefusedError:
                self._unadmit_after_refused()
                raise
            self._table_is_usable = not replayer.has_skipped_a_decision(timeline)
        if not self._table_is_usable:
            with self._stores.engine.scope():
                started = time.monotonic()
                self.commit(replayer.whole_history(timeline, progress), started)
        self._record(timeline.by_sqn, self._loaded)

    def _unadmit_after_refused(self) -> None:
        """Send back to be judged the deliveries that were admitted in a batch after the one that the warehouse refuses.

        They were compared with a history that has that one, and it may now be retracted.
        """
        unloaded = [d for d in self._log.timeline.admitted() if d.manifest.awaits_load and d.sqn not in self._loaded]
        if unloaded and not self._log.refusal:
            reason = f"It waits for {unloaded[0].name}, which the warehouse has refused."
            for delivery in reversed(unloaded[1:]):  # a crash then leaves none admitted without those before it
                self._log.refuse(delivery, Problem(status="pending", rule=REFUSED, reason=reason))

    def commit(self, revision: Revision, started: float) -> None:
        """Apply a revision in one transaction. `started` is when the work on it began."""
        try:
            self.warehouse.commit(self._log.source, revision)
        except StoreError as error:
            raise RevisionRefusedError(f"{error}{self._way_out(revision)}") from error
        except UnavailableError as error:
            if revision.known_from and isinstance(error.__cause__, duckdb.OutOfMemoryException):
                raise RevisionRefusedError(str(error)) from error
            raise
        self._log.has_committed = True
        self._loaded, self._table_is_usable = revision.applied_to(self._loaded), True
        self._in_order = in_order(self._log.timeline.by_sqn[sqn] for sqn in self._loaded)
        seconds = (time.monotonic() - started) / max(len(revision.added), 1)
        unknown = revision.unknown_cells_by_delivery()
        self._record(revision.removed | unknown.keys(), self._loaded, seconds, unknown)

    def _way_out(self, revision: Revision) -> str:
        """Return advice for a refused revision that has one new delivery."""
        match [row for row in revision.added if row.sqn not in self._loaded]:
            case [row] if revision.based_on is not None:
                return (
                    f" This stops {row.name} from loading. If that file is at fault, leave it out with "
                    f"`tallybook retract {self._log.source.name} {shlex.quote(row.name)} --sqn {row.sqn}`."
                )
        return ""

    def _record(
        self,
        sqns: Iterable[int],
        loaded: Mapping[int, Loaded],
        seconds: float | None = None,
        unknown_cells: Mapping[int, int] | None = None,
    ) -> None:
        """Copy to these deliveries' manifests the counts that they have in `loaded`, and any in `unknown_cells`."""
        outdated = []
        for sqn in sqns:
            delivery, row = self._log.timeline.by_sqn[sqn], loaded.get(sqn)
            manifest, changes = delivery.manifest, row.changes if row else None
            unknown = (unknown_cells or {}).get(sqn, manifest.unknown_cells)
            if changes and manifest.changes != changes:
                manifest.add_event("loaded", seconds, counts=self._tables.summary(delivery).counts() | dict(changes))
            if (manifest.changes, manifest.unknown_cells) != (changes, unknown):
                manifest.changes, manifest.unknown_cells = changes, unknown
                outdated.append(manifest)
        if outdated:
            self._log.save(*outdated)
