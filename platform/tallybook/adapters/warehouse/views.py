"""The names of a source's table and views, and the SQL of the views."""

from collections.abc import Collection, Iterable
from datetime import datetime

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.model.kinds import applies_in_turn, kind_of

LOADED = sql.name("metadata", "loaded")
SPECS = sql.name("metadata", "meaning")  # the TableSpec that each history was built with
SPANS = sql.name("metadata", "loaded_span")  # each time that a delivery's rows were written, and until when they stood


def history(source: str) -> str:
    return sql.name("history", source)


def current(source: str) -> str:
    return sql.name("history", f"{source}_current")


def versions(source: str) -> str:
    return sql.name("history", f"{source}_versions")


def known(source: str) -> str:
    return sql.name("history", f"{source}_known")


def as_of(source: str) -> str:
    """Name the table function that returns the rows that are live at a time."""
    return sql.name("history", f"{source}_as_of")


def revised(source: str) -> str:
    """Name the table of the rows that have left the history, and of those that entered it after their delivery."""
    return sql.name("history", f"_{source}_revised")


def silent(source: str) -> str:
    """Name the table of the statements that change nothing, which only a source with `valid_from` keeps."""
    return sql.name("history", f"_{source}_silent")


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
        columns = ", ".join(
            f"{sql.name(shown)} AS {sql.name(stored)}"
            for shown, stored in known_columns(source).items()
            if stored in _history_columns(source)
        )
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
        SELECT {sql.names(versions_columns(source))}
        FROM (SELECT h.*, {valid_to} AS valid_to, {valid_to} IS NULL AS is_current FROM {rows}) AS _tb_spans
        WHERE change_indicator <> 'D'
    """


def versions_columns(source: Source) -> list[str]:
    return [*source.columns, "change_indicator", "valid_from", "valid_to", "is_current", "delivery_sqn"]


def current_query(source: Source, of_versions: str | None = None) -> str:
    return f"SELECT {sql.names(source.columns)} FROM {of_versions or versions(source.name)} WHERE is_current"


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


def _known_rows(source: Source) -> str:
    columns = sql.names([*_history_columns(source), "_tb_known_from"])
    return f"""
        SELECT {columns}, CAST(NULL AS TIMESTAMPTZ) AS _tb_known_to FROM ({standing_rows(source)}) AS s
        UNION ALL SELECT {columns}, _tb_known_to FROM {revised(source.name)} WHERE _tb_known_to IS NOT NULL
    """


def _history_columns(source: Source) -> list[str]:
    return [*source.columns, "change_indicator", "valid_from", "delivery_sqn"]


def known_columns(source: Source) -> dict[str, str]:
    """Map the columns of `NAME_known` to those they show. A source's own `known_from` or `known_to` gets a `_`."""
    times = {"known_from": "_tb_known_from", "known_to": "_tb_known_to"}
    taken = {name.lower() for name in source.columns}

    def shown(name: str) -> str:
        if name.lower() in times:
            while name.lower() in taken:
                name += "_"
        return name

    return {shown(name): name for name in _history_columns(source)} | times


def known_query(source: Source) -> str:
    columns = (f"{sql.name(stored)} AS {sql.name(shown)}" for shown, stored in known_columns(source).items())
    return f"SELECT {', '.join(columns)} FROM ({_known_rows(source)}) AS k"
