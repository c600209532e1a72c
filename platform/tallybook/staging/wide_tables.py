"""Keeps the query that types a wide table small.

The engine needs about 3 ms and 1 MB to plan the SQL that reads one number or date. So the cells of a wide table that
are read by the same SQL go into one list, and that SQL is planned once for the list.
"""

from collections import defaultdict
from collections.abc import Mapping

from tallybook.config.column import Column
from tallybook.staging.values import Reading

# Lists cost a little for each row, which only many columns repay. Text is the quickest to plan.
MAX_TYPED_SINGLY, MAX_TEXTS_SINGLY = 50, 400
QUICK_DIGITS = 18  # the engine is much slower on longer decimals


def typed_values(rows: str, columns: Mapping[str, Column], reading: Reading) -> tuple[str, dict[str, str]]:
    """Return a FROM item that extends `rows`, and SQL over it for each cell's value. `columns` are keyed by cell."""
    texts = [cell for cell, column in columns.items() if column.kind == "text"]
    others = [cell for cell, column in columns.items() if column.kind != "text"]
    shared = _with_shared_precisions(columns)
    alike: dict[str, list[str]] = defaultdict(list)  # the cells, by the SQL that reads them
    for cells, most in (others, MAX_TYPED_SINGLY), (texts, MAX_TEXTS_SINGLY):
        for cell in cells if len(cells) > most else ():
            alike[reading.value("_tb_each", shared[cell])].append(cell)
    lists = ""
    listed: dict[str, str] = {}
    for number, (value, cells) in enumerate(alike.items()):
        lists += f", list_transform([{', '.join(cells)}], lambda _tb_each: {value}) AS _tb_values{number}"
        listed |= {cell: f"_tb_values{number}[{place}]" for place, cell in enumerate(cells, 1)}
    for cell in listed:
        if shared[cell].type != columns[cell].type:
            listed[cell] = f"TRY_CAST({listed[cell]} AS {columns[cell].sql_type})"
    values = {cell: listed.get(cell) or reading.value(cell, column) for cell, column in columns.items()}
    return f"(SELECT * {lists} FROM {rows})" if lists else rows, values


def _with_shared_precisions(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Give each decimal the highest precision among those of its scale, so that they can share a list."""

    def precision(column: Column) -> int:
        return int(column.type.removeprefix("decimal(").partition(",")[0])

    def group(column: Column) -> tuple[int, bool]:
        return column.scale, precision(column) > QUICK_DIGITS

    decimals = {cell: column for cell, column in columns.items() if column.kind == "decimal"}
    widest = {group(column): column.type for column in sorted(decimals.values(), key=precision)}
    return {**columns, **{cell: c.model_copy(update={"type": widest[group(c)]}) for cell, c in decimals.items()}}
