"""Counts how two states of a table differ, even if their columns or keys do. It returns no value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tallybook.core import sql
from tallybook.core.engine import Engine

# The types that compare by value, and the type in which they do. Any other two types compare as text.
COMPARABLE = {
    ("BIGINT", "DECIMAL"): "DECIMAL(38, 18)",
    ("BIGINT", "DECIMAL", "DOUBLE"): "DOUBLE",
    ("DATE", "TIMESTAMP"): "TIMESTAMPTZ",
}


@dataclass(frozen=True)
class ColumnDiff:
    name: str
    change: Literal["added", "removed", "retyped", "changed"]
    rows: int | None  # the rows whose value comes, goes or differs; None if no key pairs the rows


@dataclass(frozen=True)
class TableDiff:
    gained: int = 0
    lost: int = 0
    changed: int = 0  # the rows that differ in a column which both states have
    columns: list[ColumnDiff] = field(default_factory=list)


@dataclass(frozen=True)
class State:
    """A table's rows as a FROM item, with the SQL type of each column to compare, and the columns that pair rows."""

    rows: str
    types: Mapping[str, str]
    key: Collection[str]


def compare_tables(engine: Engine, old: State, new: State) -> TableDiff:
    """Compare two states of a table. Without a common key, a changed row is lost and gained."""
    shared = {name: _comparable(name, old.types[name], kind) for name, kind in new.types.items() if name in old.types}
    added, removed = ([name for name in state.types if name not in shared] for state in (new, old))

    def side(rows: str, own: list[str]) -> str:
        values = [f"{value} AS {sql.name(name)}" for name, value in shared.items()]
        return f"(SELECT {', '.join(['TRUE AS _tb_exists', *values, *map(sql.name, own)])} FROM {rows})"

    before, after = side(old.rows, removed), side(new.rows, added)
    counts: dict[str, int] = {}
    if new.key and set(new.key) == set(old.key):
        is_paired = "old._tb_exists AND new._tb_exists"
        tests = {name: f"{is_paired} AND {sql.differ([name], 'old', 'new')}" for name in shared}
        tests |= {name: f"new.{sql.name(name)} IS NOT NULL" for name in added}
        tests |= {name: f"old.{sql.name(name)} IS NOT NULL" for name in removed}
        totals = (
            "old._tb_exists IS NULL",
            "new._tb_exists IS NULL",
            f"{is_paired} AND {sql.differ(shared, 'old', 'new')}",
        )
        pairs = f"{before} AS old FULL JOIN {after} AS new ON {sql.equal(new.key, 'old', 'new')}"
        gained, lost, changed, *by_column = _count(engine, [*totals, *tests.values()], pairs)
        counts = dict(zip(tests, by_column, strict=True))
    else:
        columns, changed = sql.names(["_tb_exists", *shared]), 0
        gained, lost = engine.row(f"""
            SELECT coalesce(sum(greatest(_tb_more, 0)), 0), coalesce(sum(greatest(-_tb_more, 0)), 0) FROM (
                SELECT sum(_tb_sign) AS _tb_more FROM (
                    SELECT {columns}, 1 AS _tb_sign FROM {after} UNION ALL SELECT {columns}, -1 FROM {before}
                ) GROUP BY {columns}
            )
        """)
    found = [ColumnDiff(name, "added", counts.get(name)) for name in added]
    found += (ColumnDiff(name, "removed", counts.get(name)) for name in removed)
    for name in shared:
        if old.types[name] != new.types[name]:
            found.append(ColumnDiff(name, "retyped", counts.get(name)))
        elif counts.get(name):
            found.append(ColumnDiff(name, "changed", counts[name]))
    return TableDiff(gained, lost, changed, found)


def _comparable(name: str, old_type: str, new_type: str) -> str:
    """Return an expression for a column that has the same type on both sides."""
    if old_type == new_type:
        return sql.name(name)
    for group, common in COMPARABLE.items():
        if old_type.startswith(group) and new_type.startswith(group):
            return f"TRY_CAST({sql.name(name)} AS {common})"
    return f"CAST({sql.name(name)} AS VARCHAR)"


def _count(engine: Engine, tests: list[str], rows: str) -> tuple[int, ...]:
    """Return how many rows pass each test."""
    return engine.row(f"SELECT {', '.join(f'count(CASE WHEN {test} THEN 1 END)' for test in tests)} FROM {rows}")
