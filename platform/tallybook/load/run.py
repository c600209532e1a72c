"""Takes one source's deliveries through the steps, under its lock: fetch, stage, judge, commit and publish."""

import logging
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice

from tallybook.adapters.lake import layout, moves
from tallybook.adapters.origins.base import OriginError
from tallybook.config.settings import Settings
from tallybook.config.source import Source
from tallybook.core.progress import Progress, silent
from tallybook.erasure.scrub import HISTORY, Scrub
from tallybook.errors import (
    ConfigError,
    NotWriterError,
    RebuildRefusedError,
    RevisionRefusedError,
    TallybookError,
    UsageError,
    plain_system_errors,
)
from tallybook.history.doubts import doubts
from tallybook.history.judge import Refusal
from tallybook.load.commit import Committer
from tallybook.load.following import follow_base
from tallybook.load.planner import Planner
from tallybook.load.publish import Publisher
from tallybook.load.purge import discard_destroyed_files
from tallybook.load.reconfigure import NEW_RULES, discard_other_stagings
from tallybook.load.rewriting import finish_erasures
from tallybook.model.batches import MAX_DELIVERIES, first_batch
from tallybook.model.manifest import Signature
from tallybook.model.timeline import Delivery
from tallybook.model.unerased import unerased
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog
from tallybook.project.ownership import Ownership


@dataclass
class SourceRun:
    stores: Stores
    log: DeliveryLog
    planner: Planner
    publisher: Publisher
    progress: Progress
    ownership: Ownership
    settings: Settings
    notes: list[str] = field(default_factory=list)
    errors: list[TallybookError] = field(default_factory=list)  # those that did not stop the run

    def fetch(self, only: Collection[str] | None = None) -> None:
        """A fault at the origin is only noted, since what the lake has can be loaded all the same."""
        known = set(self.log.timeline.by_sqn)
        try:
            fetched = self.planner.fetch(only)
        except NotWriterError as error:
            self.errors.append(error)
        except (OriginError, ConfigError) as error:
            if self.settings.base:  # a developer may have neither the inbox nor the origin's credentials
                self.notes.append(f"Only the base's deliveries are loaded. {error}")
            elif isinstance(error, OriginError):
                self.errors.append(error)
            else:
                raise
        else:
            self.notes += fetched.notes
            self.errors += fetched.errors
        new = (manifest for manifest in self.log.timeline.manifests if manifest.sqn not in known)
        self.notes += [
            u.says for m in new for u in unerased(self.log.source.name, m, self.settings.env) if not u.needs_decision
        ]
        self.publisher.publish()

    def load(self) -> bool:
        """Load what the lake has, under the config as it is now. Return whether a loaded history was made again."""
        if self.log.refusal:
            self._restore()
            return False
        try:
            is_remade = self.adopt_config() and bool(self.log.timeline.admitted())
        except RebuildRefusedError:
            self.catch_up()  # a lost warehouse is still restored, as it was
            raise
        try:
            self._load_waiting(self.catch_up())
        except RevisionRefusedError:
            self.publisher.publish()  # the deliveries before the refused one have been loaded
            raise
        self.publisher.ledger.describe(self.log.source)
        discard_other_stagings(self.log, self.planner.stager)
        self.review_doubts()
        return is_remade

    def review_doubts(self) -> None:
        """Judge again the snapshots that late files have come before. Call it once all that can be loaded is."""
        self.log.record_doubts(doubts(self.log.source, self.log.timeline))
        self.publisher.publish()

    def _restore(self) -> None:
        """Follow the decisions and the config of the project that writes the source, and make none."""
        self.catch_up()
        if not self.ownership.is_unrecorded:  # the description would pass for proof that this project is the writer
            self.publisher.ledger.describe(self.log.source)
        if self.planner.rebuild_cause == NEW_RULES:  # the config is the writer's, which has yet to be upgraded
            self.notes.append(f"The history is restored as an earlier version made it. {self.log.refusal}")
        elif self.planner.rebuild_cause and not any(isinstance(error, NotWriterError) for error in self.errors):
            self.log.require_ownership()

    def _load_waiting(self, committer: Committer) -> None:
        """Judge each waiting delivery in its turn. Small ones that come after all that is loaded go in batches."""
        planner, queue = self.planner, deque(self.planner.waiting())
        max_batch = MAX_DELIVERIES
        while queue:
            if not queue[0].staged:
                planner.stage_ahead(queue)
            batch = first_batch(planner.judge.foreseeable(islice(queue, max_batch)))
            count = committer.load_batch(batch, planner.judge, self.progress) if len(batch) > 1 else 0
            if not count:
                self._decide_and_commit(queue[0], committer)
            judged = [queue.popleft() for _ in range(count or 1)]
            if len(judged) < len(batch):  # the rest were compared in vain, so the next batch is smaller
                max_batch = len(batch) // 2
            elif judged[-1].manifest.admission:
                max_batch = min(max_batch * 2, MAX_DELIVERIES)
            if not self.log.timeline.blocker(judged[-1]):  # the many deltas behind a held one are published together
                self.publisher.publish()
        self.publisher.publish()

    def adopt_config(self, *, confirmed: bool = False) -> bool:
        try:
            return self.planner.adopt_config(confirmed=confirmed)
        except RebuildRefusedError:
            self.publisher.publish()  # trying the config has added to the manifests
            raise

    def finish_erasures(self) -> None:
        finish_erasures(self.log, self.stores.engine, self.planner.stager, self.progress)

    def catch_up(self, *, anew: bool = False) -> Committer:
        """Make the warehouse and the ledger show what the lake has decided."""
        self.finish_erasures()
        scrub = Scrub(self.stores, self.log.source.name)
        holds_destroyed_rows = scrub.is_due(HISTORY)
        if anew or holds_destroyed_rows:
            discard_destroyed_files(self.log)
        committer = Committer(self.log, self.stores, self.planner.stager, anew=anew or holds_destroyed_rows)
        self.planner.review_admitted(committer.committed)
        committer.catch_up(self.progress)
        if holds_destroyed_rows:
            scrub.record(HISTORY)
        self.publisher.publish()
        return committer

    def decide_and_commit(
        self, delivery: Delivery, committer: Committer, *, accepted: Signature | None = None
    ) -> Refusal | None:
        """Return the refusal, if the delivery is not loaded. An `accept` that is refused changes no status."""
        refusal = self._decide_and_commit(delivery, committer, accepted)
        self.publisher.publish()
        return refusal

    def _decide_and_commit(
        self, delivery: Delivery, committer: Committer, accepted: Signature | None = None
    ) -> Refusal | None:
        self.planner.stage_for_judging(delivery, accepted=accepted is not None)
        with self.stores.engine.scope():
            started = time.monotonic()
            decision = self.planner.decide(delivery, committer.committed, accepted=accepted is not None)
            if not (accepted and isinstance(decision, Refusal)):
                committer.carry_out(decision, started, accepted)
        return decision if isinstance(decision, Refusal) else None


