"""A vendor's deadlines and holidays. Alerts, gaps, the scorecard, Dagster and dbt all ask here when a file is due."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import islice
from zoneinfo import ZoneInfo

from tallybook.config.expect import OVERDUE_AFTER, Expect


class VendorCalendar:
    def __init__(self, expect: Expect) -> None:
        self.expect, self.zone = expect, ZoneInfo(expect.timezone)

    def is_holiday(self, day: date) -> bool:
        return str(day) in self.expect.holidays

    def deadlines(self, after: datetime) -> Iterator[datetime]:
        """Yield the deadlines of a cron line that are later than a moment, in order and in UTC."""
        from cronsim import CronSim

        times = CronSim(self.expect.by, after.astimezone(self.zone))
        return (time.astimezone(UTC) for time in times if not self.is_holiday(time.date()))

    def overdue_at(self, arrival: datetime) -> datetime | None:
        """Return when the next delivery is overdue, if the last one arrived at this moment; None if none is due."""
        if cadence := self.expect.cadence:
            return arrival + OVERDUE_AFTER[cadence]
        return next(islice(self.deadlines(arrival), 1, None), None)  # the arrival itself meets the first deadline
