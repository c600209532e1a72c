"""The SQL and the result types that the pages of a source's history share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tallybook.adapters.warehouse import relations, views
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.project import Project, Stores
from tallybook.service.read.time_travel import moment, stored_source
from tallybook.service.results.result import as_text

PAGE_SIZE = 50
Cells = tuple[str | None, ...]  # a row's values as text, in the order of its columns


@dataclass(frozen=True)
class Heading:
    name: str
    type: str
    family: str
    is_key: bool

    @property
    def is_ordered(self) -> bool:
        """Whether every warehouse can sort and compare this column's values."""
        return self.family not in ("json", "geometry")

    def comparable(self, table: str) -> str:
        """Return SQL for the column of a table, in a form that every warehouse can sort and compare."""
        value = sql.name(table, self.name)
        return value if self.is_ordered else f"CAST({value} AS VARCHAR)"


class Reader:
    """Builds queries on one source's history, which they all call `h`. They are portable between warehouses."""

    def __init__(self, project: Project, stores: Stores, name: str, known_at: str | None = None) -> None:
        self.engine, self.warehouse = stores.engine, stores.warehouse
        self.known_at = moment(known_at) if known_at else None
        self.source, self.has_table = stored_source(project, stores, name, self.known_at)
        self.rows, self.order = views.in_order(self.source, self.known_at)
        self.headings = [
            Heading(name, column.type, column.traits.family, name in self.source.key)
            for name, column in self.source.columns.items()
        ]
        self.key = sql.names(self.source.key, "h")
        self.newest_first = ", ".join(f"{part} DESC" for part in self.order)

    def heading(self, name: str) -> Heading:
        for heading in self.headings:
            if heading.name == name:
                return heading
        raise UsageError(f"{self.source.name} has no column '{name}'. It has: {', '.join(self.source.columns)}.")

    def literal(self, column: str, text: str) -> str:
        """Return a user's text as a SQL value of a column's type."""
        try:
            return sql.literal(self.source.columns[column].parse(storable(text)))
        except ValueError as error:
            raise UsageError(f"{column}: {error}") from None

    def live(self, at: datetime | None, among: str | None = None) -> str:
        """Return a query for the rows that are live at a time. `among` names a table of the only keys to look at."""
        if not self.source.key:
            return f"SELECT h.* FROM {self.rows} WHERE {started_by(at)}"
        if not (among or self.known_at):
            is_live = views.live_at(sql.literal(at)) if at else "is_current"
            return f"SELECT * FROM {relations.versions(self.source.name)} WHERE {is_live}"
        keys = f"EXISTS (SELECT 1 FROM {among} AS k WHERE {sql.equal(self.source.key, 'k', 'h')})" if among else "TRUE"
        return f"""
            SELECT * FROM (
                SELECT h.*, row_number() OVER (PARTITION BY {self.key} ORDER BY {self.newest_first}) AS _tb_age
                FROM {self.rows} WHERE {started_by(at)} AND {keys}
            ) AS h WHERE _tb_age = 1 AND change_indicator <> 'D'
        """

    def texts(self, stored_as: Sequence[str] = ()) -> str:
        """Return the engine's select list for the text of each column. `stored_as` gives other names to read."""
        columns = zip(stored_as or self.source.columns, self.source.columns.values(), strict=True)
        return ", ".join(as_text(sql.name(name), column.sql_type) for name, column in columns)

    def fetch(self, query: str, selected: str = "*") -> list[tuple[Any, ...]]:
        """Run a query in the warehouse, and return the engine's `selected` expressions for each of its rows."""
        if not self.has_table:
            return []
        return self.engine.rows(f"SELECT {selected} FROM {self.warehouse.select(query)}")


def started_by(at: datetime | None) -> str:
    return f"h.valid_from <= {sql.literal(at)}" if at else "TRUE"


def offset_of(page: int, size: int = PAGE_SIZE) -> int:
    if not 1 <= page <= 10**9:
        raise UsageError(f"There is no page {page}. Pages count from 1.")
    return (page - 1) * size


def storable(text: str) -> str:
    """Return a user's text, unless it has the one character that SQL text cannot hold."""
    if "\0" in text:
        raise UsageError("A filter, a search or a key cannot contain a NUL character.")
    return text
