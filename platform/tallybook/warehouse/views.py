"""The names of a source's table and views, and the SQL of the views."""

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.model.kinds import kind_of

LOADED = sql.name("metadata", "loaded")
SPECS = sql.name("metadata", "meaning")  # the TableSpec that each history was built with


def history(source: str) -> str:
    return sql.name("history", source)


def current(source: str) -> str:
    return sql.name("history", f"{source}_current")


def versions(source: str) -> str:
    return sql.name("history", f"{source}_versions")


def live_at(instant: str, *, just_before: bool = False) -> str:
    """Return the condition on `NAME_versions` for the rows that are live at a SQL timestamp, or just before it."""
    has_started, ends_later = ("<", ">=") if just_before else ("<=", ">")
    return f"valid_from {has_started} {instant} AND (valid_to IS NULL OR valid_to {ends_later} {instant})"


# A key's versions are ordered by `valid_from`. Several deltas or appends can have one as_of, and those are ordered by
# their delivery's `sort_name`. `in_order` states that for sorting, and `is_later` for comparing two rows.


def in_order(source: Source) -> tuple[str, list[str]]:
    """Return a FROM clause for the history as `h`, and the expressions that order its rows in time."""
    if kind_of(source).is_snapshot:
        return f"{history(source.name)} AS h", ["h.valid_from"]
    joined = f"JOIN {LOADED} AS l ON {_is_delivery_of(source, 'h')}"
    return f"{history(source.name)} AS h LEFT {joined}", ["h.valid_from", "l.sort_name"]


def is_later(source: Source, row: str, other: str) -> str:
    """Return the condition that one history row comes after another. An index on `valid_from` can serve it."""
    by_time = f"{row}.valid_from > {other}.valid_from"
    if kind_of(source).is_snapshot:
        return by_time
    names = (f"(SELECT l.sort_name FROM {LOADED} AS l WHERE {_is_delivery_of(source, r)})" for r in (row, other))
    by_name = f"{row}.delivery_sqn <> {other}.delivery_sqn AND {' > '.join(names)}"
    return f"{row}.valid_from >= {other}.valid_from AND ({by_time} OR ({by_name}))"


def _is_delivery_of(source: Source, row: str) -> str:
    return f"l.source = {sql.literal(source.name)} AND l.delivery_sqn = {row}.delivery_sqn"


def versions_query(source: Source) -> str:
    if source.key:
        rows, order = in_order(source)
        valid_to = f"lead(h.valid_from) OVER (PARTITION BY {sql.names(source.key, 'h')} ORDER BY {', '.join(order)})"
    else:
        rows, valid_to = f"{history(source.name)} AS h", "CAST(NULL AS TIMESTAMPTZ)"
    return f"""
        SELECT {sql.names(versions_columns(source))}
        FROM (SELECT h.*, {valid_to} AS valid_to, {valid_to} IS NULL AS is_current FROM {rows}) AS _tb_spans
        WHERE change_indicator <> 'D'
    """


def versions_columns(source: Source) -> list[str]:
    return [*source.columns, "change_indicator", "valid_from", "valid_to", "is_current", "delivery_sqn"]


def current_query(source: Source, of_versions: str | None = None) -> str:
    return f"SELECT {sql.names(source.columns)} FROM {of_versions or versions(source.name)} WHERE is_current"
