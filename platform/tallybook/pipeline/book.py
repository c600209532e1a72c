"""One source's deliveries, opened under its lock: what every step of the pipeline works on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydantic import ValidationError

from tallybook.config.source import Source
from tallybook.errors import StoreError, plain_system_errors, some
from tallybook.lake import layout
from tallybook.lake.staged import StagedTable
from tallybook.lake.store import overtaken
from tallybook.ledger.base import Ledger
from tallybook.ledger.entry import Entry
from tallybook.model.manifest import Manifest
from tallybook.model.timeline import Delivery, Timeline
from tallybook.project import Project, Stores
from tallybook.warehouse.base import Loaded

Progress = Callable[[str], None]


def silent(message: str) -> None:
    """The Progress of a caller who shows none."""


class Book:
    """Every change goes to the lake first, with `save`. The ledger follows, with `publish`."""

    def __init__(
        self,
        project: Project,
        configured: Source,
        ledger: Ledger,
        stores: Stores,
        progress: Progress,
        trust_ledger: bool,
    ) -> None:
        self.project, self.configured, self.ledger, self.progress = project, configured, ledger, progress
        self.engine, self.warehouse = stores.engine, stores.warehouse
        self.lake = layout.SourceLake(stores.lake, configured.name)
        self.fresh: set[int] = set()  # raw files whose checksum was taken or checked just now
        self.published = {entry.delivery_sqn: entry for entry in ledger.entries(configured.name)}
        if not self.published:
            stores.refuse_respelled(configured.name, self.warehouse.spellings(configured.name))
        self._versions = self.lake.manifest_versions()
        self._refuse_a_lake_with_gaps()
        self._manifests = [self._manifest(sqn, trust_ledger) for sqn in self._versions]
        meaning = self.lake.read_spec()
        self.is_described = meaning is not None
        # Until a changed config is adopted, the history stands under the one that the lake remembers.
        self.use(
            configured.with_spec(meaning) if meaning and meaning.fingerprint != configured.fingerprint else configured
        )
        if not self.published:  # with no ledger to tell, before new files take the numbers and folders of lost ones
            self.refuse_a_warehouse_ahead(self.warehouse.loaded(configured.name))

    def _refuse_a_lake_with_gaps(self) -> None:
        known = {*self.published, *range(1, max(self._versions, default=0))}
        if lost := sorted(known - set(self._versions)):
            raise self._lake_is_behind("ledger", lost)

    def refuse_a_warehouse_ahead(self, loaded: dict[int, Loaded]) -> None:
        """The lake admits a delivery before the warehouse loads it, so it knows of each unless it has lost some."""
        admitted = {(manifest.sqn, manifest.checksum) for manifest in self._manifests if manifest.admitted_at}
        if lost := sorted(sqn for sqn, row in loaded.items() if (sqn, row.checksum) not in admitted):
            raise self._lake_is_behind("warehouse", lost)

    def _lake_is_behind(self, store: str, sqns: list[int]) -> StoreError:
        return StoreError(
            f"The lake has lost deliveries of {self.configured.name}, or decisions about them (delivery_sqn "
            f"{some(map(str, sqns))}), so nothing was changed. Check the `lake` setting, or restore the lake from "
            f"a backup. To go on with the lake as it is, delete the {store}."
        )

    def _manifest(self, sqn: int, trust_ledger: bool) -> Manifest:
        entry = self.published.get(sqn)
        if trust_ledger and entry and entry.manifest_version == self._versions[sqn]:
            with suppress(ValidationError):
                return entry.read_manifest()
        return self.lake.read_manifest(sqn)

    def use(self, source: Source) -> None:
        """Place the deliveries in time as this config has it."""
        self.source, self.timeline = source, Timeline(source, self._manifests)
        self._unpublished = set(self.timeline.by_sqn.values())

    def add(self, manifest: Manifest) -> Delivery:
        self._write(manifest)
        self._manifests.append(manifest)
        delivery = self.timeline.add(manifest)
        self._unpublished.update(self.timeline.sharing_slot(delivery))
        return delivery

    def save(self, manifest: Manifest) -> None:
        self._write(manifest)
        self._unpublished.update(self.timeline.sharing_slot(self.timeline.by_sqn[manifest.sqn]))

    def _write(self, manifest: Manifest) -> None:
        """A lock can be lost with its connection, and a process that has lost it must decide nothing more."""
        self.ledger.confirm_locks()
        self._versions[manifest.sqn] = self.lake.write_manifest(manifest, self._versions.get(manifest.sqn, ""))

    def confirm_current(self) -> None:
        """Raise if another process has written a manifest since this book was opened."""
        if self.lake.manifest_versions() != self._versions:
            raise overtaken(f"{self.configured.name}/manifests")

    def stored(self, delivery: Delivery) -> StagedTable:
        """Its staged table as the lake has it. A Stager would make a lost one again."""
        by_sqn = self.timeline.by_sqn
        return StagedTable.stored(self.lake, self.source.fingerprint, lambda sqn: by_sqn[sqn].manifest, delivery.sqn)

    def entry(self, delivery: Delivery) -> Entry:
        return Entry.of(delivery, self.timeline, self.source.fingerprint, self._versions[delivery.sqn])

    def publish(self) -> None:
        entries = [
            entry for entry in map(self.entry, self._unpublished) if entry != self.published.get(entry.delivery_sqn)
        ]
        if entries:
            self.ledger.publish(self.source.name, entries)
        self.published.update((entry.delivery_sqn, entry) for entry in entries)
        self._unpublished.clear()


@contextmanager
def open_book(
    project: Project, source: Source, progress: Progress = silent, *, trust_ledger: bool = True, writing: bool = True
) -> Iterator[Book]:
    """Without `trust_ledger`, every manifest is read from the lake, even if the ledger has a fresh copy.

    A caller that only reads says so with `writing`, and the lake then keeps its format version.
    """
    with plain_system_errors(), project.ledger() as ledger:
        format_version = layout.check_format(project.store())
        ledger.prepare()
        with ledger.lock(source.name), project.open_stores(source.name) as stores:
            book = Book(project, source, ledger, stores, progress, trust_ledger)
            if writing and format_version < layout.FORMAT_VERSION:
                layout.mark(stores.lake)
            if writing and not book.is_described:
                book.lake.write_spec(source)
            yield book
            book.lake.close()
