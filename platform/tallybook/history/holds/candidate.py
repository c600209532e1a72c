"""A delivery that is being judged, with what the holds need to know about it and about the loaded deliveries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.history import scopes, updates
from tallybook.history.comparison import StagedTables
from tallybook.model.manifest import Problem, Setting, Staged
from tallybook.model.scope import scope_is_in_rows
from tallybook.model.timeline import Delivery, Timeline

FEW = 10  # up to this many rows or keys never cause a hold, however small the file


class Advice(NamedTuple):
    """A sentence to follow a hold's reason, and the entries that it names, from which the config's lines are made."""

    says: str = ""
    settings: Sequence[Setting] = ()


NO_ADVICE = Advice()


def held(rule: str, reason: str, advice: Advice = NO_ADVICE) -> Problem:
    return Problem(status="held", rule=rule, reason=reason + advice.says, settings=list(advice.settings))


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
    def overlapped(self) -> list[Delivery]:
        """The loaded snapshots with the same as_of whose scopes, as read from their rows, overlap the candidate's.

        If the candidate was retracted, those that were loaded together with it do not count, so that `accept` can undo
        `retract`.
        """
        delivery = self.delivery
        if delivery.is_import or not (delivery.kind.is_snapshot and scope_is_in_rows(self.source)):
            return []
        rivals = (other for other in self.timeline.admitted_at(delivery.position[0]) if other.slot != delivery.slot)
        beside = decision.beside if (decision := delivery.manifest.decision) else []
        return [d for d in rivals if d.kind.is_snapshot and d.sqn not in beside and self._overlaps(d)]

    def _overlaps(self, other: Delivery) -> bool:
        ours, theirs = self.staged.scope, self.tables.summary(other).scope
        erased = [d for d in (self.delivery, other) if self.tables.summary(d).erased_scopes]
        if ours is not None and theirs is not None and not erased:
            return not set(ours).isdisjoint(theirs)
        plain = [self.tables.scan(delivery, "scope") for delivery in (self.delivery, other)]
        hashed = [self.tables.scan(delivery, "erased_scope") for delivery in erased]
        # A snapshot's plain and hashed scope values are disjoint, so any match is between the two snapshots.
        tests = [scopes.recognised(self.source, rows, hashes) for rows in plain for hashes in hashed]
        tests += [f"FROM {hashed[0]} INTERSECT FROM {hashed[1]}"] if len(hashed) > 1 else []
        return any(self.engine.count(f"({test})") for test in [scopes.overlap(self.source, *plain), *tests])

    @cached_property
    def replaces(self) -> Delivery | None:
        """The loaded delivery that the candidate would replace, such as an earlier version of its file."""
        return self.timeline.occupant(self.delivery.slot)

    @cached_property
    def corrections(self) -> updates.Updates | None:
        """The rows in which the candidate differs from the version that it `replaces`, in a source with a key."""
        if not (self.replaces and self.source.key):
            return None
        return updates.between(self.source, self.engine, *map(self.tables.table, (self.replaces, self.delivery)))

    @cached_property
    def loaded(self) -> list[Delivery]:
        """The loaded deliveries that would stay in the history if the candidate were loaded, in order."""
        admitted = self.timeline.admitted()
        for displaced in filter(None, [self.replaces, *self.overlapped]):
            admitted.remove(displaced)
        return admitted

    def is_loaded(self, other: Delivery) -> bool:
        """Whether another delivery is among `loaded`."""
        return self.timeline.occupant(other.slot) is other and other not in (self.replaces, *self.overlapped)

    @cached_property
    def previous(self) -> Delivery | None:
        """The latest loaded delivery before the candidate that has the same kind and scope."""
        delivery = self.delivery
        for other in reversed(self.loaded):
            is_alike = not other.is_import and (other.kind, other.named_scope) == (delivery.kind, delivery.named_scope)
            if (
                is_alike
                and other.position < delivery.position
                and self.tables.summary(other).scope == self.staged.scope
            ):
                return other
        return None
