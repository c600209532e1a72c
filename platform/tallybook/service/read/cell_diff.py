"""Lists the values that differ between two states of a source's table, and sets how much a page shows."""

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.history.table_diff import Pairs
from tallybook.service.results.result import Result, as_text

PAGE_ROWS = 50
CHANGES = {"I": "inserted", "U": "updated", "D": "deleted"}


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


def _texts(source: Source, pairs: Pairs, column: str) -> list[str]:
    """Return the engine's SQL for the text of a column's old value, and for that of its new one."""
    return [as_text(side, source.columns[column].sql_type) for side in pairs.sides(column)]
