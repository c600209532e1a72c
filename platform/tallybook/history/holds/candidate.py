"""A delivery that is being judged, with the evidence that the holds go by."""

from dataclasses import dataclass
from functools import cached_property

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.history.replay import StagedTables
from tallybook.model.manifest import Problem, Staged
from tallybook.model.timeline import Delivery, Timeline

FEW = 10  # so many rows or keys are never too many, however small the file


def held(rule: str, reason: str) -> Problem:
    return Problem(status="held", rule=rule, reason=reason)


def loses_too_many(source: Source, lost: int, of: int) -> bool:
    return lost > FEW and lost * 100 > source.limits.deletes * of


@dataclass(frozen=True)
class Candidate:
    source: Source
    engine: Engine
    timeline: Timeline
    tables: StagedTables
    delivery: Delivery

    @cached_property
    def staged(self) -> Staged:
        return self.tables.summary(self.delivery)

    @cached_property
    def replaces(self) -> Delivery | None:
        """The loaded delivery whose place it would take."""
        return self.timeline.occupant(self.delivery.slot)

    @cached_property
    def loaded(self) -> list[Delivery]:
        """The loaded deliveries that would stay beside it, in order."""
        return [other for other in self.timeline.admitted() if other is not self.replaces]

    @cached_property
    def previous(self) -> Delivery | None:
        """The loaded delivery before it in time."""
        return next((other for other in reversed(self.loaded) if other.position < self.delivery.position), None)
