"""Checks a mart's charts against its query and config, without a warehouse."""

from collections.abc import Iterable

from tallybook.config.chart import Chart
from tallybook.config.mart import Mart
from tallybook.errors import ConfigError, suggest
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.marts.query import Query


def validate_charts(catalog: Catalog, plan: BuildPlan) -> None:
    """Raise ConfigError if one of a mart's charts has a mistake."""
    if plan.chart_mistakes:
        raise ConfigError("\n".join(map(str, plan.chart_mistakes)))
    for chart in plan.mart.charts:
        try:
            validated_query(catalog, plan, chart)
        except ConfigError as error:
            raise ConfigError(f"marts.{plan.name}: the chart '{chart.title}': {error}") from None


def validated_query(catalog: Catalog, plan: BuildPlan, chart: Chart) -> Query | None:
    """Return the chart's own query, if it has one. Raise ConfigError if the chart has a mistake."""
    query = _parsed(catalog, chart.sql, plan.mart) if chart.sql else None
    selects = (query or plan.query).tree.selects
    if all(select.output_name and not select.is_star for select in selects):
        for name in chart.named_columns:
            find_column(
                name, [*(select.output_name for select in selects), *(() if query else plan.mart.grain.columns)]
            )
    return query


def find_column(name: str, columns: Iterable[str]) -> str:
    """Return the column with this name in any letter case, because warehouses change the case of names."""
    by_lower = {column.lower(): column for column in columns}
    if name.lower() not in by_lower:
        raise ConfigError(f"there is no column '{name}'. {suggest(name, by_lower.values())}")
    return by_lower[name.lower()]


def _parsed(catalog: Catalog, text: str, mart: Mart) -> Query:
    try:
        query = Query(text, mart.dialect, catalog.tables, grain=mart.grain)
    except ValueError as error:
        raise ConfigError(f"sql: {error}") from None
    if query.sources or query.other_tables:
        raise ConfigError("sql: a chart may read only marts, so that no source's rows are sent on by mistake.")
    return query
