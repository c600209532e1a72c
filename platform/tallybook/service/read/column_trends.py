"""How each column's nulls, distinct values and changes move over time."""

from dataclasses import dataclass
from datetime import datetime
from math import ceil

from tallybook.core import sql
from tallybook.project import Project, Stores
from tallybook.service.read.history_reader import Heading, HistoryReader

MOST_TIMES = 24
COUNTS_AT_ONCE = 100  # the memory of a query grows with the square of its distinct counts
MOST_CELLS = 300_000  # a history with more is sampled


@dataclass(frozen=True)
class Trend:
    """A column's figures. Each list has one for each of the times."""

    heading: Heading
    nulls: list[int]
    distinct: list[int]
    changes: list[int]  # the updates that changed this column since the time before


@dataclass(frozen=True)
class Trends:
    times: list[datetime]
    rows: list[int]  # the live rows at each time
    columns: list[Trend]
    one_in: int  # all figures are those of a sample with one in so many keys


def column_trends(project: Project, stores: Stores, name: str) -> Trends:
    with stores.warehouse.connected():
        reader = HistoryReader(project, stores, name)
        loaded = stores.warehouse.loaded(reader.source.name).values() if reader.has_table else ()
        if not (size := sum(row.inserted + row.updated + row.deleted for row in loaded)):
            return Trends([], [], [], 1)
        one_in = ceil(size * len(reader.headings) / MOST_CELLS)
        if one_in > 1 and reader.source.key:  # a sample needs many keys, however many versions each has
            one_in = max(min(one_in, sum(row.inserted for row in loaded) // 100), 1)
        versions = _versions(reader, one_in)
    moments = {time for (time,) in stores.engine.rows(f"SELECT DISTINCT valid_from FROM {versions}")}
    times = _spread(sorted(moments if reader.source.valid_from else moments | {row.as_of for row in loaded}))
    if not times:
        return Trends([], [], [], one_in)
    places = range(len(reader.headings))
    steps = f"(SELECT t, lag(t) OVER (ORDER BY t) AS since FROM unnest([{sql.literals(times)}]) AS times(t))"
    counts = ["count(valid_from)"]
    counts += (count for n in places for count in (f"count(valid_from) - count(c{n})", f"count(DISTINCT c{n})"))
    live = f"{steps} LEFT JOIN {versions} ON change_indicator <> 'D' AND valid_from <= t AND t < valid_to"
    series: list[list[int]] = []
    for first in range(0, len(counts), COUNTS_AT_ONCE):
        query = f"SELECT {', '.join(counts[first : first + COUNTS_AT_ONCE])} FROM {live} GROUP BY t ORDER BY t"
        series += map(list, zip(*stores.engine.rows(query), strict=True))
    changes = stores.engine.rows(f"""
        SELECT {", ".join(f"count(CASE WHEN changed{n} THEN 1 END)" for n in places)}
        FROM {steps} LEFT JOIN {versions}
          ON change_indicator = 'U' AND valid_from <= t AND valid_from > coalesce(since, '-infinity')
        GROUP BY t ORDER BY t
    """)
    rows, *figures = series
    columns = [
        Trend(heading, figures[2 * n], figures[2 * n + 1], [step[n] for step in changes])
        for n, heading in enumerate(reader.headings)
    ]
    return Trends(times, rows, columns, one_in)


def _versions(reader: HistoryReader, one_in: int) -> str:
    """Return an engine table with all versions of one in so many keys. `cN` is the hash of the Nth column's value."""
    headings, key = reader.headings, reader.source.key
    identity = " || '|' || ".join(
        f"coalesce(CAST({sql.name('h', heading.name)} AS VARCHAR), '')"
        for heading in headings
        if heading.is_key or not key
    )
    is_sampled = f"{reader.warehouse.HASH}({identity}) % {one_in} = 0" if one_in > 1 else "TRUE"
    order = [f"_tb_order{n}" for n in range(len(reader.order))]
    sort_keys = ", ".join(f"{part} AS {name}" for part, name in zip(reader.order, order, strict=True))
    sample = reader.warehouse.select(f"SELECT h.*, {sort_keys} FROM {reader.rows} WHERE {is_sampled}")
    cells = ", ".join(
        f"if({value} IS NULL, NULL, hash({value})) AS c{n}, "
        f"{value} IS DISTINCT FROM lag({value}) OVER life AS changed{n}"
        for n, value in enumerate(heading.comparable("h") for heading in headings)
    )
    return reader.engine.table(f"""
        SELECT {cells}, change_indicator, valid_from,
               coalesce({"lead(valid_from) OVER life" if key else "NULL"}, TIMESTAMPTZ 'infinity') AS valid_to
        FROM {sample} AS h WINDOW life AS ({f"PARTITION BY {reader.key}" if key else ""} ORDER BY {", ".join(order)})
    """)


def _spread(times: list[datetime]) -> list[datetime]:
    """Return at most MOST_TIMES of the times, evenly spaced in the list and including both ends."""
    if len(times) <= MOST_TIMES:
        return times
    return [times[n * (len(times) - 1) // (MOST_TIMES - 1)] for n in range(MOST_TIMES)]
