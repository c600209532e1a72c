"""A source's three assets. They are one step, which runs the source through the service layer."""

from collections.abc import Collection, Iterator

import dagster as dg

from tallybook.config.source import Source
from tallybook.errors import TallybookError
from tallybook.orchestration import specs
from tallybook.orchestration.events import Event, events, own_partitions
from tallybook.orchestration.failures import failure, retry_policy, unattended_project
from tallybook.orchestration.partitions import BATCH, Reported, by_key, partition_key, partitions_name
from tallybook.orchestration.pauses import Pause
from tallybook.orchestration.references import wake_referrers, watching_referenced
from tallybook.pipeline.checks import checks_of
from tallybook.project import Project
from tallybook.service.retries import UNATTENDED
from tallybook.service.stepwise import StepOutcome, StepwiseRun, open_stepwise


class FetchConfig(dg.Config):
    files: list[str] | None = None
    """The names of the files to fetch. By default, those of the run's partitions."""


def source_assets(project: Project, source: Source) -> dg.AssetsDefinition:
    root, backoff = project.root, UNATTENDED.configured(project, source.retries)
    partitions = dg.DynamicPartitionsDefinition(name=partitions_name(source.name))

    @dg.multi_asset(
        name=f"tallybook_{source.name}",
        group_name=source.name,
        specs=specs.asset_specs(source),
        check_specs=specs.check_specs(source, partitions),
        partitions_def=partitions,
        backfill_policy=dg.BackfillPolicy.multi_run(BATCH),
        can_subset=True,
        pool=f"tallybook_{source.name}",
        retry_policy=retry_policy(backoff),
    )
    def assets(context: dg.AssetExecutionContext, config: FetchConfig):  # type: ignore[no-untyped-def]
        # Dagster would read a return annotation as the type of the outputs.
        project, outcome = unattended_project(root), StepOutcome()
        try:
            with watching_referenced(context.instance, project, project.source(source.name)):
                yield from _run(context, project, source, config.files, outcome)
        except TallybookError as error:
            outcome.errors.append(error)
        Pause(context.instance, source).record(outcome.errors)
        may_retry = context.retry_number < backoff.count
        has_loaded = specs.asset_key("history", source.name) in context.selected_asset_keys
        for problem in outcome.finish(project, source.name, may_retry=may_retry, is_full_run=has_loaded):
            context.log.warning(problem)
        if outcome.errors or outcome.holds:
            raise failure([*map(str, outcome.errors), *outcome.holds], allow_retries=outcome.will_retry)

    return assets


def _run(
    context: dg.AssetExecutionContext, project: Project, defined: Source, files: list[str] | None, outcome: StepOutcome
) -> Iterator[Event]:
    """Run the selected stages and yield Dagster's events.

    `defined` is the config as Dagster loaded it. A rule added since then has no check until a reload.
    """
    name = defined.name
    source, reported = project.source(name), Reported(context.instance, name)
    stages = {key.path[0] for key in context.selected_asset_keys}
    selected = {key.name for key in context.selected_asset_check_keys}
    checks = [check for check in checks_of(source) if check.name in selected]
    is_whole = len(stages) == len(specs.STAGES) and selected == {check.name for check in checks_of(defined)}
    if is_whole:  # if this run fails, its partitions turn red, and the sensor has to come back to them
        reported.forget(own_partitions(context))

    with open_stepwise(project, source) as run:
        try:
            if files is None and "raw" in stages:
                files = _files_of(source, run, own_partitions(context))
            run.advance(stages, files or [])
        finally:
            outcome.errors += run.errors
        for note in run.notes:
            context.log.info(note)
        entries = by_key(source, run.entries)
        keys = [key for key in own_partitions(context) or entries if key in entries]
        if is_whole:  # a late file or a correction changes other deliveries too
            keys = list(dict.fromkeys([*keys, *reported.outdated(source, entries)]))[: max(BATCH, len(keys))]
        if "staged" in stages:
            run.stage([entries[key] for key in keys])
            entries = by_key(source, run.entries)
        keys.sort()
        reports = dict(zip(keys, run.check([entries[key] for key in keys], checks), strict=True))

    outcome.add_deliveries(source, entries.values(), reports.values())
    # Dagster stores events slowly, so the source's lock is released first.
    context.instance.add_dynamic_partitions(partitions_name(name), list(entries))
    yield from events(context, name, reports)
    if is_whole:
        reported.record(source, reports, entries)
        if any(report.reached("history") for report in reports.values()):
            wake_referrers(context.instance, project, name)


def _files_of(source: Source, run: StepwiseRun, keys: Collection[str]) -> list[str]:
    """Return the names of the files to fetch for those of these partitions that the lake lacks."""
    missing = set(keys) - by_key(source, run.entries).keys()
    return [a.name for a in run.arrivals() if partition_key(source, a.name, a.as_of) in missing] if missing else []
