"""What a replay takes, which is staged tables, and what it gives for each delivery."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.model.kinds import Kind
from tallybook.model.manifest import Changes, Staged
from tallybook.model.timeline import Delivery


class StagedTables(Protocol):
    def summary(self, delivery: Delivery) -> Staged: ...

    def table(self, delivery: Delivery) -> StagedTable: ...

    def scan(self, delivery: Delivery, part: Part = "rows") -> str: ...

    def unread_names(self, delivery: Delivery) -> list[str]: ...

    def trial(self, delivery: Delivery, source: Source) -> str | None: ...

    @property
    def comparer(self) -> "Comparer | None": ...


class Comparer(Protocol):
    """Runs the queries of `compare` somewhere else than in the engine."""

    def changes(self, delivery: Delivery, last: Delivery | None, live: str | None) -> tuple[str, int]:
        """Return a query for a delivery's changes, and how many rows its staged table proved to have.

        The live rows before it are those of the snapshot `last`, together with those of `live`.
        """


@dataclass(frozen=True)
class Comparison:
    delivery: Delivery
    changes: Changes
    live_before: int | None  # of a snapshot that has one before it
    rows: str  # a query for its history rows
    old_rows: Callable[[str], str]  # from a FROM item of keys to one of their live rows before the delivery


def completed(changes: Changes, kind: Kind, staged: Staged, kept: int, deleted_by_filter: int) -> Changes:
    """Add `filtered` and `unchanged`, which share the `kept` rows that gave no history row."""
    idle = staged.filtered_deletes - deleted_by_filter
    unchanged = kept + staged.closed - idle - sum(kind.row_outcomes(dict(changes)).values())
    return changes.model_copy(update={"filtered": staged.filtered + idle, "unchanged": unchanged})


def deletes_by_filter(source: TableSpec, history: str, staged: str) -> str:
    """Return a FROM item with a row for each delete in a delta's history rows that `where` caused."""
    deletes, same_key = f"(FROM {history} WHERE change_indicator = 'D')", sql.equal(source.key, "h", "s")
    if not source.valid_from:
        return f"(FROM {deletes} AS h SEMI JOIN {staged} AS s ON {same_key} AND s._tb_filtered)"
    # A delete comes from the staged row with its time, or else from the key's one row without a time.
    time = f"s.{sql.name(source.valid_from)}"
    return f"""(
        SELECT 1 FROM {deletes} AS h JOIN {staged} AS s ON {same_key}
        WHERE s._tb_deletes AND coalesce({time} = h.valid_from, TRUE)
        GROUP BY {sql.names(source.key, "h")}, h.valid_from HAVING first(s._tb_filtered ORDER BY {time} NULLS LAST)
    )"""
