"""A vendor's deadlines and holidays. Alerts, gaps, the scorecard, Dagster and dbt all ask here when a file is due."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from tallybook.config.expect import OVERDUE_AFTER, Expect
from tallybook.config.holiday_calendars import holidays_in

DAY, INSTANT = timedelta(days=1), timedelta.resolution
LONGEST_CLOSURE = timedelta(days=3 * 366)  # if all deadlines fall on holidays for this long, none is looked for


class VendorCalendar:
    def __init__(self, expect: Expect) -> None:
        self.expect, self.zone = expect, ZoneInfo(expect.timezone)
        self._dates = {day for day in expect.holidays if day[0].isdigit()}
        self._calendars = [name for name in expect.holidays if name not in self._dates]

    def is_holiday(self, day: date) -> bool:
        return str(day) in self._dates or any(day in holidays_in(name, day.year) for name in self._calendars)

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
                if deadline - last > LONGEST_CLOSURE:
                    return
                day_end = max(deadline, self.start_of(local.date() + DAY) - INSTANT)
                times = CronSim(self.expect.by, day_end.astimezone(self.zone))
            elif deadline > last:  # from within a repeated hour, cronsim goes back to a time in the first of the two
                yield (last := deadline)

    def overdue_at(self, arrival: datetime) -> datetime | None:
        """Return when the next delivery is overdue, if the last one arrived at this moment; None if none is due."""
        arrival = arrival.astimezone(UTC)
        if not (cadence := self.expect.cadence):
            return next(islice(self.deadlines(arrival - INSTANT), 1, None), None)  # the arrival meets the first one
        overdue, day = arrival + OVERDUE_AFTER[cadence], arrival.astimezone(self.zone).date()
        while self.start_of(day) < overdue:
            if self.is_holiday(day):
                overdue += self.start_of(day + DAY) - max(self.start_of(day), arrival)
            day += DAY
        return overdue

    def start_of(self, day: date) -> datetime:
        """Return when one of the vendor's days begins, in UTC."""
        return datetime.combine(day, time(), self.zone).astimezone(UTC)
