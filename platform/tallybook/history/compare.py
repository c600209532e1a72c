"""The queries that turn a staged table, and the live rows before it, into history rows.

Each gives the source's columns and `change_indicator`. With `within`, rows are compared only if they also agree in
those columns, which the result then has too.
"""

from collections.abc import Sequence

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql


def all_new(source: TableSpec, staged: str) -> str:
    """Return every row as an insert: for an append, and for a delivery with none before it."""
    return f"SELECT {sql.names(source.columns)}, 'I' AS change_indicator FROM {staged} WHERE NOT _tb_deletes"


def snapshot(source: TableSpec, staged: str, live: str, protected_keys: str | None, within: Sequence[str] = ()) -> str:
    """A key that the snapshot lacks is deleted, unless it is among the `protected_keys`."""
    first_key, key, selected = sql.name(source.key[0]), [*source.key, *within], [*source.columns, *within]
    columns = [
        f"coalesce(new.{name}, old.{name}) AS {name}" if column in key else f"new.{name}"
        for column, name in zip(selected, map(sql.name, selected), strict=True)
    ]
    changes = f"""
        SELECT {", ".join(columns)},
               CASE WHEN old.{first_key} IS NULL THEN 'I' WHEN new.{first_key} IS NULL THEN 'D' ELSE 'U' END
               AS change_indicator
        FROM {staged} AS new FULL JOIN {live} AS old ON {sql.equal(key, "new", "old")}
        WHERE old.{first_key} IS NULL OR new.{first_key} IS NULL OR {sql.differ(source.tracked, "new", "old")}
    """
    return (
        f"SELECT * FROM ({changes}) ANTI JOIN {protected_keys} USING ({sql.names(key)})" if protected_keys else changes
    )


def delta(source: TableSpec, staged: str, live: str, within: Sequence[str] = ()) -> str:
    """What a row does is decided by the live row, not by whether the file calls it I or U."""
    is_live = f"old.{sql.name(source.key[0])} IS NOT NULL"
    key, selected = [*source.key, *within], [*source.columns, *within]
    columns = [
        f"new.{name}" if column in key else f"CASE WHEN NOT _tb_deletes THEN new.{name} END AS {name}"
        for column, name in zip(selected, map(sql.name, selected), strict=True)
    ]
    return f"""
        SELECT {", ".join(columns)},
               CASE WHEN _tb_deletes THEN 'D' WHEN {is_live} THEN 'U' ELSE 'I' END AS change_indicator
        FROM {staged} AS new LEFT JOIN {live} AS old ON {sql.equal(key, "new", "old")}
        WHERE CASE WHEN {is_live} THEN _tb_deletes OR {sql.differ(source.tracked, "new", "old")}
                   ELSE NOT _tb_deletes END
    """
