"""Sorts, filters, searches, pages and exports any relation. Every table that the console lets people explore is one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UsageError
from tallybook.service.read import filters
from tallybook.service.read.cell_diff import PAGE_ROWS
from tallybook.service.read.filters import Filter
from tallybook.service.read.history_reader import Cells, Heading, heading_named, offset_of
from tallybook.service.results.result import Result, as_text

MOST_EXPORTED, MOST_LISTED = 1_000_000, 50


@dataclass(frozen=True)
class Choice:
    """What a user has chosen to see of a table. Every field is the user's own text."""

    sort: str = ""  # a column, after a minus sign if descending
    filters: tuple[str, ...] = ()  # such as `price >= 10`
    search: str = ""
    page: int = 1


class Row(NamedTuple):
    cells: Cells
    hidden: dict[str, Any]  # the values of the table's hidden columns


@dataclass(frozen=True)
class Page:
    rows: list[Row]
    has_more: bool
    matching: int | None  # the rows of all pages, or None if counting them would be slow


@dataclass(frozen=True)
class ValueList:
    """A column's commonest values, as text."""

    column: str
    counts: dict[str | None, int]
    chosen: list[str | None]
    has_more: bool


@dataclass
class Table:
    """A relation, to which a user's `Choice` is applied. Its queries call the relation `h`.

        Table(engine, "(SELECT …)", Heading.all_of(types), order=['h."id"'], select=warehouse.select)

    A subclass may find a `page` in a quicker way, or give its `export` another shape. Both can build on `query`.
    """

    engine: Engine
    rows: str  # a FROM item without an alias: a table's name, or a query in brackets
    headings: Sequence[Heading]  # the columns that are shown, searched and exported
    order: Sequence[str]  # ORDER BY terms that leave no ties, so that no row is on two pages; a user's sort comes first
    select: Callable[[str], str] | None = None  # `warehouse.select`, if the rows are not in the engine
    hidden: Sequence[str] = field(default=(), kw_only=True)  # further columns, which only a page's rows carry
    searched: Sequence[Heading] = field(default=(), kw_only=True)  # if a search is not to cover all columns
    prelude: str = field(default="", kw_only=True)  # a WITH clause that `rows` needs
    size: int = field(default=PAGE_ROWS, kw_only=True)  # the rows of a page

    def page(self, choice: Choice) -> Page:
        offset = offset_of(choice.page, self.size)
        rows = self.read(f"{self.query(choice, self.hidden)} LIMIT {self.size + 1} OFFSET {offset}")
        is_last = len(rows) <= self.size and bool(rows or not offset)
        return Page(rows[: self.size], len(rows) > self.size, offset + len(rows) if is_last else self.count(choice))

    def count(self, choice: Choice) -> int:
        counted = self.run(f"{self.prelude} SELECT count(*) AS n FROM {self.rows} AS h WHERE {self.where(choice)}")
        return int(self.engine.row(f"FROM {counted}")[0])

    def values(self, choice: Choice, column: str) -> ValueList:
        """List a column's commonest values among the chosen rows, leaving aside what was chosen from this list."""
        heading = self.ordered(column)
        parsed = {text: self.filter(text) for text in choice.filters}
        own = {text: found for text, found in parsed.items() if found.heading is heading and found.listed}
        others = Choice(filters=tuple(text for text in parsed if text not in own), search=choice.search)
        value = heading.comparable("h")
        is_chosen = " OR ".join(found.condition for found in own.values())
        chosen_first = f"max(CASE WHEN {is_chosen} THEN 1 ELSE 0 END) DESC, " if own else ""
        counted = self.run(f"""
            {self.prelude} SELECT {value} AS _tb_value, count(*) AS _tb_count
            FROM {self.rows} AS h WHERE {self.where(others)} GROUP BY 1
            ORDER BY {chosen_first}_tb_count DESC, _tb_value NULLS LAST LIMIT {MOST_LISTED + 1}
        """)
        found = self.engine.rows(f"SELECT {as_text('_tb_value', heading.sql_type)}, _tb_count FROM {counted}")
        counts, chosen = dict(found[:MOST_LISTED]), [value for found in own.values() for value in found.listed]
        counts |= {value: 0 for value in chosen if value not in counts}
        return ValueList(column, counts, chosen, len(found) > MOST_LISTED)

    def export(self, choice: Choice) -> Result:
        """Return the rows of all pages."""
        rows = self.run(f"{self.query(choice)} LIMIT {MOST_EXPORTED + 1}")
        if self.engine.count(rows) > MOST_EXPORTED:
            raise UsageError(f"An export has at most {MOST_EXPORTED:,} rows. Add a filter, or use the command line.")
        return Result(self.engine, f"FROM {rows}", key=tuple(h.name for h in self.headings if h.is_key))

    def query(self, choice: Choice, also: Sequence[str] = ()) -> str:
        """Return the query for the chosen rows of all pages, in order. `also` names hidden columns to add."""
        columns = sql.names([*(heading.name for heading in self.headings), *also], "h")
        chosen = f"WHERE {self.where(choice)} ORDER BY {self.order_by(choice.sort)}"
        return f"{self.prelude} SELECT {columns} FROM {self.rows} AS h {chosen}"

    def where(self, choice: Choice) -> str:
        conditions = [self.filter(text).condition for text in choice.filters]
        return " AND ".join([*conditions, filters.search(self.searched or self.headings, choice.search)])

    def filter(self, text: str) -> Filter:
        return filters.parse(self.headings, text)

    def order_by(self, sort: str) -> str:
        if not sort:
            return ", ".join(self.order)
        descends = sort.startswith("-") and all(heading.name != sort for heading in self.headings)
        heading = self.ordered(sort[1:] if descends else sort)
        nulls = "" if heading.is_key else " NULLS LAST"  # a key is never NULL, and its index can be read backwards
        return ", ".join([f"{heading.comparable('h')} {'DESC' if descends else 'ASC'}{nulls}", *self.order])

    def ordered(self, column: str) -> Heading:
        heading = heading_named(self.headings, column)
        if not heading.is_ordered:
            raise UsageError(f"{column} is of type {heading.type}, whose values cannot be sorted or listed.")
        return heading

    def run(self, query: str) -> str:
        """Run a query where the rows are, and return the name of an engine table with its result."""
        return (self.select or self.engine.table)(query)

    def read(self, query: str, hidden: Sequence[str] | None = None) -> list[Row]:
        """Run a query that has the shown and the hidden columns, and return its rows."""
        hidden = self.hidden if hidden is None else hidden
        texts = [as_text(sql.name(heading.name), heading.sql_type) for heading in self.headings]
        found = self.engine.rows(f"SELECT {', '.join([*texts, *map(sql.name, hidden)])} FROM {self.run(query)}")
        return [Row(row[: len(texts)], dict(zip(hidden, row[len(texts) :], strict=True))) for row in found]
