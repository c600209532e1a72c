"""The difference between a source's table at two times: its counts, and a page of the rows that differ."""

from dataclasses import dataclass
from datetime import datetime

from tallybook.adapters.warehouse import metadata, relations
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.project import Project, Stores
from tallybook.service.read.history_reader import PAGE_SIZE, Cells, Heading, Reader, offset_of
from tallybook.service.read.table import MOST_EXPORTED
from tallybook.service.read.time_travel import Past, moment
from tallybook.service.results.result import Result

CHANGES = {"I": "inserted", "U": "updated", "D": "deleted"}


@dataclass(frozen=True)
class ChangedRow:
    change: str  # inserted, updated or deleted
    old: Cells
    new: Cells


@dataclass(frozen=True)
class Difference:
    headings: list[Heading]
    counts: dict[str, int]  # of rows, by change
    by_column: dict[str, int]  # the updated rows in which each column differs, if any
    rows: list[ChangedRow]
    matching: int  # the rows of all pages


def latest_step(project: Project, stores: Stores, name: str, until: str = "") -> tuple[str, str]:
    """Return the times of the last two deliveries up to a time. Before a first delivery, the table is empty."""
    with stores.warehouse.connected():
        reader = Reader(project, stores, name)
        times = f"SELECT as_of AS t FROM {metadata.LOADED} WHERE source = {sql.literal(reader.source.name)}"
        if reader.source.valid_from:
            times = f"SELECT max(valid_from) AS t FROM {relations.history(reader.source.name)} GROUP BY delivery_sqn"
        is_before = f"t <= {sql.literal(moment(until))}" if until else "TRUE"
        found = reader.fetch(f"SELECT DISTINCT t FROM ({times}) AS d WHERE {is_before} ORDER BY t DESC LIMIT 2")
    later, earlier, *_ = [*(time.isoformat().replace("+00:00", "Z") for (time,) in found), "0001-01-01", "0001-01-01"]
    return earlier, until or later


def difference(
    project: Project,
    stores: Stores,
    name: str,
    times: tuple[str, str],
    *,
    change: str = "",
    column: str = "",
    page: int = 1,
) -> Difference:
    """Compare the table at two times. `change` and `column` narrow the rows that are listed, but not the counts."""
    if change and change not in CHANGES.values():
        raise UsageError(f"'{change}' is not a kind of change. Choose one of: {', '.join(CHANGES.values())}.")
    with stores.warehouse.connected():
        reader, offset = Reader(project, stores, name), offset_of(page)
        comparison = _Comparison(reader, moment(times[0]), moment(times[1]))
        counts, by_column = comparison.counts()
        if column:
            wanted = f"_tb_change = 'updated' AND {comparison.differs(reader.heading(column))}"
            matching = by_column.get(column, 0)
        elif change:
            wanted, matching = f"_tb_change = {sql.literal(change)}", counts[change]
        else:
            wanted, matching = "TRUE", sum(counts.values())
        rows = comparison.rows(wanted, offset, min(PAGE_SIZE, matching - offset)) if offset < matching else []
    return Difference(reader.headings, counts, by_column, rows, matching)


def whole_difference(project: Project, stores: Stores, name: str, times: tuple[str, str]) -> Result:
    """Return what `tallybook diff` prints, for export."""
    if sum(difference(project, stores, name, times).counts.values()) > MOST_EXPORTED:
        raise UsageError(f"An export has at most {MOST_EXPORTED:,} rows. Use `tallybook diff {name}`.")
    return Past(project, stores, name).diff(*times)


