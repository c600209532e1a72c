"""Compares a batch of waiting deliveries with the history, on the assumption that each will be admitted."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from tallybook.adapters.warehouse.revision import Revision
from tallybook.core import sql
from tallybook.history.comparison import Comparison
from tallybook.history.replay import Replayer
from tallybook.model.timeline import Delivery


class Forecast:
    """What a batch would do to the history, one delivery after another. It is right up to the first that is refused.

    A batch of one may come anywhere in time. In a larger batch, every delivery comes after all that are loaded.
    """

    def __init__(self, replayer: Replayer, committed: list[Delivery], batch: list[Delivery]) -> None:
        self._replay, self._batch = replayer.start(committed), batch
        self._walk: Iterator[Comparison] | None = None
        self._comparisons: dict[Delivery, Comparison] = {}

    def comparison(self, delivery: Delivery, loaded: list[Delivery]) -> Comparison:
        """Compare as far as this delivery. `loaded` are the deliveries that would stay in the history beside it."""
        self._walk = self._walk or self._replay.walk([*loaded, *self._batch], later=set(self._batch[1:]))
        while delivery not in self._comparisons:
            found = next(self._walk)
            self._comparisons[found.delivery] = found
        return self._comparisons[delivery]

    def finish(self) -> None:
        """Compare the rest of the batch, and the loaded deliveries whose rows a late file changes."""
        self._comparisons.update((found.delivery, found) for found in self._walk or ())

    def reaches(self, delivery: Delivery) -> bool:
        """Whether the finished forecast has this delivery.

        A delivery whose row times are older than rows before it would change those rows, so it needs a transaction of
        its own. The forecast stops before such a delivery, unless that is the first of the batch.
        """
        return delivery in self._comparisons

    def revision(self, admitted_at: Mapping[int, datetime]) -> Revision:
        """Return the revision that loads the batch's first deliveries. `admitted_at` has their times, by number."""
        revision, known_from = self._replay.revision, dict(admitted_at)
        revision.decided_at, revision.known_from = known_from.pop(self._batch[0].sqn), known_from
        if not (left_out := [d.sqn for d in self._batch if self.reaches(d) and d.sqn not in admitted_at]):
            return revision
        is_kept = f"NOT {sql.among('delivery_sqn', left_out)}"
        return replace(
            revision,
            added=[row for row in revision.added if row.sqn not in left_out],
            rows=[f"SELECT * FROM ({rows}) WHERE {is_kept}" for rows in revision.rows],
            silent_rows=[f"SELECT * FROM ({rows}) WHERE {is_kept}" for rows in revision.silent_rows],
        )
