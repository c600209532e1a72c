"""A Celery worker. It takes whole runs from the broker, and gives each a new process."""

import os
import socket
from typing import Any

from celery import Task
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_execute_job_task

import tallybook.orchestration.definitions  # noqa: F401  # imported once, not in each run's process
from tallybook.errors import TallybookError
from tallybook.orchestration.serving.claims import claimed
from tallybook.orchestration.serving.instance import Instance

SETTINGS = {
    "task_default_queue": "dagster",
    "worker_disable_prefetch": True,  # a run that a busy worker held back would wait for it, or die with it
    "worker_prefetch_multiplier": 1,
    "worker_max_tasks_per_child": 1,  # a run reads the configs anew, and gives back its memory
    "worker_redirect_stdouts": False,  # Dagster captures a step's output itself
    "broker_connection_max_retries": None,
}


def work(instance: Instance, broker_url: str, runs: int) -> None:
    """Run a worker until SIGTERM or Ctrl-C, and return once its runs have ended.

    This replaces `dagster-celery worker start`, which offers no way to wrap a run in its claim.
    """
    name = f"{os.getpid()}@{socket.gethostname()}"

    class ClaimedRun(Task):  # type: ignore[misc]
        def __call__(self, execute_job_args_packed: dict[str, Any]) -> object:
            with claimed(instance, execute_job_args_packed["pipeline_run_id"], name):
                return self.run(execute_job_args_packed)

    app = make_app({"broker": broker_url, "config_source": SETTINGS})
    create_execute_job_task(app, base=ClaimedRun)
    worker = app.Worker(hostname=name, concurrency=runs, loglevel="INFO", quiet=True, without_mingle=True)
    worker.start()
    if worker.exitcode:
        raise TallybookError("The worker stopped by itself. See why above.")
