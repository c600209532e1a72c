"""Detects dead workers. A run's process holds a lock in Postgres, which the server frees when the process dies.

Dagster's run monitoring cannot replace this (dagster-celery 0.29.27). Its health check reads the Celery task's state,
which only a living worker updates: 60 s after a worker got SIGKILL it still said RUNNING, with the Redis and the rpc
result backend alike. Nor can the lock be plugged into that check, which is made only for STARTED runs: a worker that
died while loading the definitions would block its source for the whole start timeout of ten minutes.
The timeouts for starting and cancelling, and the retries of scheduled runs, are Dagster's.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from tallybook.core import postgres_connection
from tallybook.orchestration.serving.instance import Instance

WORKER = "tallybook/worker"  # a run's tag; its value is the worker's name
CLAIMED = "tallybook/claimed"  # a run's tag; its value is the run's id, because a re-execution inherits tags
RETRIED = {"dagster/max_retries": "3", "dagster/retry_strategy": "ALL_STEPS"}
INTERVAL = 5  # seconds between the daemon's checks
LAUNCHED = [dg.DagsterRunStatus[name] for name in ("STARTING", "STARTED", "CANCELING")]


@contextmanager
def claimed(instance: Instance, run_id: str, worker: str) -> Iterator[None]:
    """Hold a run's lock and tag it. The lock comes first, so a tagged run without its lock is always lost."""
    with instance.connected() as database:
        database.execute("SELECT pg_advisory_lock_shared(%s)", [_lock(run_id)])
        with dg.DagsterInstance.get() as dagster:
            dagster.add_run_tags(run_id, {WORKER: worker, CLAIMED: run_id})
        yield


class WorkerMonitor:
    """Fails the runs whose worker has died, after which the sensor requests their work again."""

    def __init__(self, instance: Instance, dagster: dg.DagsterInstance) -> None:
        self._instance, self._dagster, self._next_check = instance, dagster, 0.0

    def check(self) -> None:
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + INTERVAL
        with self._instance.connected() as database:
            for run in self._dagster.get_runs(dg.RunsFilter(statuses=LAUNCHED)):
                if run.tags.get(CLAIMED) != run.run_id:
                    continue
                if database.execute("SELECT pg_try_advisory_lock(%s)", [_lock(run.run_id)]).fetchone() == (True,):
                    self._end(run.run_id)

    def _end(self, run_id: str) -> None:
        run = self._dagster.get_run_by_id(run_id)  # read again, since it may just have ended by itself
        if not run or run.is_finished:
            return
        if run.status == dg.DagsterRunStatus.CANCELING:
            self._dagster.report_run_canceled(run)
            return
        if "dagster/schedule_name" in run.tags:  # the sensor does not list a scheduled source's origin
            self._dagster.add_run_tags(run_id, RETRIED)
        self._dagster.report_run_failed(run, f"The run's process on the worker {run.tags[WORKER]} was lost.")


def _lock(run_id: str) -> int:
    return postgres_connection.lock_number("dagster", "run", run_id)
