"""The change feed, `history.NAME_changes`, and the log that numbers its changes.

`NAME_known` says when each row entered the history and when it left. The log numbers those times as they are
committed. Times are only matched, never ordered, since machines' clocks may disagree.
"""

from tallybook.adapters.warehouse import views
from tallybook.config.source import Source
from tallybook.core import sql

LOG = sql.name("metadata", "change_log")
# A source has one row without a time, for its latest reload. That row stands for every time that is not listed.
LOG_COLUMNS = {"source": "VARCHAR", "change_sqn": "BIGINT", "decided_at": "TIMESTAMPTZ"}
SUFFIX = "_changes"
OWN_COLUMNS = ("change_sqn", "change_type")


def view(source: str) -> str:
    return sql.name("history", source + SUFFIX)


def row_columns(source: Source) -> dict[str, str]:
    """Map the feed's other columns to those of `NAME_known`. A name that the feed needs for itself gets a `_`."""
    known = [name for name in views.known_columns(source) if name not in ("known_from", "known_to")]
    taken = {name.lower() for name in known}

    def shown(name: str) -> str:
        if name.lower() in OWN_COLUMNS:
            while name.lower() in taken:
                name += "_"
        return name

    return {shown(name): name for name in known}


def query(source: Source) -> str:
    """Return the feed's query: a `reload` row, the rows that the history had then, and each row added or removed."""
    log = f"(SELECT change_sqn, decided_at FROM {LOG} WHERE source = {sql.literal(source.name)})"
    known, columns = views.known(source.name), row_columns(source)
    row = ", ".join(f"_tb_k.{sql.name(stored)} AS {sql.name(shown)}" for shown, stored in columns.items())
    return f"""
        SELECT coalesce(_tb_added.change_sqn, _tb_reload.change_sqn) AS change_sqn, 'added' AS change_type, {row}
        FROM {known} AS _tb_k
        JOIN {log} AS _tb_reload ON _tb_reload.decided_at IS NULL
        LEFT JOIN {log} AS _tb_added ON _tb_added.decided_at = _tb_k.known_from
        LEFT JOIN {log} AS _tb_removed ON _tb_removed.decided_at = _tb_k.known_to
        WHERE _tb_k.known_to IS NULL OR _tb_removed.change_sqn IS NOT NULL
        UNION ALL
        SELECT _tb_removed.change_sqn, 'removed', {row}
        FROM {known} AS _tb_k JOIN {log} AS _tb_removed ON _tb_removed.decided_at = _tb_k.known_to
        UNION ALL
        SELECT _tb_reload.change_sqn, 'reload', {", ".join("NULL" for _ in columns)}
        FROM {log} AS _tb_reload WHERE _tb_reload.decided_at IS NULL
    """
