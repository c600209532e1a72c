"""Decides whether a delivery is loaded. The caller records the decision, and carries it out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.errors import some
from tallybook.history import holds
from tallybook.history.comparison import StagedTables
from tallybook.history.forecast import Forecast
from tallybook.history.holds.candidate import Candidate
from tallybook.history.holds.rows import no_usable_rows
from tallybook.model.manifest import Problem
from tallybook.model.timeline import Delivery, Timeline


@dataclass(frozen=True)
class Admission:
    """The decision to load a delivery."""

    overlapped: list[Delivery]  # the snapshots of other slots that it replaces


@dataclass(frozen=True)
class Judge:
    source: Source
    timeline: Timeline
    tables: StagedTables
    engine: Engine
    broken_rules: Callable[[Delivery], Problem | None]  # the hold for the config's own delivery rules

    def decide(self, delivery: Delivery, forecast: Forecast, *, accepted: bool = False) -> Admission | Problem:
        """Judge a delivery of a forecast's batch, once those before it are admitted. `accepted` overrules the holds."""
        candidate = Candidate(self.source, self.engine, self.timeline, self.tables, delivery)
        if problem := self.unreadable(delivery) if accepted else self._before_comparing(candidate):
            return problem
        comparison = forecast.comparison(delivery, candidate.loaded)
        if not accepted and (problem := holds.after_comparing(candidate, comparison)):
            return problem
        forecast.finish()
        return Admission(candidate.overlapped)

    def batchable(self, waiting: Iterable[Delivery]) -> Iterator[Delivery]:
        """Yield the first of these deliveries, as far as each is staged and would only add to the history's end."""
        timeline, admitted = self.timeline, self.timeline.admitted()
        for delivery in waiting:
            comes_last = not admitted or admitted[-1].position < delivery.position
            is_ready = delivery.staged and not timeline.blocker(delivery) and not self.unreadable(delivery)
            if not (is_ready and comes_last) or timeline.occupant(delivery.slot):
                return
            yield delivery

    def _before_comparing(self, candidate: Candidate) -> Problem | None:
        delivery = candidate.delivery
        if blocker := self.timeline.blocker(delivery):
            reason = f"It waits for {blocker.name}, which comes before it."
            return Problem(status="pending", rule="waiting", reason=reason)
        return self.unreadable(delivery) or holds.before_comparing(candidate) or self.broken_rules(delivery)

    def unloadable(self, delivery: Delivery) -> Problem | None:
        """Return why a delivery that was admitted under an earlier config yields no row under this one, if so."""
        return self.unreadable(delivery) or no_usable_rows(self.source, delivery, self.tables.summary(delivery))

    def unreadable(self, delivery: Delivery) -> Problem | None:
        """Return the problem with a delivery's name, date, bytes or header, which not even `accept` overrules."""
        if delivery.error:
            return Problem(status="failed", rule="as_of", reason=delivery.error)
        return clash_with_import(self.timeline, delivery) or self.tables.summary(delivery).problem


def clash_with_import(timeline: Timeline, delivery: Delivery) -> Problem | None:
    """Fail a delivery that is dated within an imported history, or an import that does not precede all deliveries."""
    past = delivery if delivery.is_import else timeline.imported()
    if not past or not (end := past.as_of):
        return None
    reason = None
    if past is delivery:
        if earlier := [d.name for d in timeline.admitted() if not d.is_import and d.position[0] <= end]:
            reason = (
                f"Its past runs to {end:%Y-%m-%d %H:%M:%S} UTC, and loaded deliveries are not later: {some(earlier)}. "
                "Retract those, and it loads."
            )
    elif delivery.position[0] <= end:
        reason = (
            f"It is dated within the past that {past.name} imported, which runs to {end:%Y-%m-%d %H:%M:%S} UTC. "
            "Retract it, or retract the import."
        )
    return Problem(status="failed", rule="imported", reason=reason) if reason else None
