"""SQL about a snapshot's scope: the part of the table that it covers, and so may delete from.

Staging stores a scope as a table. It has each distinct combination of the scope's columns or, for `between`, the lowest
and the highest value. Combinations that only erased rows had must not be stored in the clear, so they go in a second
table, `erased_scope`, with a keyed hash in place of each value.
"""

from collections.abc import Sequence

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql

SECRET = "_tb_secret"  # in a table of hashed combinations, the column with the key of their hashes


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
    return f"SELECT DISTINCT {sql.names(_columns(source))} FROM {rows}"


def hashed(names: Sequence[str], rows: str, secret: str) -> str:
    """Return a query for the hashed combinations of these columns. Each value is hashed by itself."""
    hashes = ", ".join(f"{_hash(sql.name(name), sql.literal(secret))} AS {sql.name(name)}" for name in names)
    return f"SELECT DISTINCT {sql.literal(secret)} AS {SECRET}, {hashes} FROM {rows}"


def recognised(source: TableSpec, rows: str, hashes: str) -> str:
    """Return a query for the scope combinations in `rows` whose hashes are in the table `hashes`."""
    return f"SELECT {sql.names(_columns(source))} FROM {_keyed(source, rows, hashes)} SEMI JOIN {_on(source, hashes)}"


def unrecognised(source: TableSpec, rows: str, hashes: str) -> str:
    """Return a query for the entries of the table `hashes` that match no scope combination in `rows`."""
    names = _columns(source)
    own = ", ".join(f"{_hash(sql.name(name), SECRET)} AS {sql.name(name)}" for name in names)
    return f"FROM {hashes} EXCEPT SELECT {SECRET}, {own} FROM {_keyed(source, rows, hashes)}"


def _columns(source: TableSpec) -> Sequence[str]:
    return source.scope.columns if source.scope else ()


def _keyed(source: TableSpec, rows: str, hashes: str) -> str:
    """Return a FROM item with each of the rows' combinations once for each secret that the hashes were made with."""
    combinations, secrets = f"({of_rows(source, rows)})", f"(SELECT DISTINCT {SECRET} FROM {hashes})"
    return f"(FROM {combinations} CROSS JOIN {secrets}) AS plain"


def _on(source: TableSpec, hashes: str) -> str:
    tests = (f"hidden.{n} = {_hash(f'plain.{n}', f'plain.{SECRET}')}" for n in map(sql.name, _columns(source)))
    return f"{hashes} AS hidden ON {' AND '.join(tests)}"


def _hash(value: str, secret: str) -> str:
    return f"left(sha256({secret} || CAST(to_json([CAST({value} AS VARCHAR)]) AS VARCHAR)), 32)"


def digest(source: TableSpec) -> str:
    """Return SQL for a short digest of a row's combination of scope values."""
    values = (f"CAST({sql.name(name)} AS VARCHAR)" for name in _columns(source))
    return f"left(md5(CAST(to_json([{', '.join(values)}]) AS VARCHAR)), 16)"
