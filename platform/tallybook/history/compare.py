"""The queries that compare a staged table with the live rows before it, and give the inserts, updates and deletes.

Each query gives the source's columns and `change_indicator`. `within` names further columns to join on and to return,
which lets one query compare several deliveries.
"""

from collections.abc import Sequence

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql


def all_new(source: TableSpec, staged: str) -> str:
    """Return a query that makes every row an insert: for an append, and for a source's first delivery."""
    return f"SELECT {sql.names(source.columns)}, 'I' AS change_indicator FROM {staged} WHERE NOT _tb_deletes"


def snapshot(source: TableSpec, staged: str, live: str, protected_keys: str | None, within: Sequence[str] = ()) -> str:
    """Return a query for a snapshot's changes. A live key that it lacks is deleted, unless it is in `protected_keys`.

    Those are the keys of its rejected rows, which keep the version that they had.
    """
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
    """Return a query for a delta's changes. A row is an update if its key is live, whether the file says I or U."""
    is_live = f"old.{sql.name(source.key[0])} IS NOT NULL"
    key, selected = [*source.key, *within], [*source.columns, *within]
    columns = [
        f"new.{name}" if column in key else f"CASE WHEN NOT new._tb_deletes THEN new.{name} END AS {name}"
        for column, name in zip(selected, map(sql.name, selected), strict=True)
    ]
    return f"""
        SELECT {", ".join(columns)},
               CASE WHEN new._tb_deletes THEN 'D' WHEN {is_live} THEN 'U' ELSE 'I' END AS change_indicator
        FROM {staged} AS new LEFT JOIN {live} AS old ON {sql.equal(key, "new", "old")}
        WHERE CASE WHEN {is_live} THEN new._tb_deletes OR {sql.differ(source.tracked, "new", "old")}
                   ELSE NOT new._tb_deletes END
    """
