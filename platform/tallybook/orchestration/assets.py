"""A source's three assets. They are one step, which runs the source through the service layer."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice

import dagster as dg

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.origins.base import LoginError
from tallybook.config.source import Source
from tallybook.errors import TallybookError, plain_system_errors, some
from tallybook.load.asset_checks import checks_of
from tallybook.orchestration import specs
from tallybook.orchestration.attention import job_advice, nothing_held
from tallybook.orchestration.events import Event, check_holds, events, own_partitions, standing_failures
from tallybook.orchestration.failures import failure, retry_policy, tag_with_sources, unattended_project
from tallybook.orchestration.health import Health
from tallybook.orchestration.loads import note_load
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import BATCH, Reported, arriving_keys, by_key, needs_own_run, partitions_name
from tallybook.orchestration.pauses import Pause
from tallybook.orchestration.references import wake_referrers, watching_referenced
from tallybook.orchestration.refusals import Refusals
from tallybook.orchestration.restating import restated
from tallybook.project import Project
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.orchestrated.stepwise import CheckedDelivery, StepOutcome, StepwiseRun, open_stepwise
from tallybook.service.retries import UNATTENDED


class FetchConfig(dg.Config):
    files: list[str] | None = None
    """The names of the files to fetch. By default, those of the run's partitions."""


def source_assets(project: Project, source: Source) -> dg.AssetsDefinition:
    root, backoff = project.root, UNATTENDED.configured(project, source.retries)
    partitions = dg.DynamicPartitionsDefinition(name=partitions_name(source.name))

    @dg.multi_asset(
        name=named(f"source_{source.name}"),  # ops and jobs share one namespace
        group_name=source.name,
        specs=specs.asset_specs(source),
        check_specs=specs.check_specs(source, partitions),
        partitions_def=partitions,
        backfill_policy=dg.BackfillPolicy.multi_run(BATCH),
        can_subset=True,
        pool=named(source.name),
        retry_policy=retry_policy(backoff),
    )
    @keeps_naming
    def assets(context: dg.AssetExecutionContext, config: FetchConfig):  # type: ignore[no-untyped-def]
        # Dagster would read a return annotation as the type of the outputs.
        tag_with_sources(context.instance, context.run)
        try:
            project, outcome = unattended_project(root), StepOutcome()
        except TallybookError as error:
            yield from _stopped(context, None, source, error)
            raise failure([str(error)]) from None
        fault = None
        current = source  # the config may have been edited since Dagster loaded it
        try:
            current = project.source(source.name)
            with watching_referenced(context.instance, project, current):
                yield from _SourceStep(context, project, source, outcome).run(config.files)
        except TallybookError as error:
            outcome.errors.append(fault := error)
        Pause(context.instance, current).record(outcome.errors)
        if config.files and not outcome.errors:
            Pause(context.instance, current).record_login()
        may_retry = context.retry_number < backoff.count
        has_loaded = specs.asset_key("history", source.name) in context.selected_asset_keys
        for problem in outcome.finish(project, source.name, may_retry=may_retry, is_full_run=has_loaded):
            context.log.warning(problem)
        if fault and not outcome.will_retry:
            yield from _stopped(context, project, current, fault)
        if outcome.errors or outcome.holds:
            raise failure([*map(str, outcome.errors), *outcome.holds], allow_retries=outcome.will_retry)

    return assets


def _stopped(
    context: dg.AssetExecutionContext, project: Project | None, source: Source, fault: TallybookError
) -> Iterator[Event]:
    """Yield the events of a run that a fault has stopped: `source_running` names it, and the rest stays as it was."""
    health, entries = Health(context.instance, source.name), None
    if project:
        with suppress(TallybookError), plain_system_errors(), project.ledger() as ledger:
            entries = by_key(source, ledger.entries(source.name))
    yield from restated(context, {key for key, entry in (entries or {}).items() if entry.status == "loaded"})
    health.record_run_fault(fault)
    of_source = [health.evaluation(), health.on_time()]
    if project and entries is not None:
        of_source.append(nothing_held(project.settings, source.name, entries, HoldRuns(source, entries.values())))
    yield from (found for found in of_source if found.asset_check_key in context.selected_asset_check_keys)
    context.instance.report_runless_asset_event(of_source[0])  # Dagster prefers what a sensor said during the run


