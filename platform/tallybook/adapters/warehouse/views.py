"""The SQL of a source's views, and the conditions and the order by which its history is read."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from tallybook.adapters.warehouse.metadata import CHANGE_LOG, LOADED, SPANS
from tallybook.adapters.warehouse.relations import Relation, changes, current, history, known, revised, versions
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.model.kinds import applies_in_turn, kind_of


def of_deliveries(sqns: Collection[int]) -> str:
    """Return a condition that selects these deliveries. Dense numbers become a range, to keep the SQL short."""
    span = range(min(sqns, default=0), max(sqns, default=0) + 1)
    if len(span) >= 2 * len(sqns) or len(sqns) == 1:
        return sql.among("delivery_sqn", sorted(sqns))
    gaps = sql.among("delivery_sqn", (sqn for sqn in span if sqn not in sqns))
    return f"(delivery_sqn BETWEEN {span[0]} AND {span[-1]} AND NOT {gaps})"


def live_at(instant: str, *, just_before: bool = False) -> str:
    """Return the condition on `NAME_versions` for the rows that are live at a SQL timestamp, or just before it."""
    has_started, ends_later = ("<", ">=") if just_before else ("<=", ">")
    return f"valid_from {has_started} {instant} AND (valid_to IS NULL OR valid_to {ends_later} {instant})"


def as_of_query(source: str, columns: Iterable[str], instant: str) -> str:
    return f"SELECT {sql.names(columns)} FROM {versions(source)} WHERE {live_at(instant)}"


def end_of_day(day: str) -> str:
    """Return the last instant of a SQL date in UTC, whatever the session's time zone."""
    return f"timezone('UTC', {day} + TIME '23:59:59.999999')"


def instant_of(text: str) -> str:
    """Return the instant that a SQL text names. A date means the end of that day, and a time without a zone is UTC."""
    return f"""CASE
        WHEN strpos({text}, ':') = 0 THEN {end_of_day(f"CAST({text} AS DATE)")}
        WHEN {text} ~ '.*:.*[-+A-Za-z].*' THEN CAST({text} AS TIMESTAMPTZ)
        ELSE timezone('UTC', CAST({text} AS TIMESTAMP))
    END"""


# A key's versions are ordered by `valid_from`, and then as their deliveries are. `in_order` states that for sorting,
# and `is_later` for comparing two rows.


def _tiebreakers(source: Source) -> list[str]:
    """Return the columns of `metadata.loaded` that order the rows with one `valid_from`."""
    if not applies_in_turn(source):
        return ["as_of", "sort_name"]
    return [] if kind_of(source).is_snapshot else ["sort_name"]


def in_order(source: Source, known_at: datetime | None = None, chosen: str = "") -> tuple[str, list[str]]:
    """Return a FROM clause for the history as `h`, and the expressions that order its rows in time.

    With `chosen`, it has only the rows that meet that condition.
    """
    rows, deliveries = history(source.name), LOADED
    if known_at:
        at = sql.literal(known_at)
        columns = _renamed(history.columns_from(known, source))
        # It reads the view, since a reader may have no privilege on the table of revised rows.
        rows = f"""(
            SELECT {columns} FROM {known(source.name)} AS k
            WHERE k.known_from <= {at} AND (k.known_to IS NULL OR k.known_to > {at})
        )"""
        deliveries = f"(SELECT DISTINCT source, delivery_sqn, as_of, sort_name FROM {SPANS})"
    if chosen:
        rows = f"(SELECT * FROM {rows} AS h WHERE {chosen})"
    joined = f" LEFT JOIN {deliveries} AS l ON {_is_delivery_of(source, 'h')}" if _tiebreakers(source) else ""
    return f"{rows} AS h{joined}", ["h.valid_from", *(f"l.{column}" for column in _tiebreakers(source))]


def is_later(source: Source, row: str, other: str) -> str:
    """Return the condition that one history row comes after another. An index on `valid_from` can serve it."""
    by_time = f"{row}.valid_from > {other}.valid_from"
    if not (columns := ", ".join(f"l.{column}" for column in _tiebreakers(source))):
        return by_time
    places = (f"(SELECT ROW({columns}) FROM {LOADED} AS l WHERE {_is_delivery_of(source, r)})" for r in (row, other))
    by_delivery = f"{row}.delivery_sqn <> {other}.delivery_sqn AND {' > '.join(places)}"
    return f"{row}.valid_from >= {other}.valid_from AND ({by_time} OR ({by_delivery}))"


