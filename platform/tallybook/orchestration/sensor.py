"""The sensor for all sources. It reads origins and the ledger, but not the warehouse, which a reader would lock."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.origins.base import RefusedError
from tallybook.config.source import Source
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.load.intake import Arrival
from tallybook.orchestration.failures import failure, sources_of, watching_for_stalls
from tallybook.orchestration.health import Health
from tallybook.orchestration.lister import Lister
from tallybook.orchestration.listings import ThreadListing, safe_error
from tallybook.orchestration.memory import CURSOR, Memory, file_digest
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import (
    BATCH,
    Reported,
    by_key,
    digest,
    partition_work,
    partitions_name,
    put_in_order,
    range_tags,
)
from tallybook.orchestration.pauses import Pause
from tallybook.orchestration.refusals import Refusals
from tallybook.orchestration.specs import SOURCE_TAG, STAGES, asset_key
from tallybook.project import Project
from tallybook.project.orphans import orphans
from tallybook.service.attention import outbox
from tallybook.service.attention.concern import Findings
from tallybook.service.attention.faults import error_findings, project_findings
from tallybook.service.attention.sources import delivery_findings
from tallybook.service.orchestrated import polling
from tallybook.service.orchestrated.stepwise import list_base_changes

INTERVAL = 10  # seconds, as are the next seven
DELIVERIES_INTERVAL = 3  # the daemon looks at its sensors every five seconds, and this one is due each time
TICK_BUDGET = 25  # Dagster gives a tick 60, and alerts need their share
LAST_CALL = 10  # beyond the budget, for the listings that the tick has waited for
SLOW_LISTING = 3  # a listing that takes longer is picked up by a later tick
ALERT_DELAY = 120  # a shorter outage does not alert
ALERT_PAUSE = 60  # between tries of a channel that fails
LONGEST_DEFERRAL = 300  # a mart or an output's table is left alone this long while what it reads is being written
PRESUMED_DEAD = timedelta(hours=1)
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]


@dataclass
class DeliveriesTick:
    """One evaluation of the sensor: the runs, partitions and alerts that it has found to be due."""

    context: dg.SensorEvaluationContext
    project: Project
    sources: Mapping[str, dg.AssetsDefinition]
    lister: Lister
    runs: list[dg.RunRequest] = field(default_factory=list)
    partitions: list[dg.AddDynamicPartitionsRequest | dg.DeleteDynamicPartitionsRequest] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    findings: Findings = field(default_factory=dict)

    def evaluate_all(self, ledger: Ledger, memories: Mapping[str, Memory]) -> None:
        deadline = time.monotonic() + TICK_BUDGET
        # Runs are asked for before the ledger is read, so that one that ends in between is not repeated.
        busy, digests = busy_sources(self.context.instance), ledger.digests()
        assets_with_events = set(self.context.instance.get_asset_keys())

        def evaluate(source: Source, *, may_wait: bool = False) -> None:
            listed = ledger.entries(source.name)
            memory, entries = memories[source.name], by_key(source, listed)
            # Only at its end does a run know which holds are one matter. If it dies, a later tick alerts for them.
            for topic, concerns in delivery_findings(source, listed).items():
                self.findings[topic] = [c for c in concerns if c.state != "held" or source.name not in busy]
            arrived = self._arrivals(source, entries, memory)
            health = Health(self.context.instance, source.name)
            health.record_overdue(source, entries.values())
            if source.name in busy:
                health.record_fault(None)
                return
            if entries and Reported(self.context.instance, source.name).notice_wipe(assets_with_events):
                memory.work = ""  # the same work as last time is then no sign of a failed run
            if may_wait and memory.is_about_to_settle and not arrived and polling.is_in_folder(source):
                settling_sources.append(source)
            else:
                self._request_work(source, entries, arrived, memory, digests.get(source.name))
                health.record_fault(None)

        awaited: list[Source] = []
        settling_sources: list[Source] = []
        for name, memory in sorted(memories.items(), key=lambda item: item[1].looked_at):
            if time.monotonic() > deadline:
                break  # the others come first in the next tick
            memory.looked_at = time.time()
            with self._catching_errors(name):
                source = self.project.source(name)
                if name not in self.sources:
                    raise TallybookError("Reload the definitions to start loading it.")
                if source.enabled and name not in busy:
                    list_base_changes(self.project, source)
                if self._should_list(source, memory, is_busy=name in busy):
                    self.lister.start(source, memory, ledger)
                    if self.lister.is_running_here(source):
                        awaited.append(source)
                        continue
                evaluate(source, may_wait=memory.listing != "")
        # Files that are about to settle get their second listing now, which saves them a tick.
        for source in sorted(settling_sources, key=lambda source: memories[source.name].settles_at):
            if time.monotonic() < deadline:
                time.sleep(max(memories[source.name].settles_at - time.time(), 0))
                with self._catching_errors(source.name):
                    self.lister.start(source, memories[source.name], ledger)
                    awaited += [] if memories[source.name].is_slow else [source]
        self.lister.wait_for(awaited, SLOW_LISTING)
        for source in awaited:
            if time.monotonic() < deadline + LAST_CALL:
                with self._catching_errors(source.name):
                    evaluate(source)

    def _should_list(self, source: Source, memory: Memory, *, is_busy: bool) -> bool:
        if self.lister.is_listing(source, memory) or not memory.should_list(source, is_busy=is_busy):
            return False
        if not polling.is_in_folder(source) and (reason := Pause(self.context.instance, source).reason()):
            self.problems.append(f"{source.name}: {reason}")
            return False
        return True

    @contextmanager
    def _catching_errors(self, source: str, *, of_listing: bool = False) -> Iterator[None]:
        """Log and alert for an error in one source, so that it does not stop the others."""
        try:
            with plain_system_errors():
                yield
        except Exception as error:
            safe, health = safe_error(error), Health(self.context.instance, source)
            (health.record_origin_fault if of_listing else health.record_fault)(safe)
            self.problems.append(f"{source}: {safe}")
            self.context.log.error(self.problems[-1])
            self.findings |= error_findings(source, [safe], "sensor", ALERT_DELAY)

    def _arrivals(self, source: Source, entries: Mapping[str, Entry], memory: Memory) -> list[Arrival]:
        """Return the next batch of new files that have stopped changing, if the source's listing has finished."""
        no_faults = error_findings(source.name, [], "sensor")
        if source.schedule or not source.enabled:
            memory.waiting = {}
            self.findings |= no_faults
        if not source.enabled:
            Health(self.context.instance, source.name).clear()
        if not self.lister.has_ended(source, memory):
            return []
        was_early, memory.listed_at, memory.list_at = bool(memory.list_at), time.time(), 0
        with self._catching_errors(source.name, of_listing=True):  # what the CLI did is reported all the same
            outcome = self.lister.take(source, memory)
            for remark in outcome.remarks:
                self.context.log.warning(f"{source.name}: {remark}")
            new = polling.new_files(source, outcome.files, entries.values())
            new, refused = Refusals(self.context.instance, source, self.project.root).split(new)
            self.problems += [f"{source.name}: {reason}" for reason in refused]
            has_matched = bool(outcome.files) or polling.has_delivered(source, self.project.root, entries.values())
            Health(self.context.instance, source.name).record_listing(source, has_matched=has_matched)
            # A web origin can list files without logging in, so only the run that fetches them proves the login.
            if not polling.is_in_folder(source) and not (source.lists_only_news and new):
                Pause(self.context.instance, source).record_login()
            stable = memory.stable(new, outcome.started_at, is_early=was_early, is_local=polling.is_in_folder(source))
            if len(stable) < len(new) and not was_early:  # a new file need not wait for a whole further poll
                memory.list_at = memory.settles_at or time.time()
            self.findings |= error_findings(source.name, map(RefusedError, refused), "sensor")
            return stable[:BATCH]
        return []

    def _request_work(
        self,
        source: Source,
        entries: Mapping[str, Entry],
        arrived: list[Arrival],
        memory: Memory,
        ledger_digest: str | None,
    ) -> None:
        """Bring the source's partitions up to date, and request a run if any of them needs one."""
        instance, name = self.context.instance, partitions_name(source.name)
        outdated = Reported(instance, source.name).outdated(source, entries)
        put_in_order(instance, source.name, entries)
        registered = instance.get_dynamic_partitions(name)
        is_current = ledger_digest == source.digest and not Health(instance, source.name).needs_run
        todo = partition_work(source, entries, registered, outdated, arrived, is_ledger_current=is_current)
        has_listed = memory.listed_at >= memory.looked_at
        # Between two listings, the files that wait are unknown. Their partitions have to stay, and the next try of
        # a stopped source has to include them: a run without them would be other work, which starts without a wait.
        is_retry = not is_current and memory.config == source.digest
        if memory.waiting and not has_listed and (todo.remove or is_retry):
            return
        if todo.remove:
            self.partitions.append(dg.DeleteDynamicPartitionsRequest(name, todo.remove))
        if todo.add:
            self.partitions.append(dg.AddDynamicPartitionsRequest(name, todo.add))
        versions = [entries[key].manifest_version for key in outdated]
        work = digest(source.digest, todo.run, versions, list(map(file_digest, arrived)))
        if not todo.run and has_listed:
            memory.work = ""
        elif todo.run and memory.may_launch(work, time.time()):
            memory.config, op = source.digest, self.sources[source.name].op.name
            self.runs.append(_run_request(source.name, op, todo.run, [arrival.name for arrival in arrived]))
        if arrived:  # there may be another batch, or the run may fail
            memory.list_at = memory.retry_at


