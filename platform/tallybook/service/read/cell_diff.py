"""Shows the rows that differ between two states of a source's table cell by cell: one page of them, or all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.history.table_diff import Pairs
from tallybook.service.results.result import Result, as_text, is_number

PAGE_ROWS = 50
KEYS_PER_ROW = 20  # how many keys are compared at first for each row that a page needs
MAX_CELL_CHARACTERS = 2000
CHANGES = {"I": "inserted", "U": "updated", "D": "deleted"}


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
    change: str  # inserted, updated or deleted
    key: dict[str, str]
    valid_from: datetime | None
    cells: dict[str, Cell]  # of all columns, in the config's order


@dataclass(frozen=True)
class CellDiff:
    """A page of changed rows, with the counts of all pages."""

    key: tuple[str, ...]
    columns: list[str]  # those outside the key; the ones that the page's updates change come first
    numeric: set[str]
    has_row_times: bool
    counts: dict[str, int]  # by kind of change
    by_column: dict[str, int]  # the updates that change each column, the most first
    nulls: dict[str, tuple[int, int]]  # how many of those are to NULL, and how many from NULL
    selection: Selection
    total: int  # the rows that the selection has, on all pages
    pages: int
    rows: list[ChangedRow]


def page_within(page: int, total: int) -> tuple[int, int]:
    """Return the nearest page that exists, and the number of pages."""
    pages = max(-(-total // PAGE_ROWS), 1)
    return min(max(page, 1), pages), pages


def cell_diff(source: Source, parts: Sequence[Pairs], selection: Selection, *, for_review: bool = False) -> CellDiff:
    """Return a page of the parts' rows, which are listed part after part. The selection does not narrow the counts.

    A page `for_review` cuts long values, and also counts the changes to and from NULL.
    """
    change, column = "updated" if selection.column else selection.change, selection.column
    if selection.change and selection.change not in CHANGES.values():
        raise UsageError(f"'{selection.change}' is not a kind of change. Choose one of: {', '.join(CHANGES.values())}.")
    if column and column not in source.values:
        raise UsageError(f"{source.name} has no column '{column}' outside its key. It has: {', '.join(source.values)}.")
    counts, by_column, nulls, sizes = Counter[str](), Counter[str](), dict[str, tuple[int, int]](), []
    for part in parts:
        found = part.count()
        updates = {changed.name: changed.rows or 0 for changed in found.columns}
        counts.update(found.by_change)
        by_column.update(updates)
        nulls |= _nulls(part, [*updates]) if for_review and updates else {}
        chosen = (count for kind, count in found.by_change.items() if change in (None, kind))
        sizes.append(updates.get(column, 0) if column else sum(chosen))
    page, pages = page_within(selection.page, sum(sizes))
    rows: list[ChangedRow] = []
    offset = (page - 1) * PAGE_ROWS
    for part, size in zip(parts, sizes, strict=True):
        if (wanted := min(size - offset, PAGE_ROWS - len(rows))) > 0:
            tests = [f"_tb_change = {sql.literal(change)}" if change else "TRUE"]
            tests += [part.differs(column)] if column else []
            rows += _read(source, part, _page(part, " AND ".join(tests), offset, wanted), is_cut=for_review)
        offset = max(offset - size, 0)
    marked = {name for row in rows for name, cell in row.cells.items() if cell.is_changed}
    return CellDiff(
        key=source.key,
        columns=sorted(source.values, key=lambda name: (name != column, name not in marked)),
        numeric={name for name, found in source.columns.items() if is_number(found.sql_type)},
        has_row_times=bool(source.valid_from),
        counts=dict(counts),
        by_column=dict(by_column.most_common()),
        nulls=nulls,
        selection=Selection(change, column, page),
        total=sum(sizes),
        pages=pages,
        rows=rows,
    )


def all_cells(source: Source, pairs: Pairs) -> Result:
    """Return a row for each value that differs: the key, the kind of change, the column, and both values.

    An inserted or deleted row with no value outside its key gets one row, without a column. The pairs must be in the
    engine, and of a source with a key.
    """
    nothing = "{'name': NULL::VARCHAR, 'place': 0, 'old': NULL::VARCHAR, 'new': NULL::VARCHAR}"
    values = ", ".join(
        f"{{'name': {sql.literal(name)}, 'place': {place}, 'old': {old}, 'new': {new}}}"
        for place, name in enumerate(source.values)
        for old, new in [_texts(source, pairs, name)]
    )
    differing = f"list_filter([{values or nothing}], lambda _tb_v: _tb_v.old IS DISTINCT FROM _tb_v.new)"
    key = ", ".join(f"coalesce({', '.join(pairs.sides(name))}) AS {sql.name(name)}" for name in source.key)
    changed = pairs.engine.table(f"""
        SELECT * EXCLUDE (_tb_values), unnest(if(len(_tb_values) > 0, _tb_values, [{nothing}])) AS _tb_value
        FROM ({pairs.query(f"{key}, {differing} AS _tb_values, upper(_tb_change[1]) AS change_indicator")})
    """)
    listed = f"""SELECT * FROM (
        SELECT {sql.names(source.key)}, change_indicator, _tb_value.name AS "column", _tb_value.old, _tb_value.new
        FROM {changed} ORDER BY {sql.names(source.key, changed)}, _tb_value.place
    )"""
    return Result(pairs.engine, listed, key=source.key)


def shortened(text: str) -> str:
    """Return SQL that cuts a text to the length that a page shows."""
    return f"if(length({text}) > {MAX_CELL_CHARACTERS}, left({text}, {MAX_CELL_CHARACTERS}) || '…', {text})"


def _nulls(pairs: Pairs, columns: list[str]) -> dict[str, tuple[int, int]]:
    sides = map(pairs.sides, columns)
    is_only = "_tb_change = 'updated' AND {} IS NOT NULL AND {} IS NULL".format
    counts = pairs.count_where([test for old, new in sides for test in (is_only(old, new), is_only(new, old))])
    return dict(zip(columns, zip(counts[::2], counts[1::2], strict=True), strict=True))


def _page(pairs: Pairs, where: str, offset: int, size: int) -> str:
    """Return an engine table of `size` rows, which are known to exist. The first keys may be enough to find them."""
    window = f"LIMIT {size} OFFSET {offset}"
    if pairs.among_first:
        page = pairs.select(f"{pairs.among_first((offset + size) * KEYS_PER_ROW).in_order(where)} {window}")
        if pairs.engine.count(page) == size:
            return page
    return pairs.select(f"{pairs.in_order(where)} {window}")


def _read(source: Source, pairs: Pairs, page: str, *, is_cut: bool) -> list[ChangedRow]:
    def texts(side: int) -> str:
        whole = {name: _texts(source, pairs, name)[side] for name in source.columns}
        return ", ".join(shortened(text) if is_cut and name not in source.key else text for name, text in whole.items())

    differs = ", ".join(map(pairs.differs, source.columns))
    found = pairs.engine.rows(f"SELECT _tb_change, _tb_time, [{texts(0)}], [{texts(1)}], [{differs}] FROM {page}")
    rows = []
    for change, time, olds, news, differences in found:
        cells = {
            name: Cell(None if change == "inserted" else old, None if change == "deleted" else new, is_different)
            for name, old, new, differ in zip(source.columns, olds, news, differences, strict=True)
            for is_different in [change == "updated" and differ]
        }
        values = dict(zip(source.columns, olds if change == "deleted" else news, strict=True))
        rows.append(ChangedRow(change, {name: values[name] for name in source.key}, time, cells))
    return rows


def _texts(source: Source, pairs: Pairs, column: str) -> list[str]:
    """Return the engine's SQL for the text of a column's old value, and for that of its new one."""
    return [as_text(side, source.columns[column].sql_type) for side in pairs.sides(column)]
