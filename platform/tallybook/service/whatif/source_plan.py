"""Works out what the next run would do to one source, by taking the run's steps on an overlay of the lake."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.origins.base import OriginError
from tallybook.adapters.warehouse import open_scratch_warehouse, views
from tallybook.config.source import Source
from tallybook.core.progress import Progress
from tallybook.erasure.scrub import HISTORY, Scrub
from tallybook.errors import ConfigError, RebuildRefusedError, TallybookError
from tallybook.history.judge import Refusal
from tallybook.history.outlook import Outlook
from tallybook.history.table_diff import TableDiff, compare_tables, count_changes
from tallybook.load.commit import Committer
from tallybook.load.following import follow_base
from tallybook.load.planner import Planner
from tallybook.load.reconfigure import newly_rejected, rebuild_cause
from tallybook.load.rewriting import finish_erasures, unsettled_erasures
from tallybook.model.manifest import Status
from tallybook.model.timeline import Delivery, in_order
from tallybook.project import Project, Stores
from tallybook.service.whatif.dry_run import DryRun
from tallybook.service.whatif.plan_result import DeliveryPlan, SourcePlan

# Judging a delivery replays all that the warehouse lacks. Beyond this many, filling a scratch warehouse is quicker.
MAX_UNCOMMITTED = 4
STUCK = ("held", "failed")


class SourcePlanner:
    """Fills in a source's plan. `stores` are opened for reading, and `file` is where a scratch warehouse may go."""

    def __init__(
        self,
        project: Project,
        stores: Stores,
        source: Source,
        progress: Progress,
        copies: Mapping[int, Entry],
        file: Path,
    ) -> None:
        self._project, self._source, self._progress = project, source, progress
        self._dry_run = dry_run = DryRun(project, stores, source, progress, copies)
        self._stores, self._log, self._planner = dry_run.stores, dry_run.log, dry_run.planner
        self._committer: Committer | None = None  # set once the history is in the scratch warehouse
        self._scratch = open_scratch_warehouse(file, stores.engine)
        self._log.require_all_of_ledger(copies)
        self._log.require_all_of_warehouse(stores.warehouse.loaded(source.name))

    def fill(self, plan: SourcePlan, *, fetch: bool) -> None:
        log, old_stager = self._log, self._planner.stager
        before = {sqn: log.timeline.status(delivery) for sqn, delivery in log.timeline.by_sqn.items()}
        was_staged = {sqn for sqn, delivery in log.timeline.by_sqn.items() if delivery.staged}
        plan.is_new = log.is_new
        plan.rebuild = rebuild_cause(log.source, self._source)
        if self._project.settings.base:
            plan.warnings += follow_base(log, self._project.base_store(), old_stager)
        finish_erasures(log, self._stores.engine, old_stager, self._progress)
        if fetch:
            self._fetch(plan)
        try:
            self._planner.adopt_config()
        except RebuildRefusedError as refusal:
            plan.fail(refusal)
            plan.is_refused = True
            self._planner.adopt_config(confirmed=True)
        for unsettled in unsettled_erasures(log, self._project.settings.env):
            plan.fail(TallybookError(unsettled))
        self._dry_run.catch_up()
        if Scrub(self._stores, self._source.name).is_due(HISTORY):  # the warehouse still has rows that were erased
            self._dry_run.committed = None
        for delivery in self._planner.waiting():
            self._judge(delivery)

        for delivery in in_order(log.timeline.by_sqn.values()):
            was, status, rejected = before.get(delivery.sqn), self._status(delivery), 0
            if delivery.staged and delivery.staged.rejected and status in ("loaded", *STUCK):
                if delivery.sqn not in was_staged:
                    rejected = delivery.staged.rejected
                elif plan.rebuild:
                    rejected = newly_rejected(self._stores.engine, delivery, old_stager, self._planner.stager)
            if status != was or rejected or status in STUCK:
                problem = delivery.manifest.problem if status in ("pending", *STUCK) else None
                reason = problem.reason if problem else None
                plan.deliveries.append(DeliveryPlan(delivery.name, was, status, reason, rejected))
            if status in STUCK:
                plan.exit_code = max(plan.exit_code, 1)
        plan.warnings += self._absent_columns(is_edited=bool(plan.is_new or plan.rebuild))
        plan.current = self._diff()

    def fill_scratch_warehouse(self) -> Committer:
        """Put the overlay's history into the scratch warehouse, and go on from there."""
        if not self._committer:
            stores = replace(self._stores, warehouse=self._scratch)
            if self._source.referenced:  # the sources that its rules reference stay where they are
                real = dict.fromkeys(self._project.source_names, self._stores.warehouse)
                stores = replace(stores, stand_ins={**real, self._source.name: self._scratch, **stores.stand_ins})
            stager = self._planner.stager
            self._planner = Planner(self._project, self._log.source, stores, self._log, self._progress)
            self._planner.stager = stager
            self._committer = Committer(self._log, stores, stager)
            self._committer.catch_up(self._progress)
        return self._committer

    def _fetch(self, plan: SourcePlan) -> None:
        source = self._source
        try:
            fetched = self._planner.fetch()
        except (OriginError, ConfigError) as error:
            if self._project.settings.base:
                plan.warnings.append(f"Only the base's deliveries would be loaded. {error}")
            else:
                plan.fail(error)
            return
        for failure in fetched.errors:
            plan.fail(failure)
        if not fetched.listed and not (source.web_kind and self._log.timeline.by_sqn):  # the web lists only news
            plan.warnings.append(f"No file matches {source.origin}.")
        elif fetched.listed:
            plan.warnings += fetched.notes

    def _judge(self, delivery: Delivery) -> None:
        log, committed = self._log, self._dry_run.committed
        if not self._committer and (
            committed is None or len(log.timeline.admitted()) > len(committed) + MAX_UNCOMMITTED
        ):
            self.fill_scratch_warehouse()
        self._planner.stage_for_judging(delivery)
        with self._stores.engine.scope():
            decision = self._planner.decide(delivery, self._committer.committed if self._committer else committed)
            if self._committer:
                self._committer.carry_out(decision, time.monotonic())
            elif isinstance(decision, Refusal):
                log.refuse(delivery, decision.problem)
            else:
                log.admit(delivery, decision.overlapped)

    def _status(self, delivery: Delivery) -> Status:
        """Return a delivery's status after the run, which loads whatever has been admitted."""
        status = self._log.timeline.status(delivery)
        return "loaded" if status == "pending" and delivery.manifest.admission else status

    def _absent_columns(self, *, is_edited: bool) -> list[str]:
        """Warn of the optional columns that no file has. A file that lacks any other column is held."""
        source = self._log.source
        read = [d.staged for d in self._log.timeline.by_sqn.values() if d.staged and not d.staged.problem]
        return [
            f"No file has {' or '.join(source.names_read_by(name))}, so the column {name} is always NULL."
            for name, column in source.columns.items()
            if read and (is_edited or column.from_) and all(name in staged.absent_columns for staged in read)
        ]

    def _diff(self) -> TableDiff | None:
        """Compare the current table that the run would leave with the one that the warehouse has."""
        source, engine, warehouse = self._log.source, self._stores.engine, self._stores.warehouse
        committed, admitted = self._dry_run.committed, self._log.timeline.admitted()
        if committed == admitted:
            return None
        self._progress("comparing with the warehouse")
        current = f"SELECT * FROM {views.current(source.name)}"
        if self._committer:
            rows = self._scratch.select(current)
        elif committed is None:
            rows = self._dry_run.outlook().current()
        else:
            stored = Outlook.of(self._planner.judge.replayer, committed, committed)
            return count_changes(engine, source, self._dry_run.outlook().changes_since(stored))
        with warehouse.connected():
            if not (spec := warehouse.stored_spec(source.name)):
                return TableDiff(gained=engine.count(rows))
            stored_rows = warehouse.select(current)
        return compare_tables(engine, spec, stored_rows, source, rows)
