"""Runs Dagster's webserver, daemon and workers for one project: each by itself, or two together for development."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import dagster as dg

from tallybook.errors import TallybookError, UsageError
from tallybook.orchestration.sensor import UNFINISHED
from tallybook.orchestration.serving import tether
from tallybook.orchestration.serving.claims import WorkerMonitor
from tallybook.orchestration.serving.instance import Instance
from tallybook.orchestration.serving.reloading import Reloader
from tallybook.project import Project

HOST = "127.0.0.1"


def develop(project: Project, port: int, console_url: str, say: Callable[[str], None]) -> None:
    """Run `dagster dev` until Ctrl-C, SIGTERM or SIGHUP, and reload it when a config changes."""
    _refuse_a_taken_port(HOST, port)
    os.environ["TALLYBOOK_CONSOLE_URL"] = project.settings.console_url or console_url  # runs link to it
    instance = Instance(project)
    command = ["dagster", "dev", "--host", HOST, "--port", str(port), "--log-level", "warning"]
    with _as_daemon(instance) as confirm, instance.open() as dagster, (instance.home / "dev.log").open("wb") as log:
        say(f"The console is at {console_url}.")
        say(f"Starting Dagster. Its log is {log.name}.")
        reloader, is_up = Reloader(project, dagster, HOST, port), False
        with _running(instance, command, log) as keep_running:
            while keep_running():
                confirm()
                if not is_up and (is_up := reloader.is_up()):
                    say(f"Dagster is at http://{HOST}:{port}. Ctrl-C stops both.")
                if is_up and reloader.keep_current():
                    say("The configs have changed, and were reloaded.")


def webserver(project: Project, host: str, port: int) -> None:
    """Run the webserver, and reload it when a config changes. The daemon reloads itself every minute."""
    _refuse_a_taken_port(host, port)
    instance = Instance(project)
    with instance.open() as dagster:
        reloader = Reloader(project, dagster, host, port)
        _serve(instance, ["dagster_webserver", "--host", host, "--port", str(port)], reloader.keep_current)


def daemon(project: Project) -> None:
    instance = Instance(project)
    with _as_daemon(instance) as confirm:
        _serve(instance, ["dagster._daemon", "run"], confirm)


def worker(project: Project, runs: int) -> None:
    instance = Instance(project)
    if not instance.broker:
        raise UsageError("A worker needs a broker. Set TALLYBOOK_BROKER to a redis:// URL, here and for the daemon.")
    from tallybook.orchestration.serving.worker import work  # Celery is an extra

    instance.broker.probe()
    instance.open().dispose()
    work(instance, instance.broker.url, runs)


def check_daemon(project: Project) -> None:
    with Instance(project).open() as dagster:
        heartbeats = dagster.get_daemon_statuses().values()
    if silent := sorted(part.daemon_type for part in heartbeats if part.required and not part.healthy):
        raise TallybookError(f"The daemon has no recent heartbeat for: {', '.join(silent)}.")


def migrate(project: Project) -> None:
    instance = Instance(project)
    with instance.only_daemon(), instance.open() as dagster:
        dagster.upgrade()


def _refuse_a_taken_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        why = (error.strerror or "").partition(" (")[0].lower()
        raise UsageError(f"Port {port} of {host} cannot be used: {why}. Choose another with --port.") from None


@contextmanager
def _as_daemon(instance: Instance) -> Iterator[Callable[[], object]]:
    """Hold the daemon's lock. Yield a function to call often, which checks the lock and fails dead workers' runs."""
    if instance.broker:
        instance.broker.probe()
    with instance.only_daemon() as confirm, instance.open() as dagster:
        _fail_orphans(instance, dagster)
        monitor = WorkerMonitor(instance, dagster)

        def check() -> None:
            confirm()
            if instance.broker:
                monitor.check()

        yield check


def _fail_orphans(instance: Instance, dagster: dg.DagsterInstance) -> None:
    """Fail the runs that were the last daemon's child processes.

    Dagster's default launcher has no health check, so they would stay STARTED and occupy their run slots for ever.
    """
    for run in dagster.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
        if run.status != dg.DagsterRunStatus.QUEUED and not (instance.broker and instance.broker.has_received(run)):
            dagster.report_run_failed(run, "Dagster was stopped during this run.")


def _serve(instance: Instance, command: list[str], check: Callable[[], object] = lambda: None) -> None:
    with _running(instance, command) as keep_running:
        while keep_running():
            check()


@contextmanager
def _running(instance: Instance, command: list[str], log: IO[bytes] | None = None) -> Iterator[Callable[[], bool]]:
    """Start a Dagster command, and yield a function that waits a moment and returns whether to keep running.

    The command is supervised because `dagster dev` exits with 0 when its daemon or webserver dies, and on shutdown
    kills only those two, so that runs could live on and keep their locks.
    """
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: stop.set())
    dagster = subprocess.Popen(
        [sys.executable, "-m", tether.__name__, sys.executable, "-m", *command],
        cwd=instance.home,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,  # a group of its own, which can be ended as one
    )

    def keep_running() -> bool:
        if not stop.wait(0.5) and dagster.poll() is not None:
            raise TallybookError(f"Dagster stopped by itself. See why {f'in {log.name}' if log else 'above'}.")
        return not stop.is_set()

    try:
        yield keep_running
    finally:
        _stop(dagster)


def _stop(dagster: subprocess.Popen[bytes]) -> None:
    """Stop Dagster and all its child processes, by closing the tether's input."""
    dagster.communicate()
    with suppress(ProcessLookupError, PermissionError):  # some are left only if the tether itself was killed
        os.killpg(dagster.pid, signal.SIGKILL)
