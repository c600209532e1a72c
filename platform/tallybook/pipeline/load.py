"""The third step: judges waiting deliveries, and makes the warehouse hold what the lake has admitted.

A decision is written to the lake before the warehouse acts on it. Whatever stops a process between
the two, the next one finds the difference and finishes the job.
"""

import time
from datetime import UTC, datetime
from functools import partial

from tallybook.history import holds
from tallybook.history.holds.candidate import Candidate
from tallybook.history.holds.rows import too_many_rejects
from tallybook.history.replay import Replay
from tallybook.model.manifest import Problem
from tallybook.model.timeline import Delivery, in_order
from tallybook.pipeline.book import Book
from tallybook.pipeline.quality import broken_rules
from tallybook.pipeline.stage import Stager
from tallybook.warehouse.base import Loaded, Revision


class Loader:
    def __init__(self, book: Book) -> None:
        self._book, self._source, self._timeline = book, book.source, book.timeline
        self.stager = Stager(book)
        with book.warehouse.connected():
            meaning, self._loaded = (
                book.warehouse.stored_spec(self._source.name),
                book.warehouse.loaded(self._source.name),
            )
            is_whole = book.warehouse.is_whole("history", self._source.name)
        book.refuse_a_warehouse_ahead(self._loaded)
        self._table_is_usable = is_whole and meaning is not None and meaning.fingerprint == self._source.fingerprint

    def load(self) -> None:
        """Bring the history up to date with everything in the lake."""
        self.settle()
        blocker: Delivery | None = None
        for delivery in self._timeline.waiting():
            self._book.lake.store.release()
            if blocker and delivery.as_of:
                reason = f"It waits for {blocker.name}, which comes before it."
                self.hold(delivery, Problem(status="pending", rule="waiting", reason=reason))
            elif problem := self.admit(delivery):
                self.hold(delivery, problem)
                leaves_a_gap = self._source.load == "delta" and not self._timeline.holder(delivery.slot)
                blocker = delivery if leaves_a_gap else None
        self._book.publish()
        self._book.ledger.describe(self._source)

    def settle(self, *, anew: bool = False) -> None:
        """Commit whatever the lake has decided and the warehouse does not show yet."""
        started = time.monotonic()
        self._table_is_usable &= not anew
        wanted = self._admitted_and_loadable()
        if not self._table_is_usable or {delivery.sqn for delivery in wanted} != set(self._loaded):
            with self._book.engine.scope():
                replay = self._replay()
                for comparison in replay.walk(wanted):
                    self._book.progress(f"comparing {comparison.delivery.name}")
                self._commit(replay.revision, started)
        for delivery in self._timeline.by_sqn.values():
            self._record(delivery, self._loaded.get(delivery.sqn))
        self._book.publish()

    def admit(self, delivery: Delivery, *, accepted: bool = False) -> Problem | None:
        """Load a delivery in one transaction, with all that it changes after it; or say why not."""
        if problem := self._obstacle(delivery):
            return problem
        book, manifest, started = self._book, delivery.manifest, time.monotonic()
        stage_as, unread = partial(self.stager.trial, delivery), partial(self.stager.unread_names, delivery)
        candidate = Candidate(self._source, book.engine, self._timeline, self.stager, delivery, stage_as, unread)
        if not accepted and (problem := self._doubt(candidate)):
            return problem
        book.progress(f"loading {delivery.name}")
        wanted = [d for d in self._committed() if d is not candidate.replaces] + [delivery]
        with book.engine.scope():
            replay = self._replay()
            for comparison in replay.walk(wanted):
                judged = comparison.delivery is delivery and not accepted
                if judged and (problem := holds.after_comparing(candidate, comparison)):
                    return problem
            if accepted:
                manifest.note("accepted")
            manifest.turn, manifest.admitted_at = self._timeline.next_turn(), datetime.now(UTC)
            manifest.retracted, manifest.problem = False, None
            book.save(manifest)
            self._commit(replay.revision, started)
        book.publish()
        return None

    def hold(self, delivery: Delivery, problem: Problem) -> None:
        manifest = delivery.manifest
        if manifest.problem != problem or manifest.turn:
            manifest.problem, manifest.turn = problem, None
            if problem.status != "pending":
                manifest.note(problem.status, reason=problem.reason)
            self._book.save(manifest)

    def _obstacle(self, delivery: Delivery) -> Problem | None:
        """What not even `accept` gets past."""
        if delivery.dating.error:
            return Problem(status="failed", rule="as_of", reason=delivery.dating.error)
        return self.stager.summary(delivery).problem

    def _doubt(self, candidate: Candidate) -> Problem | None:
        """The holds that need no comparison with the delivery before."""
        delivery = candidate.delivery
        return holds.before_comparing(candidate) or broken_rules(self._book, delivery, self.stager.table(delivery))

    def _admitted_and_loadable(self) -> list[Delivery]:
        """A delivery that was admitted under an earlier config, and yields no row under this one, is held."""
        while True:
            wanted = self._timeline.admitted()
            entering = [d for d in wanted if d.sqn not in self._loaded or not self._table_is_usable]
            lost = {d: problem for d in entering if (problem := self._obstacle(d) or self._wholly_rejected(d))}
            if not lost:
                return wanted
            for delivery, problem in lost.items():
                self.hold(delivery, problem)

    def _wholly_rejected(self, delivery: Delivery) -> Problem | None:
        staged = self.stager.summary(delivery)
        return None if staged.kept or delivery.manifest.was_accepted else too_many_rejects(self._source, staged)

    def _committed(self) -> list[Delivery]:
        return in_order(self._timeline.by_sqn[sqn] for sqn in self._loaded)

    def _replay(self) -> Replay:
        committed = self._committed() if self._table_is_usable else None
        return Replay(self._source, self._book.engine, self._book.warehouse, self.stager, committed, self.stager.spark)

    def _commit(self, revision: Revision, started: float) -> None:
        self._book.warehouse.commit(self._source, revision)
        if not self._table_is_usable:
            self._loaded, self._table_is_usable = {}, True
        for sqn in revision.removed:
            del self._loaded[sqn]
        self._loaded.update((row.delivery_sqn, row) for row in revision.added)
        seconds = (time.monotonic() - started) / max(len(revision.added), 1)
        for sqn in revision.removed | {row.delivery_sqn for row in revision.added}:
            self._record(self._timeline.by_sqn[sqn], self._loaded.get(sqn), seconds)

    def _record(self, delivery: Delivery, row: Loaded | None, seconds: float | None = None) -> None:
        """Copy to the manifest what the warehouse has committed for it."""
        manifest, changes = delivery.manifest, row.changes if row else None
        if manifest.changes != changes:
            manifest.changes = changes
            if changes:
                manifest.note("loaded", seconds, None, **self.stager.summary(delivery).counts(), **changes.model_dump())
            self._book.save(manifest)
