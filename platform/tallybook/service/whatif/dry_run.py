"""Runs a source's steps on a temporary overlay of the lake, so that nothing is stored and no lock is needed."""

from collections.abc import Mapping
from dataclasses import replace

from tallybook.adapters.lake.overlay import Overlay
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.core.progress import Progress, silent
from tallybook.history.judge import Refusal
from tallybook.history.outlook import Outlook
from tallybook.load.planner import Planner
from tallybook.model.timeline import Delivery
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog


class DryRun:
    def __init__(
        self,
        project: Project,
        stores: Stores,
        source: Source,
        progress: Progress = silent,
        copies: Mapping[int, Entry] | None = None,
    ) -> None:
        """`stores` are opened for reading. `copies` are the ledger's entries, which save reads of the lake."""
        source = source.but(engine="duckdb")  # Spark's executors could not see the overlay, which is on this machine
        self.stores = stores = replace(stores, lake=Overlay(stores.lake, stores.engine.file(".lake")))
        stores.refuse_respelled(source.name, stores.warehouse.spellings(source.name))
        self.log = DeliveryLog(stores.lake, source, copies)
        self.planner = Planner(project, source, stores, self.log, progress)
        self.committed: list[Delivery] | None = None

    def catch_up(self) -> None:
        """Find out what the warehouse holds. If it is behind, as while a run is loading, go by the lake alone."""
        loaded, is_usable = self.stores.warehouse.contents(self.log.source)
        admitted = self.log.timeline.admitted()
        self.committed = admitted if is_usable and loaded.keys() == {delivery.sqn for delivery in admitted} else None
        self.planner.review_admitted(self.committed)

    def outlook(self) -> Outlook:
        """Return the history that the overlay's admitted deliveries make."""
        return Outlook.of(self.planner.judge.replayer, self.committed, self.log.timeline.admitted())

    def outlook_with(self, delivery: Delivery) -> Outlook | Refusal:
        """Return the history as it would be if a staged delivery were accepted, or the reason why it cannot be."""
        timeline, judge = self.log.timeline, self.planner.judge
        if timeline.occupant(delivery.slot) is delivery:
            return self.outlook()
        decision = judge.decide(delivery, self.committed, accepted=True)
        if isinstance(decision, Refusal):
            return decision
        kept = (
            other for other in timeline.admitted() if other.slot != delivery.slot and other not in decision.overlapped
        )
        return Outlook(judge.replayer, decision.revision, [*kept, delivery])
