"""What the sensor remembers between ticks."""

import time

from pydantic import BaseModel, TypeAdapter

from tallybook.config.source import Source
from tallybook.orchestration.partitions import digest
from tallybook.pipeline.fetch import Arrival

FIRST_RETRY, LONGEST_RETRY = 30, 3600  # seconds


def file_digest(arrival: Arrival) -> str:
    """Return a digest that stays the same while the same file waits. A stable file's ignores its listed version."""
    listed, stored_version = arrival.listed, arrival.previous.origin_version if arrival.previous else ""
    return digest(listed.name, stored_version if listed.is_stable else listed.version)


class Memory(BaseModel):
    """The sensor's cursor for one source. It only delays work, so no file is missed if it is lost."""

    looked_at: float = 0
    listed_at: float = 0
    list_at: float = 0  # if files wait: when to list again, however long the source's `poll` is
    listed: set[str] = set()  # the new files of the last listing
    work: str = ""  # a digest of what the last run was asked to do
    attempts: int = 0
    retry_at: float = 0

    def should_list(self, source: Source, *, is_busy: bool) -> bool:
        poll = source.poll_seconds
        if source.schedule or not source.enabled or (poll and is_busy):
            return False
        return not poll or time.time() >= (self.list_at or self.listed_at + poll)

    def stable(self, new: list[Arrival], *, is_early: bool) -> list[Arrival]:
        """Return the new files that two listings in a row agree on. Any other may still be being written.

        A file that its origin lists as stable counts at once, except in a listing ahead of the poll, because a
        server that generates its file for each request would cause endless runs.
        """
        digests = {file_digest(arrival): arrival for arrival in new}
        before, self.listed = self.listed, set(digests)
        return [
            arrival for key, arrival in digests.items() if key in before or (arrival.listed.is_stable and not is_early)
        ]

    def may_launch(self, work: str, now: float) -> bool:
        """Return whether to launch this work now. Repeated work means a failed run, so each try waits twice as long."""
        if work == self.work and now < self.retry_at:
            return False
        self.work, self.attempts = work, self.attempts + 1 if work == self.work else 0
        self.retry_at = now + min(FIRST_RETRY * 2**self.attempts, LONGEST_RETRY)
        return True


CURSOR = TypeAdapter(dict[str, Memory])
