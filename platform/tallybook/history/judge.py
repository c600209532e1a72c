"""Decides whether a delivery is loaded, and what that would do to the history. Nothing here writes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.revision import Revision
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.history import holds
from tallybook.history.comparison import StagedTables
from tallybook.history.forecast import Forecast
from tallybook.history.holds.candidate import Candidate
from tallybook.history.holds.rows import no_usable_rows
from tallybook.history.imported_past import clash_with_import
from tallybook.history.replay import Replayer
from tallybook.model.manifest import Problem
from tallybook.model.timeline import Delivery, Timeline


@dataclass(frozen=True)
class Admission:
    """The decision to load a delivery. Its revision refers to engine tables, which must outlive it."""

    delivery: Delivery
    revision: Revision
    overlapped: list[Delivery]  # the snapshots of other slots that it replaces


@dataclass(frozen=True)
class Refusal:
    """The decision that a delivery is pending, held or failed."""

    delivery: Delivery
    problem: Problem


Decision = Admission | Refusal


@dataclass(frozen=True)
class Judge:
    source: Source
    timeline: Timeline
    tables: StagedTables
    engine: Engine
    warehouse: Warehouse
    broken_rules: Callable[[Delivery], Problem | None]  # the hold for the config's own delivery rules

    def decide(self, delivery: Delivery, committed: list[Delivery] | None, *, accepted: bool = False) -> Decision:
        """`committed` is what the warehouse holds, or None if its table cannot be used."""
        candidate = self._candidate(delivery)
        if problem := self.unreadable(delivery) if accepted else self._before_comparing(candidate):
            return Refusal(delivery, problem)
        replay = self.replayer.start(committed)
        for comparison in replay.walk([*candidate.loaded, delivery]):
            is_judged = comparison.delivery is delivery and not accepted
            if is_judged and (problem := holds.after_comparing(candidate, comparison)):
                return Refusal(delivery, problem)
        return Admission(delivery, replay.revision, candidate.overlapped)

    def foreseeable(self, waiting: Iterable[Delivery]) -> Iterator[Delivery]:
        """Yield the first of these deliveries, as far as each is staged and would only add to the history's end."""
        timeline, admitted = self.timeline, self.timeline.admitted()
        for delivery in waiting:
            comes_last = not admitted or admitted[-1].position < delivery.position
            is_ready = delivery.staged and not timeline.blocker(delivery) and not self.unreadable(delivery)
            if not (is_ready and comes_last) or timeline.occupant(delivery.slot):
                return
            yield delivery

    def refusal(self, delivery: Delivery, forecast: Forecast) -> Refusal | None:
        """Judge a delivery of a forecast's batch, once those before it have been admitted."""
        candidate = self._candidate(delivery)
        problem = self._before_comparing(candidate) or holds.after_comparing(candidate, forecast.comparisons[delivery])
        return Refusal(delivery, problem) if problem else None

    def _candidate(self, delivery: Delivery) -> Candidate:
        return Candidate(self.source, self.engine, self.timeline, self.tables, delivery)

    def _before_comparing(self, candidate: Candidate) -> Problem | None:
        delivery = candidate.delivery
        if blocker := self.timeline.blocker(delivery):
            reason = f"It waits for {blocker.name}, which comes before it."
            return Problem(status="pending", rule="waiting", reason=reason)
        return self.unreadable(delivery) or holds.before_comparing(candidate) or self.broken_rules(delivery)

    def review(self, delivery: Delivery) -> Refusal | None:
        """Refuse a delivery that was admitted under an earlier config, and yields no row under this one."""
        problem = self.unreadable(delivery) or no_usable_rows(self.source, delivery, self.tables.summary(delivery))
        return Refusal(delivery, problem) if problem else None

    def unreadable(self, delivery: Delivery) -> Problem | None:
        """Return the problem with a delivery's name, date, bytes or header, which not even `accept` overrules."""
        if delivery.error:
            return Problem(status="failed", rule="as_of", reason=delivery.error)
        return clash_with_import(self.timeline, delivery) or self.tables.summary(delivery).problem

    @property
    def replayer(self) -> Replayer:
        return Replayer(self.source, self.engine, self.warehouse, self.tables)
