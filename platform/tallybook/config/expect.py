"""When a source's files are due: how often, or by which deadlines, and on which days none is."""

from datetime import timedelta
from typing import Any, Literal, get_args

from pydantic import field_validator

from tallybook.config.base import Many, Model, TimeZone
from tallybook.config.operations import cron_line

Cadence = Literal["hourly", "daily", "weekly", "monthly"]
# Each period has some grace, since no delivery comes at the same second every time.
OVERDUE_AFTER: dict[Cadence, timedelta] = {
    "hourly": timedelta(minutes=90),
    "daily": timedelta(hours=26),
    "weekly": timedelta(days=8),
    "monthly": timedelta(days=33),
}


class Expect(Model):
    by: str
    """A cron line of deadlines; or hourly, daily, weekly or monthly. Short form: `expect: daily`."""
    timezone: TimeZone = "UTC"
    """The time zone of the deadlines and the holidays."""
    holidays: Many[str] = ()
    """The days on which no file is due: a country (US), a subdivision (DE-BY), an exchange (XNYS), or dates."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"by": value} if isinstance(value, str) else value

    @field_validator("by")
    @classmethod
    def _word_or_cron_line(cls, by: str) -> str:
        word = by.strip().lower()
        return word if word in get_args(Cadence) else cron_line(by)

    @property
    def cadence(self) -> Cadence | None:
        """`by`, if it is a word and no cron line."""
        return next((word for word in OVERDUE_AFTER if word == self.by), None)
