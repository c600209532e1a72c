"""The pause that a source's origin has asked for. Runs and the sensor share it through Dagster's storage."""

import time
from collections.abc import Iterable

import dagster as dg

from tallybook.origins.base import OriginError

LONGEST_PAUSE = 86_400  # seconds; a server's mistake must not stop a source for ever


class Pause:
    def __init__(self, instance: dg.DagsterInstance, source: str) -> None:
        self._storage, self._key = instance.daemon_cursor_storage, f"tallybook_pauses/{source}"

    def record(self, errors: Iterable[Exception]) -> None:
        if seconds := max((error.pause for error in errors if isinstance(error, OriginError)), default=0):
            self._storage.set_cursor_values({self._key: str(time.time() + min(seconds, LONGEST_PAUSE))})

    @property
    def is_on(self) -> bool:
        return time.time() < float(self._storage.get_cursor_values({self._key}).get(self._key, 0))
