"""Replays a source's decisions, to tell which deliveries were loaded at each time in the past."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from tallybook.config.table_spec import TableSpec
from tallybook.model.manifest import DECISIONS
from tallybook.model.timeline import Delivery, Timeline, in_order


@dataclass
class Milestone:
    """A decision that changed which deliveries are loaded, with the later ones that only added to the end."""

    at: datetime | None  # None before the first decision
    loaded: list[Delivery]
    known_from: dict[int, datetime] = field(default_factory=dict)  # when each of those later ones was admitted

    def after(self, committed: list[Delivery]) -> "Milestone | None":
        """Return what is left of it once all but some of the later ones are committed, or None if all are."""
        if len(committed) == len(self.loaded):
            return None
        first, *later = (delivery.sqn for delivery in self.loaded[len(committed) :])
        return Milestone(self.known_from[first], self.loaded, {sqn: self.known_from[sqn] for sqn in later})


def milestones(
    source: TableSpec, timeline: Timeline, is_loadable: Callable[[Delivery], bool], after: datetime | None = None
) -> list[Milestone]:
    """Return the states that the history goes through after a time. The last has the deliveries admitted now."""
    found: list[Milestone] = []
    loaded: set[Delivery] = set()
    latest: datetime | None = None
    for latest, entered, left in _changes(source, timeline, is_loadable):
        loaded -= left
        loaded |= entered
        if after and latest <= after:
            continue
        if found and not left and len(entered) == 1 and _come_last(entered, found[-1].loaded):
            found[-1].loaded += entered
            found[-1].known_from |= {delivery.sqn: latest for delivery in entered}
        else:
            found.append(Milestone(latest, in_order(loaded)))
    if not found or found[-1].loaded != timeline.admitted():  # machines' clocks may disagree with the admissions' order
        found.append(Milestone(latest, timeline.admitted()))
    return found


def _come_last(entered: set[Delivery], loaded: list[Delivery]) -> bool:
    return not loaded or all(delivery.position > loaded[-1].position for delivery in entered)


def _changes(
    source: TableSpec, timeline: Timeline, is_loadable: Callable[[Delivery], bool]
) -> Iterator[tuple[datetime, set[Delivery], set[Delivery]]]:
    """Yield the time of each decision that changed the history, with the deliveries that entered and left it."""
    replayed = Timeline(source, (manifest.model_copy(update={"events": []}) for manifest in timeline.manifests))
    admitted = (d for d in timeline.by_sqn.values() if d.manifest.has_been("admitted") and is_loadable(d))
    decisions = [(event, d.sqn) for d in admitted for event in d.manifest.events if event.step in DECISIONS]
    loaded: set[int] = set()
    for number, (event, sqn) in enumerate(sorted(decisions, key=lambda decision: decision[0].at), 1):
        delivery = replayed.by_sqn[sqn]
        delivery.manifest.events.append(event.model_copy(update={"admission": number}))
        related = {other.sqn: replayed.occupant(other.slot) is other for other in replayed.update(delivery)}
        changed = {sqn for sqn, is_loaded in related.items() if is_loaded != (sqn in loaded)}
        loaded ^= changed
        if changed:
            entered, left = ({timeline.by_sqn[sqn] for sqn in sqns} for sqns in (changed & loaded, changed - loaded))
            yield event.at, entered, left
