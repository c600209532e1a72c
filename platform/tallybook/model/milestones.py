"""Works out from the manifests which deliveries were loaded at each time in the past.

The history can be queried as it was known at an earlier time. In a normal run the warehouse records that as each
delivery is loaded or retracted. A rebuild, a restore and `verify` start from the lake alone, so they repeat those
steps: each "milestone" is one set of loaded deliveries, with the time from which it held.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from tallybook.config.table_spec import TableSpec
from tallybook.model.manifest import DECISIONS, REFUSED, Event, Manifest
from tallybook.model.timeline import Delivery, Timeline, in_order


@dataclass(frozen=True)
class LoadedSetChange:
    """The deliveries that one decision, such as a load or a retraction, added to the history and took out of it."""

    at: datetime
    entered: set[Delivery]
    left: set[Delivery]


@dataclass
class Milestone:
    """The deliveries that were loaded from some time on. A warehouse goes from one milestone to the next in one commit.

    Usually a milestone stands for one decision. Consecutive decisions that each only add a newest delivery, as in a
    backfill, are merged into one milestone to save commits. `at` is then the time of the first of them, and
    `known_from` has the times of the others.
    """

    at: datetime | None  # None if nothing has been decided yet
    loaded: list[Delivery]  # in the order in which they apply, so the deliveries of `known_from` are the last
    known_from: dict[int, datetime] = field(default_factory=dict)  # the time of each later admission, by delivery_sqn

    def after(self, committed: list[Delivery]) -> "Milestone | None":
        """Return a milestone for the deliveries that are still to commit, or None if `committed` has them all.

        A merged milestone may take several commits. `committed` is the start of `loaded` that is done.
        """
        if len(committed) == len(self.loaded):
            return None
        first, *later = (delivery.sqn for delivery in self.loaded[len(committed) :])
        return Milestone(self.known_from[first], self.loaded, {sqn: self.known_from[sqn] for sqn in later})


def milestones(
    changes: list[LoadedSetChange],
    admitted: list[Delivery],
    committed: Collection[Delivery] = (),
    through: datetime | None = None,
) -> list[Milestone]:
    """Return the milestones that take a warehouse from its present state to the deliveries that are `admitted` now.

    `changes` is the source's whole past, from `past_changes`. The warehouse holds the deliveries `committed`, and has
    applied the decisions up to the time `through`.
    """
    shown = _count_shown(changes, committed, through) if through else 0
    loaded: set[Delivery] = set()
    for change in changes[:shown]:
        loaded ^= change.entered | change.left
    found: list[Milestone] = []
    current, may_share = in_order(committed), False
    is_on_course = loaded == set(committed)
    for change in changes[shown:]:
        loaded ^= change.entered | change.left
        is_append = is_on_course and _only_appends(change, current)
        if is_append and may_share:
            [delivery] = change.entered
            found[-1].loaded.append(delivery)
            found[-1].known_from[delivery.sqn] = change.at
        else:
            found.append(Milestone(change.at, current := in_order(loaded)))
        may_share, is_on_course = is_append, True
    if current != admitted:  # as when an admitted delivery cannot be loaded, and the next run has yet to hold it
        found.append(Milestone(changes[-1].at if changes else None, admitted))
    return found


def _only_appends(change: LoadedSetChange, loaded: list[Delivery]) -> bool:
    """Whether a change does nothing but add one delivery after all that are loaded."""
    comes_last = not loaded or all(delivery.position > loaded[-1].position for delivery in change.entered)
    return comes_last and len(change.entered) == 1 and not change.left


def _count_shown(changes: list[LoadedSetChange], committed: Collection[Delivery], through: datetime) -> int:
    """Return how many of the changes a warehouse has already applied.

    The time `through` alone may not tell, since decisions may share a time and machines' clocks may disagree. Of the
    counts that fit the time, this takes the one that gives the warehouse's set of deliveries.
    """
    differing, by_time, by_deliveries = set(committed), 0, 0
    for change, latest in zip(changes, accumulate((change.at for change in changes), max), strict=True):
        if latest > through:
            break
        differing ^= change.entered | change.left
        by_time += 1
        if latest == through and not differing:
            by_deliveries = by_time
    return by_deliveries or by_time


def past_changes(
    source: TableSpec, timeline: Timeline, is_loadable: Callable[[Delivery], bool]
) -> list[LoadedSetChange]:
    """Replay a source's decisions in their order, and return what each did to the set of loaded deliveries.

    Today's config applies, and may no longer be able to load a delivery that was admitted back then. `is_loadable`
    tells that. It is given each delivery with only the events that came before the admission.
    """
    replayed = Timeline(source, (manifest.model_copy(update={"events": []}) for manifest in timeline.manifests))
    changes: list[LoadedSetChange] = []
    loaded: set[Delivery] = set()
    retracted_at = None  # the time of the last change, if that was a retraction
    for number, (sqn, event) in enumerate(_decisions_in_order(timeline.manifests), 1):
        delivery = replayed.by_sqn[sqn]
        if event.step == "admitted" and not is_loadable(delivery):
            continue
        delivery.manifest.events.append(event.model_copy(update={"admission": number}))
        related = {timeline.by_sqn[d.sqn]: replayed.occupant(d.slot) is d for d in replayed.update(delivery)}
        if changed := {other for other, is_loaded in related.items() if is_loaded != (other in loaded)}:
            loaded ^= changed
            if event.step == "retracted" and event.at == retracted_at:  # files retracted together are one change
                last = changes.pop()
                changed ^= last.entered | last.left
            changes.append(LoadedSetChange(event.at, entered=changed & loaded, left=changed - loaded))
            retracted_at = event.at if event.step == "retracted" else None
    return changes


class _Turn(NamedTuple):
    """The sort key of a decision: its time, and then its delivery and its place in that delivery's manifest."""

    not_before: datetime  # its time, or that of an earlier decision in its manifest if that is later
    sqn: int
    place: int  # among its manifest's decisions


def _decisions_in_order(manifests: list[Manifest]) -> Iterator[tuple[int, Event]]:
    """Yield in order, with its delivery_sqn, each decision about a delivery that was ever admitted.

    Decisions go by their times, but clocks can be wrong. So the order of events within a manifest, and the numbers of
    admissions, overrule the times.
    """
    decisions = {m.sqn: _effective_decisions(m) for m in manifests if m.has_been("admitted")}
    numbers = {
        _Turn(not_before, sqn, place): events[place].admission or 0
        for sqn, events in decisions.items()
        for place, not_before in enumerate(accumulate((event.at for event in events), max))
    }
    admissions = deque(sorted((number, turn) for turn, number in numbers.items() if number))
    yielded: Counter[int] = Counter()
    for turn in sorted(numbers):
        due = []
        while admissions and admissions[0][0] <= numbers[turn]:
            due.append(admissions.popleft()[1])
        for _, sqn, place in [*due, turn]:
            yield from ((sqn, event) for event in decisions[sqn][yielded[sqn] : place + 1])
            yielded[sqn] = max(yielded[sqn], place + 1)


def _effective_decisions(manifest: Manifest) -> list[Event]:
    """Return a delivery's decisions and acceptances, without the admissions that the warehouse refused to load.

    Such an admission is followed by a decision with the rule REFUSED, with no load between the two.
    """
    events: list[Event] = []
    is_unloaded = False
    for event in manifest.events:
        if event.step in DECISIONS or event.step == "accepted":
            if is_unloaded and event.rule == REFUSED:
                events.pop()
            events.append(event)
            is_unloaded = event.step == "admitted"
        elif event.step == "loaded":
            is_unloaded = False
    return events
