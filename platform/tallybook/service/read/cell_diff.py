"""One page of changed rows, cell by cell, with a count of the changes in each column."""

from dataclasses import dataclass
from datetime import datetime

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UsageError
from tallybook.history.outlook import ChangedRows
from tallybook.service.results.result import as_text, is_number

PAGE_ROWS = 50
MAX_CELL_CHARACTERS = 2000
KINDS = {"updated": "U", "deleted": "D", "inserted": "I"}  # in the order in which they are listed


@dataclass(frozen=True)
class Selection:
    """Which changes to show. With `column`, those are the updates that change that column."""

    change: str | None = None
    column: str | None = None
    page: int = 1


@dataclass(frozen=True)
class Cell:
    old: str | None
    new: str | None
    is_changed: bool


@dataclass(frozen=True)
class ChangedRow:
    change: str
    key: dict[str, str]
    valid_from: datetime | None
    cells: dict[str, Cell]


@dataclass(frozen=True)
class ColumnChanges:
    name: str
    changed: int
    emptied: int  # from a value to NULL
    filled: int  # from NULL to a value


@dataclass(frozen=True)
class CellDiff:
    key: tuple[str, ...]
    columns: list[str]  # those outside the key; the ones that the page's updates change come first
    numeric: set[str]
    has_row_times: bool
    counts: dict[str, int]  # by kind of change
    by_column: list[ColumnChanges]
    selection: Selection
    total: int  # the rows that the selection has, on all pages
    pages: int
    rows: list[ChangedRow]


def page_within(page: int, total: int) -> tuple[int, int]:
    """Return the nearest page that exists, and the number of pages."""
    pages = max(-(-total // PAGE_ROWS), 1)
    return min(max(page, 1), pages), pages


def cell_diff(engine: Engine, source: Source, changed: ChangedRows, selection: Selection) -> CellDiff:
    change, column = selection.change, selection.column
    if change and change not in KINDS:
        raise UsageError(f"There is no such kind of change. Choose from: {', '.join(KINDS)}.")
    if column and column not in source.values:
        raise UsageError(f"{source.name} has no such column outside its key.")
    counted = dict(engine.rows(f"SELECT change_indicator, count(*) FROM {changed.pairs} GROUP BY ALL"))
    [counted["I"]] = engine.row("FROM " + changed.select(f"SELECT count(*) AS n FROM {changed.inserts} AS i"))
    counts = {kind: counted.get(code, 0) for kind, code in KINDS.items()}
    by_column = _by_column(engine, source, changed.pairs)
    chosen = {kind: count for kind, count in counts.items() if change in (None, kind)}
    if column:
        chosen = {"updated": sum(found.changed for found in by_column if found.name == column)}
    page, pages = page_within(selection.page, total := sum(chosen.values()))
    rows: list[ChangedRow] = []
    offset = (page - 1) * PAGE_ROWS
    for kind, count in chosen.items():
        if offset < count and len(rows) < PAGE_ROWS:
            window = f"LIMIT {PAGE_ROWS - len(rows)} OFFSET {offset}"
            rows += _read(engine, source, kind, _page_query(source, changed, kind, column, window))
        offset = max(offset - count, 0)
    marked = {name for row in rows for name, cell in row.cells.items() if cell.is_changed}
    return CellDiff(
        key=source.key,
        columns=sorted(source.values, key=lambda name: (name != column, name not in marked)),
        numeric={name for name, found in source.columns.items() if is_number(found.sql_type)},
        has_row_times=bool(source.valid_from),
        counts=counts,
        by_column=by_column,
        selection=Selection("updated" if column else change, column, page),
        total=total,
        pages=pages,
        rows=rows,
    )


def _by_column(engine: Engine, source: Source, pairs: str) -> list[ColumnChanges]:
    # FILTER would copy every column once for each count, which a wide table cannot afford.
    counts = [
        f"[count(CASE WHEN _tb_old.{name} IS DISTINCT FROM _tb_new.{name} THEN 1 END), "
        f"count(CASE WHEN _tb_new.{name} IS NULL THEN _tb_old.{name} END), "
        f"count(CASE WHEN _tb_old.{name} IS NULL THEN _tb_new.{name} END)]"
        for name in map(sql.name, source.values)
    ]
    row = engine.row(f"SELECT {', '.join(counts)} FROM {pairs} WHERE change_indicator = 'U'") if counts else ()
    found = (ColumnChanges(name, *numbers) for name, numbers in zip(source.values, row, strict=True))
    return sorted((column for column in found if column.changed), key=lambda column: -column.changed)


def _page_query(source: Source, changed: ChangedRows, kind: str, column: str | None, window: str) -> str:
    """Return an engine query for one page of one kind of change, with `valid_from`, `_tb_old` and `_tb_new`."""
    order = source.key or [name for name, found in source.columns.items() if not found.sql_type.startswith("GEOMETRY")]
    if kind == "inserted":
        by_key = sql.names([*order, "valid_from"])
        columns = sql.names([*source.columns, "valid_from"])
        page = changed.select(f"SELECT {columns} FROM {changed.inserts} AS i ORDER BY {by_key} {window}")
        row = f"struct_pack({sql.names(source.columns)})"
        return f"SELECT valid_from, {row} AS _tb_old, {row} AS _tb_new FROM {page} ORDER BY {by_key}"
    differs = sql.differ([column], "_tb_old", "_tb_new") if column else "TRUE"
    by_key = ", ".join([*(f"_tb_old.{sql.name(name)}" for name in order), "valid_from"])
    return f"FROM {changed.pairs} WHERE change_indicator = '{KINDS[kind]}' AND {differs} ORDER BY {by_key} {window}"


def _read(engine: Engine, source: Source, kind: str, query: str) -> list[ChangedRow]:
    def text(side: str, name: str) -> str:
        return as_text(f"{side}.{sql.name(name)}", source.columns[name].sql_type)

    def texts(side: str) -> str:
        return f"[{', '.join(shortened(text(side, name)) for name in source.values)}]"

    keys = ", ".join(text("_tb_old", name) for name in source.key)
    differs = ", ".join(sql.differ([name], "_tb_old", "_tb_new") for name in source.values)
    found = engine.rows(
        f"SELECT [{keys}], valid_from, {texts('_tb_old')}, {texts('_tb_new')}, [{differs}] FROM ({query})"
    )
    return [
        ChangedRow(
            kind,
            dict(zip(source.key, key, strict=True)),
            valid_from,
            {
                name: Cell(
                    None if kind == "inserted" else old,
                    None if kind == "deleted" else new,
                    kind == "updated" and differ,
                )
                for name, old, new, differ in zip(source.values, *cells, strict=True)
            },
        )
        for key, valid_from, *cells in found
    ]


def shortened(text: str) -> str:
    """Return SQL that cuts a text to the length that a page shows."""
    return f"if(length({text}) > {MAX_CELL_CHARACTERS}, left({text}, {MAX_CELL_CHARACTERS}) || '…', {text})"
