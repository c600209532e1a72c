"""The one definition of how two states of a table differ: which rows are paired, and which values are the same.

The SQL is portable, so it runs wherever the states are. Only the engine can compare two states whose columns or types
differ, or two that both have rows and no common key.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine

# The types that compare by value, and the type in which they do. Any other two types compare as text.
COMPARABLE = {
    ("BIGINT", "DECIMAL"): "DECIMAL(38, 18)",
    ("BIGINT", "DECIMAL", "DOUBLE"): "DOUBLE",
    ("DATE", "TIMESTAMP"): "TIMESTAMPTZ",
}
NO_TIME = "CAST(NULL AS TIMESTAMPTZ)"


@dataclass(frozen=True)
class ColumnDiff:
    name: str
    change: Literal["added", "removed", "retyped", "changed"]
    rows: int | None  # the rows whose value comes, goes or differs; None if no key pairs the rows


@dataclass(frozen=True)
class TableDiff:
    """How many rows and values differ between two states of a table."""

    gained: int = 0
    lost: int = 0
    changed: int = 0  # the rows that differ in a column which both states have
    columns: list[ColumnDiff] = field(default_factory=list)

    @property
    def by_change(self) -> dict[str, int]:
        return {"inserted": self.gained, "updated": self.changed, "deleted": self.lost}


@dataclass(frozen=True)
class TableState:
    """The rows that a table has at one time."""

    rows: str | None  # a FROM item, or None if there are no rows
    types: Mapping[str, str]  # the columns to compare, with the engine's names for their types
    key: Sequence[str]  # the columns that pair rows
    time: str = NO_TIME  # SQL for when a row began, which is shown and not compared

    @classmethod
    def of(cls, spec: TableSpec, rows: str | None, time: str = NO_TIME) -> Self:
        return cls(rows, {name: column.sql_type for name, column in spec.columns.items()}, spec.key, time)


@dataclass(frozen=True)
class Pairs:
    """The rows that differ between two states, each with its old and its new values. Nothing is read until it is asked.

    A row has `_tb_change` (inserted, updated or deleted), `_tb_time`, and the columns that `sides` names.
    """

    old: TableState
    new: TableState
    engine: Engine
    rows: str  # a FROM item
    select: Callable[[str], str]  # runs a query where the rows are, and returns an engine table
    prelude: str = ""  # a WITH clause for what the states read
    among_first: "Callable[[int], Pairs] | None" = None  # gives the pairs of only so many keys, which is faster

    @classmethod
    def of(cls, old: TableState, new: TableState, engine: Engine, select: Callable[[str], str] | None = None) -> Self:
        """Pair rows by their key. Without a common key, a changed row is deleted and inserted."""
        pairs = cls(old, new, engine, "", select or engine.table)
        if not pairs._have_rows:
            rows = pairs._of_one_state()
        else:
            rows = pairs._by_key() if pairs._have_key else pairs._by_values()
        return replace(pairs, rows=f"({rows})")

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate({**self.new.types, **self.old.types})}

    @cached_property
    def _shared(self) -> list[str]:
        return [name for name in self.new.types if name in self.old.types]

    @property
    def _have_rows(self) -> bool:
        return bool(self.old.rows and self.new.rows)

    @property
    def _have_key(self) -> bool:
        return bool(self.new.key) and set(self.new.key) == set(self.old.key)

    def sides(self, column: str) -> tuple[str, str]:
        """Return the names of a column's old and new value. Only an updated row is sure to have both."""
        place = self._places[column]
        return f"_tb_old{place}" if self._have_rows else f"_tb_new{place}", f"_tb_new{place}"

    def differs(self, column: str) -> str:
        """Return the condition that a column's old and new value differ. NULL is the same as NULL."""
        old, new = (self._comparable(column, side) for side in self.sides(column))
        return f"({old} IS DISTINCT FROM {new})"

    def query(self, selected: str, where: str = "TRUE") -> str:
        return f"{self.prelude} SELECT {selected} FROM {self.rows} AS _tb_pairs WHERE {where}"

    def by_change(self, changes: Sequence[str]) -> list["Pairs"]:
        """Read the rows into the engine, and return those of each of these kinds of change."""
        table = self.select(self.query("*"))
        kept = (f"(FROM {table} WHERE _tb_change = {sql.literal(change)})" for change in changes)
        return [Pairs(self.old, self.new, self.engine, rows, self.engine.table) for rows in kept]

    def count_where(self, tests: Sequence[str]) -> tuple[int, ...]:
        """Return how many rows pass each test. FILTER would copy every column of a wide table for each of them."""
        counts = ", ".join(f"count(CASE WHEN {test} THEN 1 END) AS n{n}" for n, test in enumerate(tests))
        return self.engine.row(f"FROM {self.select(self.query(counts))}")

    def count(self) -> TableDiff:
        """Count the rows and the values that differ."""
        old, new, is_update = self.old.types, self.new.types, "_tb_change = 'updated'"
        is_changed = is_update if old.keys() == new.keys() else f"{is_update} AND {self._any_differs(self._shared)}"
        tests = {
            name: f"{is_update} AND {self.differs(name)}" if name in old and name in new else self.differs(name)
            for name in (self._places if self._have_key and self._have_rows else ())
        }
        totals = "_tb_change = 'inserted'", "_tb_change = 'deleted'", is_changed
        gained, lost, changed, *by_column = self.count_where([*totals, *tests.values()])
        counts = dict(zip(tests, by_column, strict=True))
        found = [ColumnDiff(name, "added", counts.get(name)) for name in new if name not in old]
        found += (ColumnDiff(name, "removed", counts.get(name)) for name in old if name not in new)
        for name in self._shared:
            if old[name] != new[name]:
                found.append(ColumnDiff(name, "retyped", counts.get(name)))
            elif counts.get(name):
                found.append(ColumnDiff(name, "changed", counts[name]))
        return TableDiff(gained, lost, changed, found)

    def _by_key(self) -> str:
        def side(state: TableState, n: int) -> str:
            values = [f"{self._value(state, name)} AS {self.sides(name)[n]}" for name in self._places]
            values += (f"{self._value(state, name)} AS _tb_key{k}" for k, name in enumerate(self.new.key))
            return f"(SELECT {', '.join(values)}, {state.time} AS _tb_time, TRUE AS _tb_exists FROM {state.rows} AS s)"

        key = [f"_tb_key{k}" for k in range(len(self.new.key))]
        return f"""
            SELECT {", ".join(side for name in self._places for side in self.sides(name))},
                   coalesce(n._tb_time, o._tb_time) AS _tb_time,
                   CASE WHEN o._tb_exists IS NULL THEN 'inserted' WHEN n._tb_exists IS NULL THEN 'deleted'
                   ELSE 'updated' END AS _tb_change
            FROM {side(self.old, 0)} AS o FULL JOIN {side(self.new, 1)} AS n ON {sql.equal(key, "o", "n")}
            WHERE o._tb_exists IS NULL OR n._tb_exists IS NULL OR {self._any_differs([*self._places])}
        """

    def _by_values(self) -> str:
        """Return each row as many times as one state has it more often than the other."""

        def signed(state: TableState, sign: int) -> str:
            values = "".join(f"{self._value(state, name)} AS {sql.name(name)}, " for name in self._shared)
            return f"SELECT {values}{sign} AS _tb_sign FROM {state.rows}"

        surplus = f"""
            SELECT * EXCLUDE (_tb_sign), CAST(sum(_tb_sign) AS BIGINT) AS _tb_surplus
            FROM (SELECT *, TRUE AS _tb_exists FROM ({signed(self.new, 1)} UNION ALL {signed(self.old, -1)}))
            GROUP BY {sql.names([*self._shared, "_tb_exists"])}
        """
        columns = "".join(f"{sql.name(name)} AS {side}, " for name in self._shared for side in self.sides(name))
        return f"""
            SELECT {columns} {NO_TIME} AS _tb_time,
                   CASE WHEN _tb_surplus > 0 THEN 'inserted' ELSE 'deleted' END AS _tb_change
            FROM (SELECT *, unnest(range(abs(_tb_surplus))) AS _tb_copy FROM ({surplus}) WHERE _tb_surplus <> 0)
        """

    def _of_one_state(self) -> str:
        state, change = (self.new, "inserted") if self.new.rows else (self.old, "deleted")
        columns = "".join(f"{sql.name(name)} AS {self.sides(name)[1]}, " for name in state.types)
        return f"SELECT {columns} {state.time} AS _tb_time, '{change}' AS _tb_change FROM {state.rows} AS s"

    def _any_differs(self, columns: Sequence[str]) -> str:
        return f"({' OR '.join(map(self.differs, columns)) or 'FALSE'})"

    def _value(self, state: TableState, column: str) -> str:
        """Return SQL for a column of one state, in a type that it has in both."""
        old, new = self.old.types.get(column), self.new.types.get(column)
        if old == new:
            return sql.name(column)
        if not (old and new):
            return sql.name(column) if column in state.types else f"CAST(NULL AS {old or new})"
        for group, common in COMPARABLE.items():
            if old.startswith(group) and new.startswith(group):
                return f"TRY_CAST({sql.name(column)} AS {common})"
        return f"CAST({sql.name(column)} AS VARCHAR)"

    def _comparable(self, column: str, value: str) -> str:
        return comparable(value, self.new.types.get(column) or self.old.types[column])


def comparable(value: str, kind: str) -> str:
    """Return SQL for a value of one of the engine's types, in a form that every warehouse can sort and compare."""
    return f"CAST({value} AS VARCHAR)" if kind.startswith(("JSON", "GEOMETRY")) else value
