"""Whether a source has stopped or is overdue, and why. The checks `source_running` and `on_time` show it."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import BaseModel

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.errors import ConfigError
from tallybook.orchestration.events import latest_materializations
from tallybook.orchestration.naming import named
from tallybook.orchestration.partitions import digest, partitions_name
from tallybook.orchestration.specs import ON_TIME, RUNNING, asset_key, running_spec
from tallybook.service.attention.overdue import overdue
from tallybook.service.orchestrated.stepwise import StepwiseRun


class _State(BaseModel):
    fault: str = ""  # why the sensor could not look at the source, such as a mistake in its config
    run_fault: str = ""  # why the last run stopped before it could report, such as a change that it refused
    origin_fault: str = ""  # why the last listing failed
    no_match: str = ""  # the warning for an origin that has never had a file
    matched: str = ""  # the last origin that had a file
    expected_since: float = 0  # when Dagster first saw that the source has `expect`
    overdue: str | None = None  # what `on_time` last found; "" if it passed

    @property
    def stop(self) -> str:
        fault = self.fault or self.run_fault or self.origin_fault
        return fault and f"The source has stopped. {fault}"

    @property
    def problem(self) -> str:
        return self.stop or self.no_match


class Health:
    """What sensors and runs last found out about a source. They share it through Dagster's storage."""

    def __init__(self, instance: dg.DagsterInstance, source: str) -> None:
        self._instance, self._source, self._key = instance, source, _key(source)

    @property
    def has_problem(self) -> bool:
        return bool(self._read().problem)

    @property
    def needs_run(self) -> bool:
        """Whether the source has a fault of which only a run can tell that it has ended."""
        return bool(self._read().run_fault)

    def record_run_fault(self, error: Exception | None) -> None:
        """Record the error that has stopped a run, or that there was none. The run reports the check itself."""
        if (state := self._read()).run_fault != str(error or ""):
            self._write(state.model_copy(update={"run_fault": str(error or "")}))

    def record_fault(self, error: Exception | None) -> None:
        """Record the error that keeps a sensor from looking at the source, or that there is none."""
        with self._changing() as state:
            state.fault = str(error or "")

    def record_origin_fault(self, error: Exception) -> None:
        with self._changing() as state:
            state.origin_fault = str(error)

    def record_listing(self, source: Source, *, has_matched: bool) -> None:
        """Record a listing that worked. An empty one is a problem only if this origin has never had a file.

        Many inboxes are emptied after each load, and a web origin leaves out what the lake already has.
        """
        with self._changing() as state:
            if has_matched:
                state.matched = source.origin
            state.fault = state.origin_fault = state.no_match = ""
            if state.matched != source.origin:
                state.no_match = f"Nothing is loading: no file matches `{source.origin}`. Check `files` in its config."

    def record_run(self, source: Source, run: StepwiseRun) -> None:
        """Record how a run's listing of the origin went."""
        if run.has_matched is None:
            self.record_origin_fault(run.errors[-1])
        else:
            self.record_listing(source, has_matched=run.has_matched)

    def record_overdue(self, source: Source, entries: Collection[Entry]) -> None:
        """Record which deliveries are overdue, by the concerns that also alert."""
        if source.expect and source.enabled:
            with self._changing() as state:
                state.expected_since = state.expected_since or time.time()
                late = (concern for concern in overdue(source, entries) if concern.is_due(state.expected_since))
                state.overdue = "\n\n".join(concern.reason for concern in late)

    def on_time(self) -> dg.AssetCheckEvaluation:
        found = self._read().overdue
        description = found or "No delivery is overdue."
        return dg.AssetCheckEvaluation(asset_key("history", self._source), ON_TIME, not found, description=description)

    def evaluation(self) -> dg.AssetCheckEvaluation:
        state, raw = self._read(), asset_key("raw", self._source)
        return dg.AssetCheckEvaluation(
            raw,
            RUNNING,
            passed=not state.problem,
            target_materialization_data=latest_materializations(self._instance, raw, [""]).get(""),
            severity=dg.AssetCheckSeverity("WARN" if state.problem and state.problem == state.no_match else "ERROR"),
            description=state.problem or "Its config is in force, and neither its origin nor a store is failing.",
        )

    def clear(self) -> None:
        with self._changing() as state:
            state.fault = state.run_fault = state.origin_fault = state.no_match = state.matched = ""
            state.expected_since, state.overdue = 0, None

    @contextmanager
    def _changing(self) -> Iterator[_State]:
        """Store any change to the state, and report each check whose result has changed."""
        before = self._read()
        yield (state := before.model_copy())
        if state != before:
            self._write(state)
        if state.problem != before.problem:
            self._instance.report_runless_asset_event(self.evaluation())
        if state.overdue not in (before.overdue, None):
            self._instance.report_runless_asset_event(self.on_time())

    def _read(self) -> _State:
        stored = self._instance.daemon_cursor_storage.get_cursor_values({self._key})
        return _State.model_validate_json(stored.get(self._key, "{}"))

    def _write(self, state: _State) -> None:
        self._instance.daemon_cursor_storage.set_cursor_values({self._key: state.model_dump_json()})


def _key(source: str) -> str:
    return f"{partitions_name(source)}/health"


def stopped_sources(instance: dg.DagsterInstance, sources: Collection[str]) -> dict[str, str]:
    """Return why each of these sources that has stopped has done so."""
    stored = instance.daemon_cursor_storage.get_cursor_values(set(map(_key, sources)))
    return {name: why for name in sources if (why := _State.model_validate_json(stored.get(_key(name), "{}")).stop)}


def broken_check(source: str, error: ConfigError) -> dg.AssetsDefinition:
    """Return `source_running` for a source whose config has a mistake, and which so has no step to report it."""

    @dg.multi_asset_check(name=named(f"broken_{digest(source)}"), specs=[running_spec(source)])
    def check() -> Iterator[dg.AssetCheckResult]:
        yield dg.AssetCheckResult(passed=False, description=_State(fault=str(error)).problem)

    return check
