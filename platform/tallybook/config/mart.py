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
READY = "ready_"  # before a readiness query's name, where it is listed among the checks


class Mart(Model):
    name: TableName
    """The config file's name."""
    description: str | None = None
    """Shown in Dagster and in the report."""
    start: Day = Field(ge=date(1900, 1, 1))
    """The first day."""
    end: Day | None = None
    """The last day. By default, each day is built once it has ended, in UTC."""
    sql: str | None = None
    """A query for one day's rows, with a `date` column; or a .sql file beside the config. By default NAME.sql."""
    dialect: str = "duckdb"
    """The dialect that its SQL is written in, such as postgres or bigquery."""
    look_back: int | None = Field(None, ge=0, le=3660)
    """How many earlier days of the marts that it reads a day waits for."""
    depends_on_past: bool = False
    """A day waits for the day before, and is built again whenever that one is."""
    unwatched: list[str] = Field(default_factory=list)
    """A list of [other tables](marts.md#other-tables) whose changes build no day again. `*` matches any text."""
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
    """A list of what [the report](report.md) shows of it. Changing them builds nothing again."""
    dashboard: str | None = None
    """The heading that its charts stand under, which marts can share. By default its name."""

    @property
    def last_day(self) -> date:
        return min(self.end or date.max, datetime.now(UTC).date() - timedelta(1))

    @property
    def days(self) -> list[date]:
        return days_between(self.start, self.last_day)

    def due_day(self, at: datetime) -> date:
        """The last day that had ended when the schedule last came round, at or before a moment."""
        from cronsim import CronSim

        local = (at + timedelta(seconds=1)).astimezone(ZoneInfo(self.schedule.timezone))
        came_round = next(CronSim(self.schedule.cron, local, reverse=True))
        return min(self.end or date.max, came_round.astimezone(UTC).date() - timedelta(1))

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
