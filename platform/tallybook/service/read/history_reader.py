"""Reads a source's history, for the commands, the Python API and the console."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, Self

from tallybook.adapters.warehouse import relations, views
from tallybook.config.column import Column
from tallybook.config.column_types import TYPES, ColumnType
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import TallybookError, UsageError
from tallybook.history.table_diff import Pairs, TableState
from tallybook.project import Project, Stores
from tallybook.service.read import typed
from tallybook.service.read.cell_diff import PAGE_ROWS, all_cells
from tallybook.service.results.result import Result, as_text, is_number

MOST_DIGITS = 38  # of a decimal
When = str | date | datetime
Cells = tuple[str | None, ...]  # a row's values as text, in the order of its columns


@dataclass(frozen=True)
class Heading:
    """A column of a table, as a page shows it."""

    name: str
    type: str  # as messages name it
    family: str
    is_key: bool
    sql_type: str  # the engine's type
    column: Column | None = None  # its declaration, if it is a source's column

    @classmethod
    def of_source(cls, source: Source) -> list["Heading"]:
        return [
            cls(name, column.type, column.traits.family, name in source.key, column.sql_type, column)
            for name, column in source.columns.items()
        ]

    @classmethod
    def all_of(cls, types: Mapping[str, str]) -> list["Heading"]:
        """Return the headings of columns with these engine types. A type that no source has is treated as text."""
        known = {name: _column_type(kind) for name, kind in types.items()}
        return [cls(name, known[name].name, known[name].family, False, kind) for name, kind in types.items()]

    @property
    def is_ordered(self) -> bool:
        """Whether every warehouse can sort and compare this column's values."""
        return self.family not in ("json", "geometry")

    def comparable(self, table: str) -> str:
        """Return SQL for the column of a table, in a form that every warehouse can sort and compare."""
        value = sql.name(table, self.name)
        if self.type == "float" and not self.column:  # it may have single precision, and 0.1 has to equal what is shown
            return f"CAST(CAST({value} AS VARCHAR) AS DOUBLE PRECISION)"
        is_plain = self.is_ordered and (self.family != "text" or self.sql_type == "VARCHAR")
        return value if is_plain else f"CAST({value} AS VARCHAR)"

    def literal(self, text: str) -> str:
        """Return a user's text as a SQL value of this column's type."""
        kind = _column_type(self.sql_type)
        # A number may have more decimals than its column, as in `price > 9.995`.
        parse = self.column.parse if self.column and not (kind.is_number and text) else kind.parse or str
        try:
            value = parse(storable(text))
            if isinstance(value, Decimal) and abs(value.adjusted()) > MOST_DIGITS:
                raise ValueError(text)
        except (ValueError, ArithmeticError):
            advice = f" Write it as {kind.example}." if kind.example else ""
            raise UsageError(f"{self.name}: '{text}' is not a value of type {self.type}.{advice}") from None
        return f"CAST({sql.literal(value)} AS TIMESTAMP)" if self.sql_type == "TIMESTAMP" else sql.literal(value)


def _column_type(kind: str) -> ColumnType:
    """Return the column type that is nearest to one of the engine's."""
    if is_number(kind):
        return TYPES["float" if kind in ("FLOAT", "DOUBLE") else "integer" if "INT" in kind else "decimal"]
    kind = "TIMESTAMPTZ" if kind.startswith("TIMESTAMP") and not kind.endswith("]") else kind.partition("(")[0]
    return next((known for known in TYPES.values() if known.sql_type == kind), TYPES["text"])


def heading_named(headings: Sequence[Heading], name: str) -> Heading:
    for heading in headings:
        if heading.name == name:
            return heading
    raise UsageError(f"There is no column '{name}'. The columns are: {', '.join(h.name for h in headings)}.")