class _SourceStep:
    """Takes a source through the stages that a run has selected, and reports its deliveries to Dagster.

    `defined` is the config as Dagster loaded it. A rule added since then has no check until a reload.
    """

    def __init__(
        self, context: dg.AssetExecutionContext, project: Project, defined: Source, outcome: StepOutcome
    ) -> None:
        name = defined.name
        self._context, self._project, self._source, self._outcome = context, project, project.source(name), outcome
        self._reported, self._health = Reported(context.instance, name), Health(context.instance, name)
        self._own = own_partitions(context)
        self._stages = {stage for stage in specs.STAGES if specs.asset_key(stage, name) in context.selected_asset_keys}
        self._checks = {key.name for key in context.selected_asset_check_keys}
        has_all_checks = self._checks >= {check.name for check in checks_of(defined)}
        self._delivery_checks = [check for check in checks_of(self._source) if check.name in self._checks]
        self._is_whole = len(self._stages) == len(specs.STAGES) and has_all_checks

    def run(self, files: list[str] | None) -> Iterator[Event]:
        """Yield the step's events. The sensor names the `files` to fetch, and a run launched by hand names none."""
        if self._is_whole:  # if this run fails, its partitions turn red, and the sensor has to come back to them
            self._reported.forget(self._own)
        with open_stepwise(self._project, self._source) as run:
            waiting = self._advance(run, files)
            reports = self._check(run)
            entries = by_key(self._source, run.entries)
            holds = check_holds(run, entries, reports, self._delivery_checks)
        runs = self._outcome.add_deliveries(self._source, run.entries, reports.values())
        firsts = runs.firsts(report.entry for report in reports.values() if report.failures)
        advice = (job_advice(self._source.name, first) for first in firsts)
        self._outcome.holds += filter(None, map(str.strip, advice))
        if files is None and not self._outcome.errors:
            self._refuse_unknown_partitions(entries, waiting)
        if self._is_whole:
            self._health.record_run_fault(None)
        # Dagster stores events slowly, so the lock is released first.
        yield from self._report(entries, reports, holds, runs)

    def _advance(self, run: StepwiseRun, files: list[str] | None) -> Collection[str]:
        """Take the selected stages. If that needed a listing of the origin, return the keys of its new files."""
        waiting, refusals = {}, Refusals(self._context.instance, self._source, self._project.root)
        try:
            missing = set(self._own) - by_key(self._source, run.entries).keys()
            if files is None and (missing or self._health.has_problem):
                waiting = arriving_keys(self._source, run.entries, run.arrivals())
                files = [arrival.name for key, arrival in waiting.items() if key in missing]
                self._health.record_run(self._source, run)
            run.advance(self._stages, files or [])
        finally:
            self._outcome.errors += run.errors
            refusals.record(run.errors)
            if run.has_loaded:
                note_load(self._context.instance, self._source.name)
        if refused := next((error for error in run.errors if isinstance(error, LoginError)), None):
            self._health.record_origin_fault(refused)
        for note in run.notes:
            self._context.log.info(note)
        return waiting

    def _check(self, run: StepwiseRun) -> dict[str, CheckedDelivery]:
        """Run the selected checks on the deliveries to report, and return those by partition key, in order."""
        entries = by_key(self._source, run.entries)
        keys = [key for key in self._own or entries if key in entries]
        if self._is_whole:  # a late file or a correction changes other deliveries too
            others = (key for key in self._reported.outdated(self._source, entries) if key not in keys)
            free = (key for key in others if not needs_own_run(self._context.instance, self._source.name, key))
            keys = [*keys, *islice(free, max(BATCH - len(keys), 0))]
        if "staged" in self._stages:
            run.stage([entries[key] for key in keys])
            entries = by_key(self._source, run.entries)
        keys.sort(key=lambda key: entries[key].position)
        return dict(zip(keys, run.check([entries[key] for key in keys], self._delivery_checks), strict=True))

    def _refuse_unknown_partitions(self, entries: Collection[str], waiting: Collection[str]) -> None:
        fetched = (
            waiting if "raw" in self._stages else ()
        )  # a file that was only touched is fetched, but is no delivery
        if unknown := [key for key in self._own if key not in entries and key not in fetched]:
            self._outcome.holds.append(_no_delivery(self._source, unknown, entries, waiting))

    def _report(
        self,
        entries: dict[str, Entry],
        reports: dict[str, CheckedDelivery],
        holds: dict[str, CheckedDelivery],
        runs: HoldRuns,
    ) -> Iterator[Event]:
        instance, settings, name = self._context.instance, self._project.settings, self._source.name
        instance.add_dynamic_partitions(partitions_name(name), list(entries))
        yield from events(self._context, settings, name, reports)
        yield from standing_failures(instance, settings, name, holds, reports)
        self._health.record_overdue(self._source, entries.values())
        of_source = self._health.evaluation(), self._health.on_time(), nothing_held(settings, name, entries, runs)
        yield from (evaluation for evaluation in of_source if evaluation.check_name in self._checks)
        # Only a run's own partitions turn red, so the sensor has to launch a run for any other that has failed.
        shown = [key for key, report in reports.items() if key in self._own or not report.failures]
        self._reported.record(self._source, shown if self._is_whole else [], entries)
        if self._is_whole and any(report.reached("history") for report in reports.values()):
            wake_referrers(instance, self._project, name)


def _no_delivery(source: Source, keys: list[str], entries: Collection[str], waiting: Collection[str]) -> str:
    """Return the error for partitions that a run was asked for, and that no delivery has."""
    if set(keys) <= set(waiting):
        return f"Materialize raw/{source.name} first, since it has not fetched {some(keys)}."
    form = "the file's name" if source.as_of.column else "the file's as_of in UTC, a space and the file's name"
    known = [*(key for key in waiting if key not in keys), *entries]
    # A bare date is as similar to other days' keys as to its own, so keys that contain the typed text come first.
    containing = [key for key in known if keys[0] in key]
    nearest = get_close_matches(keys[0], containing or known, n=1, cutoff=0)
    example = f"such as '{nearest[0]}'" if nearest else f"and no file matches {source.origin}"
    return f"No new or loaded file has the partition key {some(keys)}. A key is {form}, {example}."
