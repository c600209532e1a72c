"""Shapes a mart's rows into the chart, numbers or table that its config asks for."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from math import ceil
from typing import Any

from tallybook.config.chart import MOST_BARS, MOST_SERIES, Chart
from tallybook.config.periods import WHOLE
from tallybook.core import sql
from tallybook.errors import ConfigError, QueryError, UsageError, plural
from tallybook.service.read.mart_view import ChartRows, MartView
from tallybook.service.results.result import as_text, is_number
from tallybook.ui.report.widgets import Card, Plot, PlotSeries, TextCell, TextTable, day, rounded, span

MOST_POINTS = 400
LONGEST_TEXT = 300
WEB_ADDRESS = re.compile(r"https?://[^\s\x00-\x1f]{1,2000}", re.IGNORECASE)
EMPTY = "(empty)"
DOUBTS = {"failed": "that failed", "waiting": "waiting to be built again", "out of date": "out of date"}


def cards(view: MartView, pages: dict[int, int] | None = None) -> list[Card]:
    """Return a card for each of a mart's charts. `pages` has the page to show of a table, by the chart's index."""
    found = [_card(view, chart, (pages or {}).get(index, 1)) for index, chart in enumerate(view.mart.charts)]
    return found + [Card("A chart", fault=str(mistake)) for mistake in view.chart_mistakes]


def _card(view: MartView, chart: Chart, page: int) -> Card:
    try:
        rows = view.chart_rows(chart)
        if rows is None:
            return Card(chart.title, _why_no_rows(view))
        return replace(_drawn(chart, rows, page), warning=_warning(rows))
    except (ConfigError, UsageError) as error:
        return Card(chart.title, fault=error.without_values if isinstance(error, QueryError) else str(error))


def _why_no_rows(view: MartView) -> str:
    if any(known.rows is not None for known in view.days):
        return "None of the chosen days is built."
    tried = next((known for known in view.days if known.status != "not built"), None)
    if view.mart.grain.is_whole:
        return f"The table has not been built yet. {tried.reason if tried else ''}".strip()
    return f"No day has rows yet. {day(tried.date)}: {tried.reason}" if tried else "No day has been built yet."


def _warning(rows: ChartRows) -> str:
    """Name the days whose rows are shown although they failed, wait or are out of date."""
    sentences = []
    for status, words in DOUBTS.items():
        if days := [known.date for known in rows.days if known.status == status and known.rows is not None]:
            named = ", ".join(map(day, days)) if len(days) <= 3 else f"from {span(days[0], days[-1])}"
            includes = f"Includes {plural(len(days), rows.grain.noun)} {words}: {named}."
            sentences.append(f"The table's status is: {status}." if rows.grain.is_whole else includes)
    return " ".join(sentences)


def _drawn(chart: Chart, rows: ChartRows, page: int) -> Card:
    if not rows.result.count():
        return Card(chart.title, _note(chart, rows, "No rows"))
    if chart.kind == "table":
        return _table(chart, rows, page)
    if chart.kind == "number":
        return _numbers(chart, rows)
    kind = rows.result.types[rows.column(chart.x)]
    return _ordered_plot(chart, rows) if is_number(kind) or _is_moment(kind) else _ranked_plot(chart, rows)


def _numbers(chart: Chart, rows: ChartRows) -> Card:
    [totals] = rows.result.rows(f"sum({sql.name(rows.column(name))})" for name in chart.y)
    numbers = [(_label(name), _text(total, True) or "–") for name, total in zip(chart.y, totals, strict=True)]
    return Card(chart.title, _note(chart, rows), numbers=numbers)


def _table(chart: Chart, rows: ChartRows, page: int) -> Card:
    result, links, amounts = rows.result, set(map(rows.column, chart.links)), set(map(rows.column, chart.y))
    columns, size, count = list(map(rows.column, chart.columns or result.types)), chart.top or 20, result.count()
    page = min(page, ceil(count / size))
    order = [f"r.{sql.name(rows.column(name))} DESC NULLS LAST" for name in chart.y]
    if order or not chart.sql:  # a query keeps its own order
        order.append(sql.names(columns, "r"))
    found = result.engine.rows(f"""
        SELECT {", ".join(_shown(rows, column) for column in columns)} FROM ({result.query}) AS r
        {f"ORDER BY {', '.join(order)}" if order else ""} LIMIT {size} OFFSET {(page - 1) * size}
    """)
    cells = [
        [_cell(value, name in amounts, name in links) for name, value in zip(columns, row, strict=True)]
        for row in found
    ]
    numeric = [is_number(result.types[column]) for column in columns]
    table = TextTable(list(map(_label, columns)), numeric, cells, page, ceil(count / size))
    first = (page - 1) * size + 1
    cut = _cut(len(found), count, "rows") if page == 1 else f"Rows {first:,} to {first + len(found) - 1:,} of {count:,}"
    return Card(chart.title, _note(chart, rows, cut), table=table)


def _ranked_plot(chart: Chart, rows: ChartRows) -> Card:
    engine, (colours, sums) = rows.result.engine, _series(chart, rows, MOST_SERIES)
    points = engine.table(f"""
        SELECT {_shown(rows, rows.column(chart.x))} AS x, {_sum(rows, chart.y[0])} AS size, {_numbered(sums)}
        FROM ({rows.result.query}) GROUP BY 1
    """)
    top = min(chart.top or 10, MOST_BARS)
    found = engine.rows(f"SELECT * EXCLUDE (size) FROM {points} ORDER BY size DESC NULLS LAST, x LIMIT {top}")
    labels = [_text(point[0]) or EMPTY for point in found]
    plot = Plot(
        "stack" if chart.split else "group", labels, _filled(colours, found), ranked=True, heading=_label(chart.x)
    )
    note = _cut(len(found), engine.count(points), f"by {_label(chart.y[0]).lower()}")
    return Card(chart.title, _note(chart, rows, note), plot)


def _ordered_plot(chart: Chart, rows: ChartRows) -> Card:
    engine, kind = rows.result.engine, rows.result.types[rows.column(chart.x)]
    colours, sums = _series(chart, rows, min(chart.top or MOST_SERIES, MOST_SERIES))
    x = _shown(rows, rows.column(chart.x))
    points = engine.table(
        f"SELECT {x} AS x, {_numbered(sums)} FROM ({rows.result.query}) WHERE isfinite({x}) GROUP BY 1"
    )
    is_marts_date = chart.x.lower() == "date" and kind == "DATE" and not rows.grain.is_whole
    if kind == "DATE":
        points = _with_gaps(rows, points, is_every_day=is_marts_date and not chart.sql)
    run = max(ceil(engine.count(points) / MOST_POINTS), 1)
    doubtful = [known.date for known in rows.days if known.status in DOUBTS and known.rows] if is_marts_date else []
    found = engine.rows(f"""
        SELECT min(x), {", ".join(f"avg(y{n})" for n in range(len(sums)))}, bool_or({sql.among("x", doubtful)})
        FROM (SELECT *, (row_number() OVER (ORDER BY x) - 1) // {run} AS run FROM {points}) GROUP BY run ORDER BY 1
    """)
    # Bars along numbers are evenly spaced, because those numbers are often codes.
    places = [_place(point[0]) for point in found] if chart.kind == "line" or _is_moment(kind) else None
    plot = Plot(
        "line" if chart.kind == "line" else "stack" if chart.split else "group",
        [_text(point[0]) for point in found],
        _filled(colours, found),
        x=places,
        heading=_label(chart.x),
        marked=[index for index, point in enumerate(found) if point[-1]],
    )
    leaders = f"The top {len(sums)} by {_label(chart.y[0]).lower()}" if chart.split and _is_top_lines(chart) else ""
    note = _note(chart, rows, f"Each point is the mean of {run}" if run > 1 else "", leaders)
    return Card(chart.title, note, plot if found else None)


def _with_gaps(rows: ChartRows, points: str, is_every_day: bool) -> str:
    """Add an empty point for each period that a series lacks, so that no line is drawn through that period."""
    engine = rows.result.engine
    [(first, last, step)] = engine.rows(
        f"SELECT min(x), max(x), min(step) FROM (SELECT x, x - lag(x) OVER (ORDER BY x) AS step FROM {points})"
    )
    if is_every_day:
        starts = sql.literals(known.date for known in rows.days)
        return engine.table(f"SELECT * FROM (SELECT unnest([{starts}]) AS x) LEFT JOIN {points} USING (x)")
    if step != 1:
        return points
    days = f"SELECT {sql.literal(first)} + CAST(range AS INTEGER) AS x FROM range({(last - first).days + 1})"
    return engine.table(f"SELECT * FROM ({days}) LEFT JOIN {points} USING (x)")


def _place(value: Any) -> float:
    if not isinstance(value, date):
        return float(value)
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment.replace(tzinfo=UTC).timestamp()


def _series(chart: Chart, rows: ChartRows, top: int) -> tuple[list[tuple[str, str]], list[str]]:
    """Return each series' name and colour, and the SQL for its value. A split's smaller values are one series."""
    if not chart.split:
        return _coloured(map(_label, chart.y)), [_sum(rows, name) for name in chart.y]
    engine, measure = rows.result.engine, chart.y[0]
    split = f"coalesce(CAST({sql.name(rows.column(chart.split))} AS VARCHAR), '')"
    sizes = engine.table(f"SELECT {split} AS part, {_sum(rows, measure)} AS size FROM ({rows.result.query}) GROUP BY 1")
    parts = [part for (part,) in engine.rows(f"SELECT part FROM {sizes} ORDER BY size DESC NULLS LAST, 1 LIMIT {top}")]
    named = _coloured(_text(part) or EMPTY for part in parts)
    sums = [_sum(rows, measure, f"{split} = {sql.literal(part)}") for part in parts]
    if not _is_top_lines(chart) and (others := engine.count(sizes) - len(parts)):
        named.append((plural(others, "other"), "other"))
        sums.append(_sum(rows, measure, f"NOT ({sql.among(split, parts)})"))
    return named, sums


def _is_top_lines(chart: Chart) -> bool:
    """Return whether a chart asks for its leading lines alone, which a line for all the rest would flatten."""
    return chart.kind == "line" and chart.top is not None


def _coloured(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, f"series-{n}") for n, name in enumerate(names, 1)]


def _numbered(sums: list[str]) -> str:
    return ", ".join(f"{total} AS y{n}" for n, total in enumerate(sums))


def _filled(colours: list[tuple[str, str]], points: list[tuple[Any, ...]]) -> list[PlotSeries]:
    return [PlotSeries(name, colour, [point[n] for point in points]) for n, (name, colour) in enumerate(colours, 1)]


def _sum(rows: ChartRows, name: str, where: str = "TRUE") -> str:
    column = sql.name(rows.column(name))
    return f"CAST(sum({column}) FILTER (isfinite({column}) AND {where}) AS DOUBLE)"


def _is_moment(kind: str) -> bool:
    return kind.startswith(("DATE", "TIMESTAMP")) and not kind.endswith("]")


def _shown(rows: ChartRows, column: str) -> str:
    """Return SQL for a value that `_text` can format. The engine's time zone is UTC."""
    kind, value = rows.result.types[column], sql.name(column)
    if is_number(kind) or kind == "DATE":
        return value
    return f"CAST({value} AS TIMESTAMP)" if _is_moment(kind) else as_text(value, kind)


def _cell(value: Any, is_amount: bool, may_link: bool) -> TextCell:
    if may_link and isinstance(value, str) and WEB_ADDRESS.fullmatch(value):
        return TextCell(_text(value.partition("://")[2]), link=value)
    return TextCell(_text(value, is_amount))


def _text(value: Any, is_amount: bool = False) -> str:
    """Format a value. Only an amount has its digits grouped, because any other number may be a code or a year."""
    comma = "," if is_amount else ""
    match value:
        case None:
            return ""
        case int():
            return f"{value:{comma}}"
        case Decimal():
            return f"{value:{comma}f}"
        case float():
            return rounded(value, comma)
        case datetime():
            return f"{day(value)}, {value:%H:%M:%S}"
        case date():
            return day(value)
        case _:
            return str(value)[:LONGEST_TEXT] + "…" * (len(value) > LONGEST_TEXT)


def _label(column: str) -> str:
    return column[:1].upper() + column[1:].replace("_", " ")


def _cut(shown: int, count: int, what: str) -> str:
    return f"Top {shown:,} of {count:,} {what}" if shown < count else ""


def _note(chart: Chart, rows: ChartRows, *remarks: str) -> str:
    first, last = rows.days[0].date, rows.grain.last_day(rows.days[-1].date)
    period = "All rows" if first is WHOLE else f"As of {day(last)}" if chart.sql else span(first, last)
    return " ".join(filter(None, [chart.description, ". ".join(filter(None, [period, *remarks])) + "."]))
