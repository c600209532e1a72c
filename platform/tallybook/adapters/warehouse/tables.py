"""The earlier names of what `relations` and `metadata` declare, for the callers that have yet to follow."""

from tallybook.adapters.warehouse import relations
from tallybook.adapters.warehouse.metadata import SCRUBBED, SCRUBBED_COLUMNS, SPAN_COLUMNS
from tallybook.adapters.warehouse.relations import history_columns
from tallybook.config.source import Source

__all__ = ["SCRUBBED", "SCRUBBED_COLUMNS", "SPAN_COLUMNS", "history_columns", "table_names", "tables_of"]


def table_names(source: str) -> list[str]:
    return relations.names(source, relations.TABLES)


def tables_of(source: Source) -> dict[str, dict[str, str]]:
    return {table.name(source.name): table.types(source) for table in relations.TABLES}
