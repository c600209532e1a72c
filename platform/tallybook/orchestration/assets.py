"""A source's three assets. They are one step, which runs the source through the service layer."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

import dagster as dg

from tallybook.adapters.origins.base import LoginError
from tallybook.config.source import Source
from tallybook.errors import TallybookError, some
from tallybook.load.checks import checks_of
from tallybook.orchestration import specs
from tallybook.orchestration.attention import job_advice, nothing_held
from tallybook.orchestration.events import Event, events, own_partitions
from tallybook.orchestration.failures import failure, retry_policy, tag_with_sources, unattended_project
from tallybook.orchestration.health import Health
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import BATCH, Reported, arriving_keys, by_key, partitions_name
from tallybook.orchestration.pauses import Pause
from tallybook.orchestration.references import wake_referrers, watching_referenced
from tallybook.project import Project
from tallybook.service.retries import UNATTENDED
from tallybook.service.stepwise import StepOutcome, open_stepwise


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
        project, outcome = unattended_project(root), StepOutcome()
        current = source  # the config may have been edited since Dagster loaded it
        try:
            current = project.source(source.name)
            with watching_referenced(context.instance, project, current):
                yield from _run(context, project, source, config.files, outcome)
        except TallybookError as error:
            outcome.errors.append(error)
        Pause(context.instance, current).record(outcome.errors)
        if config.files and not outcome.errors:
            Pause(context.instance, current).record_login()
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
    stages = {stage for stage in specs.STAGES if specs.asset_key(stage, name) in context.selected_asset_keys}
    selected = {key.name for key in context.selected_asset_check_keys}
    checks = [check for check in checks_of(source) if check.name in selected]
    is_whole = len(stages) == len(specs.STAGES) and selected >= {check.name for check in checks_of(defined)}
    own, health = own_partitions(context), Health(context.instance, name)
    is_by_hand, waiting = files is None, {}
    if is_whole:  # if this run fails, its partitions turn red, and the sensor has to come back to them
        reported.forget(own)

    with open_stepwise(project, source) as run:
        try:
            missing = set(own) - by_key(source, run.entries).keys()
            if is_by_hand and (missing or health.has_problem):
                waiting = arriving_keys(source, run.entries, run.arrivals())
                files = [arrival.name for key, arrival in waiting.items() if key in missing]
                health.record_run(source, run)
            run.advance(stages, files or [])
        finally:
            outcome.errors += run.errors
        if refused := next((error for error in run.errors if isinstance(error, LoginError)), None):
            health.record_origin_fault(refused)
        for note in run.notes:
            context.log.info(note)
        entries = by_key(source, run.entries)
        keys = [key for key in own or entries if key in entries]
        if is_whole:  # a late file or a correction changes other deliveries too
            keys = list(dict.fromkeys([*keys, *reported.outdated(source, entries)]))[: max(BATCH, len(keys))]
        if "staged" in stages:
            run.stage([entries[key] for key in keys])
            entries = by_key(source, run.entries)
        keys.sort(key=lambda key: entries[key].position)
        reports = dict(zip(keys, run.check([entries[key] for key in keys], checks), strict=True))

    outcome.add_deliveries(source, entries.values(), reports.values())
    outcome.holds += filter(None, (job_advice(name, r.entry).strip() for r in reports.values() if r.failures))
    fetched = waiting if "raw" in stages else {}  # a file that was only touched is fetched, but is no delivery
    if is_by_hand and not outcome.errors and (unknown := [k for k in own if k not in entries and k not in fetched]):
        outcome.holds.append(_no_delivery(source, unknown, entries, waiting))
    # Dagster stores events slowly, so the source's lock is released first.
    context.instance.add_dynamic_partitions(partitions_name(name), list(entries))
    yield from events(context, project.settings, name, reports)
    of_source = health.evaluation(), nothing_held(name, entries.values())
    yield from (evaluation for evaluation in of_source if evaluation.check_name in selected)
    if is_whole:
        # Only a run's own partitions turn red, so the sensor has to launch a run for any other that has failed.
        reported.record(source, [key for key in keys if key in own or not reports[key].failures], entries)
        if any(report.reached("history") for report in reports.values()):
            wake_referrers(context.instance, project, name)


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
