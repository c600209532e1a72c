"""A schedule for each mart builds the days that have ended, and one sensor keeps them all right afterwards."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import dagster as dg
from pydantic import Field, TypeAdapter

from tallybook.config.mart import Mart
from tallybook.errors import BusyError, ConfigError, TallybookError, plain_system_errors, recording_errors
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.orchestration.failures import tick_result, watching_for_stalls
from tallybook.orchestration.marts.assets import ReportedDays, step_name
from tallybook.orchestration.marts.days import look_at_days
from tallybook.orchestration.marts.specs import mart_key
from tallybook.orchestration.memory import Memory
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import digest
from tallybook.orchestration.sensor import (
    ALERT_DELAY,
    ALERT_PAUSE,
    INTERVAL,
    LONGEST_DEFERRAL,
    TICK_BUDGET,
    busy_sources,
)
from tallybook.project import Project
from tallybook.service.attention import outbox
from tallybook.service.attention.concern import Findings
from tallybook.service.attention.faults import error_findings
from tallybook.service.attention.marts import CATCHING_UP, OVERDUE_AFTER, day_findings
from tallybook.service.orchestrated.mart_polling import change_token

HEAD_START = timedelta(minutes=1)  # the schedule goes first, so that a new day is not requested twice
FOREIGN_POLL = 300  # seconds between looks at a mart that reads or waits for a table that is not ours


def mart_schedule(root: Path, mart: Mart) -> dg.ScheduleDefinition:
    @keeps_naming
    def new_days(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        deadline = time.monotonic() + TICK_BUDGET
        try:
            with plain_system_errors():
                plan = Catalog(project := Project(root)).plan(mart.name)
                if busy_sources(context.instance) & {*_marts_read(plan), *plan.source_names}:
                    yield dg.SkipReason("A run is under way. The sensor builds the new days after it.")
                    return
                due = plan.mart.due_day(context.scheduled_execution_time)
                ranges = look_at_days(context.instance, project, plan, due, deadline).ranges
        except TallybookError as error:
            yield dg.SkipReason(str(error))
            return
        requests = [days.request(mart.name) for days in ranges if days.purpose == "build"]
        yield from requests
        if not requests:
            yield dg.SkipReason("No day is ready. The sensor builds each once it is.")

    try:
        return dg.ScheduleDefinition(
            name=_schedule_name(mart.name),
            job=dg.define_asset_job(f"{step_name(mart.name)}_job", [mart_key(mart.name)]),
            cron_schedule=mart.cron,
            execution_timezone=mart.schedule.timezone,
            execution_fn=new_days,
            description="Builds the days that have ended. While it is stopped, the sensor leaves the mart alone too.",
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise ConfigError(f"schedule: Dagster cannot read '{mart.cron}'. Write it more plainly.") from None


def _schedule_name(mart: str) -> str:
    return f"{step_name(mart)}_schedule"


def _marts_read(plan: BuildPlan) -> set[str]:
    """Return the names of a mart and of those that it reads, as `busy_sources` spells them."""
    return {f"marts.{name}" for name in (plan.name, *plan.upstream)}


class MartMemory(Memory):
    """The sensor's cursor for one mart. A sweep looks at each of the mart's days once, and may take several ticks."""

    looked_at: float = Field(default_factory=time.time)
    seen: str = ""  # a digest of all that the last sweep depended on, when it began
    look_at: float | None = None  # when to sweep again even if none of that changes
    resume_at: date | datetime | None = None  # the next day of a sweep that is under way
    has_launched: bool = False  # whether that sweep has requested a run
    passed_over: int = 0  # how many ticks in a row have had no time left for the mart


CURSOR = TypeAdapter(dict[str, MartMemory])


@dataclass
class MartsTick:
    """One evaluation of the marts' sensor: the runs and alerts that it has found to be due."""

    instance: dg.DagsterInstance
    project: Project
    runs: list[dg.RunRequest] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    findings: Findings = field(default_factory=dict)
    has_looked: bool = False  # every tick looks at one mart at least

    def evaluate_all(self, memories: dict[str, MartMemory]) -> None:
        deadline, busy = time.monotonic() + TICK_BUDGET, busy_sources(self.instance)
        stopped = {state.instigator_name for state in self.instance.all_instigator_state() if not state.is_running}
        plans, mistakes = Catalog(self.project).in_order()
        for name, mistake in mistakes.items():
            self._record_error(name, mistake)
        changes = digest(*change_token(self.project, plans))
        active = [plan for plan in plans if plan.name in memories and _schedule_name(plan.name) not in stopped]
        for plan in sorted(active, key=lambda plan: -memories[plan.name].passed_over):  # otherwise upstream first
            memory = memories[plan.name]
            is_loading = busy & plan.source_names and time.time() < memory.looked_at + LONGEST_DEFERRAL
            memory.passed_over = memory.passed_over + 1 if self.has_looked and time.monotonic() > deadline else 0
            if (
                is_loading
                or busy & _marts_read(plan)
                or memory.passed_over
                or self._evaluate(plan, memory, changes, deadline)
            ):
                busy.add(f"marts.{plan.name}")  # the marts that read it have to wait too

    def _evaluate(self, plan: BuildPlan, memory: MartMemory, changes: str, deadline: float) -> bool:
        """Request the runs that a mart needs. Return whether it is about to change."""
        mart, now = plan.mart, datetime.now(UTC)
        due, reported = mart.due_day(now - HEAD_START), ReportedDays(self.instance, plan.name).version
        has_events = self.instance.has_asset_key(mart_key(plan.name))  # so that a wipe leads to a sweep
        seen = digest(
            changes, plan.fingerprint, mart.model_dump(), due, mart.due_day(now - OVERDUE_AFTER), reported, has_events
        )
        memory.looked_at = time.time()
        is_unchanged = seen == memory.seen and (memory.look_at is None or time.time() < memory.look_at)
        if is_unchanged and not memory.resume_at:
            return False
        self.has_looked = True
        try:
            look = look_at_days(self.instance, self.project, plan, due, deadline, memory.resume_at)
        except BusyError:
            return True
        except TallybookError as error:
            self._record_error(plan.name, error)
            memory.seen, memory.look_at, memory.resume_at = seen, time.time() + ALERT_PAUSE, None
            return False
        if not memory.resume_at:  # a change during the sweep leads to another one
            memory.seen, memory.has_launched = seen, False
        memory.resume_at, days = look.resume_at, look.days or []
        self.findings |= error_findings(f"marts.{plan.name}", [], "sensor") | day_findings(mart, days, CATCHING_UP)
        if look.ranges and not memory.has_launched:
            memory.has_launched = memory.may_launch(memory.seen, time.time())
        launches = bool(look.ranges) and memory.has_launched
        self.runs += [span.request(plan.name) for span in look.ranges if launches]
        waits = _waits_for_others(plan) and any(day.status == "waiting" for day in days)
        polls = waits or any(read.is_foreign for read in plan.watched_tables)
        may_retry = look.ranges or memory.has_launched
        memory.look_at = memory.retry_at if may_retry else time.time() + FOREIGN_POLL if polls else None
        return launches

    def _record_error(self, mart: str, error: TallybookError) -> None:
        self.problems.append(f"marts.{mart}: {error}")
        self.findings |= error_findings(f"marts.{mart}", [error], "sensor", ALERT_DELAY)