def deliveries_sensor(root: Path, sources: Mapping[str, dg.AssetsDefinition]) -> dg.SensorDefinition:
    threads: dict[str, ThreadListing] = {}

    @dg.sensor(
        name=named("deliveries"),
        asset_selection=dg.AssetSelection.assets(*sources.values()),
        minimum_interval_seconds=DELIVERIES_INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @keeps_naming
    def tallybook_deliveries(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Loads new files, reports what the command line has changed, and sends the alerts that are due."""
        try:
            project = Project(root)
        except TallybookError as error:  # without the settings, no alert can be sent either
            for name in sources:
                Health(context.instance, name).record_fault(error)
            raise failure([str(error)]) from None
        with watching_for_stalls(context.instance, project, named("deliveries")):
            return evaluate(context, project)

    def evaluate(context: dg.SensorEvaluationContext, project: Project) -> dg.SensorResult:
        remembered = CURSOR.validate_json(context.cursor or "{}")
        memories = {name: remembered.get(name, Memory()) for name in project.source_names}
        unconfigured = {name: memory for name, memory in remembered.items() if name not in memories}
        tick, errors = DeliveriesTick(context, project, sources, Lister(context.instance, root, threads)), []
        try:
            with plain_system_errors(), project.ledger() as ledger:
                tick.evaluate_all(ledger, memories)
                for name in _forget_departed(context.instance, project, unconfigured):
                    del unconfigured[name]
        except TallybookError as error:
            errors.append(error)
            for name in memories:
                Health(context.instance, name).record_fault(error)
        tick.findings |= project_findings("sensor", "No source is being loaded", errors, ALERT_DELAY)
        unsent = outbox.report(project, tick.findings, pause=ALERT_PAUSE)
        for problem in [*map(str, errors), *unsent]:
            tick.problems.append(problem)
            context.log.error(problem)
        return dg.SensorResult(
            run_requests=tick.runs,
            dynamic_partitions_requests=tick.partitions,
            skip_reason=None if tick.runs else "\n".join(tick.problems) or "Nothing to launch.",
            cursor=CURSOR.dump_json(memories | unconfigured, exclude_defaults=True).decode(),
        )

    return tallybook_deliveries


def busy_sources(instance: dg.DagsterInstance) -> set[str]:
    """Return the sources, marts and outputs that have an unfinished run.

    Where pools are limited, as under `dev` and `serve`, a run counts however long it is silent: a second one would
    only queue behind it, and those commands fail the runs that die. Elsewhere nothing may ever end a dead run.
    """
    since = None if instance.global_op_concurrency_default_limit else datetime.now(UTC) - PRESUMED_DEAD
    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, updated_after=since))
    return {source for run in runs for source in sources_of(run)}


def _run_request(source: str, op: str, keys: list[str], files: list[str]) -> dg.RunRequest:
    return dg.RunRequest(
        asset_selection=[asset_key(stage, source) for stage in STAGES],
        run_config={"ops": {op: {"config": {"files": files}}}},
        tags=range_tags(keys[0], keys[-1]) | {SOURCE_TAG: source},
    )


def _forget_departed(instance: dg.DagsterInstance, project: Project, unconfigured: Collection[str]) -> set[str]:
    """Delete the partitions and asset events of those sources that the lake no longer has, and return their names.

    A renamed source needs nothing more, since the sensor reports its deliveries from the ledger under the new name.
    """
    departed = set(unconfigured).difference(orphans(project)) if unconfigured else set()
    for source in departed:
        Health(instance, source).clear()
        instance.wipe_assets([asset_key(stage, source) for stage in STAGES])
        for key in instance.get_dynamic_partitions(partitions_name(source)):
            instance.delete_dynamic_partition(partitions_name(source), key)
        Reported(instance, source).clear()
    return departed
