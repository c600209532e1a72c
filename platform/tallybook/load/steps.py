"""The steps that a source is taken through: fetch, adopt the config, catch up, load, and a person's decisions.

A real run (`load/run.py`) and a dry run (`service/whatif/dry_run.py`) both take these steps. They differ only in the
lake and the committer that they are given, and in whether they keep a ledger.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from tallybook.adapters.lake.overlay import Overlay
from tallybook.adapters.lake.source_lake import SameHistory
from tallybook.adapters.lake.store import Store
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.origins.base import Origin, OriginError
from tallybook.config.source import Source
from tallybook.core.progress import Progress
from tallybook.erasure.eraser import require_erased_columns
from tallybook.erasure.purge import discard_destroyed_files
from tallybook.erasure.rewriting import redact_lake
from tallybook.errors import (
    ConfigError,
    NotAcceptableError,
    NotWriterError,
    RebuildRefusedError,
    RevisionRefusedError,
    TallybookError,
    UsageError,
    recording_errors,
)
from tallybook.history.doubts import doubts
from tallybook.history.judge import Judge
from tallybook.load.commit import Committer
from tallybook.load.delivery_rules import RuleCheck, broken_rules, warn_by_rules
from tallybook.load.fetch import Fetched, fetch
from tallybook.load.following import follow_base
from tallybook.load.loop import Loop
from tallybook.load.reconfigure import adopt_config, discard_other_stagings, rebuild_cause
from tallybook.load.stage import Stager
from tallybook.model.manifest import Signature
from tallybook.model.timeline import Delivery
from tallybook.model.unerased import unerased
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog

if TYPE_CHECKING:
    from tallybook.erasure.redaction import CarriedCells
    from tallybook.load.old_tables import OldTables
    from tallybook.load.upgrading import Effect

ERASING_UPGRADES = "Erased rows had to be left out, so the files were read again, by this version's newer rules."


class Steps(ABC):
    """`configured` is the source's config as it is now. `log.source` is the one in force."""

    def __init__(
        self,
        project: Project,
        configured: Source,
        stores: Stores,
        log: DeliveryLog,
        committer: Committer,
        progress: Progress,
    ) -> None:
        self.project, self.configured, self.stores, self.log = project, configured, stores, log
        self.committer, self.progress = committer, progress
        self.notes: list[str] = []
        self.errors: list[TallybookError] = []  # those that did not stop the run
        stores.engine.expect_columns(max(len(configured.columns), len(log.source.columns)))
        self.stager = self._stager_for(log.source)

    @abstractmethod
    def publish(self) -> None:
        """Copy to the ledger what the lake now records about the deliveries."""

    def begin(self, base: Store | None) -> None:
        """Take over what is new in an environment's base, and finish any erasure that was interrupted."""
        if self.log.is_new:
            self.log.lake.write_spec(self.configured)
        if base:
            self.notes += follow_base(self.log, base, self.stager)
        self.redact_lake()

    def fetch(self, only: Collection[str] | None = None) -> Fetched | None:
        """Copy the origin's new files into the lake, or `only` those with these names.

        A fault at the origin goes into `errors`, and None is returned, since what the lake has can still be loaded.
        """
        known, fetched, settings = set(self.log.timeline.by_sqn), None, self.project.settings
        try:
            fetched = self.copy_new_files(only)
        except NotWriterError as error:
            self.errors.append(error)
        except (OriginError, ConfigError) as error:
            if settings.base:  # a developer may have neither the inbox nor the origin's credentials
                self.notes.append(f"Only the base's deliveries are loaded. {error}")
            elif isinstance(error, OriginError):
                self.errors.append(error)
            else:
                raise
        else:
            self.notes += fetched.notes
            self.errors += fetched.errors
        for fault in self.errors:
            if isinstance(fault, OriginError):  # its traceback would keep the origin, and so its connection, open
                fault.__traceback__ = fault.__context__ = None
        new = (manifest for manifest in self.log.timeline.manifests if manifest.sqn not in known)
        left = (found for manifest in new for found in unerased(self.configured.name, manifest, settings.env))
        self.notes += [found.says for found in left if not found.needs_decision]
        self.publish()
        return fetched

    def copy_new_files(self, only: Collection[str] | None, origin: Origin | None = None) -> Fetched:
        """Fetch, and raise any fault. A project that only reads the lake is refused at the first new file."""
        log, engine = self.log, self.stores.engine
        if log.refusal:  # such a project must keep no note of the files that it has looked at
            copies = {sqn: log.entry(delivery) for sqn, delivery in log.timeline.by_sqn.items()}
            log = DeliveryLog(Overlay(log.lake.store, engine.file(".lake")), self.configured, copies)
            log.refusal = self.log.refusal
        return fetch(log, self.configured, self.project.root, engine, self.progress, only, origin)

    def load(self) -> bool:
        """Load what the lake has, under the config as it is now. Return whether a loaded history was made again."""
        try:
            is_remade = self.adopt_config() and bool(self.log.timeline.admitted())
        except RebuildRefusedError:
            self._catch_up_as_it_was()
            raise
        try:
            self.catch_up().load_waiting()
        except RevisionRefusedError:
            self.publish()  # the deliveries before the refused one have been loaded
            raise
        self.review_doubts()
        return is_remade

    def _catch_up_as_it_was(self) -> None:
        """Restore a lost warehouse, or follow a retraction, under a config in force that has not been replaced."""
        log = self.log
        if not log.has_old_rules:
            self.catch_up()
            return
        from tallybook.load.upgrading import warehouse_is_in_step

        # Tables of an earlier release may be incomplete, and making them anew would date the files by today's rules.
        has_uncommitted = any(d.staged and not d.manifest.changes for d in log.timeline.admitted())
        if has_uncommitted or not warehouse_is_in_step(log, self.stores):
            with recording_errors(self.errors):
                self.catch_up()

    def accept(self, sqn: int, signature: Signature) -> None:
        """Load a held, retracted or replaced delivery, or settle a doubted one. Then load what that frees."""
        delivery = self.log.timeline.by_sqn[sqn]
        if delivery.manifest.is_purged:
            raise UsageError(
                f"{delivery.name} (delivery {sqn}) was purged. Its bytes are gone, so it cannot be accepted."
            )
        self.adopt_config()
        loop, timeline = self.catch_up(), self.log.timeline
        delivery = timeline.by_sqn[sqn]  # a new config has made a new timeline
        if delivery in doubts(self.log.source, timeline):
            self.log.accept_loaded(delivery, signature)
        elif timeline.status(delivery) == "loaded":
            self.notes.append(f"{delivery.name} is loaded already.")
        elif problem := loop.load_one(delivery, signature):
            raise NotAcceptableError(f"{delivery.name} cannot be accepted. {problem.reason}")
        self.load()

    def retract(self, sqns: Collection[int], signature: Signature) -> None:
        """Take deliveries out of the history, or out of the queue, in one decision. Then load what that frees."""
        timeline, is_refused = self.log.timeline, False
        named = [timeline.by_sqn[sqn] for sqn in sqns]
        for gone in (delivery for delivery in named if delivery.manifest.is_retracted):
            self.notes.append(f"Delivery {gone.sqn} is {timeline.status(gone)} already. --sqn picks another version.")
        if leaving := [delivery for delivery in named if not delivery.manifest.is_retracted]:
            try:
                self.catch_up()  # this fails if the warehouse is unavailable, before anything is decided
            except RevisionRefusedError:
                if not any(delivery.manifest.awaits_load for delivery in leaving):
                    raise  # none of these is the file that the warehouse refuses
                is_refused = True
            at = datetime.now(UTC)
            for delivery in leaving:
                self.log.retract(delivery, signature, at, is_refused=is_refused and delivery.manifest.awaits_load)
        try:
            self.load()
        except RebuildRefusedError as error:  # retracting the files that it names is one way to fix that
            self.notes.append(str(error))

    @property
    def rebuild_cause(self) -> str | None:
        """Why the history has to be made again for the config as it is now, if it has to."""
        return rebuild_cause(self.log.source, self.configured)

    def adopt_config(self, *, confirmed: bool = False) -> bool:
        """Put a changed config into force, unless it loses data unconfirmed. Return whether it had changed.

        Newer reading rules come first. They count as a change only if they are confirmed.
        """
        if not self.rebuild_cause:
            return False
        try:
            if self.log.has_old_rules and not confirmed:
                confirmed = self._upgrade_unless_mended()
            if is_changed := bool(self.rebuild_cause):
                stager = self._stager_for(self.configured)
                adopt_config(self.log, self.configured, self.stores, self.stager, stager, confirmed)
                self.stager = stager
        except RebuildRefusedError:
            self.publish()  # trying the config has added to the manifests
            raise
        self.redact_lake()  # the new config may find further rows
        return is_changed

    def upgrade(self) -> "Effect":
        """Give the config in force this release's reading rules, unless they change a row. Return their effect."""
        log, earlier = self.log, self.stores.warehouse.stored_spec(self.log.source.name)
        log.require_ownership()
        if not (effect := self._effect_of(self._upgraded)).changes:
            self._adopt_rules()
            if effect.keeps_tables and earlier:
                same = SameHistory(fingerprint=log.source.fingerprint, reading_rules=earlier.reading_rules)
                log.lake.write_same_history(same)
        return effect

    def _upgrade_unless_mended(self) -> bool:
        """Upgrade, or raise. Return True in place of raising if an edited config gives the history as it is."""
        effect, is_edited = self.upgrade(), self._upgraded.fingerprint != self.configured.fingerprint
        if not effect.changes:
            return False
        if is_edited:
            require_erased_columns(self.configured, self.log.erasures)
            if not (edited := self._effect_of(self.configured)).changes:
                return True
            effect = edited.model_copy(update={"changes": f"with the edited config {edited.changes}"})
        raise effect.refusal(self.configured.name, self.project.settings.env)

    @property
    def _upgraded(self) -> Source:
        """The config in force, with this release's reading rules."""
        return self.log.source.but(reading_rules=self.log.reading_rules)

    def _effect_of(self, source: Source) -> "Effect":
        from tallybook.load.upgrading import Trial

        return Trial(self.log, source, self.stores, self.stager, self._stager_for(source)).effect()

    def _adopt_rules(self) -> None:
        self.log.adopt(self._upgraded)
        self.stager = self._stager_for(self.log.source)

    def _stager_for(self, source: Source) -> Stager:
        return Stager(self.project, self.log, source, self.stores.engine, self.progress)

    def catch_up(self, *, anew: bool = False) -> Loop:
        """Make the warehouse and the ledger show what the lake has decided. Return the loop that loads the rest."""
        self.redact_lake()
        committer = self.committer
        has_destroyed_rows = committer.has_destroyed_rows()
        if anew or has_destroyed_rows:
            discard_destroyed_files(self.log)
        committer.open(self.stager, anew=anew or has_destroyed_rows)
        loop = Loop(self.log, self.stager, self.judge, committer, self.publish, self.progress)
        loop.review_admitted()
        with self.log.lake.scope():
            committer.catch_up(self.progress)
        if has_destroyed_rows:
            committer.note_destroyed_rows_gone()
        self.publish()
        return loop

    def review_doubts(self) -> None:
        """Judge again the snapshots that late files have come before. Call it once all that can be loaded is."""
        self.log.record_doubts(doubts(self.log.source, self.log.timeline))
        self.publish()

    def review_rules(self, changed: Iterable[Entry]) -> list[str]:
        """Test the loaded deliveries among these by the rules that only warn. Return a line for each broken rule."""
        if not any(rule.warn for rule in self.log.source.rules.values()):
            return []
        loaded = (self.log.timeline.by_sqn[entry.delivery_sqn] for entry in changed if entry.status == "loaded")
        lines = warn_by_rules(self.log, [self.rules(delivery) for delivery in loaded if delivery.staged])
        self.publish()
        return lines

    def redact_lake(self) -> None:
        """Take the erased rows out of the raw files and the staged tables."""

        def restage(sqns: Collection[int]) -> None:
            # `erase` refuses beforehand to come to this. An erasure that is on record cannot wait for a confirmation.
            if self.log.has_old_rules and not self.old_tables().erase(sqns):
                self._adopt_rules()
                self.notes.append(ERASING_UPGRADES)
            self.stager.replace_rows_of(sqns)
            discard_other_stagings(self.log, self.stager)

        def find_carried(deliveries: list[Delivery]) -> dict[int, "CarriedCells"]:
            from tallybook.load.carried_cells import CarriedCellFinder

            return CarriedCellFinder(self.project, self.stores, self.log, self.stager, self.progress).find(deliveries)

        redact_lake(self.log, self.stores.engine, restage, find_carried, self.progress)

    def old_tables(self) -> "OldTables":
        from tallybook.load.old_tables import OldTables

        return OldTables(self.log, self.stores.engine, self.stager)

    @property
    def judge(self) -> Judge:
        log = self.log
        return Judge(log.source, log.timeline, self.stager, self.stores.engine, lambda d: broken_rules(self.rules(d)))

    def rules(self, delivery: Delivery) -> RuleCheck:
        return RuleCheck(self.project, self.stores, self.log, self.stager.table(delivery))