class _Comparison:
    """Compares only the keys that have a history row between the two times, since no other key can differ."""

    def __init__(self, reader: Reader, old: datetime, new: datetime) -> None:
        self._reader, self._old, self._new = reader, old, new
        low, high = map(sql.literal, sorted((old, new)))
        self._between = f"{reader.rows} WHERE h.valid_from > {low} AND h.valid_from <= {high}"
        self._olds, self._news = ([f"_tb_{side}{n}" for n in range(len(reader.headings))] for side in ("old", "new"))

    def differs(self, heading: Heading) -> str:
        """Return the condition on `_pairs` that a column has two different values."""
        place = self._reader.headings.index(heading)
        old, new = (
            side[place] if heading.is_ordered else f"CAST({side[place]} AS VARCHAR)"
            for side in (self._olds, self._news)
        )
        return f"({old} IS DISTINCT FROM {new})"

    def counts(self) -> tuple[dict[str, int], dict[str, int]]:
        values = [heading for heading in self._reader.headings if not heading.is_key]
        tests = [f"_tb_change = '{change}'" for change in CHANGES.values()]
        tests += [f"_tb_change = 'updated' AND {self.differs(heading)}" for heading in values]
        counted = ", ".join(f"count(CASE WHEN {test} THEN 1 END) AS n{n}" for n, test in enumerate(tests))
        [found] = self._reader.fetch(self._select(counted)) or [(0,) * len(tests)]
        by_column = {heading.name: n for heading, n in zip(values, found[len(CHANGES) :], strict=True) if n}
        return dict(zip(CHANGES.values(), found, strict=False)), by_column

    def rows(self, wanted: str, offset: int, size: int) -> list[ChangedRow]:
        """Return `size` rows, which are known to exist. It tries the first keys before it compares them all."""
        reader, width = self._reader, len(self._olds)
        places = [list(reader.source.columns).index(name) for name in reader.source.key]
        order = ", ".join(f"coalesce({self._news[n]}, {self._olds[n]})" for n in places) or "_tb_place"
        for first in (offset + size) * 20, None:
            query = f"{self._select('*', first)} AND {wanted} ORDER BY {order} LIMIT {size} OFFSET {offset}"
            found = reader.fetch(query, f"_tb_change, {reader.texts(self._olds)}, {reader.texts(self._news)}")
            if len(found) == size:
                break
        return [ChangedRow(row[0], row[1 : width + 1], row[width + 1 :]) for row in found]

    def _select(self, selected: str, first: int | None = None) -> str:
        """Return a query on the rows that differ, which ends in its WHERE clause. `first` limits the keys compared."""
        reader = self._reader
        if not reader.source.key:
            return f"SELECT {selected} FROM ({self._appended(first)}) AS _tb_pairs WHERE TRUE"
        limit = f" ORDER BY {reader.key} LIMIT {first}" if first else ""
        return f"""
            WITH _tb_keys AS (SELECT {reader.key} FROM {self._between}{limit})
            SELECT {selected} FROM ({self._pairs()}) AS _tb_pairs
            WHERE ({" OR ".join(map(self.differs, reader.headings))})
        """

    def _pairs(self) -> str:
        reader = self._reader
        old, new = (reader.live(time, among="_tb_keys") for time in (self._old, self._new))
        return f"""
            SELECT {self._renamed("o", self._olds)}, {self._renamed("n", self._news)},
                   CASE WHEN o.delivery_sqn IS NULL THEN 'inserted' WHEN n.delivery_sqn IS NULL THEN 'deleted'
                   ELSE 'updated' END AS _tb_change
            FROM ({old}) AS o FULL JOIN ({new}) AS n ON {sql.equal(reader.source.key, "o", "n")}
        """

    def _appended(self, first: int | None) -> str:
        """Return the pairs of a source without a key, where rows are only added. Both sides have the row's values."""
        change = "inserted" if self._old < self._new else "deleted"
        order = ", ".join(["h.valid_from", *(heading.comparable("h") for heading in self._reader.headings)])
        rows = f"SELECT h.* FROM {self._between}" + (f" ORDER BY {order} LIMIT {first}" if first else "")
        return f"""
            SELECT {self._renamed("h", self._olds)}, {self._renamed("h", self._news)}, '{change}' AS _tb_change,
                   {f"row_number() OVER (ORDER BY {order})" if first else "0"} AS _tb_place
            FROM ({rows}) AS h
        """

    def _renamed(self, table: str, names: list[str]) -> str:
        pairs = zip(self._reader.source.columns, names, strict=True)
        return ", ".join(f"{sql.name(table, column)} AS {name}" for column, name in pairs)
