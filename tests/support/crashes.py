"""Runs a command in a real process that sends itself a signal at the n-th point where it touches a store."""

import multiprocessing
import os
import signal
from functools import wraps

from tallybook.adapters.lake import folder
from tallybook.adapters.ledger.base import Ledger
from tallybook.project import Project
from tallybook.ui.cli import main

# Forked from a process that has done the slow imports, and has no threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "tallybook.service.source_actions", "tallybook.staging.small_files"])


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
    steps = {store: ["write", "delete"], warehouse: ["commit"], Ledger: ["publish"]}
    if store is folder.FolderStore:
        steps[folder] = ["_move_into_place"]
    else:  # a crash may come between the requests of one call
        steps |= {store: ["delete"], type(stores.lake._objects): ["put", "upload"]}
    for owner, names in steps.items():
        for name in names:
            setattr(owner, name, watched(getattr(owner, name), after=False))
    warehouse.append = watched(warehouse.append, after=True)  # both are inside the transaction
    main(arguments)
