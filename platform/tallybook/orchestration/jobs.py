"""Jobs that do what the commands `run`, `accept` and `retract` do. They show what they changed on the assets."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

import dagster as dg

from tallybook.adapters.origins.base import OriginError
from tallybook.config.operations import Schedule
from tallybook.errors import ConfigError, TallybookError
from tallybook.load.asset_checks import checks_of
from tallybook.orchestration.attention import explanation, nothing_held
from tallybook.orchestration.events import Event, Record, check_holds, records, standing_failures
from tallybook.orchestration.failures import failure, tag_with_sources, unattended_project
from tallybook.orchestration.health import Health
from tallybook.orchestration.loads import note_load
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import Reported, by_key, needs_own_run, partitions_name
from tallybook.orchestration.references import wake_referrers
from tallybook.orchestration.specs import SOURCE_TAG
from tallybook.project import Project
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.orchestrated.stepwise import open_stepwise
from tallybook.service.project_actions import Service, Summary
from tallybook.service.retries import UNATTENDED
from tallybook.service.source_actions import Outcome


class Target(dg.Config):
    source: str
    """The source's name."""


class Decision(Target):
    file: str
    """The delivery's name, as `tallybook status` shows it."""
    sqn: int | None = None
    """The delivery_sqn of another version than the file's newest."""
    note: str | None = None
    """The reason for the decision, which is kept in the lake."""
    by: str | None = None
    """Who has decided. Dagster has no logins, so it cannot tell."""


def jobs(root: Path) -> list[dg.JobDefinition]:
    # Dagster would read a return annotation as the type of the output.
    @dg.op(description="Fetch, stage and load whatever is new for one source.")
    @keeps_naming
    def run(context: dg.OpExecutionContext, config: Target):  # type: ignore[no-untyped-def]
        yield from _act(
            context, root, lambda service: service.run([service.project.named(config.source)]), fetches=True
        )

    @dg.op(description="Load a held or retracted delivery.")
    @keeps_naming
    def accept(context: dg.OpExecutionContext, config: Decision):  # type: ignore[no-untyped-def]
        yield from _act(context, root, _decision(Service.accept, context, config))

    @dg.op(description="Take out a loaded, held or failed delivery. Its raw file stays.")
    @keeps_naming
    def retract(context: dg.OpExecutionContext, config: Decision):  # type: ignore[no-untyped-def]
        yield from _act(context, root, _decision(Service.retract, context, config))

    return [job_of(run, Target), job_of(accept, Decision), job_of(retract, Decision)]


def _decision(
    action: Callable[..., Summary], context: dg.OpExecutionContext, config: Decision
) -> Callable[[Service], Summary]:
    """Return the request for a decision, signed with the run's id."""
    run = f"Dagster run {context.run.run_id[:8]}"
    by = f"{config.by} ({run})" if config.by else run
    return lambda service: action(service, config.source, config.file, config.sqn, note=config.note, by=by)


def job_of(op: dg.OpDefinition, config: type[dg.Config]) -> dg.JobDefinition:
    """Return a job of one op, with a flat config such as `{source: customers, file: customers.csv}`."""
    name = named(op.name)
    step = op.with_replaced_properties(name=f"{name}_op")

    @dg.job(
        name=name,
        description=op.description,
        config=dg.ConfigMapping(lambda stated: {"ops": {step.name: {"config": stated}}}, config.to_fields_dict()),
    )
    def job() -> None:
        step()

    return job


def schedule_of(source: str, schedule: Schedule) -> dg.ScheduleDefinition:
    """Return a source's schedule. All share one job, since a job per source makes a large project slow to load."""
    try:
        return dg.ScheduleDefinition(
            name=named(f"{source}_schedule"),
            job_name=named("run"),
            cron_schedule=schedule.cron,
            execution_timezone=schedule.timezone,
            run_config={"source": source},
            tags={SOURCE_TAG: source},
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise ConfigError(f"schedule: Dagster cannot read '{schedule.cron}'. Write it more plainly.") from None


def _act(
    context: dg.OpExecutionContext, root: Path, request: Callable[[Service], Summary], *, fetches: bool = False
) -> Iterator[Event]:
    """Carry out a request and show its work. A request that fetches fails if a delivery has become held."""
    tag_with_sources(context.instance, context.run)
    project = unattended_project(root)
    service = Service(
        project,
        lambda _: nullcontext(context.log.debug),
        UNATTENDED,
        builds_marts=False,
        updates_outputs=False,
        compacts=False,
    )
    try:
        summary = request(service)
    except TallybookError as error:
        raise failure([str(error)]) from None
    problems = list(map(str, summary.errors))
    for outcome in summary.sources:
        if outcome.has_loaded:
            note_load(context.instance, outcome.source)
        for line in [*(f"{entry.name} is {entry.status}." for entry in outcome.changed), *outcome.notes]:
            context.log.info(line)
        if fetches:
            firsts = outcome.hold_runs.firsts(entry for entry in outcome.changed if entry.needs_attention)
            problems += (explanation(outcome.source, first, outcome.hold_runs) for first in firsts)
        try:
            yield from _show(context.instance, project, outcome, has_fetched=fetches)
        except TallybookError as error:
            problems.append(str(error))
    for problem in summary.unsent_alerts:
        context.log.warning(problem)
    if problems:
        raise failure(problems)
    yield dg.Output(None)


def _show(instance: dg.DagsterInstance, project: Project, outcome: Outcome, *, has_fetched: bool) -> Iterator[Record]:
    """Yield the events for each delivery that Dagster does not show as it now is."""
    name, source = outcome.source, project.source(outcome.source)
    reported, health = Reported(instance, name), Health(instance, name)
    if not outcome.errors:
        health.record_run_fault(None)
    with open_stepwise(project, source) as run:
        if unreachable := [error for error in outcome.errors if isinstance(error, OriginError)]:
            health.record_origin_fault(unreachable[0])
        elif has_fetched and (outcome.changed or source.lists_only_news):
            health.record_listing(source, has_matched=bool(run.entries))
        elif has_fetched:  # only a listing tells an origin with nothing new from one with no files
            run.arrivals()
            health.record_run(source, run)
        entries = by_key(source, run.entries)
        keys = reported.outdated(source, entries) if outcome.entries else []
        run.stage([entries[key] for key in keys])
        entries = by_key(source, run.entries)
        reports = dict(zip(keys, run.check([entries[key] for key in keys], list(checks_of(source))), strict=True))
        holds = check_holds(run, entries, reports, checks_of(source))
    instance.add_dynamic_partitions(partitions_name(name), list(entries))
    yield from records(instance, project.settings, name, reports)
    yield from standing_failures(instance, project.settings, name, holds, reports)
    yield from (health.evaluation(), nothing_held(project.settings, name, entries, HoldRuns(source, run.entries)))
    # A job can neither turn a partition red nor clear a failed run from it, so the sensor has to launch those runs.
    shown = [key for key, report in reports.items() if not (report.failures or needs_own_run(instance, name, key))]
    reported.record(source, shown, entries)
    if reports:
        wake_referrers(instance, project, name)
