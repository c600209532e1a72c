"""Lists origins in the background, so that a slow or hanging one holds up neither the others nor the tick."""

import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path

from tallybook.config.source import Source
from tallybook.origins.base import ListedFile, ListingRequest, OriginError
from tallybook.service.polling import list_origin

HEAD_START = 0.1  # seconds; quick origins are thus listed one by one, and only slow ones side by side
TIMEOUT = 600  # seconds


class Listing:
    """One listing of an origin. It continues after its tick has ended, and a later tick takes the result."""

    def __init__(self, source: Source, root: Path, request: ListingRequest) -> None:
        self.source, self._started = source, time.time()
        self.future: Future[list[ListedFile]] = Future()
        # A thread pool would keep the process from exiting while a listing hangs.
        threading.Thread(target=self._list, args=[root, request], daemon=True).start()
        wait([self.future], HEAD_START)

    def _list(self, root: Path, request: ListingRequest) -> None:
        try:
            self.future.set_result(list_origin(self.source, root, request))
        except Exception as error:
            self.future.set_exception(error)

    @property
    def has_ended(self) -> bool:
        return self.future.done() or time.time() - self._started > TIMEOUT

    def files(self) -> list[ListedFile]:
        """Return the result of a listing that has finished, or raise if it has timed out."""
        if not self.future.done():
            raise OriginError(f"{self.source.origin} has not been listed after {TIMEOUT // 60} minutes.")
        return self.future.result()
