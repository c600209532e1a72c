"""The rules of the history as SQL. `statements.py` explains them, and runs these queries.

A table of statements has the source's columns, `_tb_deletes`, `valid_from`, `delivery_sqn` and the DELIVERY_COLUMNS.
"""

from collections.abc import Sequence

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.history import scopes
from tallybook.model.timeline import Delivery

# What a statement knows about its delivery: its place in the order, its kind, and the scope in its name.
DELIVERY_COLUMNS = {"_tb_rank": "BIGINT", "_tb_is_delta": "BOOLEAN", "_tb_named_scope": "VARCHAR"}
IN_ORDER = "valid_from, _tb_rank"


def latest(source: TableSpec, statements: str) -> str:
    """Return a query for each key's latest statement."""
    window = f"PARTITION BY {sql.names(source.key)} ORDER BY valid_from DESC, _tb_rank DESC"
    return f"FROM (FROM ({with_void(source, statements)}) WHERE NOT _tb_void) QUALIFY row_number() OVER ({window}) = 1"


def of_snapshot(
    source: TableSpec, delivery: Delivery, rows: str, last: str, scope: str, protected_keys: str | None
) -> str:
    """Return a query for a snapshot's statements, given each key's `last` statement from the deliveries before it.

    It states each row that is new or differs, and a delete for each live key in its scope that it lacks. It says
    nothing about `protected_keys`, whose rows were rejected, or a key that a delta has changed at a later time.
    """
    as_of, time, first_key = sql.literal(delivery.as_of), _time(source, "new"), sql.name(source.key[0])
    is_known, is_listed = f"old.{first_key} IS NOT NULL", f"new.{first_key} IS NOT NULL"
    is_outdated = f"old._tb_is_delta AND old.valid_from > greatest({as_of}, {time})"
    columns = [
        f"coalesce(new.{name}, old.{name}) AS {name}" if column in source.key else f"new.{name}"
        for column, name in zip(source.columns, map(sql.name, source.columns), strict=True)
    ]
    in_scope = f"(SELECT *, {scopes.within(source, 'old', scope)} AS _tb_in_scope FROM {last} AS old)"
    stated = f"""
        SELECT {", ".join(columns)}, NOT {is_listed} AS _tb_deletes,
               CASE WHEN {time} > old.valid_from OR NOT {is_known} THEN coalesce({time}, {as_of})
                    ELSE greatest({as_of}, old.valid_from) END AS valid_from
        FROM {rows} AS new FULL JOIN {in_scope} AS old ON {sql.equal(source.key, "new", "old")}
        WHERE NOT coalesce({is_outdated}, FALSE)
          AND CASE WHEN {is_listed} THEN NOT {is_known} OR old._tb_deletes OR {sql.differ(source.tracked, "new", "old")}
                   ELSE NOT old._tb_deletes AND old._tb_in_scope END
    """
    return f"FROM ({stated}) ANTI JOIN {protected_keys} USING ({sql.names(source.key)})" if protected_keys else stated


def of_delta(source: TableSpec, delivery: Delivery, rows: str, last: str, *, truncates: bool = False) -> str:
    """Return a query for what a delta states at its as_of. Only rows that change the live row are stated.

    If it `truncates` the table, its rows cannot lose to a live row of its own named scope.
    """
    is_own = f"old._tb_named_scope = {sql.literal(delivery.named_scope)}"
    loses = f"({_loses(source)} AND NOT {is_own})" if truncates else _loses(source)
    is_live = "coalesce(NOT old._tb_deletes, FALSE)"
    return f"""
        SELECT {sql.names(source.columns, "new")}, new._tb_deletes, {sql.literal(delivery.as_of)} AS valid_from
        FROM {rows} AS new LEFT JOIN {last} AS old ON {sql.equal(source.key, "new", "old")}
        WHERE CASE WHEN new._tb_deletes THEN {is_live} AND {is_own}
                   ELSE NOT {is_live} OR ({sql.differ(source.tracked, "new", "old")} AND NOT {loses}) END
    """


