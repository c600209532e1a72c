"""Reads a mart for display: the status of each day, pages of its table, and the rows of its charts."""

from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from itertools import groupby

from tallybook.config.chart import Chart
from tallybook.config.mart import Mart
from tallybook.config.periods import DAILY, WHOLE, Grain, day_of
from tallybook.core import sql
from tallybook.errors import ConfigError, QueryError, UsageError
from tallybook.marts.binding import EmptyWarehouse, select
from tallybook.marts.build import Review
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.marts.charts import column_mistake, find_columns, own_query, validate_chart
from tallybook.marts.state import BuildRecords, DayRecord
from tallybook.project import Project, Stores
from tallybook.service.read.history_reader import Heading
from tallybook.service.read.table import Table
from tallybook.service.results.result import Result, is_number

ROWS_PER_PAGE = 100
WORST_FIRST = ("failed", "waiting", "out of date", "not built", "built")


@dataclass(frozen=True)
class ChosenDays:
    """The days that a reader chose. An end that is None is open."""

    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise UsageError(f"The first day, {self.first}, is after the last, {self.last}.")

    def __contains__(self, day: date) -> bool:
        return (self.first or date.min) <= day <= (self.last or date.max)


@dataclass(frozen=True)
class DayStatus:
    date: date
    status: str  # built, out of date, failed, waiting or not built
    reason: str = ""
    rows: int | None = None  # None if the day is not in the mart's table
    built_at: datetime | None = None


@dataclass(frozen=True)
class ChartRows:
    result: Result
    days: list[DayStatus]  # the mart's days that the rows cover, in order
    grain: Grain = DAILY

    def column(self, name: str) -> str:
        return next(column for column in self.result.types if column.lower() == name.lower())


@dataclass(frozen=True)
class MartRows:
    first: date
    last: date
    total: int
    table: Table


