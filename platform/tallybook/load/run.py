"""A real run of one source: it holds the source's lock, writes to the warehouse, and keeps the ledger."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from tallybook.adapters.lake import layout, moves
from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.core.progress import Progress, silent
from tallybook.errors import NotWriterError, TallybookError, UsageError, plain_system_errors
from tallybook.load.commit import Committer
from tallybook.load.reconfigure import NEW_RULES, discard_other_stagings
from tallybook.load.steps import Steps
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog
from tallybook.project.ownership import Ownership


class SourceRun(Steps):
    def __init__(
        self,
        project: Project,
        configured: Source,
        stores: Stores,
        log: DeliveryLog,
        progress: Progress,
        ownership: Ownership,
        ledger: Ledger,
        entries: dict[int, Entry],
    ) -> None:
        """`entries` are the source's deliveries as the ledger has them, by delivery_sqn. They are kept up to date."""
        super().__init__(project, configured, stores, log, Committer(log, stores), progress)
        self.ownership, self.ledger, self.entries = ownership, ledger, entries

    def publish(self) -> None:
        log = self.log
        changed = [entry for entry in map(log.entry, log.unpublished) if entry != self.entries.get(entry.delivery_sqn)]
        if changed:
            self.ledger.publish(log.source.name, changed)
        self.entries.update((entry.delivery_sqn, entry) for entry in changed)
        log.unpublished.clear()

    def load(self) -> bool:
        if self.log.refusal:
            self._restore()
            return False
        is_remade = super().load()
        self.ledger.describe(self.log.source)
        discard_other_stagings(self.log, self.stager)
        self.publish()
        return is_remade

    def clean_outputs(self) -> list[str]:
        if not self.project.settings.outputs:
            return []
        from tallybook.outputs.cleaning import clean_outputs

        return clean_outputs(self.project, self.log.source.name, self.progress)

    def in_environment(self, environment: Project, *, writing: bool) -> AbstractContextManager["SourceRun"]:
        source = environment.source(self.configured.name) if writing else self.configured
        return open_source(environment, source, self.progress, writing=writing)

    def _restore(self) -> None:
        """Follow the decisions and the config of the project that writes the source, and make none."""
        self.catch_up()
        if not self.ownership.is_unrecorded:  # the description would pass for proof that this project is the writer
            self.ledger.describe(self.log.source)
        if self.rebuild_cause == NEW_RULES:  # the config is the writer's, which has yet to be upgraded
            self.notes.append(f"The history is restored as an earlier version made it. {self.log.refusal}")
        elif self.rebuild_cause and not any(isinstance(error, NotWriterError) for error in self.errors):
            self.log.require_ownership()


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
        run = SourceRun(project, source, stores, log, progress, ownership, ledger, entries)
        if writing:
            run.begin(base)
        yield run
        log.lake.staged.close()
        if writing:
            _update_views(stores, log, log.source if ownership.refusal else source)


def _update_views(stores: Stores, log: DeliveryLog, source: Source) -> None:
    """Update what downstream tools read. A failure does not fail the load, and the next run tries again."""
    try:
        if log.lake.read_same_history():
            made_under = log.as_in_warehouse(stores.warehouse.stored_spec(source.name))
            source = source.but(reading_rules=made_under.reading_rules)
        stores.warehouse.refresh_views(source)
    except TallybookError as error:
        logging.getLogger(__name__).warning(
            f"The views, the as_of function or the comments of {source.name} could not be updated: {error}"
        )


def _require_unmoved(project: Project, name: str) -> None:
    """Refuse a source that is being renamed or removed, or has been while this process waited for its lock."""
    moves.refuse_half_moved(project.store(), name)
    if project.has_lost_config(name):
        raise UsageError(f"The source {name} has been renamed or removed meanwhile.")
