"""A source's deliveries as the lake records them. Every change to a manifest is written through here."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from tallybook.adapters.lake.raw_files import altered
from tallybook.adapters.lake.source_lake import SameHistory, SourceLake
from tallybook.adapters.lake.staged import StagedTable
from tallybook.adapters.lake.store import Store, write_conflict
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.warehouse.revision import Loaded
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.errors import NotWriterError, StoreError, some
from tallybook.model.manifest import REFUSED, Event, Manifest, Problem, Signature, Staged
from tallybook.model.scope import scope_is_in_rows
from tallybook.model.timeline import Delivery, Timeline


class DeliveryLog:
    """`source` is the config in force: the one that the lake remembers, until a changed config is adopted."""

    def __init__(
        self,
        store: Store,
        configured: Source,
        copies: Mapping[int, Entry] | None = None,
        confirm_writer: Callable[[], None] = lambda: None,
    ) -> None:
        """`copies` are the ledger's entries. Those that are up to date save a read of the lake each.

        `confirm_writer` raises if this process may no longer write, having lost its lock or its project's claim.
        """
        self.lake, self.confirm_writer = SourceLake(store, configured.name), confirm_writer
        self.checked_raw_files: set[int] = set()  # the deliveries whose checksum this process has taken or checked
        self.has_committed = False  # whether this process has written deliveries to the warehouse
        self.refusal: NotWriterError | None = None  # set if another project writes the source
        self._name, self._versions = configured.name, self.lake.manifests.versions()
        if lost := set(range(1, max(self._versions, default=0))) - self._versions.keys():
            raise self._lake_is_behind("ledger", lost)
        manifests = [self._read(sqn, (copies or {}).get(sqn)) for sqn in self._versions]
        stored, self.erasures = self.lake.read_spec(), self.lake.read_erasures()
        self.is_new, self.reading_rules = stored is None, configured.reading_rules  # the rules are this release's
        is_changed = stored and stored.fingerprint != configured.fingerprint
        self._place(configured.with_spec(stored) if stored and is_changed else configured, manifests)

    def _read(self, sqn: int, copy: Entry | None) -> Manifest:
        if copy and copy.manifest_version == self._versions[sqn]:
            with suppress(ValidationError):
                return copy.read_manifest()
        return self.lake.manifests.read(sqn)

    def _place(self, source: Source, manifests: list[Manifest]) -> None:
        self.source, self.timeline = source, Timeline(source, manifests)
        self.unpublished = set(self.timeline.by_sqn.values())  # the deliveries whose ledger entries may be outdated

    def adopt(self, source: Source) -> None:
        """Put a config into force, and place the deliveries in time as it has them."""
        self.confirm_writer()
        self.lake.write_spec(source)
        self._place(source, self.timeline.manifests)

    @property
    def has_old_rules(self) -> bool:
        """Whether the history is as another release read the files."""
        return self.source.reading_rules != self.reading_rules

    def as_in_warehouse(self, stored: TableSpec | None) -> Source:
        """Return the config in force, with the reading rules of a warehouse's spec if they gave the same history."""
        if stored and stored.reading_rules != self.source.reading_rules:
            claim = SameHistory(fingerprint=self.source.fingerprint, reading_rules=stored.reading_rules)
            if self.lake.read_same_history() == claim:
                return self.source.but(reading_rules=stored.reading_rules)
        return self.source

    def require_ownership(self) -> None:
        if self.refusal:
            raise self.refusal

    def add(self, *manifests: Manifest) -> list[Delivery]:
        """Add deliveries, which come in the order of their numbers. A crash may leave the first few added."""
        self.require_ownership()
        self._write(manifests, in_order=True)
        deliveries = [self.timeline.add(manifest) for manifest in manifests]
        self.unpublished.update(*map(self.timeline.related, deliveries))
        return deliveries

    def save(self, *manifests: Manifest) -> None:
        """Save changes that do not depend on each other. A crash may leave any of them saved."""
        self._write(manifests)
        for manifest in manifests:
            self.unpublished.update(self.timeline.update(self.timeline.by_sqn[manifest.sqn]))

    def _write(self, manifests: Sequence[Manifest], *, in_order: bool = False) -> None:
        self.confirm_writer()
        self._versions |= self.lake.manifests.write(manifests, self._versions, in_order=in_order)

    def save_erasures(self) -> None:
        self.confirm_writer()
        self.lake.write_erasures(self.erasures)

    def record_staged(self, fingerprint: str, summaries: Mapping[Delivery, Staged], seconds: float) -> None:
        """Record what staging found under a config. If the write fails, the deliveries stay as they were."""
        changed = [(d.manifest, new) for d, new in summaries.items() if new != d.manifest.staged.get(fingerprint)]
        before = [(manifest, dict(manifest.staged), list(manifest.events)) for manifest, _ in changed]
        for manifest, staged in changed:
            earlier, manifest.staged[fingerprint] = manifest.staged.get(fingerprint), staged
            if not staged.problem and (earlier is None or earlier.problem):
                manifest.add_event("staged", seconds, counts=staged.counts())
        try:
            if changed:
                self.save(*[manifest for manifest, _ in changed])
        except BaseException:  # a run may go on, to stage them one by one
            for manifest, stagings, events in before:
                manifest.staged, manifest.events = stagings, events
            raise

    @contextmanager
    def admitting(self) -> Iterator[Callable[[Delivery, Iterable[Delivery], Signature | None], Event]]:
        """Yield a function that admits deliveries. The timeline shows each at once, and the lake when the block ends.

        The function also takes the snapshots that a delivery overlaps, and the person who has overruled its holds.
        The manifests are written in order, so that a crash leaves none without those that it was judged after.
        """
        earlier_events: dict[Delivery, int] = {}

        def admit(delivery: Delivery, overlapped: Iterable[Delivery], accepted: Signature | None) -> Event:
            manifest, replaces = delivery.manifest, [other.sqn for other in overlapped]
            earlier_events[delivery] = len(manifest.events)
            if accepted:
                manifest.add_event("accepted", signature=accepted)
            manifest.add_event("admitted", admission=self.timeline.next_admission(), replaces=replaces)
            self.unpublished.update(self.timeline.update(delivery))
            return manifest.events[-1]

        try:
            yield admit
            if earlier_events:
                self._write([delivery.manifest for delivery in earlier_events], in_order=True)
        except BaseException:  # nothing may act on a decision that the lake may lack
            for delivery, count in earlier_events.items():
                del delivery.manifest.events[count:]
                self.timeline.update(delivery)
            raise

    def refuse(self, delivery: Delivery, problem: Problem) -> None:
        """Record why a delivery is not loaded, unless that is on record already."""
        if delivery.manifest.problem != problem:
            delivery.manifest.add_event(problem.status, **problem.model_dump(exclude={"status"}))
            self.save(delivery.manifest)

    def record_doubts(self, doubts: Mapping[Delivery, str]) -> None:
        """Record why these loaded snapshots are doubted, and that no other is."""
        changed = [d for d in self.timeline.by_sqn.values() if d.manifest.doubt != doubts.get(d)]
        for delivery in changed:
            delivery.manifest.doubt = doubts.get(delivery)
        if changed:
            self.save(*[delivery.manifest for delivery in changed])

    def record_warned_rules(self, broken: Mapping[Delivery, dict[str, dict[str, int]]]) -> None:
        """Record which of the rules that only warn each delivery breaks, unless this project only reads the lake."""
        if not self.refusal and (changed := [d for d, rules in broken.items() if d.manifest.warned_rules != rules]):
            for delivery in changed:
                delivery.manifest.warned_rules = broken[delivery]
            self.save(*[delivery.manifest for delivery in changed])

    def accept_loaded(self, delivery: Delivery, signature: Signature) -> None:
        """Record that a person has overruled the doubt about a loaded delivery. The history stays as it is."""
        delivery.manifest.add_event("accepted", signature=signature)
        delivery.manifest.doubt = None
        self.save(delivery.manifest)

    def retract(
        self,
        delivery: Delivery,
        signature: Signature | None = None,
        at: datetime | None = None,
        *,
        is_refused: bool = False,
    ) -> None:
        """Record a retraction. Those with the same time `at` are one decision.

        `is_refused` says that the delivery is admitted, but no warehouse has taken it.
        """
        earlier = self.timeline.by_sqn.get(delivery.manifest.completes or 0)
        if earlier and earlier.manifest.checksum == delivery.manifest.checksum and not earlier.manifest.is_retracted:
            self.retract(earlier, signature, at)  # the same file with a later date must not return in its place
        loaded = self.timeline.admitted_at(delivery.position[0]) if scope_is_in_rows(self.source) else []
        beside = [d.sqn for d in loaded if d is not delivery and d.kind.is_snapshot] if delivery in loaded else []
        rule = REFUSED if is_refused else None
        delivery.manifest.add_event("retracted", at=at, signature=signature, rule=rule, beside=beside)
        self.save(delivery.manifest)

    def purge(self, delivery: Delivery, signature: Signature | None = None) -> None:
        """Record that a delivery is purged. With no staged table, it is no part of any past history either."""
        delivery.manifest.add_event("purged", signature=signature)
        delivery.manifest.staged, delivery.manifest.redaction = {}, None
        delivery.manifest.forget_search()
        self.save(delivery.manifest)
        self._place(self.source, self.timeline.manifests)  # a date that came from its rows has gone with them

    def entry(self, delivery: Delivery) -> Entry:
        return Entry.of(delivery, self.timeline, self.source.fingerprint, self._versions[delivery.sqn])

    def raw_file(self, delivery: Delivery) -> Path:
        """Return the raw file, after checking that it is still what arrived."""
        raw = self.lake.raw.local(delivery.manifest)
        if delivery.sqn not in self.checked_raw_files:
            with raw.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != delivery.manifest.stored_checksum:
                    raise altered(self.lake.raw.stored_key(delivery.manifest))
            self.checked_raw_files.add(delivery.sqn)
        return raw

    def staged_table(self, delivery: Delivery) -> StagedTable:
        """Return the staged table as the lake has it. Unlike a Stager's, it does not make a lost file again."""
        by_sqn = self.timeline.by_sqn
        return StagedTable.stored(self.lake, self.source.fingerprint, lambda sqn: by_sqn[sqn].manifest, delivery.sqn)

    def confirm_current(self) -> None:
        """Raise if another process has written a manifest since this log was opened."""
        if self.lake.manifests.versions() != self._versions:
            raise write_conflict(f"{self._name}/manifests")

    def require_all_of_ledger(self, entries: Mapping[int, Entry]) -> None:
        if lost := entries.keys() - self._versions.keys():
            raise self._lake_is_behind("ledger", lost)

    def require_all_of_warehouse(self, loaded: Mapping[int, Loaded]) -> None:
        if lost := self.never_admitted(loaded):
            raise self._lake_is_behind("warehouse", lost)

    def never_admitted(self, loaded: Mapping[int, Loaded]) -> set[int]:
        """The lake admits a delivery before the warehouse loads it, so it knows of each unless it has lost some."""
        admitted = {(m.sqn, m.checksum) for m in self.timeline.manifests if m.has_been("admitted")}
        return {sqn for sqn, row in loaded.items() if (sqn, row.checksum) not in admitted}

    def _lake_is_behind(self, store: str, sqns: set[int]) -> StoreError:
        return StoreError(
            f"The lake has lost deliveries of {self._name}, or decisions about them (delivery_sqn "
            f"{some(map(str, sorted(sqns)))}), so nothing was changed. Check the `lake` setting, or restore the lake "
            f"from a backup. To go on with the lake as it is, delete the {store}."
        )
