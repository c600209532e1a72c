"""A vendor's deadlines and holidays. Alerts, gaps, the scorecard, Dagster and dbt all ask here when a file is due."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from tallybook.config.expect import OVERDUE_AFTER, Expect

DAY, MINUTE, INSTANT = timedelta(days=1), timedelta(minutes=1), timedelta.resolution


def days_of(first_year: int, last_year: int) -> list[date]:
    """Return the days of these years, and one more, which east of UTC begins within them."""
    first = date(first_year, 1, 1)
    return [first + n * DAY for n in range((date(last_year + 1, 1, 1) - first).days + 1)]


class VendorCalendar:
    def __init__(self, expect: Expect) -> None:
        self.expect, self.zone = expect, ZoneInfo(expect.timezone)
        self.is_holiday = expect.is_holiday

    def deadlines(self, after: datetime) -> Iterator[datetime]:
        """Yield the deadlines of a cron line that are later than a moment, in order and in UTC.

        When the clocks change, a fixed time that they skip is due at the change, and one that they repeat is due the
        first time. A line whose hour or minute starts with * is due whenever the clock shows one of its times.
        """
        from cronsim import CronSim

        last = after.astimezone(UTC)
        times = CronSim(self.expect.by, last.astimezone(self.zone))
        while (local := next(times, None)) is not None:
            deadline = local.astimezone(UTC)
            if self.is_holiday(local.date()):
                day_end = max(deadline, self.start_of(local.date() + DAY) - INSTANT)
                times = CronSim(self.expect.by, day_end.astimezone(self.zone))
            elif deadline > last:  # from within a repeated hour, cronsim goes back to a time in the first of the two
                yield (last := deadline)

    def deadlines_by_day(self, days: list[date]) -> dict[date, tuple[int, ...]]:
        """Return the deadlines of each of some consecutive days, in minutes from that date's midnight in UTC.

        Days with the same start, first deadline and end are alike, which spares listing millions of deadlines.
        """
        of_day = dict.fromkeys(days, tuple[int, ...]())
        alike: dict[tuple[timedelta, ...], tuple[int, ...]] = {}
        end = self.start_of(days[0])
        while first := next(rest := self.deadlines(end - INSTANT), None):
            if (day := first.astimezone(self.zone).date()) not in of_day:
                break
            midnight, end = datetime.combine(day, time(), UTC), self.start_of(day + DAY)
            if (kind := (self.start_of(day) - midnight, first - midnight, end - midnight)) not in alike:
                alike[kind] = tuple((due - midnight) // MINUTE for due in (first, *takewhile(end.__gt__, rest)))
            of_day[day] = alike[kind]
        return of_day

    def overdue_at(self, arrival: datetime, modified: datetime | None = None) -> datetime:
        """Return when the next delivery is overdue, if the last one was fetched at `arrival`.

        A file meets the first deadline from its arrival. But if it was fetched soon after a deadline for which it was
        `modified` in time, then it meets that one, and does not excuse the next.
        """
        arrival = arrival.astimezone(UTC)
        if not (cadence := self.expect.cadence):
            met, following = islice(self.deadlines(min(modified or arrival, arrival) - INSTANT), 2)
            return following if arrival <= met + (following - met) / 4 else self.overdue_at(arrival)
        overdue, day = arrival + OVERDUE_AFTER[cadence], arrival.astimezone(self.zone).date()
        while self.start_of(day) < overdue:
            if self.is_holiday(day):
                overdue += self.start_of(day + DAY) - max(self.start_of(day), arrival)
            day += DAY
        return overdue

    def start_of(self, day: date) -> datetime:
        """Return when one of the vendor's days begins, in UTC."""
        return datetime.combine(day, time(), self.zone).astimezone(UTC)
