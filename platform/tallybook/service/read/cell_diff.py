"""Lists the values that differ between two states of a source's table, and sets how much a page shows."""

from collections.abc import Mapping, Sequence

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history.table_diff import Pairs
from tallybook.service.results.result import Result, as_text

PAGE_ROWS = 50
CHANGES = {"I": "inserted", "U": "updated", "D": "deleted"}


def all_cells(source: Source, pairs: Pairs) -> Result:
    """List the values that differ, by key. The pairs must be in the engine, and of a source with a key."""
    sides = {name: pairs.sides(name) for name in source.columns}
    return differing_cells(source, pairs.engine, f"({pairs.query('*')})", sides, source.key)


def differing_cells(
    source: Source, engine: Engine, rows: str, sides: Mapping[str, tuple[str, str]], order: Sequence[str]
) -> Result:
    """Return a row for each value that differs: the key, the kind of change, the column, and both values.

    `rows` is a FROM item with `_tb_change`. `sides` has the SQL for the old and the new value of the key's columns and
    of the columns to compare. `order` names columns of the key or of `rows`. An inserted or deleted row with no value
    outside its key gets one row, without a column.
    """
    nothing = "{'name': NULL::VARCHAR, 'place': 0, 'old': NULL::VARCHAR, 'new': NULL::VARCHAR}"
    values = ", ".join(
        f"{{'name': {sql.literal(name)}, 'place': {place}, 'old': {old}, 'new': {new}}}"
        for place, name in enumerate(source.values)
        if name in sides
        for old, new in [(as_text(side, source.columns[name].sql_type) for side in sides[name])]
    )
    differing = f"list_filter([{values or nothing}], lambda _tb_v: _tb_v.old IS DISTINCT FROM _tb_v.new)"
    kept = [f"coalesce({', '.join(sides[name])}) AS {sql.name(name)}" for name in source.key]
    kept += (sql.name(name) for name in order if name not in source.key)
    changed = engine.table(f"""
        SELECT * EXCLUDE (_tb_values), unnest(if(len(_tb_values) > 0, _tb_values, [{nothing}])) AS _tb_value
        FROM (SELECT {", ".join(kept)}, {differing} AS _tb_values, upper(_tb_change[1]) AS change_indicator FROM {rows})
    """)
    listed = f"""SELECT * FROM (
        SELECT {sql.names(source.key)}, change_indicator, _tb_value.name AS "column", _tb_value.old, _tb_value.new
        FROM {changed} ORDER BY {sql.names(order, changed)}, _tb_value.place
    )"""
    return Result(engine, listed, key=source.key)
