"""What both ways of working out the history share: the staged tables that they read, and the result for a delivery."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history.updates import Updates, first_of_each_key
from tallybook.model.kinds import Kind
from tallybook.model.manifest import Changes, Staged
from tallybook.model.timeline import Delivery


class StagedTables(Protocol):
    """Access to the staged table of each delivery."""

    def summary(self, delivery: Delivery) -> Staged: ...

    def table(self, delivery: Delivery) -> StagedTable: ...

    def scan(self, delivery: Delivery, part: Part = "rows") -> str: ...

    def unread_names(self, delivery: Delivery) -> list[str]: ...

    def trial(self, delivery: Delivery, source: Source) -> str | None: ...

    @property
    def comparer(self) -> "Comparer | None": ...


class Comparer(Protocol):
    """Runs the queries of `compare.py` outside the local engine, as on Spark."""

    def changes(self, delivery: Delivery, last: Delivery | None, live: str | None) -> tuple[str, int]:
        """Return a query for a delivery's changes, and the number of rows that its staged table really has.

        The rows that were live before the delivery are those of the snapshot `last` plus those of the FROM item `live`.
        """


@dataclass(frozen=True)
class Batch:
    """What several deliveries that were compared together change, so that a hold can screen them all at once."""

    rows: str  # a query for their history rows
    old_rows: Callable[[str], str]  # maps a FROM item of keys to one of all rows that they had before any of them
    suspects: dict[str, set[int]] = field(default_factory=dict)  # by hold, the deliveries that its screen has found


@dataclass(frozen=True)
class Comparison:
    """What one delivery changes, as the holds need it to judge that delivery."""

    source: Source
    engine: Engine
    delivery: Delivery
    changes: Changes
    live_before: int | None  # the live keys before a snapshot; None for a first snapshot or another kind
    rows: str  # a query for its history rows
    old_rows: Callable[[str], str]  # maps a FROM item of keys to one of their rows before the delivery
    batch: Batch | None = None
    patched_rows: str | None = None  # a FROM item with the old rows that a snapshot does not repeat, if they are known

    def replaced_rows(self, keys: str) -> str:
        """Return what `old_rows` does, for keys that the delivery updates. That may need no scan of the whole table."""
        if not self.patched_rows:
            return self.old_rows(keys)
        return f"(FROM {self.patched_rows} SEMI JOIN {keys} USING ({sql.names(self.source.key)}))"

    def is_cleared(self, hold: str, screen: Callable[[Batch], Iterable[str]]) -> bool:
        """Whether a hold can skip this delivery, because no FROM item of its batch's `screen` has a row of it."""
        if not self.batch:
            return False
        if hold not in self.batch.suspects:
            queries = (f"SELECT DISTINCT delivery_sqn FROM {rows}" for rows in screen(self.batch))
            self.batch.suspects[hold] = {sqn for query in queries for (sqn,) in self.engine.rows(query)}
        return self.delivery.sqn not in self.batch.suspects[hold]

    @cached_property
    def updates(self) -> Updates:
        """Its updated rows beside the old ones. The holds share them, so that the old rows are fetched once."""
        rows = first_of_each_key(self.source, f"(FROM ({self.rows}) WHERE change_indicator = 'U')", "valid_from")
        return Updates(self.source, self.engine, rows, self.changes.updated, self.changes.unchanged, self.old_rows)


def completed(changes: Changes, kind: Kind, staged: Staged, kept: int, deleted_by_filter: int) -> Changes:
    """Return a delivery's counts with `filtered` and `unchanged` filled in. `kept` is the number of its staged rows.

    A staged row that gave no history row is unchanged, unless `where` turned it into a delete of a key that was not
    live. It then counts as filtered.
    """
    if staged.truncates:  # it deletes keys that it has no row for, as a snapshot does
        unchanged = kept - staged.deletes - changes.inserted - changes.updated
        return changes.model_copy(update={"filtered": staged.filtered + staged.deletes, "unchanged": unchanged})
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
