"""Checks a mart's charts against its query and config, without a warehouse."""

from collections.abc import Iterable, Iterator
from functools import partial

from tallybook.config.chart import Chart
from tallybook.errors import ConfigError, suggest
from tallybook.marts.binding import EmptyWarehouse
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.marts.query import Query


def chart_mistakes(catalog: Catalog, plan: BuildPlan, empty: EmptyWarehouse) -> Iterator[ConfigError]:
    """Yield the mistake of each of a mart's charts that has one."""
    yield from plan.chart_mistakes
    for chart in plan.mart.charts:
        try:
            validate_chart(catalog, plan, chart, empty)
        except ConfigError as error:
            yield error


def validate_chart(catalog: Catalog, plan: BuildPlan, chart: Chart, empty: EmptyWarehouse) -> None:
    """Raise ConfigError if a chart has a mistake. While the mart's SQL is wrong, its columns prove nothing."""
    query = own_query(catalog, plan, chart)
    found = empty.bind(query, plan.mart) if query else empty.table_of(plan)
    if query and found.mistake:
        raise found.mistake
    selects, own = (query or plan.query).tree.selects, () if query else plan.mart.grain.columns
    if found.columns:
        find_columns(plan, chart, found.columns)
    elif not found.mistake and all(select.output_name and not select.is_star for select in selects):
        find_columns(plan, chart, [*(select.output_name for select in selects), *own])
    texts = {name.lower() for name, kind in found.columns.items() if kind in ("VARCHAR", "DATE", "BOOLEAN")}
    for name in chart.y if chart.kind != "table" else ():
        if name.lower() in texts:
            raise column_mistake(plan, chart, name, f"{name} is not a number.")


def own_query(catalog: Catalog, plan: BuildPlan, chart: Chart) -> Query | None:
    """Return the chart's own query, if it has one."""
    if not chart.sql:
        return None
    place = partial(plan.place, ("charts", str(plan.mart.charts.index(chart)), "sql"))
    query = Query(chart.sql, plan.mart.dialect, catalog.tables, place, grain=plan.mart.grain)
    if query.sources or query.other_tables:
        raise query.mistake(None, "a chart may read only marts, so that no source's rows are sent on by mistake.")
    return query


def find_columns(plan: BuildPlan, chart: Chart, columns: Iterable[str]) -> dict[str, str]:
    """Return the columns by their names in lower case, since warehouses change the case. None of a chart's may lack."""
    by_lower = {column.lower(): column for column in columns}
    for name in chart.named_columns:
        if name.lower() not in by_lower:
            raise column_mistake(plan, chart, name, f"there is no column '{name}'. {suggest(name, by_lower.values())}")
    return by_lower


def column_mistake(plan: BuildPlan, chart: Chart, name: str, problem: str) -> ConfigError:
    """Return a mistake at the entry in which a chart names a column."""
    entry: tuple[str, ...] = ("x" if chart.has_axis and name == chart.x else "split",)
    for key, names in ("links", chart.links), ("columns", chart.columns), ("y", chart.y):
        if name in names:
            entry = (key, str(names.index(name))) if len(names) > 1 else (key,)
    return plan.place(("charts", str(plan.mart.charts.index(chart)), *entry), None, problem)
