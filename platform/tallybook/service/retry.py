"""Tries again after a fault that may pass. Bad data is no error, and so is never tried again here."""

import sqlite3
import time
from dataclasses import dataclass, replace

import duckdb

from tallybook.config.mart import Mart
from tallybook.config.source import Source
from tallybook.errors import BusyError, TallybookError, UnavailableError
from tallybook.pipeline.book import Progress, silent
from tallybook.project import Project
from tallybook.service import actions
from tallybook.service.actions import Outcome


@dataclass(frozen=True)
class Backoff:
    count: int
    delay: float
    backoff: bool = True

    def configured(self, project: Project, owner: Source | Mart) -> "Backoff":
        """The source's or the mart's entries, over the project's, over these."""
        stated = project.settings.retries.model_dump(exclude_none=True) | owner.retries.model_dump(exclude_none=True)
        return replace(self, **stated)

    @property
    def waits(self) -> list[float]:
        """The same as Dagster's exponential back-off."""
        return [(2**attempt - 1 if self.backoff else 1) * self.delay for attempt in range(1, self.count + 1)]


ATTENDED, UNATTENDED = Backoff(count=2, delay=0.5), Backoff(count=3, delay=10)


def is_transient(error: TallybookError) -> bool:
    """A lock has been waited for already, and this machine's disk, memory and permissions do not mend themselves."""
    cause = getattr(error.__cause__, "orig", error.__cause__)  # SQLAlchemy wraps its driver's error
    is_network = isinstance(cause, ConnectionError | TimeoutError)
    is_local = isinstance(cause, OSError | duckdb.Error | sqlite3.Error) and not is_network
    return isinstance(error, UnavailableError) and not (error.permanent or isinstance(error, BusyError) or is_local)


def run(project: Project, source: Source, progress: Progress = silent, backoff: Backoff = ATTENDED) -> Outcome:
    """`actions.run`, as often as it takes or is allowed. The outcome covers all of the tries."""
    outcome = _attempt(project, source, progress)
    for wait in backoff.configured(project, source).waits:
        if not (fault := next(filter(is_transient, outcome.errors), None)):
            break
        progress(f"trying again in {wait:g} s. {fault}")
        time.sleep(wait)
        earlier, outcome = outcome, _attempt(project, source, progress)
        changed = {entry.delivery_sqn for entry in earlier.changed + outcome.changed}
        outcome.entries = outcome.entries or earlier.entries
        outcome.changed = [entry for entry in outcome.entries if entry.delivery_sqn in changed]
        mended = [] if outcome.errors else [f"It worked on another try, after this: {fault}"]
        outcome.notes = list(dict.fromkeys(earlier.notes + outcome.notes + mended))
    return outcome


def _attempt(project: Project, source: Source, progress: Progress) -> Outcome:
    try:
        return actions.run(project, source, progress)
    except TallybookError as error:
        return Outcome(source.name, errors=[error])