class MartView:
    """One mart in the chosen period. It reads the warehouse on request, so the stores have to stay open."""

    def __init__(self, catalog: Catalog, plan: BuildPlan, stores: Stores, period: ChosenDays) -> None:
        self._catalog, self._plan, self._stores, self._period = catalog, plan, stores, period
        self._grain = DAILY if plan.mart.every == "hour" else plan.mart.grain  # hours are shown by the day
        # A period is named by its first day, so the one that contains the first chosen day counts too.
        first = period.first and self._grain.floor(period.first)
        self._period = ChosenDays() if self._grain.is_whole else ChosenDays(first, period.last)
        self._is_range = period.first != period.last
        self._table = sql.name("marts", plan.name)

    @property
    def mart(self) -> Mart:
        return self._plan.mart

    @property
    def dashboard(self) -> str:
        return self.mart.dashboard or self.mart.name

    @property
    def chart_mistakes(self) -> list[ConfigError]:
        return self._plan.chart_mistakes

    @cached_property
    def sql_mistakes(self) -> list[ConfigError]:
        with closing(EmptyWarehouse(self._catalog, self._stores.warehouse.defines)) as empty:
            return [found.mistake for found in empty.bindings(self._plan) if found.mistake]

    @cached_property
    def days(self) -> list[DayStatus]:
        """Every period that is due or stored, in order. The hours of a day are listed as that day."""
        try:
            review = Review(self._plan, self._stores)
            known, fresh = review.days, set(filter(review.is_fresh, review.days))
        except QueryError:  # the inputs cannot be read as the query reads them, so no day is up to date
            known, fresh = BuildRecords(self._stores.warehouse, self.mart).days(), set()
        periods = [_status(day, known.get(day), day in fresh) for day in sorted({*self.mart.days, *known})]
        return [_combined(day, list(parts)) for day, parts in groupby(periods, lambda part: day_of(part.date))]

    @property
    def chosen_days(self) -> list[DayStatus]:
        """The periods that overlap the chosen days."""
        return [day for day in self.days if day.date in self._period]

    @cached_property
    def shown_day(self) -> date | None:
        """The period's latest day that has rows, or else its latest day that is stored without any."""
        stored = [day for day in self.chosen_days if day.rows is not None]
        return max(stored, key=lambda day: (bool(day.rows), day.date)).date if stored else None

    def chart_rows(self, chart: Chart) -> ChartRows | None:
        """Read a chart's rows, which end on `shown_day`. Return None if the period has no stored day."""
        query = own_query(self._catalog, self._plan, chart)
        warehouse, last = self._stores.warehouse, self.shown_day
        if last is None:
            with closing(EmptyWarehouse(self._catalog, self._stores.warehouse.defines)) as empty:
                validate_chart(self._catalog, self._plan, chart, empty)
            return None
        first = self._first_day(chart, last)
        if query:
            found = select(self._catalog, warehouse, query, self.mart, self._last_stored(last))
        else:
            known = find_columns(self._plan, chart, self._columns())
            wanted = known if chart.kind == "table" and not chart.columns else chart.named_columns
            columns = sql.names(dict.fromkeys(known[name.lower()] for name in wanted))
            found = warehouse.select(f"SELECT {columns} FROM {self._between(first, last)}")
        result = Result(self._stores.engine, f"FROM {found}")
        known = find_columns(self._plan, chart, result.types)
        for name in chart.y if chart.kind != "table" and result.count() else ():
            if not is_number(result.types[known[name.lower()]]):
                raise column_mistake(self._plan, chart, name, f"{name} is not a number.")
        return ChartRows(result, [day for day in self.days if first <= day.date <= last], self._grain)

    def rows(self) -> MartRows | None:
        """Return the period's rows. Without a first day, the period is `shown_day` alone."""
        if self.shown_day is None:
            return None
        warehouse, engine = self._stores.warehouse, self._stores.engine
        first, last = self._period.first or self.shown_day, self.shown_day
        headings = Heading.all_of(engine.types(f"FROM {warehouse.select(f'SELECT * FROM {self._table} LIMIT 0')}"))
        order = [f"{sql.name('h', column)} DESC" for column in self.mart.grain.columns]
        order += [f"{heading.comparable('h')} NULLS LAST" for heading in headings]
        rows = f"(SELECT * FROM {self._between(first, last)})"
        table = Table(engine, rows, headings, order, warehouse.select, size=ROWS_PER_PAGE)
        return MartRows(first, last, sum(day.rows or 0 for day in self.days if first <= day.date <= last), table)

    def _first_day(self, chart: Chart, last: date) -> date:
        """Return a chart's first day. Only an axis of dates follows a range: other charts would add its days up."""
        is_over_time = chart.has_axis and chart.x.lower() in self.mart.grain.columns
        earliest = next(day.date for day in self.days if day.rows is not None)
        if is_over_time and not chart.sql and self._period.first and self._is_range:
            return max(earliest, self._period.first)
        days = chart.days or (None if is_over_time else 1)
        number = self._grain.number
        return self._grain.start(max(number(earliest), number(last) - days + 1)) if days else earliest

    def _last_stored(self, day: date) -> date:
        """Return the period that a chart's own query is run for. Of an hourly mart, it is the day's last built hour."""
        if self.mart.every != "hour":
            return day
        hours = BuildRecords(self._stores.warehouse, self.mart).days().values()
        return max(hour.date for hour in hours if hour.rows is not None and day_of(hour.date) == day)

    def _columns(self) -> list[str]:
        with self._stores.warehouse.connected():
            return list(self._stores.warehouse.columns(self._table))

    def _between(self, first: date, last: date) -> str:
        if last is WHOLE:
            return self._table
        return f'{self._table} WHERE "date" BETWEEN {sql.literal(first)} AND {sql.literal(last)}'


def view_of(project: Project, stores: Stores, name: str, period: ChosenDays) -> MartView:
    catalog = Catalog(project)
    return MartView(catalog, catalog.plan(name), stores, period)


def views_of(project: Project, stores: Stores, period: ChosenDays) -> tuple[list[MartView], dict[str, ConfigError]]:
    """Return a view of each mart, downstream marts first, and the mistake of each mart that has no view."""
    catalog = Catalog(project)
    plans, mistakes = catalog.in_order()
    return [MartView(catalog, plan, stores, period) for plan in reversed(plans)], mistakes


def _status(day: date, known: DayRecord | None, is_fresh: bool) -> DayStatus:
    if known is None:
        return DayStatus(day, "not built", "No run has reached this day yet.")
    if known.status == "built" and not is_fresh:
        reason = "Its query or its inputs have changed since it was built."
        return DayStatus(day, "out of date", reason, known.rows, known.built_at)
    return DayStatus(day, known.status, known.reason or "", known.rows, known.built_at)


def _combined(day: date, parts: list[DayStatus]) -> DayStatus:
    """Return the status of a day from those of its hours: the worst status, with the rows of all."""
    worst = min(parts, key=lambda part: WORST_FIRST.index(part.status))
    rows = [part.rows for part in parts if part.rows is not None]
    built_at = max((part.built_at for part in parts if part.built_at), default=None)
    return DayStatus(day, worst.status, worst.reason, sum(rows) if rows else None, built_at)
