"""The queue that takes runs from the daemon to workers: Redis, through Dagster's Celery run launcher.

Dagster's Celery executor is not used, because it would keep a process on the daemon's machine for each run.
"""

import re
import warnings
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import dagster as dg
import redis
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG

from tallybook.errors import ConfigError, UnavailableError

BROKER_URL = "DAGSTER_BROKER_URL"  # Dagster's files and UI show this name, and not the password
TIMEOUT = 10  # seconds
SETTINGS: dict[str, Any] = {
    "run_launcher": {
        "module": __name__,
        "class": "Launcher",
        "config": {"broker": {"env": BROKER_URL}, "backend": None},  # how a run ended is in Dagster's database
    },
    "concurrency": {"runs": {"max_concurrent_runs": 32}},
    "run_monitoring": {"enabled": True, "start_timeout_seconds": 600},  # this includes the wait for a free worker
    "run_retries": {"enabled": True, "retry_on_asset_or_op_failure": False},  # only of runs whose tags ask for it
}

# dagster-celery declares its task anew for each run.
warnings.filterwarnings("ignore", "Task name 'execute_job' is already registered")


class Broker:
    settings = SETTINGS

    def __init__(self, url: str) -> None:
        if not _is_well_formed(url):  # otherwise a library would quote a part of the password as a host or a port
            raise ConfigError(
                "The broker's URL is not valid. Write redis://:PASSWORD@HOST:PORT/NUMBER, "
                "with any / ? # [ ] of the password percent-encoded."
            )
        self.url, self.environment = url, {BROKER_URL: url}

    def probe(self) -> str:
        try:
            with closing(redis.Redis.from_url(self.url, socket_timeout=TIMEOUT)) as server:
                server.ping()
        except redis.AuthenticationError:
            raise UnavailableError("The broker refused the login.", permanent=True) from None
        except (redis.RedisError, TypeError, ValueError) as error:  # the last two mean a bad URL parameter
            raise UnavailableError(f"The broker cannot be used now ({type(error).__name__}).") from None
        return "answers"

    def has_received(self, run: dg.DagsterRun) -> bool:
        return DAGSTER_CELERY_TASK_ID_TAG in run.tags


class Launcher(CeleryRunLauncher):  # type: ignore[misc]
    @property
    def supports_check_run_worker_health(self) -> bool:
        """False, because Celery reports a killed worker's task as running. `claims` does this check."""
        return False

    def get_run_worker_debug_info(self, run: dg.DagsterRun, include_container_logs: bool | None = True) -> str:
        return "Is `tallybook serve worker` running, and are there enough workers?"

    def terminate(self, run_id: str) -> bool:
        """Cancel a run. The base class only revokes the task, so a deliberate stop would count as a crash."""
        run = self._instance.get_run_by_id(run_id)
        if not run or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        self.celery.control.revoke(run.tags[DAGSTER_CELERY_TASK_ID_TAG], terminate=True, signal="SIGKILL")
        return True


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and bool(re.fullmatch(r"(/\d*)?", parts.path)) and "@" not in parts.query + parts.fragment
