"""Reads a chart's rows from the warehouse into the engine, where they are shaped the same for every warehouse."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta

from tallybook.config.chart import Chart
from tallybook.core import sql
from tallybook.errors import ConfigError, suggest
from tallybook.marts.catalog import Catalog, Plan
from tallybook.marts.query import Query
from tallybook.project import Project, Stores
from tallybook.report.widgets import day, span
from tallybook.results.result import Result


@dataclass(frozen=True)
class Rows:
    result: Result
    period: str  # the days that the rows cover, in words

    def column(self, name: str) -> str:
        return _find_column(name, self.result.types)


def validate_charts(project: Project, plan: Plan) -> None:
    """Raise ConfigError for the first mistake in a mart's charts that can be found without a warehouse."""
    for chart in plan.mart.charts:
        try:
            validated_query(project, plan, chart)
        except ConfigError as error:
            raise ConfigError(f"marts.{plan.name}: the chart '{chart.title}': {error}") from None


def validated_query(project: Project, plan: Plan, chart: Chart) -> Query | None:
    """Return the chart's own query, if it has one. Raise for a mistake that can be found without a warehouse."""
    query = _parsed(project, chart.sql, plan.mart.dialect) if chart.sql else None
    selects = (query or plan.query).tree.selects
    if all(select.output_name and not select.is_star for select in selects):
        for name in chart.named_columns:
            _find_column(name, [select.output_name for select in selects])
    return query


def read(stores: Stores, plan: Plan, chart: Chart, query: Query | None, built: list[date]) -> Rows:
    """Read a chart's rows. `built` lists the mart's built days, in order."""
    warehouse, last = stores.warehouse, built[-1]
    if query:
        found = warehouse.select_native(query.for_day(last, warehouse.DIALECT))
        return Rows(Result(stores.engine, f"FROM {found}"), f"As of {day(last)}")
    days = chart.days or (None if chart.has_axis and chart.x.lower() == "date" else 1)
    first = max(built[0], last - timedelta(days - 1)) if days else built[0]
    table = sql.name("marts", plan.name)
    with warehouse.connected():
        known = list(warehouse.columns(table))
    wanted = known if chart.kind == "table" and not chart.columns else chart.named_columns
    found = warehouse.select(f"""
        SELECT {sql.names(dict.fromkeys(_find_column(name, known) for name in wanted))} FROM {table}
        WHERE "date" BETWEEN {sql.literal(first)} AND {sql.literal(last)}
    """)
    return Rows(Result(stores.engine, f"FROM {found}"), span(first, last))


def _parsed(project: Project, text: str, dialect: str) -> Query:
    try:
        query = Query(text, dialect, Catalog(project).tables)
    except ValueError as error:
        raise ConfigError(f"sql: {error}") from None
    if query.sources or query.other_tables:
        raise ConfigError("sql: a chart may read only marts, so that no source's rows are sent on by mistake.")
    return query


def _find_column(name: str, columns: Iterable[str]) -> str:
    """Return the column with this name in any letter case, because warehouses change the case of names."""
    by_lower = {column.lower(): column for column in columns}
    if name.lower() not in by_lower:
        raise ConfigError(f"there is no column '{name}'. {suggest(name, by_lower.values())}")
    return by_lower[name.lower()]
