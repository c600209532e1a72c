"""The sensor for all sources. It reads origins and the ledger, but not the warehouse, which a reader would lock."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

from tallybook.alerts import outbox, triggers
from tallybook.alerts.alert import Findings
from tallybook.config.source import Source
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.ledger.base import Ledger
from tallybook.ledger.entry import Entry
from tallybook.orchestration.departed import forget_departed
from tallybook.orchestration.failures import sources_of
from tallybook.orchestration.listings import Listing
from tallybook.orchestration.memory import CURSOR, Memory, file_digest
from tallybook.orchestration.partitions import BATCH, Reported, by_key, digest, partitions_name, range_tags
from tallybook.orchestration.pauses import Pause
from tallybook.orchestration.plan import plan
from tallybook.orchestration.specs import STAGES, asset_key
from tallybook.origins.base import ListingRequest
from tallybook.pipeline.fetch import Arrival
from tallybook.project import Project
from tallybook.service import polling

INTERVAL = 10  # seconds, as are the next four
TICK_BUDGET = 25  # Dagster gives a tick 60, and alerts need their share
SLOW_LISTING = 3  # a listing that takes longer is picked up by a later tick
ALERT_DELAY = 120  # a shorter outage does not alert
ALERT_PAUSE = 60  # between tries of a channel that fails
PRESUMED_DEAD = timedelta(hours=1)  # a run whose machine died is never marked as ended
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]


@dataclass
class Tick:
    context: dg.SensorEvaluationContext
    project: Project
    sources: Mapping[str, dg.AssetsDefinition]
    listings: dict[str, Listing]  # the listings under way, which outlive the tick
    listing_requests: dict[str, ListingRequest]  # by config digest; they keep origins' notes between ticks
    runs: list[dg.RunRequest] = field(default_factory=list)
    partitions: list[dg.AddDynamicPartitionsRequest | dg.DeleteDynamicPartitionsRequest] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    findings: Findings = field(default_factory=dict)

    def evaluate_all(self, ledger: Ledger, memories: Mapping[str, Memory]) -> None:
        deadline, awaited, begun = time.monotonic() + TICK_BUDGET, [], []
        # Runs are asked for before the ledger is read, so that one that ends in between is not repeated.
        busy, digests = busy_sources(self.context.instance), ledger.digests()

        def evaluate(source: Source) -> None:
            entries = by_key(source, ledger.entries(source.name))
            self.findings |= triggers.deliveries(source, entries.values()) if source.enabled else {}
            arrived = self._arrivals(source, entries, memories[source.name])
            if source.name not in busy:
                self._request_work(source, entries, arrived, memories[source.name], digests.get(source.name))

        for name, memory in sorted(memories.items(), key=lambda item: item[1].looked_at):
            if time.monotonic() > deadline:
                break  # the others come first in the next tick
            memory.looked_at = time.time()
            with self._catching_errors(name):
                source = self.project.source(name)
                if name not in self.sources:
                    raise TallybookError("Reload the definitions to start loading it.")
                if self._should_list(source, memory, is_busy=name in busy):
                    self.listings[name] = Listing(source, self.project.root, self._listing_request(source, ledger))
                    if not self.listings[name].has_ended:
                        awaited.append(source)
                        begun.append(self.listings[name].future)
                        continue
                evaluate(source)
        wait(begun, SLOW_LISTING)
        for source in awaited:
            with self._catching_errors(source.name):
                evaluate(source)

    def _should_list(self, source: Source, memory: Memory, *, is_busy: bool) -> bool:
        is_due = source.name not in self.listings and memory.should_list(source, is_busy=is_busy)
        return is_due and not (source.web_kind and Pause(self.context.instance, source.name).is_on)

    def _listing_request(self, source: Source, ledger: Ledger) -> ListingRequest:
        if not source.web_kind:  # other origins list everything at once, and need no manifests
            return ListingRequest()
        request = self.listing_requests.setdefault(source.digest, ListingRequest(is_polling=True))
        return polling.with_known(request, ledger.entries(source.name))

    @contextmanager
    def _catching_errors(self, source: str) -> Iterator[None]:
        """Log and alert for an error in one source, so that it does not stop the others."""
        try:
            with plain_system_errors():
                yield
        except Exception as error:
            # Only our own messages are known to hold no secret.
            safe = (
                error
                if isinstance(error, TallybookError)
                else TallybookError(f"{type(error).__name__}. Try `tallybook run`.")
            )
            Pause(self.context.instance, source).record([safe])
            self.problems.append(f"{source}: {safe}")
            self.context.log.error(self.problems[-1])
            self.findings |= triggers.faults(source, [safe], "sensor", ALERT_DELAY)

    def _arrivals(self, source: Source, entries: Mapping[str, Entry], memory: Memory) -> list[Arrival]:
        """Return the next batch of new files that have stopped changing, if the source's listing has finished."""
        listing, no_faults = self.listings.get(source.name), triggers.faults(source.name, [], "sensor")
        if source.schedule or not source.enabled:
            memory.listed = set()
            self.findings |= no_faults
        if not listing or not listing.has_ended:
            return []
        del self.listings[source.name]
        if (listing.source.files, listing.source.page, listing.source.api) != (source.files, source.page, source.api):
            return []
        was_early, memory.listed_at, memory.list_at = bool(memory.list_at), time.time(), 0
        with self._catching_errors(source.name):  # what the CLI did is reported all the same
            new = polling.new_files(source, listing.files(), entries.values())
            stable = memory.stable(new, is_early=was_early)
            if len(stable) < len(new) and not was_early:  # a new file need not wait for a whole further poll
                memory.list_at = time.time()
            self.findings |= no_faults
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
        registered = instance.get_dynamic_partitions(name)
        todo = plan(source, entries, registered, outdated, arrived, is_ledger_current=ledger_digest == source.digest)
        has_listed = memory.listed_at >= memory.looked_at
        if todo.remove and (has_listed or not memory.listed):  # otherwise they may belong to waiting files
            self.partitions.append(dg.DeleteDynamicPartitionsRequest(name, todo.remove))
        elif todo.remove:
            return
        if todo.add:
            self.partitions.append(dg.AddDynamicPartitionsRequest(name, todo.add))
        versions = [entries[key].manifest_version for key in outdated]
        work = digest(source.digest, todo.run, versions, list(map(file_digest, arrived)))
        if not todo.run and has_listed:
            memory.work = ""
        elif todo.run and memory.may_launch(work, time.time()):
            assets, op = [asset_key(stage, source.name) for stage in STAGES], self.sources[source.name].op.name
            self.runs.append(_run_request(assets, op, todo.run, [arrival.name for arrival in arrived]))
        if arrived:  # there may be another batch, or the run may fail
            memory.list_at = memory.retry_at


