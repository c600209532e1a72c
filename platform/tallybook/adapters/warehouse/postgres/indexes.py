"""The indexes that Tallybook keeps on a source's tables. An index is named after its source and its columns."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.postgres.privileges import Execute
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.model.kinds import applies_in_turn


class Index(NamedTuple):
    label: str  # tells apart the names of indexes on the same columns of different tables
    table: str
    columns: list[str]
    rows: str = ""  # the WHERE clause of a partial index


def of_history(source: Source) -> list[Index]:
    """Return the indexes with which a load finds a delivery's rows, a key's rows and a scope's rows."""
    of_rows = [["delivery_sqn"], *([[*source.key, "valid_from"]] if source.key else [])]
    scope = _scope_columns(source)
    searched = [*of_rows, *([scope] if set(scope) != set(source.key[: len(scope)]) else [])]
    indexes = [Index("", relations.history(source.name), columns) for columns in searched]
    if source.valid_from:
        indexes += (Index("silent_", relations.silent(source.name), columns) for columns in searched)
    if not applies_in_turn(source):
        is_open = "WHERE _tb_known_to IS NULL"
        indexes += (Index("revised_", relations.revised(source.name), columns, is_open) for columns in of_rows)
    return indexes


def searched_columns(source: Source) -> list[str]:
    return list(dict.fromkeys([*views.row_identity(source), *_scope_columns(source)]))


def _scope_columns(source: Source) -> list[str]:
    """Return the scope's columns, except those of type json, which Postgres cannot index."""
    return [name for name in (source.scope.names if source.scope else ()) if source.columns[name].sql_type != "JSON"]


def keep(source: str, tables: Collection[str], indexes: list[Index], execute: Execute) -> None:
    """Create these indexes, and drop Tallybook's others on these tables. An unchanged index stays."""
    found = {name for name, table in _existing(source, execute) if table in tables}
    wanted = {_prefix(source) + index.label + short(sql.names(index.columns)): index for index in indexes}
    for name in found - wanted.keys():
        execute(f"DROP INDEX {sql.name('history', name)}")
    for name in wanted.keys() - found:
        _, table, columns, rows = wanted[name]
        execute(f"CREATE INDEX {sql.name(name)} ON {table} ({sql.names(columns)}) {rows}")


def rename(old: str, new: str, execute: Execute) -> None:
    """Give the indexes of a renamed source their new names."""
    for index, _ in _existing(old, execute):
        name = _prefix(new) + index.removeprefix(_prefix(old))
        execute(f"ALTER INDEX {sql.name('history', index)} RENAME TO {sql.name(name)}")


def _existing(source: str, execute: Execute) -> list[tuple[str, str]]:
    """Return the name and the table of each index that Tallybook has made for a source."""
    ours = f"schemaname = 'history' AND starts_with(indexname, {sql.literal(_prefix(source))})"
    return execute(f"SELECT indexname, tablename FROM pg_indexes WHERE {ours}")


def _prefix(source: str) -> str:
    return f"_tb_{short(source)}_"


def short(text: str) -> str:
    """Return a digest that fits in an index's name."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]
