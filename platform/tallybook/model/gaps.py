"""Finds the deltas that are missing from a series, from the running numbers or the dates of those that arrived."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

from tallybook.config.date_format import format_pattern
from tallybook.config.source import Source
from tallybook.errors import some
from tallybook.model.dating import DAY, ENDING, MONTH, YEAR_FIRST
from tallybook.model.kinds import Kind, kinds_of
from tallybook.model.periods import Schedule
from tallybook.model.timeline import Delivery, Timeline, in_order

ONE_DAY = timedelta(days=1)
SHORT_DATE = re.compile(rf"[1-9]\d{MONTH}{DAY}")


@dataclass(frozen=True)
class Gap:
    before: Delivery
    after: Delivery
    missing: str  # such as "number 7" or "2024-01-05"
    may_hold: bool = True  # false if only the dates so far suggest that a delta is due each week or month

    def __str__(self) -> str:
        return f"No delta has arrived for {self.missing}, between {self.before.name} and {self.after.name}."


def find_gaps(source: Source, timeline: Timeline) -> dict[int, Gap]:
    """Return the open gaps, by the sqn of the delta after each. A held or retracted delta counts as having arrived."""
    if source.gaps == "ignore" or Kind.DELTA not in kinds_of(source):
        return {}
    if timeline.known_gaps is None:
        timeline.known_gaps = _gaps_of_all_scopes(source, timeline)
    return timeline.known_gaps


def _gaps_of_all_scopes(source: Source, timeline: Timeline) -> dict[int, Gap]:
    by_scope: dict[str, list[Delivery]] = defaultdict(list)
    for delivery in in_order(d for d in timeline.by_sqn.values() if not d.error):
        by_scope[delivery.named_scope].append(delivery)
    series = [_Series(source, timeline, deliveries) for deliveries in by_scope.values()]
    uses = Counter(number for one in series for number in set(one.numbers.values()))
    shared = set(uses) if set(uses.values()) == {1} else set()  # all scopes draw their numbers from one counter
    return {gap.after.sqn: gap for one in series for gap in one.gaps(shared.difference(one.numbers.values()))}


class _Series:
    """The deliveries of one named scope, in the order in which they apply."""

    def __init__(self, source: Source, timeline: Timeline, deliveries: list[Delivery]) -> None:
        self._source = source
        self._deltas = [d for d in deliveries if d.kind.is_delta]
        self._snapshots = [d for d in deliveries if d.kind.is_snapshot and timeline.occupant(d.slot) is d]
        self.numbers = self._running_numbers()

    def gaps(self, shared: set[int]) -> Iterator[Gap]:
        """Yield the series' gaps. `shared` has the running numbers that other scopes have used, which are no gaps.

        Dates are checked only if the names have no running number that continues from day to day, since an unbroken
        number shows that nothing is missing.
        """
        days = {d: _day(d) for d in self.numbers}
        restarts_daily = len({(days[d], n) for d, n in self.numbers.items()}) > len(set(self.numbers.values()))
        runs: dict[date | None, dict[int, Delivery]] = defaultdict(dict)
        for delivery, number in self.numbers.items():
            runs[days[delivery] if restarts_daily else None][number] = delivery
        pairs = [(run[low], run[high]) for run in runs.values() for low, high in pairwise(sorted(run))]
        steps = [self.numbers[after] - self.numbers[before] for before, after in pairs]
        is_counted = bool(steps) and 2 * steps.count(1) >= len(steps)
        if is_counted:
            yield from filter(None, (self._number_gap(before, after, shared) for before, after in pairs))
        if restarts_daily or not is_counted:
            yield from self._date_gaps()

    def _digits(self, delivery: Delivery) -> list[str]:
        """Return the groups of digits in a name that are not part of its date."""
        format = self._source.as_of.format
        dates = format_pattern(format) if format else YEAR_FIRST
        return re.findall("[0-9]+", dates.sub("|", ENDING.sub("", delivery.name)))

    def _running_numbers(self) -> dict[Delivery, int]:
        """Return each delta's number, if exactly one group of digits varies among names of the usual form."""
        digits = {delivery: groups for delivery in self._deltas if (groups := self._digits(delivery))}
        if 2 * len(digits) <= len(self._deltas):
            return {}
        [(usual, _)] = Counter(map(len, digits.values())).most_common(1)
        alike = [groups for groups in digits.values() if len(groups) == usual]
        varying = [place for place in range(usual) if len({groups[place] for groups in alike}) > 1]
        if len(varying) != 1 or all(SHORT_DATE.fullmatch(groups[varying[0]]) for groups in alike):
            return {}
        return {d: int(groups[varying[0]]) for d, groups in digits.items() if len(groups) > varying[0]}

    def _number_gap(self, before: Delivery, after: Delivery, shared: set[int]) -> Gap | None:
        """Return the gap between two deltas' numbers, or None if there is none or later snapshots make up for it."""
        first, last = self.numbers[before] + 1, self.numbers[after] - 1
        if all(number in shared for number in range(first, last + 1)):
            return None

        def is_later(snapshot: Delivery) -> bool:
            """Whether a snapshot follows the missing deltas, or stands in the place of the last one."""
            day, next_day = _day(snapshot), _day(after)
            is_adjacent = bool(day and next_day and next_day - day <= ONE_DAY) or last in map(
                int, self._digits(snapshot)
            )
            return snapshot.position > after.position or (snapshot.position > before.position and is_adjacent)

        if self._cover_all(list(filter(is_later, self._snapshots))):
            return None
        return Gap(before, after, f"number {first}" if first == last else f"numbers {first} to {last}")

    def _date_gaps(self) -> Iterator[Gap]:
        """Yield the periods that the series has skipped and no snapshot makes up for."""
        deltas, snapshots = ([d for d in same if d.dating.stated] for same in (self._deltas, self._snapshots))
        if not deltas:
            return
        expect, now = self._source.expect, datetime.now(UTC)
        among = [d for d in snapshots if expect or deltas[0].position < d.position]
        schedule = Schedule(self._source, deltas + among, now)
        moments, may_hold = schedule.moments, bool(expect) or schedule.cadence == "daily"
        files, snapshots = (
            sorted((d for d in same if d in moments), key=moments.__getitem__) for same in (moments, among)
        )
        skipped: dict[int, list[str]] = defaultdict(list)  # by the place of the next file
        for period in schedule.periods:
            if not period.files and period.start <= now:
                later = snapshots[bisect_right(snapshots, period.start, key=moments.__getitem__) :]
                if not self._cover_all(later):
                    skipped[bisect_right(files, period.start, key=moments.__getitem__)].append(str(period.day))
        for place, days in skipped.items():
            if place and (after := next((d for d in files[place:] if d.kind.is_delta), None)):
                yield Gap(files[place - 1], after, some(dict.fromkeys(days)), may_hold)

    def _cover_all(self, snapshots: list[Delivery]) -> bool:
        """Whether these snapshots together cover every part of the table that the series' snapshots have had."""
        return bool(snapshots) and _digests(snapshots) >= _digests(self._snapshots)


def _day(delivery: Delivery) -> date | None:
    """Return the day that a delivery's name or date column states, or None if it is dated by modification time."""
    return stated.date() if (stated := delivery.dating.stated) else None


def _digests(snapshots: list[Delivery]) -> set[str]:
    return {digest for snapshot in snapshots if snapshot.staged for digest in snapshot.staged.scope or ()}
