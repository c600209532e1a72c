"""Detects changes in the other marts and the foreign tables that a mart reads, by a checksum for each day."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date

from sqlglot import exp

from tallybook.config.periods import Grain
from tallybook.core import sql
from tallybook.errors import QueryError
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.probe import checksums_by_day
from tallybook.marts.query import MartRead, TableRead
from tallybook.marts.state import DayRecord
from tallybook.project import Stores


class Watcher:
    """Computes each day's checksum, over the rows that pass the query's filters for that day, or else over all rows."""

    def __init__(self, plan: BuildPlan, stores: Stores) -> None:
        self._engine, self._warehouse = stores.engine, stores.warehouse
        self._query, self._days = plan.query, plan.mart.days

    def of_mart(self, read: MartRead, grain: Grain, days: Mapping[date, DayRecord]) -> dict[date, int]:
        """Return the checksums of another mart. They cover its days' build times, so a backfill is a change too."""
        built = sql.literals(f"{day.date.isoformat()} {day.stamp}" for day in days.values() if day.stamp)
        periods = "".join(
            f"CAST(split_part(stamp, ' ', 1) AS {kind}) AS {name}, " for name, kind in grain.columns.items()
        )
        rows = f"SELECT {periods}stamp FROM unnest(CAST([{built}] AS TEXT[])) AS t(stamp)"
        return self._by_day(self._engine.table(rows), read.condition)

    def of_table(self, read: TableRead) -> dict[date, int]:
        """Return the checksums of a table. An unreadable table has none, and building a day then reports the fault."""
        if not self._days or (read.is_foreign and not self._warehouse.ROW_HASH):
            return {}
        if self._query.template.has_day(read.table.sql()):  # each day has a table or a file of its own
            return {day: total for day in self._days for total in self._of_days_table(read, day)}
        for condition in [read.condition, None] if read.condition else [None]:
            with suppress(QueryError):  # a tested name may be an alias, and no column of the table
                return self._by_day(self._fetch(read, condition, self._days[0]), condition)
        return {}

    def _of_days_table(self, read: TableRead, day: date) -> list[int]:
        with self._engine.scope(), suppress(QueryError):
            return [self._total(self._fetch(read, None, day))]
        return []

    def _fetch(self, read: TableRead, condition: exp.Expr | None, day: date) -> str:
        """Return an engine table that changes whenever the table does, and has the columns that are tested."""
        dialect = self._warehouse.DIALECT
        table = self._query.template.for_day(read.table.sql(dialect), day)
        if not read.is_foreign:  # Tallybook's own tables are small
            return self._warehouse.select_native(f"SELECT * FROM {table}")
        tested = sorted({column.sql(dialect) for column in condition.find_all(exp.Column)}) if condition else []
        columns = ", ".join([*tested, f"CAST(sum({self._warehouse.ROW_HASH}) AS TEXT) AS _tb_sum"])
        groups = f"GROUP BY {', '.join(tested)}" if tested else ""
        return self._warehouse.select_native(f"SELECT {columns} FROM {table} AS _tb_row {groups}")

    def _by_day(self, table: str, condition: exp.Expr | None) -> dict[date, int]:
        if condition and self._days:
            span = self._days[0], self._days[-1]
            found = checksums_by_day(self._engine.rows, self._query.template, condition, _hashed(table), span)
            if found is not None:
                return found
        return dict.fromkeys(self._days, self._total(table))

    def _total(self, table: str) -> int:
        return int(self._engine.row(f"SELECT coalesce(sum(_tb_hash), 0) FROM {_hashed(table)}")[0])


def _hashed(table: str) -> str:
    return f"(SELECT *, md5_number_lower(CAST(_tb_row AS TEXT)) AS _tb_hash FROM {table} AS _tb_row)"
