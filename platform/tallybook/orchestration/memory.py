"""What the sensor remembers between ticks, above all which new files have stopped changing."""

import time
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from tallybook.adapters.origins.base import ListedFile
from tallybook.config.source import Source
from tallybook.load.intake import Arrival
from tallybook.orchestration.partitions import digest
from tallybook.service.orchestrated.polling import is_in_folder, is_open_for_writing

FIRST_RETRY, LONGEST_RETRY = 30, 3600  # seconds
MOST_WATCHED = 1000  # new files of one source; this bounds the cursor, and the rest get their turn as these load
REMOTE_POLL = 8  # seconds; an origin other than a folder is thus listed in every second tick
QUIET = 10  # seconds, as are the next two
QUIET_IF_CLOSED = 4
QUIET_IF_OPEN = 60  # some programs never close their files


def file_digest(arrival: Arrival) -> str:
    """Return a digest that stays the same while the same file waits. A stable file's ignores its listed version."""
    listed, stored_version = arrival.listed, arrival.previous.origin_version if arrival.previous else ""
    return digest(listed.name, stored_version if listed.is_stable and not listed.is_kept else listed.version)


class Sighting(BaseModel):
    """A new file as the last listing had it."""

    version: str
    since: float
    was_growing: bool = False  # an earlier listing had another version


class Memory(BaseModel):
    """The sensor's cursor for one source. It only delays work, so no file is missed if it is lost."""

    looked_at: float = 0
    listed_at: float = 0
    list_at: float = 0  # if files wait: when to list again, however long the source's `poll` is
    waiting: dict[str, Sighting] = {}  # the new files of the last listing, by a digest of the name
    settles_at: float = 0  # when the next of them will have been unchanged for long enough
    listing: str = ""  # while a listing is under way: a digest of the origin's config
    is_slow: bool = False  # a listing has outlasted the code server, so the next gets a process of its own
    timeouts: int = 0  # listings in a row that ran out of time
    work: str = ""  # a digest of what the last run was asked to do
    config: str = ""  # the digest of the config that the last run was launched under
    attempts: int = 0
    retry_at: float = 0

    @property
    def is_about_to_settle(self) -> bool:
        """Whether a new file will count as complete within a few seconds, if it stays as it is."""
        return bool(self.waiting) and 0 < self.settles_at <= time.time() + QUIET_IF_CLOSED

    def should_list(self, source: Source, *, is_busy: bool) -> bool:
        poll = source.poll_seconds
        if source.schedule or not source.enabled or (poll and is_busy):
            return False
        if not poll:
            return is_in_folder(source) or time.time() >= self.listed_at + REMOTE_POLL
        return time.time() >= (self.list_at or self.listed_at + poll)

    def stable(self, new: list[Arrival], listed_at: float, *, is_early: bool, is_local: bool) -> list[Arrival]:
        """Return the new files that two listings agree on, far enough apart. Any other may still be being written.

        `listed_at` is when this listing began. A file that its origin lists as stable counts at once, except in a
        listing ahead of the poll, because a server that generates its file for each request would cause endless runs.
        """
        before, self.waiting, stable, later = self.waiting, {}, [], []
        for arrival in new[:MOST_WATCHED]:
            listed, version = arrival.listed, file_digest(arrival)
            key = version if listed.is_kept else digest(listed.name)
            last = before.get(key)
            seen = last if last and last.version == version else None
            self.waiting[key] = now = seen or Sighting(version=version, since=time.time(), was_growing=bool(last))
            if listed.is_stable:
                stable += [arrival] if seen or not is_early else []
                continue
            moment = settles_at(listed, now.since, is_local=is_local, was_growing=now.was_growing)
            if seen and listed_at >= moment:
                stable.append(arrival)
            else:
                later.append(moment)
        self.settles_at = min(later, default=0)
        return stable

    def may_launch(self, work: str, now: float) -> bool:
        """Return whether to launch this work now. Repeated work means a failed run, so each try waits twice as long."""
        if work == self.work and now < self.retry_at:
            return False
        self.work, self.attempts = work, self.attempts + 1 if work == self.work else 0
        self.retry_at = now + min(FIRST_RETRY * 2**self.attempts, LONGEST_RETRY)
        return True


CURSOR = TypeAdapter(dict[str, Memory])


def settles_at(listed: ListedFile, seen_at: float, *, is_local: bool, was_growing: bool) -> float:
    """Return the time from which a listing with this version of the file shows it to be complete.

    `seen_at` is when this version was first listed. A file that has been seen to grow gets no short wait, since
    its writer may close it between two writes.
    """
    is_open = is_open_for_writing(listed) if is_local else None
    if is_open is False and not was_growing:
        try:
            changed_at = Path(listed.address).stat().st_ctime  # unlike the mtime, no copy can set it back
        except OSError:
            changed_at = time.time()
        return min(changed_at, seen_at) + QUIET_IF_CLOSED
    return seen_at + (QUIET_IF_OPEN if is_open else QUIET)
