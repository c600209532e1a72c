"""When a source's files are due: how often, or by which deadlines, and on which days none is."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, field_validator, model_validator

from tallybook.config.base import Many, Model, TimeZone
from tallybook.config.holiday_calendars import calendar_name, holidays_in
from tallybook.config.operations import cron_line
from tallybook.errors import suggest

Cadence = Literal["hourly", "daily", "weekly", "monthly"]
# Each period has some grace, since no delivery comes at the same second every time.
OVERDUE_AFTER: dict[Cadence, timedelta] = {
    "hourly": timedelta(minutes=90),
    "daily": timedelta(hours=26),
    "weekly": timedelta(days=8),
    "monthly": timedelta(days=33),
}
LONGEST_CLOSURE = 40  # a cron line is a mistake if this many of its days in a row are holidays of a named calendar


def _date_or_calendar(text: str) -> str:
    """Return a holiday's date, which alone starts with a digit, or a calendar's name."""
    if not text[:1].isdigit():
        return calendar_name(text)
    try:
        return str(date.fromisoformat(text))
    except ValueError:
        raise ValueError(f"'{text}' is not a date, such as 2025-12-24.") from None


class Expect(Model):
    by: str
    """A cron line of deadlines; or hourly, daily, weekly or monthly. Short form: `expect: daily`."""
    timezone: TimeZone = "UTC"
    """The time zone of the deadlines and the holidays."""
    holidays: Many[Annotated[str, AfterValidator(_date_or_calendar)]] = ()
    """The days on which no file is due: a country (US), a subdivision (DE-BY), an exchange (XNYS), or dates."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"by": value} if isinstance(value, str) else value

    @field_validator("by")
    @classmethod
    def _word_or_cron_line(cls, by: str) -> str:
        if len(by.split()) > 1:
            return cron_line(by)
        if (word := by.strip().lower()) not in OVERDUE_AFTER:
            raise ValueError(
                f"'{by}' is no period, and no cron line like \"0 7 * * 1-5\". {suggest(word, OVERDUE_AFTER)}"
            )
        return word

    @model_validator(mode="after")
    def _leaves_a_deadline(self) -> Self:
        if self.holidays and not self.cadence:
            from cronsim import CronSim

            days = CronSim(" ".join(["0 0", *self.by.split()[2:]]), datetime.now(UTC))
            if all(self._is_in_a_calendar(day.date()) for day in islice(days, LONGEST_CLOSURE)):
                raise ValueError(f"each day of `{self.by}` is a holiday, so no file would be due. Remove `holidays`.")
        return self

    def is_holiday(self, day: date) -> bool:
        return str(day) in self.holidays or self._is_in_a_calendar(day)

    def _is_in_a_calendar(self, day: date) -> bool:
        return any(day in holidays_in(name, day.year) for name in self.holidays if not name[0].isdigit())

    @property
    def cadence(self) -> Cadence | None:
        """`by`, if it is a word and no cron line."""
        return next((word for word in OVERDUE_AFTER if word == self.by), None)