@contextmanager
def open_source(
    project: Project, source: Source, progress: Progress = silent, *, trust_ledger: bool = True, writing: bool = True
) -> Iterator[SourceRun]:
    """Take a source's lock, and read its deliveries.

    Without `trust_ledger`, every manifest is read from the lake, even if the ledger has an up-to-date copy.
    Without `writing`, the lake keeps its format version. A project that is not the source's writer gets an overlay
    of the lake, so that nothing which it does can reach the real one.
    """
    with plain_system_errors(), project.ledger() as ledger, ExitStack() as stack:
        name, store = source.name, project.store()
        format_version = layout.check_format(store)
        base = project.base_store() if project.settings.base else None
        ledger.prepare()
        stack.enter_context(ledger.lock(name))
        _require_unmoved(project, name)
        ownership = Ownership(project, store, name)
        if base:
            ownership.require()
        if ownership.refusal:
            source = source.but(engine="duckdb")  # Spark's executors could not see the overlay
        stores = stack.enter_context(project.open_stores(name, read_only_lake=bool(ownership.refusal)))

        def confirm_writer() -> None:
            ledger.confirm_locks()  # a lock can be lost with its connection
            if not ownership.refusal:
                ownership.confirm()

        entries = {entry.delivery_sqn: entry for entry in ledger.entries(name)}
        if not entries:
            stores.refuse_respelled(name, stores.warehouse.spellings(name))
        log = DeliveryLog(stores.lake, source, entries if trust_ledger else None, confirm_writer)
        log.refusal = ownership.refusal
        log.require_all_of_ledger(entries)
        if not entries:  # the warehouse has to tell, before new files take the numbers of lost ones
            log.require_all_of_warehouse(stores.warehouse.loaded(name))
        if writing and not ownership.refusal:
            if format_version < layout.FORMAT_VERSION:
                layout.mark(stores.lake)
            ownership.record(stores.lake)
        if writing and log.is_new:
            log.lake.write_spec(source)
        planner, publisher = Planner(project, source, stores, log, progress), Publisher(ledger, log, entries)
        run = SourceRun(stores, log, planner, publisher, progress, ownership, project.settings)
        if writing and base:
            run.notes += follow_base(log, base, planner.stager)
        if writing:
            run.finish_erasures()
        yield run
        log.lake.close()
        if writing:
            _publish(stores, log.source if ownership.refusal else source)


def _publish(stores: Stores, source: Source) -> None:
    """Update what downstream tools read. A failure does not fail the load, and the next run tries again."""
    try:
        stores.warehouse.publish(source)
    except TallybookError as error:
        logging.getLogger(__name__).warning(
            f"The views, the as_of function or the comments of {source.name} could not be updated: {error}"
        )


def _require_unmoved(project: Project, name: str) -> None:
    """Refuse a source that is being renamed or removed, or has been while this process waited for its lock."""
    moves.refuse_half_moved(project.store(), name)
    if project.has_lost_config(name):
        raise UsageError(f"The source {name} has been renamed or removed meanwhile.")
