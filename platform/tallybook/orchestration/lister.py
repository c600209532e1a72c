"""Starts the sensor's listings and takes their results. What they have achieved is kept outside the process."""

from collections.abc import Iterable
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.origins.base import ListingRequest, OriginError
from tallybook.config.source import Source
from tallybook.orchestration.listings import (
    FinishedListing,
    Notes,
    ProcessListing,
    ThreadListing,
    UnfinishedError,
    time_limit,
)
from tallybook.orchestration.memory import Memory
from tallybook.orchestration.naming import named
from tallybook.orchestration.partitions import digest
from tallybook.orchestration.pauses import Pause
from tallybook.service.orchestrated import polling

QUICK = 3  # seconds; an origin that is listed this quickly no longer needs a process


@dataclass
class Lister:
    instance: dg.DagsterInstance
    root: Path
    threads: dict[str, ThreadListing]  # the listings under way in this process, which outlive the tick

    def is_listing(self, source: Source, memory: Memory) -> bool:
        """Return whether a listing is under way. One that was lost with an earlier process marks the origin as slow."""
        if memory.listing and not memory.is_slow and source.name not in self.threads:
            memory.listing, memory.is_slow = "", True
        if memory.listing != _origin_digest(source):
            memory.listing = ""
        return bool(memory.listing)

    def start(self, source: Source, memory: Memory, ledger: Ledger) -> None:
        request, limit = ListingRequest(), time_limit(memory.timeouts)
        if source.lists_only_news:  # other origins list everything at once, and need no manifests
            notes = self._notes(source)
            request = ListingRequest(is_polling=True, found=notes.found, missed=notes.missed)
            request = polling.with_known(request, ledger.entries(source.name))
        if memory.is_slow:
            self._process(source).start(self.root, request, limit)
        else:
            self.threads[source.name] = ThreadListing(source, self.root, request, limit)
        memory.listing = _origin_digest(source)

    def is_running_here(self, source: Source) -> bool:
        return source.name in self.threads and not self.threads[source.name].has_ended

    def wait_for(self, sources: Iterable[Source], seconds: float) -> None:
        wait([self.threads[source.name].future for source in sources], seconds)

    def has_ended(self, source: Source, memory: Memory) -> bool:
        if not self.is_listing(source, memory):
            return False
        return (self._process(source) if memory.is_slow else self.threads[source.name]).has_ended

    def take(self, source: Source, memory: Memory) -> FinishedListing:
        """Return the outcome of a listing that has ended, or raise its error."""
        listing = self._process(source) if memory.is_slow else self.threads.pop(source.name)
        memory.listing, pause = "", Pause(self.instance, source)
        try:
            outcome = listing.outcome()
        except OriginError as error:
            memory.timeouts = memory.timeouts + 1 if isinstance(error, UnfinishedError) else 0
            pause.record([error])
            raise
        memory.timeouts, memory.is_slow = 0, memory.is_slow and outcome.seconds > QUICK
        if source.lists_only_news:
            self.instance.daemon_cursor_storage.set_cursor_values({_notes_key(source): outcome.notes.model_dump_json()})
        return outcome

    def _process(self, source: Source) -> ProcessListing:
        return ProcessListing(source, Path(self.instance.storage_directory(), named("listings")))

    def _notes(self, source: Source) -> Notes:
        key = _notes_key(source)
        return Notes.model_validate_json(self.instance.daemon_cursor_storage.get_cursor_values({key}).get(key, "{}"))


def _origin_digest(source: Source) -> str:
    return digest(source.model_dump_json(include={"files", "origin_entries"}))


def _notes_key(source: Source) -> str:
    return named(f"notes/{source.name}/{source.digest}")
