"""Finds the deltas that are missing from a series, from the running numbers or daily dates of those that arrived."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from tallybook.config.date_format import format_pattern
from tallybook.config.source import Source
from tallybook.errors import some
from tallybook.model.dating import DAY, ENDING, MONTH, YEAR_FIRST
from tallybook.model.kinds import Kind, kinds_of
from tallybook.model.timeline import Delivery, Timeline, in_order

ONE_DAY = timedelta(days=1)
WEEKEND = {5, 6}
DAYS_PER_GAP = 6  # a series that skips days more often than this is irregular
SHORT_DATE = re.compile(rf"[1-9]\d{MONTH}{DAY}")


@dataclass(frozen=True)
class Gap:
    before: Delivery
    after: Delivery
    missing: str  # such as "number 7" or "2024-01-05"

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
        """Yield the days that a daily series has skipped and no snapshot makes up for. An irregular series has none."""
        by_day: dict[date, list[Delivery]] = defaultdict(list)
        for delivery in self._deltas:
            if day := _day(delivery):
                by_day[day].append(delivery)
        days, full = sorted(by_day), {snapshot: day for snapshot in self._snapshots if (day := _day(snapshot))}
        steps, full_days = list(pairwise(days)), set(full.values())
        is_daily = self._source.expect and self._source.expect.cadence == "daily"
        if sum(high - low == ONE_DAY for low, high in steps) < (1 if is_daily else 2):
            return
        weekdays = usual_weekdays(days)
        skipped = {
            step: missing
            for step in steps
            if (missing := [d for d in _between(*step) if d.weekday() in weekdays and d not in full_days])
        }
        if len(weekdays) < 4 or len(skipped) > 1 + len(steps) // DAYS_PER_GAP:
            return
        for (low, high), missing in skipped.items():
            if uncovered := [d for d in missing if not self._cover_all([s for s in full if full[s] >= d])]:
                yield Gap(by_day[low][-1], by_day[high][0], some(map(str, uncovered)))

    def _cover_all(self, snapshots: list[Delivery]) -> bool:
        """Whether these snapshots together cover every part of the table that the series' snapshots have had."""
        return bool(snapshots) and _digests(snapshots) >= _digests(self._snapshots)


def usual_weekdays(days: list[date]) -> set[int]:
    """Return the days of the week on which a series usually delivers, from 0 for Monday.

    One missed day changes nothing.
    """
    seen = Counter(day.weekday() for day in days)
    passed = Counter(day.weekday() for day in [days[0], *_between(days[0], days[-1]), days[-1]])
    usual = {day for day in range(7) if passed[day] <= 1 or 2 * seen[day] >= passed[day]}
    works_weekends = 2 * sum(seen[day] for day in WEEKEND) >= sum(passed[day] for day in WEEKEND)
    return usual if works_weekends else usual - WEEKEND


def _between(low: date, high: date) -> list[date]:
    return [low + ONE_DAY * n for n in range(1, (high - low).days)]


def _day(delivery: Delivery) -> date | None:
    """Return the day that a delivery's name or date column states, or None if it is dated by modification time."""
    return stated.date() if (stated := delivery.dating.stated) else None


def _digests(snapshots: list[Delivery]) -> set[str]:
    return {digest for snapshot in snapshots if snapshot.staged for digest in snapshot.staged.scope or ()}
