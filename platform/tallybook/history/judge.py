"""Decides whether a delivery is loaded, and what that would do to the history. Nothing here writes."""

from collections.abc import Callable
from dataclasses import dataclass

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.history import holds
from tallybook.history.comparison import StagedTables
from tallybook.history.holds.candidate import Candidate
from tallybook.history.holds.rows import too_many_rejects
from tallybook.history.imported_past import clash_with_import
from tallybook.history.replay import Replayer
from tallybook.model.manifest import Problem
from tallybook.model.timeline import Delivery, Timeline
from tallybook.warehouse.base import Warehouse
from tallybook.warehouse.revision import Revision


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
        if not accepted and (blocker := self.timeline.blocker(delivery)):
            reason = f"It waits for {blocker.name}, which comes before it."
            return Refusal(delivery, Problem(status="pending", rule="waiting", reason=reason))
        if problem := self.unreadable(delivery):
            return Refusal(delivery, problem)
        candidate = Candidate(self.source, self.engine, self.timeline, self.tables, delivery)
        if not accepted and (problem := holds.before_comparing(candidate) or self.broken_rules(delivery)):
            return Refusal(delivery, problem)
        replay = self.replayer.start(committed)
        for comparison in replay.walk([*candidate.loaded, delivery]):
            is_judged = comparison.delivery is delivery and not accepted
            if is_judged and (problem := holds.after_comparing(candidate, comparison)):
                return Refusal(delivery, problem)
        return Admission(delivery, replay.revision, candidate.overlapped)

    def review(self, delivery: Delivery) -> Refusal | None:
        """Refuse a delivery that was admitted under an earlier config, and yields no row under this one."""
        problem = self.unreadable(delivery)
        if not problem and not (staged := self.tables.summary(delivery)).kept:
            problem = None if delivery.manifest.has_been("accepted") else too_many_rejects(self.source, staged)
        return Refusal(delivery, problem) if problem else None

    def unreadable(self, delivery: Delivery) -> Problem | None:
        """Return the problem with a delivery's name, date, bytes or header, which not even `accept` overrules."""
        if delivery.error:
            return Problem(status="failed", rule="as_of", reason=delivery.error)
        return clash_with_import(self.timeline, delivery) or self.tables.summary(delivery).problem

    @property
    def replayer(self) -> Replayer:
        return Replayer(self.source, self.engine, self.warehouse, self.tables)
