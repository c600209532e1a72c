"""Jobs that do what the commands `run`, `accept` and `retract` do. The sensor then brings the partitions up to date."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import dagster as dg

from tallybook.config.operations import Schedule
from tallybook.errors import ConfigError, TallybookError
from tallybook.orchestration.failures import failure, unattended_project
from tallybook.service.project_actions import Service, Summary
from tallybook.service.retries import UNATTENDED

RUN = "tallybook_run"


class Target(dg.Config):
    source: str
    """The source's name."""


class Decision(Target):
    file: str
    """The delivery's name, as `tallybook status` shows it."""
    sqn: int | None = None
    """The delivery_sqn of another version than the file's newest."""


def jobs(root: Path) -> list[dg.JobDefinition]:
    @dg.op(description="Fetch, stage and load whatever is new for one source.")
    def run(context: dg.OpExecutionContext, config: Target) -> None:
        _act(context, root, lambda service: service.run([service.project.named(config.source)]))

    @dg.op(description="Load a held or retracted delivery.")
    def accept(context: dg.OpExecutionContext, config: Decision) -> None:
        _act(context, root, lambda service: service.accept(config.source, config.file, config.sqn))

    @dg.op(description="Take out a loaded, held or failed delivery. Its raw file stays.")
    def retract(context: dg.OpExecutionContext, config: Decision) -> None:
        _act(context, root, lambda service: service.retract(config.source, config.file, config.sqn))

    return [_job(run, Target), _job(accept, Decision), _job(retract, Decision)]


def _job(op: dg.OpDefinition, config: type[dg.Config]) -> dg.JobDefinition:
    """Return a job of one op, with a flat config such as `{source: customers, file: customers.csv}`."""
    name = f"tallybook_{op.name}"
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
            name=f"tallybook_{source}_schedule",
            job_name=RUN,
            cron_schedule=schedule.cron,
            execution_timezone=schedule.timezone,
            run_config={"source": source},
            tags={"tallybook/source": source},
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise ConfigError(f"schedule: Dagster cannot read '{schedule.cron}'. Write it more plainly.") from None


def _act(context: dg.OpExecutionContext, root: Path, request: Callable[[Service], Summary]) -> None:
    service = Service(
        unattended_project(root), lambda _: nullcontext(context.log.debug), UNATTENDED, builds_marts=False
    )
    try:
        summary = request(service)
    except TallybookError as error:
        raise failure([str(error)]) from None
    for outcome in summary.sources:
        for line in [*(f"{entry.name} is {entry.status}." for entry in outcome.changed), *outcome.notes]:
            context.log.info(line)
    for problem in summary.unsent_alerts:
        context.log.warning(problem)
    if summary.errors:
        raise failure(map(str, summary.errors))
