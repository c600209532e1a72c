"""A source's table at any time, and as known at any time: sorted, filtered, searched and paged."""

from dataclasses import dataclass
from datetime import datetime

from tallybook.adapters.warehouse import metadata, views
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.model.timeline import IMPORT_ORDER
from tallybook.project import Project, Stores
from tallybook.service.read import filters
from tallybook.service.read.cell_diff import PAGE_ROWS
from tallybook.service.read.history_reader import Cells, Heading, HistoryReader, moment, offset_of, started_by
from tallybook.service.results.result import Result

VERSIONS_PER_ROW = 40  # how many versions are read at first for each row that a page needs
MOST_EXPORTED = 1_000_000


@dataclass(frozen=True)
class TableView:
    """What a user has chosen to see. Every field is the user's own text."""

    as_of: str = ""
    known_at: str = ""
    sort: str = ""  # a column, after a minus sign if descending
    filters: tuple[str, ...] = ()
    search: str = ""


@dataclass(frozen=True)
class TablePage:
    headings: list[Heading]
    rows: list[Cells]
    has_more: bool
    live: int  # the rows of the whole table at that time
    matching: int | None  # None if there are too many to count without reading the whole history


def table_page(project: Project, stores: Stores, name: str, view: TableView, page: int = 1) -> TablePage:
    with stores.warehouse.connected():
        table, offset = _ViewedTable(HistoryReader(project, stores, name, view.known_at or None), view), offset_of(page)
        live = table.count()
        rows, matching = table.rows(offset) if offset < live else ([], None if live else 0)
    is_whole = not (view.filters or view.search)
    return TablePage(
        table.reader.headings, rows[:PAGE_ROWS], len(rows) > PAGE_ROWS, live, live if is_whole else matching
    )


def whole_table(project: Project, stores: Stores, name: str, view: TableView) -> Result:
    """Return the rows of all pages, for export."""
    with stores.warehouse.connected():
        reader = HistoryReader(project, stores, name, view.known_at or None)
        if not reader.has_table:
            raise UsageError(f"{name} has loaded nothing yet, so there is nothing to export.")
        rows = stores.warehouse.select(f"{_ViewedTable(reader, view).query()} LIMIT {MOST_EXPORTED + 1}")
    if stores.engine.count(rows) > MOST_EXPORTED:
        raise UsageError(f"An export has at most {MOST_EXPORTED:,} rows. Add a filter, or use `tallybook show {name}`.")
    return Result(stores.engine, f"FROM {rows}", key=reader.source.key)


class _ViewedTable:
    def __init__(self, reader: HistoryReader, view: TableView) -> None:
        self.reader = reader
        self._at: datetime | None = moment(view.as_of) if view.as_of else None
        conditions = [filters.condition(reader, text) for text in view.filters]
        self._where = " AND ".join([*conditions, filters.search(reader, view.search) if view.search else "TRUE"])
        self._deliveries = f"{metadata.LOADED} WHERE source = {sql.literal(reader.source.name)}"
        self._order = ", ".join(self._sort_keys(view.sort))

    def _sort_keys(self, sort: str) -> list[str]:
        """Return a total order, so that no row is on two pages."""
        reader = self.reader
        ties = [reader.key] if reader.source.key else ["h.valid_from", *(c.comparable("h") for c in reader.headings)]
        if not sort:
            return ties
        descends = sort not in reader.source.columns and sort.startswith("-")
        heading = reader.heading(sort[1:] if descends else sort)
        if not heading.is_ordered:
            raise UsageError(f"{heading.name} is of type {heading.type}, which has no order to sort by.")
        nulls = "" if heading.is_key else " NULLS LAST"  # a key is never NULL, and its index can be read backwards
        return [f"{heading.comparable('h')} {'DESC' if descends else 'ASC'}{nulls}", *ties]

    def query(self) -> str:
        columns = sql.names(self.reader.source.columns, "h")
        return f"SELECT {columns} FROM ({self.reader.live(self._at)}) AS h WHERE {self._where} ORDER BY {self._order}"

    def count(self) -> int:
        """Return the number of live rows, which is the inserts less the deletes until that time."""
        reader = self.reader
        if reader.known_at or (self._at and self._has_row_times()):
            net = "CASE change_indicator WHEN 'I' THEN 1 WHEN 'D' THEN -1 ELSE 0 END"
            query = f"SELECT sum({net}) AS n FROM {reader.rows} WHERE {started_by(self._at)}"
        else:
            until = f" AND as_of <= {sql.literal(self._at)}" if self._at else ""
            query = f"SELECT sum(inserted - deleted) AS n FROM {self._deliveries}{until}"
        return sum(int(count or 0) for (count,) in reader.fetch(query))

    def _has_row_times(self) -> bool:
        """Whether a row's valid_from may differ from its delivery's as_of, as it does in an imported history."""
        imports = f"SELECT delivery_sqn FROM {self._deliveries} AND sort_name = {sql.literal(IMPORT_ORDER)}"
        return bool(self.reader.source.valid_from or self.reader.fetch(imports))

    def rows(self, offset: int) -> tuple[list[Cells], int | None]:
        """Return a page and one row more, and the number of matching rows if that has become known.

        Finding every key's live version would sort the whole history. This takes the first versions that match, live
        or not, and reads only their keys' histories. The live ones among them are the first rows of the table.
        """
        reader, paging = self.reader, f"LIMIT {PAGE_ROWS + 1} OFFSET {offset}"
        if not reader.source.key:
            rows = reader.fetch(f"{self.query()} {paging}", reader.texts())
            return rows, offset + len(rows) if len(rows) <= PAGE_ROWS and (rows or not offset) else None
        limit = (offset + PAGE_ROWS) * VERSIONS_PER_ROW
        while True:
            found = reader.fetch(f"{self._first(limit)} {paging}", f"_tb_read, _tb_live, {reader.texts()}")
            if not found:
                return [], None if offset else 0
            read, live = found[0][:2]
            if read < limit or live > offset + PAGE_ROWS:
                return [row[2:] for row in found[: max(live - offset, 0)]], live if read < limit else None
            limit *= 20

    def _first(self, limit: int) -> str:
        """Return a query with a row for each of the first matching versions. The live ones come first, with values."""
        reader, identity = self.reader, views.row_identity(self.reader.source)
        return f"""
            WITH _tb_first AS (
                SELECT {sql.names(identity, "h")} FROM {reader.rows}
                WHERE {started_by(self._at)} AND h.change_indicator <> 'D' AND {self._where}
                ORDER BY {self._order} LIMIT {limit}
            )
            SELECT {sql.names(reader.source.columns, "h")},
                   count(*) OVER () AS _tb_read, count(h.delivery_sqn) OVER () AS _tb_live
            FROM _tb_first AS f
            LEFT JOIN ({reader.live(self._at, among="_tb_first")}) AS h ON {sql.equal(identity, "f", "h")}
            ORDER BY h.delivery_sqn IS NULL, {self._order}
        """
