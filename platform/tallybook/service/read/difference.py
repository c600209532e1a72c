"""The difference between a source's table at two times, for the console: a page of it, or all of it."""

from dataclasses import replace
from datetime import datetime

from tallybook.adapters.warehouse import metadata, relations
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.history.table_diff import Pairs, TableState
from tallybook.project import Project, Stores
from tallybook.service.read.cell_diff import CellDiff, Selection, cell_diff
from tallybook.service.read.history_reader import Heading, HistoryReader, moment
from tallybook.service.read.table import MOST_EXPORTED
from tallybook.service.results.result import Result


def latest_step(project: Project, stores: Stores, name: str, until: str = "") -> tuple[str, str]:
    """Return the times of the last two deliveries up to a time. Before a first delivery, the table is empty."""
    with stores.warehouse.connected():
        reader = HistoryReader(project, stores, name)
        times = f"SELECT as_of AS t FROM {metadata.LOADED} WHERE source = {sql.literal(reader.source.name)}"
        if reader.source.valid_from:
            times = f"SELECT max(valid_from) AS t FROM {relations.history(reader.source.name)} GROUP BY delivery_sqn"
        is_before = f"t <= {sql.literal(moment(until))}" if until else "TRUE"
        found = reader.fetch(f"SELECT DISTINCT t FROM ({times}) AS d WHERE {is_before} ORDER BY t DESC LIMIT 2")
    later, earlier, *_ = [*(time.isoformat().replace("+00:00", "Z") for (time,) in found), "0001-01-01", "0001-01-01"]
    return earlier, until or later


def difference(
    project: Project, stores: Stores, name: str, times: tuple[str, str], selection: Selection
) -> tuple[list[Heading], CellDiff]:
    """Compare the table at two times. Return its headings, and a page of the rows that differ."""
    with stores.warehouse.connected():
        reader = HistoryReader(project, stores, name)
        return reader.headings, cell_diff(reader.source, [_pairs(reader, *map(moment, times))], selection)


def whole_difference(project: Project, stores: Stores, name: str, times: tuple[str, str]) -> Result:
    """Return what `tallybook diff` prints, for export."""
    with stores.warehouse.connected():
        reader = HistoryReader(project, stores, name)
        if sum(_pairs(reader, *map(moment, times)).count().by_change.values()) > MOST_EXPORTED:
            raise UsageError(f"An export has at most {MOST_EXPORTED:,} rows. Use `tallybook diff {name}`.")
        return reader.diff(*times)


def _pairs(reader: HistoryReader, *times: datetime) -> Pairs:
    """Pair the rows in the warehouse. Only a key with a history row between the two times can differ."""
    source, engine, select = reader.source, reader.engine, reader.warehouse.select
    if not reader.has_table:
        return Pairs.of(TableState.of(source, None), TableState.of(source, reader.no_rows()), engine)
    low, high = map(sql.literal, sorted(times))
    between = f"{reader.rows} WHERE h.valid_from > {low} AND h.valid_from <= {high}"
    if not source.key:  # rows are only ever added
        added = f"(SELECT h.* FROM {between})"
        sides = (None, added) if times[0] < times[1] else (added, None)
        old, new = (TableState.of(source, rows, time="valid_from") for rows in sides)
        return Pairs.of(old, new, engine, select)
    old, new = (TableState.of(source, f"({reader.live(time, among='_tb_keys')})") for time in times)
    pairs, keys = Pairs.of(old, new, engine, select), f"SELECT {reader.key} FROM {between}"

    def among_first(count: int) -> Pairs:
        return replace(pairs, prelude=f"WITH _tb_keys AS ({keys} ORDER BY {reader.key} LIMIT {count})")

    return replace(pairs, prelude=f"WITH _tb_keys AS ({keys})", among_first=among_first)
