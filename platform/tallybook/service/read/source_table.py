"""A source's table at any time, and as known at any time, or all of its versions."""

from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from tallybook.adapters.warehouse import metadata, relations, views
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.model.timeline import IMPORT_ORDER
from tallybook.service.read.history_reader import Heading, HistoryReader, offset_of, started_by
from tallybook.service.read.table import Choice, Page, Row, Table
from tallybook.service.results.result import Result

VERSIONS_PER_ROW = 40  # how many versions are read at first for each row that a page needs
VALID_FROM, VALID_TO = Heading.all_of({name: relations.ADDED_TYPES[name] for name in ("valid_from", "valid_to")})


class _HistoryTable(Table):
    """Rows of a source's history. Before the first load there are none, and the warehouse is not asked."""

    def __init__(
        self, reader: HistoryReader, at: datetime | None, query: str, headings: list[Heading], order: list[str]
    ) -> None:
        rows, select = (f"({query})", reader.warehouse.select) if reader.has_table else (reader.no_rows(), None)
        super().__init__(reader.engine, rows, headings, order, select, searched=reader.headings)
        self.reader, self._at = reader, at

    def export(self, choice: Choice) -> Result:
        if not self.reader.has_table:
            raise UsageError(f"{self.reader.source.name} has loaded nothing yet, so there is nothing to export.")
        return super().export(choice)

    def _first_versions(self, choice: Choice, limit: int) -> str:
        """Return a WITH clause in which `_tb_first` identifies the first versions that match, live or not."""
        return f"""
            WITH _tb_first AS (
                SELECT {sql.names(views.row_identity(self.reader.source), "h")} FROM {self.reader.rows}
                WHERE {started_by(self._at)} AND h.change_indicator <> 'D' AND {self.where(choice)}
                ORDER BY {self.order_by(choice.sort)} LIMIT {limit}
            )
        """


class VersionsTable(_HistoryTable):
    """Every version that had begun by a time, with its validity."""

    def __init__(self, reader: HistoryReader, at: datetime | None = None) -> None:
        order = [reader.key, "h.valid_from", "h.delivery_sqn"] if reader.source.key else _keyless_order(reader)
        super().__init__(reader, at, _versions(reader, at), [*reader.headings, VALID_FROM, VALID_TO], order)

    def page(self, choice: Choice) -> Page:
        """Work out `valid_to` only for the keys of the first matching versions, unless the choice depends on it."""
        reader, filtered = self.reader, [self.filter(text).heading for text in choice.filters]
        if not (reader.has_table and reader.source.key) or VALID_TO in filtered or VALID_TO.name in choice.sort:
            return super().page(choice)
        limit = choice.page * self.size * VERSIONS_PER_ROW
        is_among = f"EXISTS (SELECT 1 FROM _tb_first AS f WHERE {sql.equal(reader.source.key, 'f', 'h')})"
        rows, first = f"({_versions(reader, self._at, is_among)})", self._first_versions(choice, limit)
        narrowed = copy(self)
        narrowed.rows, narrowed.prelude = rows, first
        page = Table.page(narrowed, choice)
        return page if (page.matching or 0) < limit else replace(page, matching=None)


class SourceTable(_HistoryTable):
    """The rows that are live at a time."""

    def __init__(self, reader: HistoryReader, at: datetime | None = None) -> None:
        order = [reader.key] if reader.source.key else _keyless_order(reader)
        super().__init__(reader, at, reader.live(at), reader.headings, order)
        self._deliveries = f"{metadata.LOADED} WHERE source = {sql.literal(reader.source.name)}"

    def page(self, choice: Choice) -> Page:
        offset = offset_of(choice.page, self.size)
        if offset >= self.live:
            return Page([], False, None if self.live else 0)
        if not self.reader.source.key:
            return super().page(choice)
        rows, matching = self._rows(choice, offset)
        return Page(
            rows[: self.size], len(rows) > self.size, matching if choice.filters or choice.search else self.live
        )

    def count(self, choice: Choice) -> int:
        return super().count(choice) if choice.filters or choice.search else self.live

    @cached_property
    def live(self) -> int:
        """The number of live rows, which is the inserts less the deletes until that time."""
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

    def _rows(self, choice: Choice, offset: int) -> tuple[list[Row], int | None]:
        """Return a page and one row more, and the number of matching rows if that has become known.

        Finding every key's live version would sort the whole history. This takes the first versions that match, live
        or not, and reads only their keys' histories. The live ones among them are the first rows of the table.
        """
        paging, limit = f"LIMIT {self.size + 1} OFFSET {offset}", (offset + self.size) * VERSIONS_PER_ROW
        while True:
            found = self.read(f"{self._first(choice, limit)} {paging}", ("_tb_read", "_tb_live"))
            if not found:
                return [], None if offset else 0
            read, live = found[0].hidden.values()
            if read < limit or live > offset + self.size:
                return found[: max(live - offset, 0)], live if read < limit else None
            limit *= 20

    def _first(self, choice: Choice, limit: int) -> str:
        """Return a query with a row for each of the first matching versions. The live ones come first, with values."""
        reader, identity = self.reader, views.row_identity(self.reader.source)
        return f"""
            {self._first_versions(choice, limit)}
            SELECT {sql.names(reader.source.columns, "h")},
                   count(*) OVER () AS _tb_read, count(h.delivery_sqn) OVER () AS _tb_live
            FROM _tb_first AS f
            LEFT JOIN ({reader.live(self._at, among="_tb_first")}) AS h ON {sql.equal(identity, "f", "h")}
            ORDER BY h.delivery_sqn IS NULL, {self.order_by(choice.sort)}
        """


def _versions(reader: HistoryReader, at: datetime | None, of_rows: str = "") -> str:
    return (
        f"SELECT * FROM ({views.versions_query(reader.source, reader.known_at, of_rows)}) AS h WHERE {started_by(at)}"
    )


def _keyless_order(reader: HistoryReader) -> list[str]:
    return ["h.valid_from", *(heading.comparable("h") for heading in reader.headings)]
