"""What the sensor remembers between ticks."""

import time

from pydantic import BaseModel, TypeAdapter

from tallybook.config.source import Source
from tallybook.orchestration.partitions import digest
from tallybook.pipeline.fetch import Arrival

FIRST_RETRY, LONGEST_RETRY = 30, 3600  # seconds


def mark_of(arrival: Arrival) -> str:
    """The same for as long as the same file waits. A settled one waits until its name is fetched, in any version."""
    listed, had = arrival.listed, arrival.previous.origin_version if arrival.previous else ""
    return digest(listed.name, had if listed.is_stable else listed.version)


class Memory(BaseModel):
    """What the cursor holds for a source. It only delays work: no file is missed if it is lost."""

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

    def settled(self, new: list[Arrival], *, is_early: bool) -> list[Arrival]:
        """Those that two listings in a row agree on. Any other may still be being written.

        One that is settled by nature counts at once, but not in a listing ahead of the poll:
        a server that makes its file anew for each request would keep runs coming.
        """
        marks = {mark_of(arrival): arrival for arrival in new}
        before, self.listed = self.listed, set(marks)
        return [
            arrival for mark, arrival in marks.items() if mark in before or (arrival.listed.is_stable and not is_early)
        ]

    def may_launch(self, work: str, now: float) -> bool:
        """The same work again means that its run failed, so each further try waits twice as long."""
        if work == self.work and now < self.retry_at:
            return False
        self.work, self.attempts = work, self.attempts + 1 if work == self.work else 0
        self.retry_at = now + min(FIRST_RETRY * 2**self.attempts, LONGEST_RETRY)
        return True


CURSOR = TypeAdapter(dict[str, Memory])
