"""How a run fails. A step alerts for the errors that it knows; a sensor, for a crash or a process that died."""

from collections.abc import Collection, Iterable
from pathlib import Path

import dagster as dg

from tallybook.alerts import triggers
from tallybook.alerts.outbox import report
from tallybook.errors import TallybookError
from tallybook.orchestration.specs import MARTS, STAGES
from tallybook.project import Project
from tallybook.service.retries import Backoff

PATIENCE = 3600  # seconds to wait for a lock: nobody is watching, and a backfill's runs take turns


class CrashError(TallybookError):
    """A run ended without a word from Tallybook."""


def patient_project(root: Path) -> Project:
    project = Project(root)
    project.settings = project.settings.model_copy(update={"wait": max(project.settings.wait, PATIENCE)})
    return project


def retry_policy(backoff: Backoff) -> dg.RetryPolicy:
    return dg.RetryPolicy(backoff.count, backoff.delay, dg.Backoff.EXPONENTIAL if backoff.backoff else None)


def failure(messages: Iterable[str], *, allow_retries: bool = False) -> dg.Failure:
    """Raise it outside any `except`, because the cause, in a library's words, may quote a cell or a secret."""
    return dg.Failure("\n\n".join(dict.fromkeys(messages)), allow_retries=allow_retries)


def sources_of(run: dg.DagsterRun) -> set[str]:
    """Marts too, as `marts.NAME`."""
    if run.job_name.startswith("tallybook_") and "source" in run.run_config:
        return {str(run.run_config["source"])}
    assets = [*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())]
    paths = [asset.path for asset in assets if len(asset.path) == 2 and asset.path[0] in (*STAGES, MARTS)]
    return {f"{MARTS}.{name}" if stage == MARTS else name for stage, name in paths}


def failures_sensor(root: Path, sources: Collection[str]) -> dg.SensorDefinition:
    @dg.run_failure_sensor(default_status=dg.DefaultSensorStatus.RUNNING)
    def tallybook_failures(context: dg.RunFailureSensorContext) -> None:
        """Alerts when a run that loads a source or builds a mart crashes, or its process dies."""
        run = context.dagster_run
        steps = [event for event in context.get_step_failure_events() if str(event.step_key).startswith("tallybook_")]
        if context.get_step_failure_events() and all(event.step_failure_data.user_failure_data for event in steps):
            return  # the step has alerted, or it is not ours
        error = CrashError(f"Dagster's run {run.run_id} crashed, or its process died. See its log. Nothing is lost.")
        findings = {
            topic: alerts
            for name in sources_of(run).intersection(sources)
            for topic, alerts in triggers.faults(name, [error]).items()
        }
        for problem in report(Project(root), findings):
            context.log.warning(problem)

    return tallybook_failures