class HistoryReader:
    """One source's history, under the config that its table was made with, even if that has since been edited.

    `show`, `history` and `diff` answer whole questions. The rest builds portable queries that call the history `h`.
    """

    def __init__(self, project: Project, stores: Stores, name: str, known_at: When | None = None) -> None:
        """With `known_at`, it reads the history that the deliveries which were loaded at that time make."""
        self._project, self.engine, self.warehouse = project, stores.engine, stores.warehouse
        self.known_at = None if known_at is None else moment(known_at)
        name = project.named(name)
        spec = self.warehouse.stored_spec(name)
        if not spec:
            stores.refuse_respelled(name)
        self.source, self.has_table = Source.of(name, spec) if spec else project.source(name), bool(spec)
        self.engine.expect_columns(len(self.source.columns))
        if self.known_at and spec and not self.warehouse.contents(self.source)[1]:
            raise UsageError(f"The warehouse does not have the past of {name} yet. `tallybook run {name}` adds it.")
        self._versions = relations.versions(name)
        if self.known_at:
            self._versions = f"({views.versions_query(self.source, self.known_at)}) AS _tb_versions"
        self.rows, self.order = views.in_order(self.source, self.known_at)
        self.headings = Heading.of_source(self.source)
        self.key = sql.names(self.source.key, "h")
        self.newest_first = ", ".join(f"{part} DESC" for part in self.order)

    def require_loaded(self) -> Self:
        """Raise if a run is missing, since no rows would read as no data. A source that had nothing to load passes."""
        name = self.source.name
        if not self.has_table:
            with self._project.ledger() as ledger:
                entries = ledger.entries(name)
                has_run = bool(entries) or name in ledger.digests()
            if not has_run or any(entry.status == "loaded" for entry in entries):
                raise TallybookError(
                    f"{name} has not been loaded into this warehouse. `tallybook run {name}` loads it."
                )
        return self

    def show(self, as_of: When | None = None) -> Result:
        """Return the rows that are live, now or at a time."""
        columns, at = sql.names(self.source.columns), None if as_of is None else moment(as_of)
        live = f"({self.live(at)}) AS h" if at or self.known_at else relations.current(self.source.name)
        rows = self._select(f"SELECT {columns} FROM {live}")
        return self._result(f"SELECT {columns} FROM {rows} ORDER BY {sql.names(self.source.key) or 'ALL'}")

    def history(self, key: Sequence[str] = ()) -> Result:
        """Return the history rows, oldest first: all, or those of one key."""
        sort_keys = ", ".join(f"{part} AS _tb_order{n}" for n, part in enumerate(self.order))
        rows = self._select(f"SELECT h.*, {sort_keys} FROM {self.rows} WHERE {self._has_key(key, 'h')}")
        order = [f"_tb_order{n}" for n in range(len(self.order))] if self.has_table else []
        order.append(sql.names(self.source.key or self.source.columns))
        columns = sql.names(relations.history.columns(self.source))
        return self._result(f"SELECT {columns} FROM {rows} ORDER BY {', '.join(order)}")

    def diff(self, earlier: When, later: When, key: Sequence[str] = ()) -> Result:
        """Return a row for each value that differs between two times, in all rows or in those of one key."""
        source = self.source
        if not source.key:
            raise UsageError(f"{source.name} has no key to compare rows by. `tallybook history` shows what was added.")
        was, is_now = (f"({views.live_at(sql.literal(moment(when)))})" for when in (earlier, later))
        # One query reads both states, so that a load cannot come between them. A version that is in both is left out.
        both = self._select(f"SELECT * FROM {self._versions} WHERE {was} <> {is_now} AND {self._has_key(key)}")
        old, new = (TableState.of(source, f"(FROM {both} WHERE {is_live})") for is_live in (was, is_now))
        return all_cells(source, Pairs.of(old, new, self.engine))

    def literal(self, column: str, text: str) -> str:
        """Return a user's text as a SQL value of a column's type."""
        return heading_named(self.headings, column).literal(text)

    def live(self, at: datetime | None, among: str | None = None) -> str:
        """Return a query for the rows that are live at a time. `among` names a table of the only keys to look at."""
        if not among:
            return f"SELECT * FROM {self._versions} WHERE {views.live_at(sql.literal(at)) if at else 'is_current'}"
        keys = f"EXISTS (SELECT 1 FROM {among} AS k WHERE {sql.equal(self.source.key, 'k', 'h')})"
        return f"""
            SELECT * FROM (
                SELECT h.*, row_number() OVER (PARTITION BY {self.key} ORDER BY {self.newest_first}) AS _tb_age
                FROM {self.rows} WHERE {started_by(at)} AND {keys}
            ) AS h WHERE _tb_age = 1 AND change_indicator <> 'D'
        """

    def texts(self) -> str:
        """Return the engine's select list for the text of each column."""
        return ", ".join(as_text(sql.name(name), column.sql_type) for name, column in self.source.columns.items())

    def fetch(self, query: str, selected: str = "*") -> list[tuple[Any, ...]]:
        """Run a query in the warehouse, and return the engine's `selected` expressions for each of its rows."""
        if not self.has_table:
            return []
        return self.engine.rows(f"SELECT {selected} FROM {self.warehouse.select(query)}")

    def no_rows(self) -> str:
        """Return an empty engine table with the columns of `NAME_versions`."""
        return self.engine.table(sql.no_rows(relations.versions.types(self.source)))

    def _select(self, query: str) -> str:
        return self.warehouse.select(query) if self.has_table else self.no_rows()

    def _result(self, query: str) -> Result:
        return Result(self.engine, query, key=self.source.key)

    def _has_key(self, values: Sequence[str], *table: str) -> str:
        """Return a condition on the key. Each value is COLUMN=VALUE, or else belongs to the next unnamed key column."""
        key = self.source.key
        named = {name: text.removeprefix(f"{name}=") for text in values for name in key if text.startswith(f"{name}=")}
        bare = [text for text in values if not text.startswith(tuple(f"{name}=" for name in key))]
        wanted = named | dict(zip((name for name in key if name not in named), bare, strict=False))
        if len(wanted) < len(values):
            raise UsageError(f"--key: give at most one value for each key column: {', '.join(key) or 'there is none'}.")
        try:
            parsed = {name: self.source.columns[name].parse(text) for name, text in wanted.items()}
        except ValueError as error:
            raise UsageError(f"--key: {error} For a compound key, give --key once for each column.") from None
        return " AND ".join(f"{sql.name(*table, name)} = {sql.literal(v)}" for name, v in parsed.items()) or "TRUE"


def moment(when: When) -> datetime:
    """Parse a time. A bare date means the end of that day, and a time without a zone is in UTC."""
    if isinstance(when, str):
        when = typed.date_or_time(when)
    instant = when if isinstance(when, datetime) else datetime.combine(when, time.max)
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


def started_by(at: datetime | None) -> str:
    return f"h.valid_from <= {sql.literal(at)}" if at else "TRUE"


def offset_of(page: int, size: int = PAGE_ROWS) -> int:
    if not 1 <= page <= 10**9:
        raise UsageError(f"There is no page {page}. Pages count from 1.")
    return (page - 1) * size


def storable(text: str) -> str:
    """Return a user's text, unless it has the one character that SQL text cannot hold."""
    if "\0" in text:
        raise UsageError("A filter, a search or a key cannot contain a NUL character.")
    return text
