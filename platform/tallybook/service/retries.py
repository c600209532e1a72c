"""Retries after a transient fault. Bad data is not an error, so it is never retried here."""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import duckdb

from tallybook.adapters.origins.base import OriginError
from tallybook.config.operations import Retries
from tallybook.core.progress import Progress
from tallybook.errors import LockTimeoutError, TallybookError, UnavailableError
from tallybook.project import Project


class HasErrors(Protocol):
    errors: list[TallybookError]


Result = TypeVar("Result", bound=HasErrors)


@dataclass(frozen=True)
class Backoff:
    count: int
    delay: float
    backoff: bool = True
    after_timeouts: bool = True  # whether a silent origin is tried again, while the other sources wait

    def configured(self, project: Project, own: Retries) -> "Backoff":
        """Apply the project's `retries`, and then a source's or a mart's own."""
        stated = project.settings.retries.model_dump(exclude_none=True) | own.model_dump(exclude_none=True)
        return replace(self, **stated, after_timeouts=self.after_timeouts or "count" in stated)

    def covers(self, error: TallybookError) -> bool:
        return is_transient(error) and (self.after_timeouts or not (isinstance(error, OriginError) and error.timed_out))

    @property
    def waits(self) -> list[float]:
        """The seconds to wait before each retry. They match Dagster's exponential back-off."""
        return [(2**attempt - 1 if self.backoff else 1) * self.delay for attempt in range(1, self.count + 1)]


ATTENDED, UNATTENDED = Backoff(count=2, delay=0.5, after_timeouts=False), Backoff(count=3, delay=10)


def is_transient(error: TallybookError) -> bool:
    """Return whether a retry may help. It does not for a lock that timed out, or for a local disk or memory fault."""
    cause = getattr(error.__cause__, "orig", error.__cause__)  # SQLAlchemy wraps its driver's error
    is_network = isinstance(cause, ConnectionError | TimeoutError)
    is_local = isinstance(cause, OSError | duckdb.Error | sqlite3.Error) and not is_network
    has_waited = isinstance(error, LockTimeoutError)
    return isinstance(error, UnavailableError) and not (error.permanent or has_waited or is_local)


def with_retries(attempt: Callable[[], Result], backoff: Backoff, progress: Progress) -> list[Result]:
    """Try until a result has no transient error, or the tries are used up. Return the result of each try."""
    results = [attempt()]
    for wait in backoff.waits:
        if not (fault := next(filter(backoff.covers, results[-1].errors), None)):
            break
        progress(f"trying again in {wait:g} s. {fault}")
        time.sleep(wait)
        results.append(attempt())
    return results
