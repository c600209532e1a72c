"""Takes a run's own steps on a temporary overlay of the lake, so that nothing is stored and no lock is needed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from tallybook.adapters.lake.overlay import Overlay
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.core.progress import Progress, silent
from tallybook.errors import RebuildRefusedError, TallybookError
from tallybook.history.outlook import Outlook
from tallybook.load.steps import Steps
from tallybook.model.manifest import Signature
from tallybook.model.timeline import Delivery, in_order
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog
from tallybook.service.whatif.dry_committer import DryCommitter

NOBODY = Signature(by="a dry run")


class DryRun(Steps):
    """It speaks for the project that writes the source, whether or not this one does."""

    committer: DryCommitter

    def __init__(
        self,
        project: Project,
        stores: Stores,
        source: Source,
        progress: Progress = silent,
        copies: Mapping[int, Entry] | None = None,
        scratch_file: Path | None = None,
    ) -> None:
        """`stores` are only read. `copies` are the ledger's entries, which save reads of the lake."""
        source = source.but(engine="duckdb")  # Spark's executors could not see the overlay, which is on this machine
        stores = replace(stores, lake=Overlay(stores.lake, stores.engine.file(".lake")))
        stores.refuse_respelled(source.name, stores.warehouse.spellings(source.name))
        loaded = stores.warehouse.loaded(source.name)  # it is read before the lake, which is never behind it
        log = DeliveryLog(stores.lake, source, copies)
        log.require_all_of_ledger(copies or {})
        log.require_all_of_warehouse(loaded)
        committer = DryCommitter(log, stores, scratch_file or stores.engine.file(".duckdb"), loaded)
        super().__init__(project, source, stores, log, committer, progress)
        self.before = {sqn: log.entry(delivery) for sqn, delivery in log.timeline.by_sqn.items()}
        self._loaded_before = {delivery.sqn for delivery in log.timeline.admitted()}
        self.begin(project.base_store() if project.settings.base else None)

    def publish(self) -> None:
        """Do nothing, since a dry run has no ledger."""

    def load_past_refusals(self) -> list[TallybookError]:
        """Load as a run would if nothing refused to rebuild the history. Return the refusals that it would meet."""
        refusals: list[TallybookError] = []
        try:
            self.adopt_config()
        except RebuildRefusedError as refusal:
            refusals.append(refusal)
            self.adopt_config(confirmed=True)
        self.load()
        return [*refusals, *filter(None, [self.committer.refusal])]

    def reviewed_entries(self) -> list[Entry]:
        """Return all entries as a run would leave them, with the results of the rules that only warn."""
        self.review_rules(self.changed_entries())
        return [self.log.entry(delivery) for delivery in self.log.timeline.by_sqn.values()]

    def caveats(self) -> list[str]:
        """Warn if a real run has come in between. Call it last, since any read of the warehouse may be affected."""
        overtaken = "A run has changed the history in the meantime, so these counts may be wrong. Ask again."
        return [overtaken] if self.committer.is_overtaken() else []

    def outlook_with(self, delivery: Delivery) -> Outlook | None:
        """Accept a delivery unless it is loaded, and return the history then. Return None if it cannot be accepted."""
        loop, timeline = self.catch_up(), self.log.timeline
        if timeline.occupant(delivery.slot) is not delivery and loop.load_one(delivery, NOBODY):
            return None
        return self.outlook()

    def outlook(self) -> Outlook:
        """Return the history that the dry run has come to. Call it after a step that catches up."""
        return Outlook(self.committer.replayer, self.committer.committed, self.log.timeline.admitted())

    def outlook_before(self) -> Outlook:
        """Return the history that the deliveries which were loaded at the start make, under the config in force."""
        replayer, deliveries = self.committer.replayer, map(self.log.timeline.by_sqn.__getitem__, self._loaded_before)
        return Outlook(replayer, self.committer.committed, in_order(filter(replayer.is_loadable, deliveries)))

    @property
    def has_changed_history(self) -> bool:
        """Whether other deliveries are loaded now than at the start."""
        return self._loaded_before != {delivery.sqn for delivery in self.log.timeline.admitted()}

    def released(self, decided: int) -> list[Delivery]:
        """Return the other deliveries that were waiting or held, and have loaded after a decision about this one."""
        earlier = {sqn for sqn, entry in self.before.items() if entry.status in ("loaded", "replaced")} | {decided}
        return [delivery for delivery in self.log.timeline.admitted() if delivery.sqn not in earlier]

    def changed_entries(self) -> Iterator[Entry]:
        """Yield, in order of time, the deliveries that are new or have another status or doubt than at the start."""
        for entry in map(self.log.entry, in_order(self.log.timeline.by_sqn.values())):
            if (was := self.before.get(entry.delivery_sqn)) is None or was.condition != entry.condition:
                yield entry