def _is_delivery_of(source: Source, row: str) -> str:
    return f"l.source = {sql.literal(source.name)} AND l.delivery_sqn = {row}.delivery_sqn"


def versions_query(source: Source, known_at: datetime | None = None, chosen: str = "") -> str:
    """Return the query that defines `NAME_versions`. It reads only the history."""
    rows, order = in_order(source, known_at, chosen)
    if source.key:
        valid_to = f"lead(h.valid_from) OVER (PARTITION BY {sql.names(source.key, 'h')} ORDER BY {', '.join(order)})"
    else:
        rows, valid_to = rows if known_at else f"{history(source.name)} AS h", "CAST(NULL AS TIMESTAMPTZ)"
    return f"""
        SELECT {sql.names(versions.columns(source))}
        FROM (SELECT h.*, {valid_to} AS valid_to, {valid_to} IS NULL AS is_current FROM {rows}) AS _tb_spans
        WHERE change_indicator <> 'D'
    """


def row_identity(source: Source) -> list[str]:
    """Return the columns that tell one history row of a source with a key from every other."""
    return [*source.key, "valid_from", "delivery_sqn"]


def standing_rows(source: Source) -> str:
    """Return a query for the rows that the history has now, each with `_tb_known_from`."""
    rows = f"{history(source.name)} AS h JOIN {SPANS} AS l ON {_is_delivery_of(source, 'h')} AND l.known_to IS NULL"
    if applies_in_turn(source):
        return f"SELECT h.*, l.known_from AS _tb_known_from FROM {rows}"
    is_restated = f"r._tb_known_to IS NULL AND {sql.equal(row_identity(source), 'r', 'h')}"
    return f"""
        SELECT h.*, coalesce(r._tb_known_from, l.known_from) AS _tb_known_from
        FROM {rows} LEFT JOIN {revised(source.name)} AS r ON {is_restated}
    """


def known_query(source: Source) -> str:
    """Return the query of `NAME_known`: the rows that the history has, and those that have left it."""
    columns = sql.names([*history.columns(source), "_tb_known_from"])
    return f"""SELECT {_renamed(known.columns_from(revised, source))} FROM (
        SELECT {columns}, CAST(NULL AS TIMESTAMPTZ) AS _tb_known_to FROM ({standing_rows(source)}) AS s
        UNION ALL SELECT {columns}, _tb_known_to FROM {revised(source.name)} WHERE _tb_known_to IS NOT NULL
    ) AS k"""


def changes_query(source: Source) -> str:
    """Return the query of the change feed: a `reload` row, the rows of that time, and each row added or removed since.

    `NAME_known` says when each row entered the history and when it left. The log numbers those times as they are
    committed. Times are only matched, never ordered, since machines' clocks may disagree.
    """
    log = f"(SELECT change_sqn, decided_at FROM {CHANGE_LOG} WHERE source = {sql.literal(source.name)})"
    columns = changes.columns_from(known, source)
    rows, row = known(source.name), _renamed(columns, "_tb_k.")
    return f"""
        SELECT coalesce(_tb_added.change_sqn, _tb_reload.change_sqn) AS change_sqn, 'added' AS change_type, {row}
        FROM {rows} AS _tb_k
        JOIN {log} AS _tb_reload ON _tb_reload.decided_at IS NULL
        LEFT JOIN {log} AS _tb_added ON _tb_added.decided_at = _tb_k.known_from
        LEFT JOIN {log} AS _tb_removed ON _tb_removed.decided_at = _tb_k.known_to
        WHERE _tb_k.known_to IS NULL OR _tb_removed.change_sqn IS NOT NULL
        UNION ALL
        SELECT _tb_removed.change_sqn, 'removed', {row}
        FROM {rows} AS _tb_k JOIN {log} AS _tb_removed ON _tb_removed.decided_at = _tb_k.known_to
        UNION ALL
        SELECT _tb_reload.change_sqn, 'reload', {", ".join("NULL" for _ in columns)}
        FROM {log} AS _tb_reload WHERE _tb_reload.decided_at IS NULL
    """


def defining_queries(source: Source) -> dict[Relation, str]:
    """Return the query of each of the views that every source has. They read only tables, and no derived ones."""
    of_versions = versions_query(source)
    return {
        versions: of_versions,
        current: f"SELECT {sql.names(source.columns)} FROM ({of_versions}) AS _tb_versions WHERE is_current",
        known: known_query(source),
    }


def _renamed(columns: Mapping[str, str], prefix: str = "") -> str:
    return ", ".join(f"{prefix}{sql.name(old)} AS {sql.name(new)}" for old, new in columns.items())
