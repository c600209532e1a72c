"""The job that compresses old raw files, and the sensor that launches it for sources with nothing to load.

The job has no asset and no pool, and its runs count as no source's. So no load waits for it.
"""

import json
import time
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path

import dagster as dg

from tallybook.errors import TallybookError
from tallybook.orchestration.failures import failure, unattended_project
from tallybook.orchestration.jobs import job_of
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import digest
from tallybook.orchestration.sensor import PRESUMED_DEAD, UNFINISHED, busy_sources
from tallybook.project import Project
from tallybook.service.orchestrated.polling import files_to_compress
from tallybook.service.upkeep import compacting

INTERVAL = 60  # seconds, as are the next two
TICK_BUDGET = 20
RETRY_AFTER = 3600  # a run that left the same files waiting has failed
LOW_PRIORITY = {"dagster/priority": "-10"}


class Sources(dg.Config):
    sources: list[str] = []  # noqa: RUF012
    """The sources' names. With none, the job compacts every source."""


def compaction_job(root: Path) -> dg.JobDefinition:
    @dg.op(description="Compress old raw text files in the lake.")
    @keeps_naming
    def compact(context: dg.OpExecutionContext, config: Sources) -> None:
        problems: list[str] = []
        project = unattended_project(root)
        try:
            for result in compacting.compact(
                project, config.sources, lambda _: nullcontext(context.log.debug), share=0.5
            ):
                context.log.info(f"{result.source}: {compacting.described(result)}")
                problems += (f"{result.source}: {error}" for error in result.errors)
        except TallybookError as error:
            problems.append(str(error))
        if problems:
            raise failure(problems)

    return job_of(compact, Sources)


def compaction_sensor(root: Path, sources: Collection[str], job: dg.JobDefinition) -> dg.SensorDefinition:
    @dg.sensor(
        name=named("compaction"),
        job=job,
        minimum_interval_seconds=INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @keeps_naming
    def tallybook_compaction(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Launches a run that compresses old raw files, for the sources that have some and are not loading."""
        unfinished = context.instance.get_run_records(dg.RunsFilter(job_name=job.name, statuses=UNFINISHED))
        if any(time.time() - run.update_timestamp.timestamp() < PRESUMED_DEAD.total_seconds() for run in unfinished):
            return dg.SensorResult(skip_reason="The last run has not finished.")
        compacted = {name: state for name, state in json.loads(context.cursor or "{}").items() if name in sources}
        busy = busy_sources(context.instance)
        due, problems = files_to_compress(
            Project(root), [name for name in sources if name not in busy], compacted, TICK_BUDGET
        )
        if not due:
            reason = "\n".join(problems) or "There is nothing to compress."
            return dg.SensorResult(skip_reason=reason, cursor=json.dumps(compacted))
        key = digest(due, time.time() // RETRY_AFTER)  # Dagster launches each key once
        request = dg.RunRequest(run_key=key, run_config={"sources": list(due)}, tags=LOW_PRIORITY)
        return dg.SensorResult([request], cursor=json.dumps(compacted))

    return tallybook_compaction
