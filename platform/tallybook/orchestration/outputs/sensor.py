"""The sensor for all outputs. It reads the ledger and the lake's records, and never the warehouse or an output."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
from pydantic import TypeAdapter

from tallybook.config.outputs import OutputConfig, read_outputs
from tallybook.errors import TallybookError, recording_errors
from tallybook.orchestration.failures import tick_result, watching_for_stalls
from tallybook.orchestration.memory import Memory
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.outputs.looks import Inputs, Looks, changes_of
from tallybook.orchestration.outputs.specs import table_key
from tallybook.orchestration.partitions import digest
from tallybook.orchestration.sensor import ALERT_PAUSE, INTERVAL, LONGEST_DEFERRAL, busy_sources
from tallybook.orchestration.specs import OUTPUT_TAG
from tallybook.project import Project
from tallybook.service.attention.faults import BUSY_DELAY
from tallybook.service.attention.outputs import report_errors
from tallybook.service.orchestrated.output_polling import recorded


class OutputMemory(Memory):
    """The sensor's cursor for one output."""

    deferred_since: float = 0  # since when a table has been due, and has waited for a run of its source or mart
    busy_since: float = 0  # since when a run of the output has been unfinished
    has_slow_run: bool = False

    def has_become_slow(self, *, is_busy: bool) -> bool:
        """Return true once for a run that takes so long that it needs an alert. That run ends the alert, if it ends."""
        was_slow, self.busy_since = self.has_slow_run, (self.busy_since or time.time()) if is_busy else 0
        self.has_slow_run = is_busy and time.time() > self.busy_since + BUSY_DELAY
        return self.has_slow_run and not was_slow


CURSOR = TypeAdapter(dict[str, OutputMemory])


@dataclass
class OutputsTick:
    """One evaluation of the outputs' sensor: the runs that it has found to be due."""

    instance: dg.DagsterInstance
    project: Project
    defined: Mapping[str, Collection[str]]  # the subjects that have an asset, by output
    runs: list[dg.RunRequest] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def evaluate_all(self, memories: Mapping[str, OutputMemory]) -> None:
        outputs, broken = read_outputs(self.project)
        mistakes = {name: [error] for name, error in broken.items()}
        mistakes |= {config.name: config.mistakes for config in outputs if config.mistakes and not config.subjects}
        for name, errors in mistakes.items():  # no run of these outputs could send their alerts
            self.problems += map(str, errors)
            Looks().write(self.instance, name)  # so that a run follows the mending, and ends the alert
            memories[name].work = ""
        # Runs are asked for before their results are read, so that one that ends in between is not repeated.
        busy = busy_sources(self.instance)
        alerts: dict[str, list[TallybookError]] = {name: [] for name in mistakes}
        for name, memory in memories.items():
            if memory.has_become_slow(is_busy=f"outputs.{name}" in busy):
                alerts[name] = [TallybookError("Its run in Dagster has not ended within an hour. See that run's log.")]
        self.problems += report_errors(self.project, alerts, pause=ALERT_PAUSE)
        idle = [config for config in outputs if f"outputs.{config.name}" not in busy]
        changes = changes_of(self.instance, self.project, {subject for config in idle for subject in config.subjects})
        for config in idle:
            self._evaluate(config, memories[config.name], Inputs.of(self.project, config, changes), busy)

    def _evaluate(self, config: OutputConfig, memory: OutputMemory, inputs: Inputs, busy: Collection[str]) -> None:
        """Request one run for all of an output's tables that need one."""
        name, now, looks = config.name, time.time(), Looks.read(self.instance, config.name)
        self._forget_dropped(config, looks)
        assets_with_events = set(self.instance.get_asset_keys())
        for subject, look in looks.tables.items():
            if look.written_at and table_key(name, subject) not in assets_with_events:  # it has been wiped
                look.inputs = ""
        if looks.outage.holds_for(inputs.output, now):
            again_at = datetime.fromtimestamp(looks.outage.again_at, UTC)
            self.problems.append(f"outputs.{name} has failed. The next try is at {again_at:%H:%M:%S} UTC.")
            return
        defined = set(self.defined.get(name, ()))
        if not defined >= set(config.subjects):
            self.problems.append(f"outputs.{name} has tables that are no assets yet. Reload the definitions.")
        due = looks.due(Inputs(inputs.output, {s: found for s, found in inputs.tables.items() if s in defined}))
        if memory.deferred_since and now > memory.deferred_since + LONGEST_DEFERRAL:
            busy = ()
        ready = [subject for subject in due if subject not in busy]
        memory.deferred_since = 0 if ready == due else memory.deferred_since or now
        # A run that ends records a later look at each table. So the same work again means that its process died.
        work = digest([(subject, inputs.tables[subject], looks.of(subject).again_at) for subject in ready])
        if ready and memory.may_launch(digest(work, looks.outage.again_at), now):
            keys = [table_key(name, subject) for subject in ready]
            self.runs.append(dg.RunRequest(asset_selection=keys, tags={OUTPUT_TAG: name}))

    def _forget_dropped(self, config: OutputConfig, looks: Looks) -> None:
        """Delete the asset events of the tables that the output no longer has, as after a rename of their source."""
        unnamed = looks.tables.keys() - set(config.subjects)
        if unnamed and (dropped := unnamed - recorded(self.project, config).versions.keys()):
            self.instance.wipe_assets([table_key(config.name, subject) for subject in dropped])
            looks.tables = {subject: look for subject, look in looks.tables.items() if subject not in dropped}
            looks.write(self.instance, config.name)


def outputs_sensor(root: Path, defined: Mapping[str, Collection[str]]) -> dg.SensorDefinition:
    keys = [table_key(output, subject) for output, subjects in defined.items() for subject in subjects]

    @dg.sensor(
        name=named("outputs"),
        asset_selection=dg.AssetSelection.assets(*keys),
        minimum_interval_seconds=INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @keeps_naming
    def tallybook_outputs(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Updates the outputs' tables whose history or mart has changed, and looks at each table once a day."""
        tick = OutputsTick(context.instance, Project(root), defined)
        remembered = CURSOR.validate_json(context.cursor or "{}")
        memories = {name: remembered.get(name, OutputMemory()) for name in tick.project.settings.outputs}
        faults: list[TallybookError] = []  # of the lake or the ledger, for which the deliveries sensor alerts
        with watching_for_stalls(context.instance, tick.project, named("outputs")), recording_errors(faults):
            tick.evaluate_all(memories)
        cursor = CURSOR.dump_json(memories, exclude_defaults=True)
        return tick_result(context, tick.runs, [*tick.problems, *faults], cursor)

    return tallybook_outputs
