"""Compares a batch of waiting deliveries before they are judged, on the assumption that each will be admitted."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from tallybook.adapters.warehouse.revision import Revision
from tallybook.core import sql
from tallybook.history.comparison import Comparison
from tallybook.history.replay import Replayer
from tallybook.model.timeline import Delivery


class Forecast:
    """What deliveries that come after all loaded ones would do in turn. It is right up to the first that is refused."""

    def __init__(self, replayer: Replayer, committed: list[Delivery], batch: list[Delivery]) -> None:
        self._replay, self._committed, self._batch = replayer.start(committed), committed, batch

    @cached_property
    def comparisons(self) -> dict[Delivery, Comparison]:
        """They end before a delivery, other than the first, whose rows' own times reach back among earlier rows."""
        walk = self._replay.walk([*self._committed, *self._batch], later=set(self._batch[1:]))
        return {comparison.delivery: comparison for comparison in walk}

    def revision(self, admitted_at: Mapping[int, datetime]) -> Revision:
        """Return the revision that loads the batch's first deliveries, given when each was admitted, by its number."""
        whole = self._replay.revision
        left_out = [row.sqn for row in whole.added if row.sqn not in admitted_at]
        is_kept = f"NOT {sql.among('delivery_sqn', left_out)}"
        return replace(
            whole,
            added=[row for row in whole.added if row.sqn in admitted_at],
            rows=[f"SELECT * FROM ({rows}) WHERE {is_kept}" for rows in whole.rows],
            silent_rows=[f"SELECT * FROM ({rows}) WHERE {is_kept}" for rows in whole.silent_rows],
            decided_at=admitted_at[self._batch[0].sqn],
            known_from=dict(admitted_at),
        )
