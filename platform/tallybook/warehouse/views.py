"""The names of a source's table and views, and the SQL of the views."""

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.model.kinds import kind_of

LOADED = sql.name("metadata", "loaded")
MEANING = sql.name("metadata", "meaning")


def history(source: str) -> str:
    return sql.name("history", source)


def current(source: str) -> str:
    return sql.name("history", f"{source}_current")


def versions(source: str) -> str:
    return sql.name("history", f"{source}_versions")


def in_order(source: Source) -> tuple[str, list[str]]:
    """A FROM clause for the history as `h`, and the expressions that order its rows in time."""
    if kind_of(source).is_snapshot:
        return f"{history(source.name)} AS h", ["h.valid_from"]
    # Several files can have one as_of. They apply by name.
    joined = f"JOIN {LOADED} AS l ON l.source = {sql.literal(source.name)} AND l.delivery_sqn = h.delivery_sqn"
    return f"{history(source.name)} AS h LEFT {joined}", ["h.valid_from", "l.sort_name"]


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
