"""Says of each period for which a source's file was due whether it came on time, late or not at all."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Literal

from tallybook.config.source import Source
from tallybook.model.periods import Schedule
from tallybook.model.scope import recurring_scope
from tallybook.model.timeline import NEVER, Delivery, Timeline

Outcome = Literal["on_time", "late", "missing", "backfilled"]
SEVERAL = 3  # the files that it takes to show a vendor's habit
STRAY = timedelta(days=300)  # a file that is not loaded, and is dated this far from all others, has a wrong date


@dataclass(frozen=True)
class Due:
    day: date  # the date that the file is for
    deadline: datetime | None  # None without `expect`
    scope: str  # the scope that the files' names give, or ""
    delivery: Delivery | None  # the first to arrive for the period
    outcome: Outcome

    @property
    def label(self) -> str:
        return f"{self.day} ({self.scope})" if self.scope else str(self.day)


def due_periods(source: Source, timeline: Timeline, now: datetime) -> list[Due]:
    """Return the periods that have their file or are past their deadline, in order of day and scope."""
    files = [d for d in timeline.by_sqn.values() if not d.is_import and not d.error]
    found: list[Due] = []
    for scope, deliveries in _by_scope(source, files).items():
        is_closed = scope.lower() in map(str.lower, source.closed)
        found += _due(source, scope, deliveries, now, watched_since(timeline), is_closed=is_closed)
    return sorted(found, key=lambda due: (due.day, due.scope))


def watched_since(timeline: Timeline) -> datetime:
    """Return when the source's first file was found."""
    return next((d.manifest.found_at for d in timeline.by_sqn.values() if not d.is_import), NEVER)


def _by_scope(source: Source, files: list[Delivery]) -> dict[str, list[Delivery]]:
    """Group the files by the scopes in their names. Scopes that follow each other, as batches do, are one series."""
    dated = [d for d in files if d.dating.stated]
    files = dated if dated and not source.as_of.column else files
    by_scope: dict[str, list[Delivery]] = defaultdict(list)
    for delivery in files:
        by_scope[recurring_scope(source, delivery.name_values)].append(delivery)
    spans = sorted((min(dates), max(dates)) for same in by_scope.values() if (dates := [d.position[0] for d in same]))
    are_batches = len(spans) > 1 and all(end < start for (_, end), (start, _) in pairwise(spans))
    return {"": files} if are_batches else by_scope


def _due(
    source: Source, scope: str, files: list[Delivery], now: datetime, watched: datetime, *, is_closed: bool
) -> Iterator[Due]:
    schedule = Schedule(source, _without_strays(source, files), now)
    arrivals, periods = _arrivals(files, schedule), schedule.periods
    firsts = [min(period.files, key=arrivals.__getitem__, default=None) for period in periods]
    deadlines = [period.deadline for period in periods]
    came = [arrivals[first] if first else None for first in firsts]
    if not source.as_of.lag and _are_due_a_period_later(came, deadlines, schedule.slack, watched):
        deadlines = [*deadlines[1:], None]
    last = max((n for n, first in enumerate(firsts) if first), default=0)
    for n, (period, first, deadline) in enumerate(zip(periods, firsts, deadlines, strict=True)):
        if first:
            outcome: Outcome = "late" if arrivals[first] > (deadline or NEVER) else "on_time"
            yield Due(period.day, deadline, scope, first, "backfilled" if (deadline or NEVER) < watched else outcome)
        elif (deadline or period.start) <= now and (n < last or (deadline and not is_closed)):
            yield Due(period.day, deadline, scope, None, "missing")


def _without_strays(source: Source, files: list[Delivery]) -> list[Delivery]:
    """Leave out the files whose wrong date would make years look missing. Under `expect` time goes on anyway."""
    dates = [d.position[0] for d in files if d.manifest.admission and d.as_of]
    if not dates:
        return files
    first, last = min(dates), max(dates)
    return [d for d in files if first - d.position[0] < STRAY and (source.expect or d.position[0] - last < STRAY)]


def _arrivals(files: list[Delivery], schedule: Schedule) -> dict[Delivery, datetime]:
    """Return when each file reached the origin: at its modification time if that is plausible, or else when found.

    It is not plausible before the file's own day, nor before a run that found a later file but not this one.
    """
    arrivals: dict[Delivery, datetime] = {}
    newest = None
    for delivery in (d for d in files if d in schedule.moments):
        own, modified, found = schedule.moments[delivery], delivery.manifest.undated_as_of, delivery.manifest.found_at
        if newest is None or own >= schedule.moments[newest]:
            newest = delivery
        was_absent = newest is not delivery and modified < newest.manifest.found_at
        is_plausible = modified <= found and not was_absent and schedule.day(modified) >= schedule.day(own)
        arrivals[delivery] = modified if is_plausible else found
    return arrivals


def _are_due_a_period_later(
    arrivals: list[datetime | None], deadlines: list[datetime | None], slack: timedelta, watched: datetime
) -> bool:
    """Whether several files came in time for the next period's deadline, and hardly any near their own.

    Fewer will do if they have all come over half a period after their own, since before the first was found.
    """
    delays = {
        own: arrival - own
        for arrival, (own, following) in zip(arrivals, pairwise(deadlines), strict=False)
        if arrival and own and following and arrival <= following + slack
    }
    if len(delays) < SEVERAL:
        return min(delays, default=NEVER) < watched and min(delays.values()) > 2 * slack
    return 10 * sum(delay <= slack for delay in delays.values()) < len(delays)
