"""Works out the periods for which a series should have a file, and which files each has.

A dated file belongs to a period by its date alone, so what is missing does not depend on when files arrive.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, pairwise, takewhile
from statistics import median_low, mode

from tallybook.config.expect import OVERDUE_AFTER, Cadence, Expect
from tallybook.config.source import Source
from tallybook.model.timeline import Delivery, in_order
from tallybook.model.vendor_calendar import DAY, INSTANT, VendorCalendar

WEEKEND = {5, 6}
STEPS_PER_GAP = 6  # a series that skips periods more often than this is irregular
LONGEST_STRETCH = 3000  # the days or deadlines that are listed between two files; it bounds the work for a wrong date
AHEAD = 40  # the days or deadlines that are listed past the end
RECENT = 24  # the files that show on which day of a week or a month the next is due
FIRST_DAY: dict[Cadence, Callable[[date], date]] = {
    "weekly": lambda day: day - DAY * day.weekday(),
    "monthly": lambda day: day.replace(day=1),
}
CADENCE_OF_STEP: dict[int, Cadence] = {1: "daily", 7: "weekly", **dict.fromkeys(range(28, 36), "monthly")}


@dataclass
class Period:
    day: date  # the date that its file is for
    start: datetime  # files of earlier periods are dated before this moment, and those of later ones after it
    deadline: datetime | None = None
    files: list[Delivery] = field(default_factory=list)


class Schedule:
    """The periods of one scope's files, from the first file's to a little past `now`."""

    def __init__(self, source: Source, files: list[Delivery], now: datetime) -> None:
        self._lag, self._now = source.as_of.lag, now
        self._calendar = VendorCalendar(source.expect or Expect(by="daily"))
        self.slack = timedelta()  # a file that misses a deadline by less than this was meant for that deadline
        files = [d for d in in_order(files) if _own_date(d).year >= 1900 and _own_date(d) < now + DAY * AHEAD]
        dated = {d: stated for d in files if (stated := d.dating.stated)}
        timed = {d.pattern for d, stated in dated.items() if stated.time() != time()}
        self._is_dated, self._has_dates_only = bool(dated), bool(dated and not timed)
        # A date without a time is a day in the vendor's zone.
        self.moments = {d: _own_date(d) for d in files} | {
            d: self._calendar.start_of(stated.date()) for d, stated in dated.items() if d.pattern not in timed
        }
        self._by_day: dict[date, list[Delivery]] = defaultdict(list)
        for delivery in sorted(self.moments, key=self.moments.__getitem__):
            self._by_day[self.day(self.moments[delivery])].append(delivery)
        self.cadence = source.expect.cadence if source.expect else self._usual_cadence()
        if not self.moments:
            periods = []
        elif not source.expect:
            periods = self._inferred()
        elif self.cadence and (self.cadence != "hourly" or self._has_dates_only):
            periods = self._by_word(self.cadence, self.day(now))
        else:
            periods = self._by_cron_line(source.expect)
        self.periods = periods[next((n for n, period in enumerate(periods) if period.files), len(periods)) :]

    def day(self, moment: datetime) -> date:
        return moment.astimezone(self._calendar.zone).date()

    def _is_off(self, day: date, *, is_daily: bool) -> bool:
        """Whether no file is due for a period. New Year's Day excuses no whole month, but a listed date does."""
        return self._calendar.is_holiday(day) if is_daily else str(day) in self._calendar.expect.holidays

    def _usual_cadence(self) -> Cadence | None:
        steps = [(high - low).days for low, high in pairwise(self._by_day)]
        return CADENCE_OF_STEP.get(median_low(steps)) if len(steps) >= 3 else None

    def _inferred(self) -> list[Period]:
        """Return the periods of a regular series, which have no deadlines. An irregular series has none."""
        if not self.cadence or (self.cadence == "daily" and len(self._weekdays()) < 4):
            return []
        periods, days = self._by_word(self.cadence, None), list(self._by_day)
        gaps = {bisect_left(days, period.day) for period in periods if not period.files}
        return periods if len(gaps) <= 1 + (len(days) - 1) // STEPS_PER_GAP else []

    def _weekdays(self) -> set[int]:
        """Return the days of the week on which files usually come, from 0 for Monday. One missed day changes nothing.

        Among deltas, a snapshot on a Sunday does not make Sunday one of them.
        """
        days = [day for day, files in self._by_day.items() if any(d.kind.is_delta for d in files)] or list(self._by_day)
        seen = Counter(day.weekday() for day in days)
        passed = seen + Counter(day.weekday() for step in pairwise(days) for day in _between(*step))
        usual = {day for day in range(7) if passed[day] <= 1 or 2 * seen[day] >= passed[day]}
        works_weekends = 2 * sum(seen[day] for day in WEEKEND) >= sum(passed[day] for day in WEEKEND)
        return usual if works_weekends else usual - WEEKEND

    def _by_word(self, cadence: Cadence, today: date | None) -> list[Period]:
        """Return days, weeks or months. With `today` they go on past it, and each is due with its grace.

        No period lies between two files that are within the grace, such as those of 31 January and 1 March.
        """
        first_day, is_daily = FIRST_DAY.get(cadence, lambda day: day), cadence not in FIRST_DAY
        days, weekdays = list(self._by_day), self._weekdays() if is_daily else range(7)
        ends = [*days, max(today, days[-1]) + DAY * AHEAD] if today else days
        grace = OVERDUE_AFTER["daily" if is_daily else cadence]
        skipped = [day for low, high in pairwise(ends) if high - low > grace for day in _between(low, high)]
        periods, usual_day = {}, first_day if is_daily else _usual_day(days, first_day)
        for day in sorted(set(map(first_day, days + skipped))):
            named = usual_day(day)
            if day.weekday() in weekdays and not any(self._is_off(one, is_daily=is_daily) for one in {day, named}):
                start = self._calendar.start_of(day)
                periods[day] = Period(named, start, start + self._lag + grace if today else None)
        for day, files in self._by_day.items():
            if period := periods.get(first_day(day)):
                period.day = period.day if period.files else day
                period.files += files
        return list(periods.values())

    def _by_cron_line(self, expect: Expect) -> list[Period]:
        """Return a period for each time that the line names. A time on a holiday gives way to the next deadline."""
        times = list(self._times(expect))
        deadlines = [moment for moment in times if not self._calendar.is_holiday(self.day(moment))]
        if len(deadlines) < 2:
            return []
        self.slack = min(b - a for a, b in pairwise(times)) / 4
        on_day: dict[date, list[datetime]] = defaultdict(list)
        for moment in times:
            on_day[self.day(moment)].append(moment)
        spacing = min(((b - a).days for a, b in pairwise(on_day)), default=1)
        is_by_day = self._has_dates_only or (self._is_dated and len(on_day) == len(times))
        named = self._by_date(on_day, spacing) if is_by_day else self._by_time(deadlines)
        periods: list[Period] = []
        previous, grace = None, OVERDUE_AFTER[self.cadence] if self.cadence else timedelta()
        for moment, period in named.items():
            own = self.moments[period.files[0]] if period.files else period.start
            plain = bisect_left(deadlines, moment)
            lagged = (own.astimezone(self._calendar.zone) + self._lag).astimezone(UTC)
            place = max(plain, bisect_left(deadlines, lagged)) if self._lag and self._is_dated else plain
            if place < len(deadlines) and not self._is_off(period.day, is_daily=spacing == 1):
                if plain == previous and not periods[-1].files:
                    periods.pop()  # its own time fell on a holiday, and one deadline asks for one file
                period.deadline, previous = deadlines[place] + grace, plain
                periods.append(period)
        return periods

    def _times(self, expect: Expect) -> Iterator[datetime]:
        """Yield the times that the cron line names around the files and up to now, those on holidays too."""
        line = VendorCalendar(
            expect.model_copy(update={"by": "0 * * * *" if self.cadence else expect.by, "holidays": ()})
        )
        days = {day + DAY * n for day in (*self._by_day, self.day(self._now)) for n in (-1, 0)}
        marks = [*map(line.start_of, sorted({min(days) - DAY * 15, *days, max(days) + self._lag + DAY}))]
        for low, high in pairwise(marks):
            yield from islice(takewhile(high.__gt__, line.deadlines(low - INSTANT)), LONGEST_STRETCH)
        yield from islice(line.deadlines(marks[-1] - INSTANT), AHEAD)

    def _by_date(self, on_day: dict[date, list[datetime]], spacing: int) -> dict[datetime, Period]:
        """Give each file to the line's day that is nearest to its date, once the usual distance is added.

        The files of one day take that day's times in turn.
        """
        days = list(on_day)
        shift, each_day = self._usual_distance(days), median_low(map(len, self._by_day.values()))
        periods = {
            moment: Period(day - shift, self._calendar.start_of(day - shift))
            for day, times in on_day.items()
            for moment in times[:each_day]
        }
        for own, files in self._by_day.items():
            place = bisect_left(days, day := own + shift)
            nearest = min(days[max(place - 1, 0) : place + 1], key=lambda other: abs(other - day))
            if abs(nearest - day).days <= spacing // 2:
                times = on_day[nearest][:each_day]
                for n, delivery in enumerate(files):
                    period = periods[times[min(n, len(times) - 1)]]
                    period.day = period.day if period.files else own
                    period.files.append(delivery)
        return periods

    def _usual_distance(self, days: list[date]) -> timedelta:
        """Return how long before the line's days the files are dated: a day, for Monday to Friday under `2-6`."""
        dates, first, last = set(self._by_day), min(self._by_day), max(self._by_day)

        def misfits(shift: timedelta) -> int:
            expected = {day - shift for day in days if first <= day - shift <= last}
            return sum(not self._calendar.is_holiday(day) for day in expected - dates) + len(dates - expected)

        commonest = mode(days[min(bisect_left(days, own), len(days) - 1)] - own for own in self._by_day)
        return min((commonest, timedelta(), DAY, -DAY), key=misfits)

    def _by_time(self, times: list[datetime]) -> dict[datetime, Period]:
        """Give each file to the next time, or to the one that it has just missed if that has no file."""
        periods = {moment: Period(self.day(moment), moment) for moment in times}
        for delivery in (d for files in self._by_day.values() for d in files):
            place = bisect_left(times, own := self.moments[delivery])
            is_just_after = place and own - times[place - 1] < self.slack and not periods[times[place - 1]].files
            periods[times[min(place - bool(is_just_after), len(times) - 1)]].files.append(delivery)
        return periods


def _usual_day(days: list[date], first_day: Callable[[date], date]) -> Callable[[date], date]:
    """Return a function that gives the day of a week or a month for which a series with these dates has its file.

    That is the place that most dates share, counted from the period's start or its end, in days or in weekdays.
    """

    def span(day: date, skips_weekends: bool) -> list[date]:
        first = first_day(day)
        following = (first + DAY * n for n in range(31))
        return [d for d in following if first_day(d) == first and not (skips_weekends and d.weekday() in WEEKEND)]

    places = Counter(
        (skips_weekends, place)
        for day in days[-RECENT:]
        for skips_weekends in (False, True)
        if day in (among := span(day, skips_weekends))
        for place in (among.index(day), among.index(day) - len(among))
    )
    skips_weekends, place = min(places, key=lambda found: (-places[found], found[0], abs(found[1])))

    def usual_day(day: date) -> date:
        among = span(day, skips_weekends)
        return among[max(-len(among), min(place, len(among) - 1))]

    return usual_day


def _between(low: date, high: date) -> list[date]:
    return [low + DAY * n for n in range(1, min((high - low).days, LONGEST_STRETCH))]


def _own_date(delivery: Delivery) -> datetime:
    return delivery.dating.stated or delivery.manifest.undated_as_of
