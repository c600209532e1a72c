"""The one sensor. It reads origins and the ledger, and never the warehouse, which a reader would lock."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

from tallybook.alerts import outbox, triggers
from tallybook.alerts.alert import Findings
from tallybook.config.source import Source
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.ledger.base import Ledger
from tallybook.ledger.entry import Entry
from tallybook.orchestration.failures import sources_of
from tallybook.orchestration.listings import Listing
from tallybook.orchestration.memory import CURSOR, Memory, mark_of
from tallybook.orchestration.partitions import BATCH, Reported, by_key, digest, partitions_name
from tallybook.orchestration.pauses import Pause
from tallybook.orchestration.plan import plan
from tallybook.orchestration.specs import STAGES, asset_key
from tallybook.origins.base import ListingRequest
from tallybook.pipeline.fetch import Arrival, arrivals, known_of
from tallybook.project import Project

INTERVAL = 10  # seconds, as are the next four
TICK_BUDGET = 25  # Dagster gives a tick 60, and alerts need their share
SLOW_LISTING = 3  # a listing that takes longer is picked up by a later tick
FAULT_PATIENCE = 120  # a shorter outage is no alert
ALERT_PAUSE = 60  # between tries of a channel that fails
PRESUMED_DEAD = timedelta(hours=1)  # a run whose machine died is never marked as ended
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]


@dataclass
class Tick:
    context: dg.SensorEvaluationContext
    project: Project
    sources: Mapping[str, dg.AssetsDefinition]
    listings: dict[str, Listing]  # those under way, which outlive the tick
    requests: dict[str, ListingRequest]  # by the config's digest; what origins have noted outlives it too
    runs: list[dg.RunRequest] = field(default_factory=list)
    partitions: list[dg.AddDynamicPartitionsRequest | dg.DeleteDynamicPartitionsRequest] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    findings: Findings = field(default_factory=dict)

    def look_around(self, ledger: Ledger, memories: Mapping[str, Memory]) -> None:
        deadline, awaited, begun = time.monotonic() + TICK_BUDGET, [], []
        # Runs are asked for before the ledger is read, so that one that ends in between is not repeated.
        busy, digests = being_run(self.context.instance), ledger.digests()

        def look_at(source: Source) -> None:
            entries = by_key(ledger.entries(source.name))
            self.findings |= triggers.deliveries(source, entries.values()) if source.enabled else {}
            arrived = self._arrivals(source, entries, memories[source.name])
            if source.name not in busy:
                self._request_work(source, entries, arrived, memories[source.name], digests.get(source.name))

        for name, memory in sorted(memories.items(), key=lambda item: item[1].looked_at):
            if time.monotonic() > deadline:
                break  # the others come first in the next tick
            memory.looked_at = time.time()
            with self._guarding(name):
                source = self.project.source(name)
                if name not in self.sources:
                    raise TallybookError("Reload the definitions to start loading it.")
                if self._should_list(source, memory, is_busy=name in busy):
                    self.listings[name] = Listing(source, self.project.root, self._listing_request(source, ledger))
                    if not self.listings[name].has_ended:
                        awaited.append(source)
                        begun.append(self.listings[name].future)
                        continue
                look_at(source)
        wait(begun, SLOW_LISTING)
        for source in awaited:
            with self._guarding(source.name):
                look_at(source)

    def _should_list(self, source: Source, memory: Memory, *, is_busy: bool) -> bool:
        is_due = source.name not in self.listings and memory.should_list(source, is_busy=is_busy)
        return is_due and not (source.web_kind and Pause(self.context.instance, source.name).is_on)

    def _listing_request(self, source: Source, ledger: Ledger) -> ListingRequest:
        if not source.web_kind:  # the others list in one go, and many are listed on every tick
            return ListingRequest()
        known = known_of(entry.read_manifest() for entry in ledger.entries(source.name))
        return replace(self.requests.setdefault(source.digest, ListingRequest(is_polling=True)), known=known)

    @contextmanager
    def _guarding(self, source: str) -> Iterator[None]:
        """Whatever is wrong with one source must not stop the others."""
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
            Pause(self.context.instance, source).heed([safe])
            self.problems.append(f"{source}: {safe}")
            self.context.log.error(self.problems[-1])
            self.findings |= triggers.faults(source, [safe], "sensor", FAULT_PATIENCE)

    def _arrivals(self, source: Source, entries: Mapping[str, Entry], memory: Memory) -> list[Arrival]:
        listing, well = self.listings.get(source.name), triggers.faults(source.name, [], "sensor")
        if source.schedule or not source.enabled:
            memory.listed = set()
            self.findings |= well
        if not listing or not listing.has_ended:
            return []
        del self.listings[source.name]
        if (listing.source.files, listing.source.page, listing.source.api) != (source.files, source.page, source.api):
            return []
        was_early, memory.listed_at, memory.list_at = bool(memory.list_at), time.time(), 0
        with self._guarding(source.name):  # what the CLI did is reported all the same
            new = arrivals(source, listing.files(), (entry.read_manifest() for entry in entries.values()))
            settled = memory.settled(new, is_early=was_early)
            if len(settled) < len(new) and not was_early:  # a new file need not wait for a whole further poll
                memory.list_at = time.time()
            self.findings |= well
            return settled[:BATCH]
        return []

    def _request_work(
        self,
        source: Source,
        entries: Mapping[str, Entry],
        arrived: list[Arrival],
        memory: Memory,
        judged_as: str | None,
    ) -> None:
        instance, name = self.context.instance, partitions_name(source.name)
        outdated = Reported(instance, source.name).outdated(entries)
        registered = instance.get_dynamic_partitions(name)
        todo = plan(entries, registered, outdated, arrived, is_described=judged_as == source.digest)
        has_listed = memory.listed_at >= memory.looked_at
        if todo.remove and (has_listed or not memory.listed):  # or they may be those of files that still wait
            self.partitions.append(dg.DeleteDynamicPartitionsRequest(name, todo.remove))
        elif todo.remove:
            return
        if todo.add:
            self.partitions.append(dg.AddDynamicPartitionsRequest(name, todo.add))
        standings = [entries[key].manifest_version for key in outdated]
        work = digest(source.digest, todo.run, standings, list(map(mark_of, arrived)))
        if not todo.run and has_listed:
            memory.work = ""
        elif todo.run and memory.may_launch(work, time.time()):
            assets, op = [asset_key(stage, source.name) for stage in STAGES], self.sources[source.name].op.name
            self.runs.append(_run_request(assets, op, todo.run, [arrival.name for arrival in arrived]))
        if arrived:  # there may be another batch, or the run may fail
            memory.list_at = memory.retry_at


def deliveries_sensor(root: Path, sources: Mapping[str, dg.AssetsDefinition]) -> dg.SensorDefinition:
    listings: dict[str, Listing] = {}
    requests: dict[str, ListingRequest] = {}

    @dg.sensor(
        asset_selection=dg.AssetSelection.assets(*sources.values()),
        minimum_interval_seconds=INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def tallybook_deliveries(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Loads new files, reports what the command line has changed, and sends the alerts that are due."""
        project, remembered = Project(root), CURSOR.validate_json(context.cursor or "{}")
        memories = {name: remembered.get(name, Memory()) for name in project.source_names}
        tick, errors = Tick(context, project, sources, listings, requests), []
        try:
            with plain_system_errors(), project.ledger() as ledger:
                tick.look_around(ledger, memories)
        except TallybookError as error:
            errors.append(error)
        unsent = outbox.report(project, tick.findings | triggers.standstill(errors, FAULT_PATIENCE), pause=ALERT_PAUSE)
        for problem in [*map(str, errors), *unsent]:
            tick.problems.append(problem)
            context.log.error(problem)
        return dg.SensorResult(
            run_requests=tick.runs,
            dynamic_partitions_requests=tick.partitions,
            skip_reason=None if tick.runs else "\n".join(tick.problems) or "Nothing to launch.",
            cursor=CURSOR.dump_json(memories, exclude_defaults=True).decode(),
        )

    return tallybook_deliveries


def being_run(instance: dg.DagsterInstance) -> set[str]:
    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, updated_after=datetime.now(UTC) - PRESUMED_DEAD))
    return {source for run in runs for source in sources_of(run)}


def _run_request(assets: list[dg.AssetKey], op: str, keys: list[str], files: list[str]) -> dg.RunRequest:
    ends = {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
    return dg.RunRequest(
        asset_selection=assets,
        run_config={"ops": {op: {"config": {"files": files}}}},
        tags=ends if len(keys) > 1 else {"dagster/partition": keys[0]},
    )
