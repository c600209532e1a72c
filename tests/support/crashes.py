"""Runs a command in a real process that sends itself a signal at the n-th point where it touches a store."""

import multiprocessing
import os
import signal
from functools import wraps

from tallybook.cli import main
from tallybook.ledger.base import Ledger
from tallybook.project import Project

# Forked from a process that has done the slow imports, and has no threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "tallybook.service.source_actions", "tallybook.staging.whole_file"])


def run_until(site, arguments, point=None):
    """Returns how many points the command reached. It is killed at `point`, which counts from 1."""
    reached = PROCESSES.RawValue("i", 0)
    process = PROCESSES.Process(target=_run, args=(site.root, arguments, point, reached, dict(os.environ)))
    process.start()
    process.join()
    assert process.exitcode == (-signal.SIGKILL if point else 0)
    return reached.value


def _run(root, arguments, point, reached, environment):
    def reach():
        reached.value += 1
        if reached.value == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(method, *, after):
        @wraps(method)
        def call(*arguments, **options):
            reach()
            result = method(*arguments, **options)
            if after:
                reach()
            return result

        return call

    os.environ.update(environment)
    os.chdir(root)
    with Project().open_stores() as stores:
        store, warehouse = type(stores.lake), type(stores.warehouse)
    writes = ["write", "write_many", "put", "put_many", "delete"]
    for owner, names in {store: writes, warehouse: ["commit"], Ledger: ["publish"]}.items():
        for name in names:
            setattr(owner, name, watched(getattr(owner, name), after=False))
    warehouse.append = watched(warehouse.append, after=True)  # both are inside the transaction
    main(arguments)