def _waits_for_others(plan: BuildPlan) -> bool:
    """Return whether a readiness query reads a table that someone else writes, and so has to be polled."""
    return any(query.reads_foreign_tables for query in plan.ready.values())


def marts_sensor(root: Path, marts: Collection[str]) -> dg.SensorDefinition:
    @dg.sensor(
        name=named("marts"),
        asset_selection=dg.AssetSelection.assets(*map(mart_key, marts)),
        minimum_interval_seconds=INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @keeps_naming
    def tallybook_marts(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Builds the marts' days that are missing, out of date or now ready, and reports those built by the CLI."""
        remembered, tick = CURSOR.validate_json(context.cursor or "{}"), MartsTick(context.instance, Project(root))
        memories = {name: remembered.get(name, MartMemory()) for name in marts}
        faults: list[TallybookError] = []  # of the lake or the ledger, for which the deliveries sensor alerts
        with watching_for_stalls(context.instance, tick.project, named("marts")):
            with recording_errors(faults):
                tick.evaluate_all(memories)
            unsent = outbox.report(tick.project, tick.findings, pause=ALERT_PAUSE)
        cursor = CURSOR.dump_json(memories, exclude_defaults=True)
        return tick_result(context, tick.runs, [*tick.problems, *faults, *unsent], cursor)

    return tallybook_marts
