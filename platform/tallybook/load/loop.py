"""The one loop that stages, judges and commits waiting deliveries, a batch at a time.

A run, `accept` and `import` use it, and so do `plan`, `preview` and the console's review, with a committer that writes
nothing real. Small deliveries that come after all loaded ones share a batch. Any other delivery is a batch of one.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

import duckdb

from tallybook.core.progress import Progress
from tallybook.errors import RevisionRefusedError, StoreError, TallybookError
from tallybook.history.forecast import Forecast
from tallybook.history.judge import Judge
from tallybook.load.commit import Committer
from tallybook.load.stage import Stager
from tallybook.model.batches import MAX_DELIVERIES, batches, first_batch
from tallybook.model.manifest import Problem, Signature
from tallybook.model.timeline import Delivery
from tallybook.project.delivery_log import DeliveryLog

# In a batch of several, such an error is left for the delivery at fault to meet alone, so those before it still load.
FAULTS = TallybookError, duckdb.Error, OSError


@dataclass
class Loop:
    """The loop for a source under one config."""

    log: DeliveryLog
    stager: Stager
    judge: Judge
    committer: Committer
    publish: Callable[[], None]
    progress: Progress
    _staged_together: set[Delivery] = field(default_factory=set)  # each is tried in that way only once

    def load_waiting(self) -> None:
        """Judge each waiting delivery in its turn, and load those that pass."""
        timeline, max_batch = self.log.timeline, MAX_DELIVERIES
        if self.log.source.as_of.column:  # a delivery's turn is known only once it is staged
            self._stage_all(d for d in timeline.by_sqn.values() if not d.manifest.is_retracted)
        queue = deque(timeline.waiting())
        while queue:
            first = queue[0]
            if not first.staged:
                self._stage_together(first_batch(queue))
            with self.log.lake.scope():
                if not (first.staged and timeline.blocker(first)):  # a failed staging is tried again only in its turn
                    self.stage(first)
                batch = first_batch(self.judge.batchable(islice(queue, max_batch))) or [first]
                judged = [queue.popleft() for _ in self._load_batch(batch)]
            if len(judged) < len(batch):  # the rest were compared in vain, so the next batch is smaller
                max_batch = len(batch) // 2 if judged else 1
            elif judged[-1].manifest.admission:
                max_batch = min(max_batch * 2, MAX_DELIVERIES)
            if judged and not timeline.blocker(judged[-1]):  # the many deltas behind a held one are published together
                self.publish()
        self.publish()

    def load_one(self, delivery: Delivery, accepted: Signature | None = None) -> Problem | None:
        """Judge and load a delivery out of its turn. Return why it is not loaded, if it is not.

        `accepted` names the person who overrules its holds. If it still cannot be loaded, it keeps its status.
        """
        self.stage(delivery)
        [problem] = self._load_batch([delivery], accepted)
        self.publish()
        return problem

    def _load_batch(self, batch: list[Delivery], accepted: Signature | None = None) -> list[Problem | None]:
        """Judge a batch in turn, and load it in one transaction. Return the problem, if any, of each that was judged.

        The batch ends at the first delivery that is refused, since the rest were compared as if it had been admitted.
        """
        started, problem = time.monotonic(), None
        admitted_at: dict[int, datetime] = {}
        with self.judge.engine.scope():
            forecast = Forecast(self.committer.replayer, self.committer.committed, batch)
            with self.log.admitting() as admit, suppress(*FAULTS if len(batch) > 1 else ()):
                for delivery in batch:
                    if admitted_at and not forecast.reaches(delivery):
                        break
                    self.progress(f"loading {delivery.name}")
                    decision = self.judge.decide(delivery, forecast, accepted=bool(accepted))
                    if isinstance(decision, Problem):
                        problem = decision
                        break
                    admitted_at[delivery.sqn] = admit(delivery, decision.overlapped, accepted).at
            try:
                if admitted_at:
                    self.committer.commit(forecast.revision(admitted_at), started)
            except RevisionRefusedError:
                if len(admitted_at) == 1:
                    raise
                self.committer.catch_up(self.progress)  # it loads them in smaller transactions, up to the one at fault
        if problem and not accepted:
            self.log.refuse(batch[len(admitted_at)], problem)
        return [*(None for _ in admitted_at), *([problem] if problem else [])]

    def review_admitted(self) -> None:
        """Stage the admitted deliveries that the warehouse lacks, and hold those that the config cannot load."""
        timeline = self.log.timeline
        # What was known in the past is made of all that have ever been admitted.
        past = (d for d in timeline.by_sqn.values() if d.manifest.has_been("admitted") and not d.manifest.is_purged)
        self._stage_all(past, StoreError)
        reviewed = set(self.committer.committed)
        while entering := [delivery for delivery in timeline.admitted() if delivery not in reviewed]:
            reviewed.update(entering)
            for delivery in entering:
                if not delivery.staged or delivery.staged.problem:  # now its fault stops the run, or it is tried again
                    self.stage(delivery)
                if problem := self.judge.unloadable(delivery):  # the version that it replaced is then admitted again
                    self.log.refuse(delivery, problem)

    def stage(self, delivery: Delivery) -> None:
        """Stage a delivery, unless its name cannot be read."""
        if not delivery.error:
            self.stager.stage(delivery)

    def _stage_all(self, deliveries: Iterable[Delivery], *tolerated: type[Exception]) -> None:
        for batch in batches([delivery for delivery in deliveries if not delivery.staged]):
            self._stage_together(batch)
            for delivery in (d for d in batch if not d.staged):
                with suppress(*tolerated):
                    self.stage(delivery)

    def _stage_together(self, batch: list[Delivery]) -> None:
        """Stage a batch of small deliveries with shared queries, unless a hook or Spark makes each of them slow."""
        batch = [d for d in batch if not (d.staged or d.error or d in self._staged_together)]
        if len(batch) > 1 and not (self.log.source.wrangle or self.stager.comparer):
            self._staged_together.update(batch)
            try:
                self.stager.stage_due(batch)
            except FAULTS as error:  # its text may quote a cell
                logging.getLogger(__name__).info("Staging files one by one, after a %s.", type(error).__name__)
