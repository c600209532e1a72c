"""`NAME_versions` and `NAME_current` for a source without derived tables."""

from tallybook.adapters.warehouse import views
from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.postgres.in_place import replace_view
from tallybook.config.source import Source
from tallybook.core import sql


def create(db: Database, source: Source) -> None:
    """Create or replace `NAME_versions` and `NAME_current`, so that they read the history itself."""
    replace_view(db, views.versions(source.name), views.versions_query(source), views.versions_columns(source))
    replace_view(db, views.current(source.name), _current_query(source), list(source.columns))


def _current_query(source: Source) -> str:
    """Return the query of `NAME_current`. It uses no window function, so filters and LIMIT can use an index."""
    history = views.history(source.name)
    live = f"SELECT {sql.names(source.columns, 'h')} FROM {history} AS h WHERE h.change_indicator <> 'D'"
    if not source.key:
        return live
    is_later = views.is_later(source, "later", "h")
    same_key = sql.equal(source.key, "later", "h")
    return f"{live} AND NOT EXISTS (SELECT FROM {history} AS later WHERE {same_key} AND {is_later})"
