"""SQL about the part of the table that a snapshot covers. Its staged `scope` has the combinations, or the two ends."""

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql


def within(source: TableSpec, row: str, scope: str) -> str:
    """Return the condition that a row is in a scope, which is a FROM item."""
    if not source.scope:
        return "TRUE"
    if source.scope.between:
        column = sql.name(source.scope.between)
        return f"{row}.{column} BETWEEN (SELECT min({column}) FROM {scope}) AND (SELECT max({column}) FROM {scope})"
    return f"EXISTS (SELECT 1 FROM {scope} AS _tb_scope WHERE NOT {sql.differ(source.scope.columns, row, '_tb_scope')})"


def overlap(source: TableSpec, first: str, second: str) -> str:
    """Return a query that has rows if two scopes overlap: one of them then has a row or an end within the other."""
    pairs = (first, second), (second, first)
    return " UNION ALL ".join(f"SELECT 1 FROM {a} AS part WHERE {within(source, 'part', b)}" for a, b in pairs)


def of_rows(source: TableSpec, rows: str) -> str:
    """Return a query for the scope of a snapshot with these good rows."""
    if source.scope and source.scope.between:
        column = sql.name(source.scope.between)
        return (
            f"FROM (SELECT unnest([min({column}), max({column})]) AS {column} FROM {rows}) WHERE {column} IS NOT NULL"
        )
    return f"SELECT DISTINCT {sql.names(source.scope.columns if source.scope else ())} FROM {rows}"


def digest(source: TableSpec) -> str:
    """Return SQL for a short digest of a row's combination of scope values."""
    values = (f"CAST({sql.name(name)} AS VARCHAR)" for name in (source.scope.columns if source.scope else ()))
    return f"left(md5(CAST(to_json([{', '.join(values)}]) AS VARCHAR)), 16)"
