"""The queries that compare many consecutive deliveries at once, which is quicker than one by one.

A delivery's "turn" is its place in the batch, from 0. The rows that were live before the batch have turn -1. To get the
old side of each comparison, every row is relabelled with the next turn that could change it. The ordinary queries of
`compare.py` then join old and new rows on key and turn.
"""

from collections.abc import Mapping, Sequence

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.history import compare
from tallybook.model.timeline import Delivery

TURN = "_tb_turn"


def turns(batch: Sequence[Delivery]) -> str:
    """Return a query for each delivery's `delivery_sqn`, `valid_from` and turn."""
    rows = ", ".join(f"({sql.literals([d.sqn, d.as_of, turn])})" for turn, d in enumerate(batch))
    return f"""
        SELECT CAST(sqn AS BIGINT) AS delivery_sqn, valid_from, {TURN}
        FROM (VALUES {rows}) AS batch(sqn, valid_from, {TURN})
    """


def in_turns(source: TableSpec, staged: str, turns: str) -> str:
    """Return a query for the batch's staged rows, each with its turn."""
    return f"SELECT {sql.names(source.columns)}, _tb_deletes, {TURN} FROM {staged} JOIN {turns} USING (delivery_sqn)"


def stamped(source: TableSpec, changes: str, turns: str) -> str:
    """Return a query that turns changes into history rows, by adding their turn's `valid_from` and `delivery_sqn`."""
    return f"""
        SELECT {sql.names(source.columns)}, change_indicator, valid_from, delivery_sqn
        FROM ({changes}) JOIN {turns} USING ({TURN})
    """


def appends(rows: str) -> str:
    """Return a query for the changes of a batch of appends: every row is an insert."""
    return f"SELECT *, 'I' AS change_indicator FROM {rows} WHERE NOT _tb_deletes"


def deltas(source: TableSpec, rows: str, live: str | None) -> str:
    """Return a query for the changes of a batch of deltas. Each row is compared with the previous row of its key."""
    following = f"lead({TURN}) OVER (PARTITION BY {sql.names(source.key)} ORDER BY {TURN})"
    earlier = f"""(
        SELECT * EXCLUDE (_tb_deletes)
        FROM (SELECT * REPLACE ({following} AS {TURN}) FROM {_with_live(source, rows, live)})
        WHERE NOT _tb_deletes
    )"""
    return compare.delta(source, rows, earlier, within=[TURN])


def rows_before(source: TableSpec, live: str | None, history: str, turns: str, turn: int, keys: str) -> str:
    """Return a FROM item for the rows that some keys had before a turn, from the `history` rows that the batch made."""
    key, columns = sql.names(source.key), sql.names([*source.key, *source.tracked])
    changes = f"""(
        SELECT *, change_indicator = 'D' AS _tb_deletes
        FROM ({history}) JOIN {turns} USING (delivery_sqn) WHERE {TURN} < {turn}
    )"""
    return f"""(
        SELECT {columns} FROM {_with_live(source, changes, live)} SEMI JOIN {keys} USING ({key})
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {TURN} DESC) = 1 AND NOT _tb_deletes
    )"""


def snapshots(source: TableSpec, rows: str, live: str | None, protected_keys: Mapping[int, str]) -> str:
    """Return a query for the changes of a batch of snapshots. Each is compared with the rows that were live before it.

    `protected_keys` has, by turn, the keys whose rows were rejected. Such a key keeps its old row, which is compared
    with the next snapshot that has a good row or none for it.

    The result also deletes the last snapshot's rows, in a turn past the end of the batch. `stamped` drops those.
    """
    key, earlier, last = sql.names(source.key), f"{_with_live(source, rows, live)} AS old", f"old.{TURN}"
    if protected_keys:
        protected = " UNION ALL ".join(
            f"SELECT {key}, {turn} AS {TURN} FROM {keys}" for turn, keys in protected_keys.items()
        )
        # Gaps and islands: turn minus rank is constant within each run of consecutive turns in which a key is
        # protected.
        spell = f"{TURN} - dense_rank() OVER (PARTITION BY {key} ORDER BY {TURN})"
        earlier += f"""
            LEFT JOIN (
                SELECT {key}, min({TURN}) - 1 AS {TURN}, max({TURN}) AS _tb_protected_until
                FROM (SELECT *, {spell} AS _tb_spell FROM ({protected})) GROUP BY {key}, _tb_spell
            ) AS spells ON {sql.equal([*source.key, TURN], "old", "spells")}
        """
        last = f"coalesce(_tb_protected_until, {last})"
    live_in_turn = f"(SELECT {sql.names([*source.key, *source.tracked], 'old')}, {last} + 1 AS {TURN} FROM {earlier})"
    return compare.snapshot(source, rows, live_in_turn, None, within=[TURN])


def _with_live(source: TableSpec, rows: str, live: str | None) -> str:
    columns = sql.names([*source.key, *source.tracked])
    before = f"UNION ALL SELECT {columns}, FALSE, -1 FROM {live}" if live else ""
    return f"(SELECT {columns}, _tb_deletes, {TURN} FROM {rows} {before})"
