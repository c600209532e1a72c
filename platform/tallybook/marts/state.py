"""What the warehouse keeps about marts. It is committed with their rows, and lost with them."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from datetime import date, datetime
from typing import Literal

from tallybook.core import sql
from tallybook.marts.probe import Span
from tallybook.warehouse.base import Warehouse

DAYS, SPANS = sql.name("metadata", "mart_day"), sql.name("metadata", "mart_reach")
DAY_COLUMNS = {
    "mart": "VARCHAR",
    "date": "DATE",
    "status": "VARCHAR",
    "reason": "VARCHAR",
    "rows": "BIGINT",
    "built_at": "TIMESTAMPTZ",
    "seconds": "DOUBLE",
    "failed_checks": "VARCHAR",
    "signature": "VARCHAR",
}


@dataclass(frozen=True)
class Day:
    """A row of `metadata.mart_day`."""

    date: date
    status: Literal["built", "waiting", "failed"]
    reason: str | None = None
    rows: int | None = None  # its rows in the mart's table; None if the day is not in the table
    built_at: datetime | None = None
    seconds: float | None = None
    failed_checks: str | None = None  # their names, with spaces between; ready_NAME for a readiness query
    signature: str | None = None  # a hash of the inputs that it was built from, or failed with

    @property
    def stamp(self) -> str:
        """A text that changes whenever the day's rows are replaced. It is empty while the day has none."""
        return f"{self.built_at.timestamp()}" if self.built_at else ""


class State:
    """Reads and writes one mart's build records. Writes need a transaction, and a call to `prepare` first."""

    def __init__(self, warehouse: Warehouse, mart: str) -> None:
        self._warehouse, self._mart = warehouse, mart
        self._ours = f"mart = {sql.literal(mart)}"

    def prepare(self) -> None:
        self._warehouse.ensure_table("metadata", "mart_day", DAY_COLUMNS)
        self._warehouse.ensure_table("metadata", "mart_reach", dict.fromkeys(("mart", "token", "days"), "VARCHAR"))

    def days(self) -> dict[date, Day]:
        """Return the recorded days. If the mart's table was dropped, the days that had rows count as never built."""
        with self._warehouse.connected():
            recorded = self.recorded_days()
            has_table = bool(recorded) and self._warehouse.is_complete("marts", self._mart)
        return {day.date: day for day in recorded.values() if has_table or day.rows is None}

    def recorded_days(self) -> dict[date, Day]:
        with self._warehouse.connected():
            if not self._warehouse.has_table("metadata", "mart_day"):
                return {}
            columns = sql.names(column.name for column in fields(Day))
            found = self._warehouse.execute(f'SELECT {columns} FROM {DAYS} WHERE {self._ours} ORDER BY "date"')
        return {day.date: day for day in (Day(*row) for row in found)}

    def row_counts(self) -> dict[date | None, int]:
        """Count the rows that the mart's table really has, by date."""
        with self._warehouse.connected():
            if not self._warehouse.has_table("marts", self._mart):
                return {}
            table = sql.name("marts", self._mart)
            return dict(self._warehouse.execute(f'SELECT "date", count(*) AS n FROM {table} GROUP BY "date"'))

    def record(self, day: Day) -> None:
        self.forget(f'"date" = {sql.literal(day.date)}')
        self._warehouse.insert(DAYS, [(self._mart, *astuple(day))])

    def forget(self, days: str) -> None:
        self._warehouse.execute(f"DELETE FROM {DAYS} WHERE {self._ours} AND {days}")

    def spans(self) -> dict[str, list[Span]]:
        """Return the stored spans of days that depend on each delivery's rows, by the delivery's token."""
        with self._warehouse.connected():
            if not self._warehouse.has_table("metadata", "mart_reach"):
                return {}
            found = self._warehouse.execute(f"SELECT token, days FROM {SPANS} WHERE {self._ours}")
        return {
            token: [(date.fromisoformat(a), date.fromisoformat(b)) for a, b in json.loads(days)]
            for token, days in found
        }

    def save_spans(self, added: Mapping[str, list[Span]], obsolete: set[str]) -> None:
        self._warehouse.execute(f"DELETE FROM {SPANS} WHERE {self._ours} AND {sql.among('token', obsolete)}")
        self._warehouse.insert(SPANS, [(self._mart, t, json.dumps(days, default=str)) for t, days in added.items()])
