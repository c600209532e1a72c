"""The names and the columns of the tables that every warehouse has."""

from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql

SCRUBBED = sql.name("metadata", "scrubbed")
SCRUBBED_COLUMNS = dict.fromkeys(("source", "part", "token"), "VARCHAR")
SPAN_COLUMNS = {
    "source": "VARCHAR",
    "delivery_sqn": "BIGINT",
    "as_of": "TIMESTAMPTZ",
    "sort_name": "VARCHAR",
    "known_from": "TIMESTAMPTZ",
    "known_to": "TIMESTAMPTZ",
}
# The descriptions that were last written as comments, and whether the source's views have been replaced since.
PUBLISHED = sql.name("metadata", "published")
PUBLISHED_COLUMNS = {"source": "VARCHAR", "descriptions": "VARCHAR", "is_current": "BOOLEAN"}


def history_columns(source: TableSpec) -> dict[str, str]:
    """Return the history table's columns, with the engine's names for their types."""
    own = {name: column.sql_type for name, column in source.columns.items()}
    return own | {"change_indicator": "VARCHAR", "valid_from": "TIMESTAMPTZ", "delivery_sqn": "BIGINT"}


def tables_of(source: Source) -> dict[str, dict[str, str]]:
    """Return the columns of each table that a source has in the `history` schema, by the table's name."""
    columns = history_columns(source)
    revised = columns | dict.fromkeys(["_tb_known_from", "_tb_known_to"], "TIMESTAMPTZ")
    return dict(zip(table_names(source.name), (columns, revised, columns), strict=True))


def table_names(source: str) -> tuple[str, str, str]:
    return source, f"_{source}_revised", f"_{source}_silent"


def view_names(source: str) -> tuple[str, str, str]:
    return f"{source}_versions", f"{source}_current", f"{source}_known"


def relation_names(source: str) -> tuple[str, ...]:
    """Return the names that a source takes in the `history` schema, each after those that it reads."""
    return *table_names(source), *view_names(source)
