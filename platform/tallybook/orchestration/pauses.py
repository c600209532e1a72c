"""When to leave an origin alone: it has asked for a pause, or refused the login.

Runs and the sensor share this through Dagster's storage.
"""

import time
from collections.abc import Collection
from datetime import UTC, datetime

import dagster as dg
from pydantic import BaseModel

from tallybook.adapters.origins.base import LoginError, OriginError
from tallybook.config.source import Source
from tallybook.orchestration.naming import named
from tallybook.orchestration.partitions import config_digest

LONGEST_PAUSE = 86_400  # seconds; a server's mistake must not stop a source for ever
FIRST_BACKOFF, LONGEST_BACKOFF = 300, 3600  # seconds; fail2ban's default bans after five tries in ten minutes


class RefusedLogin(BaseModel):
    config: str = ""
    message: str = ""
    backoff: float = 0
    until: float = 0


class Pause:
    def __init__(self, instance: dg.DagsterInstance, source: Source) -> None:
        self._storage, self._source = instance.daemon_cursor_storage, source
        self._pause_key, self._refusal_key = named(f"pauses/{source.name}"), named(f"refusals/{source.name}")

    def record(self, errors: Collection[Exception]) -> None:
        if seconds := max((error.pause for error in errors if isinstance(error, OriginError)), default=0):
            self._storage.set_cursor_values({self._pause_key: str(time.time() + min(seconds, LONGEST_PAUSE))})
        if refused := next((error for error in errors if isinstance(error, LoginError)), None):
            backoff = min(2 * self._refusal().backoff or FIRST_BACKOFF, LONGEST_BACKOFF)
            refusal = RefusedLogin(
                config=config_digest(self._source), message=str(refused), backoff=backoff, until=time.time() + backoff
            )
            self._storage.set_cursor_values({self._refusal_key: refusal.model_dump_json()})

    def record_login(self) -> None:
        """Record that a login worked, so that a later refusal starts with the shortest wait."""
        if self._refusal().backoff:
            self._storage.set_cursor_values({self._refusal_key: "{}"})

    def reason(self) -> str | None:
        """Return why the origin must be left alone now, or None if it may be listed."""
        if time.time() < (until := float(self._read(self._pause_key) or 0)):
            return f"The origin has asked for a pause until {_clock(until)}."
        if time.time() < (refusal := self._refusal()).until:
            return f"{refusal.message} The next try is at {_clock(refusal.until)}, or when the config changes."
        return None

    def _refusal(self) -> RefusedLogin:
        refusal = RefusedLogin.model_validate_json(self._read(self._refusal_key) or "{}")
        return refusal if refusal.config and refusal.config == config_digest(self._source) else RefusedLogin()

    def _read(self, key: str) -> str | None:
        return self._storage.get_cursor_values({key}).get(key)


def _clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%H:%M} UTC"
