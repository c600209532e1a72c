"""Finds the days for which rows pass a query's filters, by joining the rows to a calendar in the engine."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import duckdb
from sqlglot import exp

from tallybook.config.periods import Grain, moment
from tallybook.core import sql
from tallybook.marts.macros import STAND_IN, TIME, Point, Template

DaySpan = tuple[date, date]  # the first day and the last
Run = Callable[[str], list[tuple[Any, ...]]]
FAR = 4_000  # days


def matching_days(
    run: Run, template: Template, condition: exp.Expr, rows: str, days: DaySpan
) -> dict[int, list[DaySpan]] | None:
    """Return, for each `_tb_group` of rows, the spans of days on which some row passes the condition.

    Consecutive days are merged by gaps and islands. The result is None if the engine cannot evaluate the condition.
    """
    query = """
        SELECT _tb_group, min(_tb_number), max(_tb_number) FROM (
            SELECT *, _tb_number - row_number() OVER (PARTITION BY _tb_group ORDER BY _tb_number) AS run
            FROM (SELECT DISTINCT _tb_group, _tb_number FROM {pairs})
        ) GROUP BY _tb_group, run ORDER BY 2
    """
    if (found := _ask(run, query, template, condition, rows, days)) is None:
        return None
    spans = defaultdict(list)
    for group, first, last in found:
        spans[group].append((template.grain.start(first), template.grain.start(last)))
    return spans


def checksums_by_day(
    run: Run, template: Template, condition: exp.Expr, rows: str, days: DaySpan
) -> dict[date, int] | None:
    """Add up the `_tb_hash` of the rows that pass on each day. Return None if the tests cannot be run that way."""
    found = _ask(run, "SELECT _tb_number, sum(_tb_hash) FROM {pairs} GROUP BY 1", template, condition, rows, days)
    return None if found is None else {template.grain.start(number): total for number, total in found}


def offsets_read(template: Template, condition: exp.Expr) -> tuple[int, int] | None:
    """Return the earliest and the latest day of another mart that a day reads, as offsets from that day.

    Return None if the offsets vary, as in a running total or a month to date.
    """
    samples, around = [STAND_IN, STAND_IN + timedelta(200)], timedelta(FAR)
    values = ", ".join(f"({sql.literals(sample)})" for sample in enumerate(samples))
    with duckdb.default_connection().cursor() as db:
        db.execute("SET TimeZone = 'UTC'")
        rows, days = f"(FROM (VALUES {values}) AS t(_tb_group, date))", (STAND_IN - around, STAND_IN + around)
        matched = matching_days(lambda query: db.execute(query).fetchall(), template, condition, rows, days) or {}
    offsets = [((samples[n] - spans[-1][1]).days, (samples[n] - spans[0][0]).days) for n, spans in matched.items()]
    return offsets[0] if len(offsets) == len(samples) and len(set(offsets)) == 1 else None


def _ask(
    run: Run, query: str, template: Template, condition: exp.Expr, rows: str, days: DaySpan
) -> list[tuple[Any, ...]] | None:
    """Run a query on `{pairs}`, which joins each row to the `_tb_number` of each period in which it passes.

    Return None if the engine cannot evaluate the condition.
    """
    calendar = _calendar(template.grain, days)
    for as_text in False, True:  # a quoted date may be meant as a date or as text, so try both
        test = _on_calendar(template, condition, as_text)
        if not template.has_day(test):
            with suppress(duckdb.Error):
                return run(query.format(pairs=f"{rows} AS _tb_rows JOIN ({calendar}) AS _tb_days ON {test}"))
    return None


def _calendar(grain: Grain, days: DaySpan) -> str:
    """Return a query with a row for each period: its number, and a column for each anchor of a macro."""
    first, last = map(grain.number, days)
    origin = f"TIMESTAMP '{moment(grain.start(first)):%Y-%m-%d %H:%M:%S}'"
    return f"""
        SELECT {first} + range AS _tb_number, {origin} + INTERVAL (range) {grain.every} AS _tb_start,
            _tb_start + INTERVAL 1 {grain.every} AS _tb_end, date_trunc('day', _tb_start) AS _tb_day
        FROM range({max(last - first + 1, 0)})
    """


def _on_calendar(template: Template, condition: exp.Expr, as_text: bool) -> str:
    def spelled(point: Point) -> str:
        return f"' || strftime(_tb_{point.anchor} + to_days({point.offset}), '{point.format}') || '"

    def with_day(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Literal) or not template.has_day(node.name):
            return node
        text = f"({template.replace_days(sql.literal(node.name), spelled)})"
        if not node.is_string:
            text = f"CAST({text} AS BIGINT)"
        elif not as_text and not isinstance(node.parent, exp.Cast):
            is_day = node.name in template.days and template.days[node.name].format != TIME
            text = f"CAST({text} AS {'DATE' if is_day else 'TIMESTAMPTZ'})"
        return exp.Var(this=text)

    return condition.transform(with_day).sql("duckdb")
