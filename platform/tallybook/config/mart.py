"""A mart: a query that gives one period's rows, and when to run it."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, model_validator

from tallybook.config.base import EntryError, Model, date_text
from tallybook.config.chart import Chart
from tallybook.config.column import Column
from tallybook.config.operations import Retries, Schedule
from tallybook.config.periods import WHOLE, Every, Grain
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
    every: Every = "day"
    """The [period](marts.md#periods): hour, day, week, month or quarter. With `change`, the mart has none."""
    start: Day = Field(default_factory=lambda: WHOLE, ge=date(1900, 1, 1))
    """The first day of the first period. Required, unless the mart has no period."""
    end: Day | None = None
    """The last day of the last period. By default there is none, and each period is built once it has ended in UTC."""
    sql: str | None = None
    """A query for one period's rows, with a `date` column; or a .sql file beside the config. By default NAME.sql."""
    dialect: str = "duckdb"
    """The dialect of the mart's SQL, such as postgres or bigquery."""
    look_back: int | None = Field(None, ge=0, le=3660)
    """Before a period is built, wait for the marts that the query reads to cover this many earlier periods."""
    depends_on_past: bool = False
    """A period waits for the one before, and is built again whenever that one is."""
    unwatched: list[str] = Field(default_factory=list)
    """A list of [other tables](marts.md#other-tables) whose changes trigger no rebuild. `*` matches any text."""
    columns: dict[str, Column] = Field(default_factory=dict)
    """The table's columns and types. Needed only by a mart that reads its own earlier days."""
    ready: Checks = Field(default_factory=dict)
    """Queries by name. A day waits until each gives a row of true values."""
    checks: Checks = Field(default_factory=dict)
    """Queries by name, run on the built day. Each passes if it gives a row of true values."""
    schedule: Schedule = Field(default_factory=lambda: Schedule(cron="0 0 * * *"))
    """In Dagster, when the periods that have ended are built. By default as each one ends, in UTC."""
    retries: Retries = Field(default_factory=Retries)
    """Overrides the project's `retries`."""
    charts: list[Chart] = Field(default_factory=list)
    """A list of the mart's [charts](console.md#charts), for console and report. Changing them rebuilds nothing."""
    dashboard: str | None = None
    """The report's heading for the mart's charts. Marts can share one. By default, the mart's name."""

    @property
    def grain(self) -> Grain:
        return Grain(self.every)

    @property
    def cron(self) -> str:
        return self.schedule.cron if "schedule" in self.model_fields_set else self.grain.cron

    @property
    def first_day(self) -> date:
        return self.grain.floor(self.start)

    @property
    def last_day(self) -> date:
        return self._ended_by(datetime.now(UTC))

    @property
    def days(self) -> list[date]:
        """The start of each period that has ended. The code calls a period of any length a day, as most are."""
        return self.grain.between(self.start, self.last_day)

    def due_day(self, at: datetime) -> date:
        """Return the last period that had ended by the latest scheduled time at or before `at`."""
        from cronsim import CronSim

        local = (at + timedelta(seconds=1)).astimezone(ZoneInfo(self.schedule.timezone))
        return self._ended_by(next(CronSim(self.cron, local, reverse=True)))

    def _ended_by(self, at: datetime) -> date:
        ended = self.grain.shift(at, -1)
        return min(self.grain.last_of(self.end), ended) if self.end else ended

    @model_validator(mode="after")
    def _fits_its_periods(self) -> Self:
        grain, given = self.grain, self.model_fields_set
        if grain.is_whole:
            if extra := given & {"start", "end", "look_back", "depends_on_past"}:
                raise EntryError(min(extra), problem="does not apply to a mart with `every: change`. Remove it.")
        elif "start" not in given:
            raise EntryError("start", problem="is required. A mart that has no period says `every: change`.")
        elif self.every != "hour" and self.start != self.first_day:
            raise EntryError("start", problem=f"should be the first day of a {self.every}, such as {self.first_day}.")
        elif self.end and self.end < date.max and self.end != (last := grain.last_day(grain.last_of(self.end))):
            raise EntryError("end", problem=f"should be the last day of a {self.every}, such as {last}.")
        return self

    @model_validator(mode="after")
    def _has_one_check_of_a_name(self) -> Self:
        if twice := self.checks.keys() & {READY + name for name in self.ready}:
            raise EntryError("checks", min(twice), problem="is the name that a query in `ready` is shown by.")
        return self

    @model_validator(mode="after")
    def _columns_judge_no_files(self) -> Self:
        for name, column in self.columns.items():
            if extra := column.model_fields_set & {"allow", "retired"}:
                raise EntryError("columns", name, min(extra), problem="is only for a source's column. Remove it.")
        return self

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.end and self.end < self.start:
            raise EntryError("end", problem="is before `start`.")
        return self