def deliveries_sensor(root: Path, sources: Mapping[str, dg.AssetsDefinition]) -> dg.SensorDefinition:
    listings: dict[str, Listing] = {}
    listing_requests: dict[str, ListingRequest] = {}

    @dg.sensor(
        asset_selection=dg.AssetSelection.assets(*sources.values()),
        minimum_interval_seconds=INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def tallybook_deliveries(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Loads new files, reports what the command line has changed, and sends the alerts that are due."""
        project, remembered = Project(root), CURSOR.validate_json(context.cursor or "{}")
        memories = {name: remembered.get(name, Memory()) for name in project.source_names}
        unconfigured = {name: memory for name, memory in remembered.items() if name not in memories}
        tick, errors = Tick(context, project, sources, listings, listing_requests), []
        try:
            with plain_system_errors(), project.ledger() as ledger:
                tick.evaluate_all(ledger, memories)
                for name in forget_departed(context.instance, project, unconfigured):
                    del unconfigured[name]
        except TallybookError as error:
            errors.append(error)
        unsent = outbox.report(project, tick.findings | triggers.standstill(errors, ALERT_DELAY), pause=ALERT_PAUSE)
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
    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, updated_after=datetime.now(UTC) - PRESUMED_DEAD))
    return {source for run in runs for source in sources_of(run)}


def _run_request(assets: list[dg.AssetKey], op: str, keys: list[str], files: list[str]) -> dg.RunRequest:
    return dg.RunRequest(
        asset_selection=assets,
        run_config={"ops": {op: {"config": {"files": files}}}},
        tags=range_tags(keys[0], keys[-1]),
    )
