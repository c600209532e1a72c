"""When a source's files are due: how often, or by which deadlines, and on which days none is."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, field_validator

from tallybook.config.base import Many, Model, TimeZone
from tallybook.config.holiday_calendars import calendar_name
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

    @property
    def cadence(self) -> Cadence | None:
        """`by`, if it is a word and no cron line."""
        return next((word for word in OVERDUE_AFTER if word == self.by), None)

    @property
    def window(self) -> timedelta | None:
        """The time that is allowed between deliveries, if it is always the same."""
        return OVERDUE_AFTER[self.cadence] if self.cadence and not self.holidays else None