def of_timed_delta(source: TableSpec, delivery: Delivery, rows: str, earlier: str, further: Sequence[str] = ()) -> str:
    """Return a query for what a delta states at its rows' own times, given the statements of `earlier` deliveries.

    Every row is stated, because one that changes nothing now may do so once an older row has arrived. `further`
    names columns of `rows` that the statements keep.
    """
    key, time = sql.names(source.key), _time(source, "new")
    above = f"max({time}) OVER (PARTITION BY {sql.names(source.key, 'new')} ORDER BY _tb_row)"
    stated = f"""
        SELECT {sql.names([*source.columns, *further], "new")}, new._tb_deletes,
               coalesce({time}, greatest({sql.literal(delivery.as_of)}, old.valid_from, {above})) AS valid_from, _tb_row
        FROM {rows} AS new LEFT JOIN ({latest(source, earlier)}) AS old ON {sql.equal(source.key, "new", "old")}
    """
    # A row with no time may get that of another row in its file. The later line then stands for both.
    is_last = f"_tb_row = max(_tb_row) OVER (PARTITION BY {key}, valid_from)"
    once = f"SELECT * EXCLUDE (_tb_row) FROM ({stated}) QUALIFY {is_last}"
    if not source.ranked_by:
        return once
    return f"""
        SELECT new.* FROM ({once}) AS new ANTI JOIN {earlier} AS old
        ON {sql.equal([*source.key, "valid_from"], "new", "old")}
           AND NOT new._tb_deletes AND NOT old._tb_deletes AND {_loses(source)}
    """


def out_of_order(source: TableSpec, new: str, statements: str) -> str:
    """Return a FROM item for those of the `new` statements that precede one of `statements` about the same key."""
    is_before = f"{sql.equal(source.key, 'new', 'old')} AND new.valid_from < old.valid_from"
    return f"{new} AS new SEMI JOIN {statements} AS old ON {is_before}"


def with_changes(source: TableSpec, statements: str) -> str:
    """Return a query that gives statements a `change_indicator`, which is NULL for those that change nothing."""
    window = f"(PARTITION BY {sql.names(source.key)}, _tb_void ORDER BY {IN_ORDER})"
    values = f"row({sql.names(source.tracked)})" if source.tracked else "0"
    was_live = f"coalesce(NOT lag(_tb_deletes) OVER {window}, FALSE)"
    return f"""
        SELECT *, CASE WHEN _tb_void THEN NULL
                       WHEN _tb_deletes THEN CASE WHEN {was_live} THEN 'D' END
                       WHEN NOT {was_live} THEN 'I'
                       WHEN {values} IS DISTINCT FROM lag({values}) OVER {window} THEN 'U' END AS change_indicator
        FROM ({with_void(source, statements)})
    """


def with_void(source: TableSpec, statements: str) -> str:
    """Add `_tb_void`, which marks a delete to ignore: a delta of one named scope cannot delete another scope's row."""
    if not (source.scope and source.valid_from):
        return f"SELECT *, FALSE AS _tb_void FROM {statements}"
    window = f"PARTITION BY {sql.names(source.key)} ORDER BY {IN_ORDER}"
    owner = f"last_value(CASE WHEN NOT _tb_deletes THEN _tb_named_scope END IGNORE NULLS) OVER ({window})"
    is_void = f"_tb_deletes AND _tb_is_delta AND coalesce(_tb_named_scope <> {owner}, FALSE)"
    return f"SELECT *, {is_void} AS _tb_void FROM {statements}"


def _time(source: TableSpec, row: str) -> str:
    return f"CAST({f'{row}.{sql.name(source.valid_from)}' if source.valid_from else 'NULL'} AS TIMESTAMPTZ)"


def _loses(source: TableSpec) -> str:
    """Return the condition that `new` loses to `old` by the config's `winner`. NULL loses to any value."""
    if not (source.winner and source.ranked_by):
        return "FALSE"
    new, old = (f"{row}.{sql.name(source.ranked_by)}" for row in ("new", "old"))
    return f"coalesce({new} {'<' if source.winner.highest else '>'} {old}, {old} IS NOT NULL)"
