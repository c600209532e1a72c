"""Shapes a mart's rows into the chart, numbers or table that its config asks for."""

import re
from datetime import date, datetime
from decimal import Decimal
from math import ceil
from typing import Any

from tallybook.config.chart import MOST_BARS, MOST_SERIES, Chart
from tallybook.core import sql
from tallybook.errors import ConfigError
from tallybook.report.mart_rows import Rows
from tallybook.report.widgets import Card, Cell, Plot, Series, Table, day
from tallybook.results.result import as_text, is_number

MOST_POINTS = 400
LONGEST_TEXT = 300
WEB_ADDRESS = re.compile(r"https?://[^\s\x00-\x1f]{1,2000}", re.IGNORECASE)
NOT_AN_AMOUNT = re.compile(r"(.*_)?(id|year)", re.IGNORECASE)  # so its digits are not grouped
EMPTY = "(empty)"


def card(chart: Chart, rows: Rows) -> Card:
    if not rows.result.count():
        return Card(chart.title, _note(chart, rows, "No rows"))
    if chart.kind == "table":
        return _table(chart, rows)
    for name in chart.y:
        if not is_number(rows.result.types[rows.column(name)]):
            raise ConfigError(f"y: {name} is not a number.")
    return _numbers(chart, rows) if chart.kind == "number" else _plot(chart, rows)


def _numbers(chart: Chart, rows: Rows) -> Card:
    [totals] = rows.result.rows(f"sum({sql.name(rows.column(name))})" for name in chart.y)
    numbers = [(_label(name), _text(total) or "–") for name, total in zip(chart.y, totals, strict=True)]
    return Card(chart.title, _note(chart, rows), numbers=numbers)


def _table(chart: Chart, rows: Rows) -> Card:
    result, links = rows.result, set(map(rows.column, chart.links))
    columns = list(map(rows.column, chart.columns or result.types))
    order = [f"r.{sql.name(rows.column(name))} DESC NULLS LAST" for name in chart.y]
    if order or not chart.sql:  # a query keeps its own order
        order.append(sql.names(columns, "r"))
    found = result.engine.rows(f"""
        SELECT {", ".join(_shown(rows, column) for column in columns)} FROM ({result.query}) AS r
        {f"ORDER BY {', '.join(order)}" if order else ""} LIMIT {chart.top or 20}
    """)
    cells = [[_cell(value, name, name in links) for name, value in zip(columns, row, strict=True)] for row in found]
    table = Table(list(map(_label, columns)), [is_number(result.types[column]) for column in columns], cells)
    return Card(chart.title, _note(chart, rows, _cut(len(found), result.count(), "rows")), table=table)


def _plot(chart: Chart, rows: Rows) -> Card:
    engine, kind = rows.result.engine, rows.result.types[rows.column(chart.x)]
    is_ranked = not (is_number(kind) or _is_moment(kind))
    names, sums, split_note = _series(chart, rows, is_ranked)
    x = _shown(rows, rows.column(chart.x))
    points = engine.table(f"""
        SELECT {x} AS x, {_sum(rows, chart.y[0])} AS size, {", ".join(f"{s} AS y{n}" for n, s in enumerate(sums))}
        FROM ({rows.result.query}) {"" if is_ranked else f"WHERE isfinite({x})"} GROUP BY 1
    """)
    count, ys = engine.count(points), [f"y{n}" for n in range(len(sums))]
    if is_ranked:
        top = min(chart.top or 10, MOST_BARS)
        found = engine.rows(f"SELECT x, {', '.join(ys)} FROM {points} ORDER BY size DESC NULLS LAST, x LIMIT {top}")
        note = _cut(len(found), count, f"by {_label(chart.y[0]).lower()}")
    else:
        run = max(ceil(count / MOST_POINTS), 1)
        found = engine.rows(f"""
            SELECT min(x), {", ".join(f"avg({y})" for y in ys)}
            FROM (SELECT *, (row_number() OVER (ORDER BY x) - 1) // {run} AS run FROM {points}) GROUP BY run ORDER BY 1
        """)
        note = f"Each point is the mean of {run}" if run > 1 else ""
    labels = [_cell(point[0], chart.x).text or EMPTY for point in found]
    series = [Series(name, f"series-{n}", [point[n] for point in found]) for n, name in enumerate(names, 1)]
    if is_ranked:
        plot = Plot("stack" if chart.split else "group", labels, series, ticks=labels, ranked=True)
    else:
        places = [point[0].isoformat() if _is_moment(kind) else float(point[0]) for point in found]
        plot = Plot("line" if chart.kind == "line" else "stack" if chart.split else "group", labels, series, x=places)
    return Card(chart.title, _note(chart, rows, note, split_note), plot)


def _series(chart: Chart, rows: Rows, is_ranked: bool) -> tuple[list[str], list[str], str]:
    """Return the names of a chart's series, the SQL for each one's value, and a note on any that are left out."""
    if not chart.split:
        return list(map(_label, chart.y)), [_sum(rows, name) for name in chart.y], ""
    engine, measure = rows.result.engine, chart.y[0]
    split = f"coalesce(CAST({sql.name(rows.column(chart.split))} AS VARCHAR), '')"
    sizes = engine.table(f"SELECT {split} AS part, {_sum(rows, measure)} AS size FROM ({rows.result.query}) GROUP BY 1")
    top = MOST_SERIES if is_ranked else min(chart.top or MOST_SERIES, MOST_SERIES)
    parts = [part for (part,) in engine.rows(f"SELECT part FROM {sizes} ORDER BY size DESC NULLS LAST, 1 LIMIT {top}")]
    sums = [_sum(rows, measure, f"{split} = {sql.literal(part)}") for part in parts]
    note = _cut(len(parts), engine.count(sizes), f"by {_label(measure).lower()}")
    return [_text(part) or EMPTY for part in parts], sums, note


def _sum(rows: Rows, name: str, where: str = "TRUE") -> str:
    column = sql.name(rows.column(name))
    return f"CAST(sum({column}) FILTER (isfinite({column}) AND {where}) AS DOUBLE)"


def _is_moment(kind: str) -> bool:
    return kind.startswith(("DATE", "TIMESTAMP")) and not kind.endswith("]")


def _shown(rows: Rows, column: str) -> str:
    """Return SQL for a value that `_text` can format. The engine's time zone is UTC."""
    kind, value = rows.result.types[column], sql.name(column)
    if is_number(kind) or kind == "DATE":
        return value
    return f"CAST({value} AS TIMESTAMP)" if _is_moment(kind) else as_text(value, kind)


def _cell(value: Any, column: str, may_link: bool = False) -> Cell:
    if may_link and isinstance(value, str) and WEB_ADDRESS.fullmatch(value):
        return Cell(_text(value.partition("://")[2]), link=value)
    return Cell(str(value) if isinstance(value, int) and NOT_AN_AMOUNT.fullmatch(column) else _text(value))


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case int():
            return f"{value:,}"
        case Decimal():
            return f"{value:,f}"
        case float():
            return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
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


def _note(chart: Chart, rows: Rows, *remarks: str) -> str:
    return " ".join(filter(None, [chart.description, ". ".join(filter(None, [rows.period, *remarks])) + "."]))
