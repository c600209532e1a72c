"""The periods that a mart can be built by. A period is named by its start: a date, or for an hour a time in UTC."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

Every = Literal["hour", "day", "week", "month", "quarter", "change"]
HOUR_FORMAT = "%Y-%m-%dT%H:%M"
MONTHS = {"month": 1, "quarter": 3}
CRONS = {"hour": "0 * * * *", "week": "0 0 * * 1", "month": "0 0 1 * *", "quarter": "0 0 1 1,4,7,10 *"}


class Hour(datetime):
    """The start of an hour. It prints as the command line takes it."""

    def __str__(self) -> str:
        return self.strftime(HOUR_FORMAT)


class _Whole(date):
    def __str__(self) -> str:
        return "the table"


WHOLE: date = _Whole(1970, 1, 1)  # stands for the only part of a mart that has no period


def moment(start: date) -> datetime:
    """Return a time in UTC. A date stands for its midnight, and a time without a zone is in UTC."""
    if not isinstance(start, datetime):
        return datetime.combine(start, time(), UTC)
    return start.astimezone(UTC) if start.tzinfo else start.replace(tzinfo=UTC)


def day_of(start: date) -> date:
    return moment(start).date() if isinstance(start, datetime) else start


@dataclass(frozen=True)
class Grain:
    """The length of a mart's periods. Periods are numbered in order, and a week starts on Monday."""

    every: Every

    @property
    def is_whole(self) -> bool:
        return self.every == "change"

    @property
    def noun(self) -> str:
        return "table" if self.is_whole else self.every

    @property
    def cron(self) -> str:
        """The schedule that fires as each period ends."""
        return CRONS.get(self.every, "0 0 * * *")

    @property
    def columns(self) -> dict[str, str]:
        """The columns that say which period a row belongs to, with their types. The last one names the period."""
        if self.every == "hour":
            return {"date": "DATE", "hour": "TIMESTAMPTZ"}
        return {} if self.is_whole else {"date": "DATE"}

    @property
    def column(self) -> str:
        return "hour" if self.every == "hour" else "date"

    def values(self, start: date) -> dict[str, date]:
        """Return what a period's rows have in `columns`."""
        return {name: start if name == "hour" else day_of(start) for name in self.columns}

    def number(self, at: date) -> int:
        """Return the number of the period that contains a day or a time."""
        day = day_of(at)
        match self.every:
            case "hour":
                return day.toordinal() * 24 + moment(at).hour
            case "day":
                return day.toordinal()
            case "week":
                return (day.toordinal() - 1) // 7
            case "change":
                return 0
        return (day.year * 12 + day.month - 1) // MONTHS[self.every]

    def start(self, number: int) -> date:
        match self.every:
            case "hour":
                day = date.fromordinal(number // 24)
                return Hour(day.year, day.month, day.day, number % 24, tzinfo=UTC)
            case "day":
                return date.fromordinal(number)
            case "week":
                return date.fromordinal(number * 7 + 1)
            case "change":
                return WHOLE
        year, month = divmod(number * MONTHS[self.every], 12)
        return date(year, month + 1, 1)

    def floor(self, at: date) -> date:
        """Return the period that contains a day or a time."""
        return self.shift(at, 0)

    def shift(self, at: date, periods: int) -> date:
        return self.start(self.number(at) + periods)

    def last_of(self, at: date) -> date:
        """Return the period that contains a time, or the last moment of a day."""
        return self.floor(at if isinstance(at, datetime) else datetime.combine(at, time.max))

    def last_day(self, start: date) -> date:
        return day_of(moment(self.shift(start, 1)) - timedelta(seconds=1))

    def between(self, first: date, last: date) -> list[date]:
        return [self.start(number) for number in range(self.number(first), self.number(last) + 1)]


DAILY = Grain("day")
