"""Updates the outputs after a decision, in a child process, so that a slow output keeps no page waiting.

A thread would not do: only one thread of a process at a time can read a DuckDB warehouse.
"""

import logging
import subprocess
import sys
from subprocess import DEVNULL
from threading import Lock, Thread

from tallybook.project import Project

log = logging.getLogger(__name__)


class OutputUpdates:
    """Runs one update at a time. A decision that is made meanwhile gets the next."""

    def __init__(self) -> None:
        self._turn = Lock()

    def start(self, project: Project) -> Thread:
        """Return a thread that ends with the update. The console may stop sooner, and the next run then catches up."""
        thread = Thread(target=self._update, name="output update", args=[project], daemon=True)
        thread.start()
        return thread

    def _update(self, project: Project) -> None:
        """The run records its failures and sends their alerts. It may print a cell, so its messages are dropped."""
        names = [f"outputs.{name}" for name in project.settings.outputs]
        command = [sys.executable, "-P", "-m", "tallybook", "run", "--env", project.settings.env, *names]
        with self._turn:
            if subprocess.call(command, cwd=project.root, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL):
                log.warning("An output has not followed a decision. The inbox says why.")
