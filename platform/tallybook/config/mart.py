"""A mart: a query that gives one day's rows, and when to run it."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, model_validator

from tallybook.config.base import EntryError, Model, date_text
from tallybook.config.chart import Chart
from tallybook.config.column import Column
from tallybook.config.operations import Retries, Schedule
from tallybook.config.source import TableName

Day = Annotated[date, BeforeValidator(lambda text: date.fromisoformat(date_text(text)))]
Checks = Annotated[
    dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str],
    BeforeValidator(
        lambda value: {"query": value} if isinstance(value, str) else value, json_schema_input_type=dict[str, str] | str
    ),
]
READY = "ready_"  # the prefix of a readiness query's name when it is listed among the checks


class Mart(Model):
    name: TableName
    """The config file's name."""
    description: str | None = None
    """Shown in Dagster and in the report."""
    start: Day = Field(ge=date(1900, 1, 1))
    """The first day to build."""
    end: Day | None = None
    """The last day to build. By default there is none, and each day is built once it has ended in UTC."""
    sql: str | None = None
    """A query for one day's rows, with a `date` column; or a .sql file beside the config. By default NAME.sql."""
    dialect: str = "duckdb"
    """The dialect of the mart's SQL, such as postgres or bigquery."""
    look_back: int | None = Field(None, ge=0, le=3660)
    """Before a day is built, wait for this many earlier days of the marts that the query reads."""
    depends_on_past: bool = False
    """A day waits for the day before, and is built again whenever that one is."""
    unwatched: list[str] = Field(default_factory=list)
    """A list of [other tables](marts.md#other-tables) whose changes trigger no rebuild. `*` matches any text."""
    columns: dict[str, Column] = Field(default_factory=dict)
    """The table's columns and types. Needed only by a mart that reads its own earlier days."""
    ready: Checks = Field(default_factory=dict)
    """Queries by name. A day waits until each gives a row of true values."""
    checks: Checks = Field(default_factory=dict)
    """Queries by name, run on the built day. Each passes if it gives a row of true values."""
    schedule: Schedule = Field(default_factory=lambda: Schedule(cron="0 0 * * *"))
    """In Dagster, when the days that have ended are built. By default at midnight, UTC."""
    retries: Retries = Field(default_factory=Retries)
    """Overrides the project's `retries`."""
    charts: list[Chart] = Field(default_factory=list)
    """A list of the mart's charts in [the report](report.md). Changing them rebuilds nothing."""
    dashboard: str | None = None
    """The report's heading for the mart's charts. Marts can share one. By default, the mart's name."""

    @property
    def last_day(self) -> date:
        return min(self.end or date.max, datetime.now(UTC).date() - timedelta(1))

    @property
    def days(self) -> list[date]:
        return days_between(self.start, self.last_day)

    def due_day(self, at: datetime) -> date:
        """Return the last day that had ended by the latest scheduled time at or before `at`."""
        from cronsim import CronSim

        local = (at + timedelta(seconds=1)).astimezone(ZoneInfo(self.schedule.timezone))
        scheduled_at = next(CronSim(self.schedule.cron, local, reverse=True))
        return min(self.end or date.max, scheduled_at.astimezone(UTC).date() - timedelta(1))

    @model_validator(mode="after")
    def _has_one_check_of_a_name(self) -> Self:
        if twice := self.checks.keys() & {READY + name for name in self.ready}:
            raise EntryError("checks", min(twice), problem="is the name that a query in `ready` is shown by.")
        return self

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.end and self.end < self.start:
            raise EntryError("end", problem="is before `start`.")
        return self


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(days) for days in range((last - first).days + 1)]
