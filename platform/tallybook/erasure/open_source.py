"""What an erasure needs of the run that has opened its source."""

from contextlib import AbstractContextManager
from typing import Protocol

from tallybook.adapters.ledger.base import Ledger
from tallybook.core.progress import Progress
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog


class OpenSource(Protocol):
    """A source whose lock is held. `SourceRun` in `load/run.py` is one."""

    project: Project
    stores: Stores
    log: DeliveryLog
    ledger: Ledger
    progress: Progress

    def redact_lake(self) -> None:
        """Take the erased rows out of the raw files and the staged tables, as `rewriting.redact_lake` does."""

    def catch_up(self) -> object:
        """Make the warehouse show what the lake has. After a destruction, that makes the history anew."""

    def review_doubts(self) -> None: ...

    def clean_outputs(self) -> list[str]:
        """Bring to the outputs a destruction of which the warehouse is clean. Return what is left in them."""

    def in_environment(self, environment: Project, *, writing: bool) -> AbstractContextManager["OpenSource"]:
        """Open the same source in another environment of the project."""
