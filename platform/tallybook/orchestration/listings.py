"""Lists origins in the background, so that a slow or hanging one holds up neither the others nor the tick."""

import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path

from tallybook.config.source import Source
from tallybook.errors import plain_system_errors
from tallybook.origins import open_origin
from tallybook.origins.base import ListedFile, ListingRequest, OriginError

HEAD_START = 0.1  # seconds; quick origins are thus listed one by one, and only slow ones side by side
HANGING = 600


class Listing:
    """One look at an origin. It goes on after its tick has ended, and a later tick takes the result."""

    def __init__(self, source: Source, root: Path, request: ListingRequest) -> None:
        self.source, self._started = source, time.time()
        self.future: Future[list[ListedFile]] = Future()
        # Not a pool, whose threads would keep the process from ending.
        threading.Thread(target=self._list, args=[root, request], daemon=True).start()
        wait([self.future], HEAD_START)

    def _list(self, root: Path, request: ListingRequest) -> None:
        try:
            with plain_system_errors():
                self.future.set_result(open_origin(self.source, root, request).listing())
        except Exception as error:
            self.future.set_exception(error)

    @property
    def has_ended(self) -> bool:
        return self.future.done() or time.time() - self._started > HANGING

    def files(self) -> list[ListedFile]:
        """Of one that has ended."""
        if not self.future.done():
            raise OriginError(f"{self.source.origin} has not been listed after {HANGING // 60} minutes.")
        return self.future.result()
