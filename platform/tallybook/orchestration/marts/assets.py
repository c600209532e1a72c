"""A mart's asset. Its step builds days through the service layer, and reports their status to Dagster."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import astuple
from datetime import date, datetime

import dagster as dg

from tallybook.config.mart import READY, Mart
from tallybook.config.periods import WHOLE
from tallybook.config.settings import Settings
from tallybook.core.page_paths import mart_day_page
from tallybook.errors import TallybookError
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.marts.lineage import MartColumn
from tallybook.marts.state import DayRecord
from tallybook.orchestration.events import (
    Event,
    Links,
    console_link,
    latest_materializations,
    materializations,
    own_partitions,
)
from tallybook.orchestration.failures import failure, retry_policy, unattended_project
from tallybook.orchestration.loads import note_load
from tallybook.orchestration.marts.specs import (
    NOT_WAITING,
    mart_check_specs,
    mart_key,
    mart_partitions,
    mart_spec,
    partition_key,
)
from tallybook.orchestration.marts.waiting import not_waiting
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import BATCH, digest
from tallybook.orchestration.restating import restated
from tallybook.orchestration.specs import MART_TAG, in_sync_tags
from tallybook.project import Project
from tallybook.service import mart_actions
from tallybook.service.attention.marts import CATCHING_UP, day_findings
from tallybook.service.orchestrated.mart_polling import check_results, stored_days
from tallybook.service.orchestrated.stepwise import StepOutcome
from tallybook.service.retries import UNATTENDED

ROWS = "dagster/partition_row_count"


class BuildConfig(dg.Config):
    force: bool = True
    """Also build the days that are up to date. The schedule and the sensor do not."""


class ReportedDays:
    """The state of a mart's days when a run last reported them. It is kept in Dagster's own storage."""

    def __init__(self, instance: dg.DagsterInstance, mart: str) -> None:
        self._storage, self._prefix = instance.daemon_cursor_storage, named(f"marts/{mart}")

    def outdated(self, days: Collection[DayRecord]) -> set[date]:
        reported = self._storage.get_cursor_values({f"{self._prefix}/{day.date}" for day in days})
        return {day.date for day in days if reported.get(f"{self._prefix}/{day.date}") != digest(astuple(day))}

    def record(self, days: Iterable[DayRecord]) -> None:
        self._write({f"{self._prefix}/{day.date}": digest(astuple(day)) for day in days})

    def forget(self, days: Iterable[date]) -> None:
        self._write({f"{self._prefix}/{day}": "" for day in days})

    def _write(self, states: dict[str, str]) -> None:
        for key, value in (states | {self._prefix: digest(states)}).items():
            self._storage.set_cursor_values({key: value})  # one at a time: given new and old keys, SQLite loses the new

    @property
    def version(self) -> str | None:
        return self._storage.get_cursor_values({self._prefix}).get(self._prefix)


def step_name(mart: str) -> str:
    return named(f"marts__{mart}")


def mart_asset(project: Project, defined: BuildPlan, columns: dict[str, MartColumn]) -> dg.AssetsDefinition:
    root, name, backoff = project.root, defined.name, UNATTENDED.configured(project, defined.mart.retries)

    @dg.multi_asset(
        name=step_name(name),
        specs=[mart_spec(defined, columns)],
        check_specs=mart_check_specs(defined.mart),
        partitions_def=mart_partitions(defined.mart),
        backfill_policy=None if defined.mart.grain.is_whole else dg.BackfillPolicy.multi_run(BATCH),
        can_subset=True,
        pool=step_name(name),
        retry_policy=retry_policy(backoff),
    )
    @keeps_naming
    def asset(context: dg.AssetExecutionContext, config: BuildConfig):  # type: ignore[no-untyped-def]
        # Dagster would read a return annotation as the type of the outputs.
        context.instance.add_run_tags(context.run.run_id, {MART_TAG: name})
        try:
            project = unattended_project(root)
        except TallybookError as error:
            yield from _stopped(context, defined.mart, force=config.force)
            raise failure([str(error)]) from None
        plan, outcome, known = defined, mart_actions.MartOutcome(name), None
        try:
            plan = Catalog(project).plan(name)
            outcome = _build(context, project, plan, force=config.force)
            known = None if outcome.errors else stored_days(project, plan, plan.mart.days).days
        except TallybookError as error:
            outcome.errors.append(error)
        mart = plan.mart
        step = StepOutcome(outcome.errors, findings=day_findings(mart, outcome.days, CATCHING_UP))
        for problem in step.finish(project, f"marts.{name}", may_retry=context.retry_number < backoff.count):
            context.log.warning(problem)
        if outcome.changed or mart.grain.is_whole:  # each run gives the latter a new data version in Dagster
            note_load(context.instance, f"marts.{name}")
        failed = [f"{day.date}: {day.reason}" for day in outcome.days if day.status == "failed"]
        failed += _failing_waits(context, name, outcome.days) if context.selected_asset_keys else []
        yield from _events(context, project.settings, mart, outcome.days, will_fail=bool(failed))
        has_check = dg.AssetCheckKey(mart_key(name), NOT_WAITING) in context.selected_asset_check_keys
        if known is not None and has_check and NOT_WAITING not in mart.checks:
            yield not_waiting(context.instance, project.settings, plan, known)
        if context.selected_asset_keys:
            ReportedDays(context.instance, name).record(outcome.days)
        if outcome.errors and not step.will_retry:
            yield from _stopped(context, mart, force=config.force)
        if outcome.errors or failed:
            raise failure([*map(str, outcome.errors), *failed], allow_retries=step.will_retry)
        for output in context.assets_def.check_specs_by_output_name:  # steps downstream wait for these
            yield dg.Output(None, output)

    return asset


def _own_days(context: dg.AssetExecutionContext, mart: Mart) -> list[date]:
    days = [mart.grain.floor(datetime.fromisoformat(key)) for key in own_partitions(context)]
    return [WHOLE] if mart.grain.is_whole else days


def _stopped(context: dg.AssetExecutionContext, mart: Mart, *, force: bool) -> Iterator[Event]:
    """Leave the days of a run that a fault has stopped to the sensor.

    A forced run's days may be up to date, so they keep their colour. The sensor's runs are for days that are not.
    """
    ReportedDays(context.instance, mart.name).forget(_own_days(context, mart))
    if force:
        yield from restated(context)


def _build(
    context: dg.AssetExecutionContext, project: Project, plan: BuildPlan, *, force: bool
) -> mart_actions.MartOutcome:
    days = _own_days(context, plan.mart)
    if context.selected_asset_keys:
        return mart_actions.build(project, plan, days, force=force)
    return stored_days(project, plan, days or plan.mart.days[-BATCH:])  # a run of the checks alone


def _failing_waits(context: dg.AssetExecutionContext, mart: str, days: list[DayRecord]) -> list[str]:
    """Return a message for each waiting day that has to fail the run.

    Only a failed run takes the green from a day that Dagster has seen built. Dagster also fails a backfill that leaves
    a day unbuilt, and gives no reason unless one of its runs does.
    """
    waiting = [day for day in days if day.status == "waiting"]
    if not context.run.tags.get("dagster/backfill"):
        materialized = latest_materializations(
            context.instance, mart_key(mart), [partition_key(day.date) for day in waiting]
        )
        waiting = [day for day in waiting if partition_key(day.date) in materialized]
    advice = f"No action is needed in Dagster: the sensor {named('marts')} builds each day once it is ready."
    return [*map(_waits, waiting), advice] if waiting else []


def _waits(day: DayRecord) -> str:
    return f"{day.date} is waiting. {day.reason}"


def _events(
    context: dg.AssetExecutionContext, settings: Settings, mart: Mart, days: list[DayRecord], *, will_fail: bool
) -> Iterator[Event | dg.AssetObservation]:
    links = {partition_key(day.date): console_link(settings, mart_day_page(mart.name, day.date)) for day in days}
    if context.selected_asset_keys:
        yield from _day_events(context, mart_key(mart.name), days, links)
    yield from _check_events(context, mart, days, links, will_fail=will_fail)


def _day_events(
    context: dg.AssetExecutionContext, asset: dg.AssetKey, days: list[DayRecord], links: Links
) -> Iterator[Event | dg.AssetObservation]:
    """Yield a materialization for each built day, and an observation with the status and rows of any other."""
    built = {
        partition_key(day.date): {ROWS: day.rows, "seconds": day.seconds} | links[partition_key(day.date)]
        for day in days
        if day.status == "built"
    }
    tags = in_sync_tags(context, asset)
    if "" in built:
        yield dg.MaterializeResult(asset_key=asset, metadata={"dagster/row_count": days[0].rows}, tags=tags)
    else:
        yield from materializations(context, asset, built, tags)
    for day in days:
        if day.status != "built":
            facts = {"status": day.status, "reason": day.reason, ROWS: day.rows or 0} | links[partition_key(day.date)]
            says = _waits(day) if day.status == "waiting" else f"{day.date} has failed. {day.reason}"
            yield dg.AssetObservation(
                asset, description=says, partition=partition_key(day.date) or None, metadata=facts
            )
    if waiting := [day for day in days if day.status == "waiting"]:  # the lists of runs show a run's tags
        others = f" Later days that wait: {len(waiting) - 1}." if waiting[1:] else ""
        context.instance.add_run_tags(context.run.run_id, {"waiting": _waits(waiting[0]) + others})


def _check_events(
    context: dg.AssetExecutionContext, mart: Mart, days: list[DayRecord], links: Links, *, will_fail: bool
) -> Iterator[Event]:
    asset, selected = mart_key(mart.name), {key.name for key in context.selected_asset_check_keys}
    targets = latest_materializations(context.instance, asset, [partition_key(day.date) for day in days])
    for day in days:
        results, unrun = check_results(mart, day), {}
        if will_fail and day.status == "waiting":  # Dagster would fail each check that a failed run leaves out
            unrun = dict.fromkeys([*(READY + name for name in mart.ready), *mart.checks], True)
        for check, passed in (unrun | results).items():
            says = (None if passed else day.reason) if check in results else f"Nothing to check yet: {_waits(day)}"
            if check in selected:
                yield dg.AssetCheckEvaluation(
                    asset,
                    check,
                    passed=passed,
                    metadata=links[partition_key(day.date)],
                    target_materialization_data=targets.get(partition_key(day.date)),
                    severity=dg.AssetCheckSeverity("ERROR" if check in mart.checks else "WARN"),
                    description=says,
                    blocking=check in mart.checks,
                    partition=partition_key(day.date) or None,
                )
