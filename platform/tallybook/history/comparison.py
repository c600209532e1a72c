"""What a replay takes, which is staged tables, and what it gives for each delivery."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.source import Source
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
