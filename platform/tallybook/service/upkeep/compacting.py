"""Compresses old raw files, on request or in a run that has found nothing new."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import copy

from tallybook.adapters.lake import moves
from tallybook.adapters.lake.raw_files import cores
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.core.progress import ProgressFactory, unwatched
from tallybook.errors import BusyError, TallybookError, plain_system_errors, plural, recording_errors
from tallybook.project import Project
from tallybook.project.delivery_log import DeliveryLog
from tallybook.project.ownership import Ownership
from tallybook.service.source_actions import Outcome
from tallybook.service.upkeep.old_files import Compacted as Compacted
from tallybook.service.upkeep.old_files import OldFile, old_entries, waiting

IDLE_SECONDS = 0.1  # after which a run that has found nothing new starts no further file
IDLE_MAX_BYTES = 256 << 20  # a larger file would keep such a run for too long
IDLE_WAIT = 0.1  # seconds for which it waits for a lock
HINT_BYTES = 10**9


def compact(
    project: Project, names: Sequence[str] = (), progress: ProgressFactory = unwatched, *, share: float = 1
) -> Iterator[Compacted]:
    """Compress all old raw files of these sources, or of every source, on this share of the cores.

    An error in one source does not stop the next.
    """
    from tallybook.service.upkeep.compaction import Compactor

    for name in project.chosen(names):
        result = Compacted(name)
        with recording_errors(result.errors), project.ledger() as ledger, progress(name) as shown:
            moves.refuse_half_moved(store := project.store(), name)
            Ownership(project, store, name).require()
            log = DeliveryLog(store, project.source(name), {e.delivery_sqn: e for e in ledger.entries(name)})
            if files := waiting(log.lake, list(map(log.entry, log.timeline.by_sqn.values())), retry_damaged=True):
                ledger.prepare()
                Compactor(project, ledger, result, max(int(cores() * share), 1)).compact(files, shown)
        yield result


def due(project: Project, source: Source, entries: Collection[Entry]) -> list[OldFile]:
    """Return the files to compress without being asked. A project that only reads another's lake has none."""
    if not old_entries(entries):
        return []
    lake = SourceLake(project.store(), source.name)
    files = waiting(lake, entries)
    return files if files and not Ownership(project, lake.store, source.name).refusal else []


def add_hints(project: Project, outcomes: Sequence[Outcome]) -> None:
    """Add a note to each source that a run has loaded, if much of it is waiting to be compressed."""
    for outcome in outcomes:
        if not outcome.has_loaded or sum(entry.size for entry in old_entries(outcome.entries)) < HINT_BYTES:
            continue
        with suppress(TallybookError), plain_system_errors():  # a hint is not worth failing a load for
            size = sum(file.size for file in due(project, project.source(outcome.source), outcome.entries))
            if size >= HINT_BYTES:
                outcome.notes.append(f"{in_units(size)} of old raw files can be compressed: run `tallybook compact`.")


def compact_briefly(project: Project, outcomes: Sequence[Outcome], progress: ProgressFactory) -> None:
    """Compress files until the time is up. A fault is only noted, since the run itself has succeeded."""
    from tallybook.service.upkeep.compaction import Compactor

    impatient, deadline = copy(project), None
    impatient.settings = project.settings.model_copy(update={"wait": IDLE_WAIT})
    for outcome in (outcome for outcome in outcomes if old_entries(outcome.entries)):
        result = Compacted(outcome.source)
        with recording_errors(result.errors), suppress(BusyError):
            found = due(project, project.source(outcome.source), outcome.entries)
            if files := [file for file in found if file.size <= IDLE_MAX_BYTES]:
                deadline = deadline or time.monotonic() + IDLE_SECONDS
                with impatient.ledger() as ledger, progress(outcome.source) as shown:
                    Compactor(project, ledger, result, cores()).compact(files, shown, deadline)
        outcome.notes += [described(result)] if result.files else []
        outcome.notes += (f"An old raw file was not compressed. {error}" for error in result.errors)
        if deadline and time.monotonic() >= deadline:
            return


def described(result: Compacted) -> str:
    if not result.files:
        return "There is nothing to compress."
    before, after = result.bytes_before, result.bytes_after
    return (
        f"Compressed {plural(result.files, 'old raw file')} from {in_units(before)} to {in_units(after)}, "
        f"which saves {in_units(before - after)}."
    )


def in_units(size: int) -> str:
    for unit, factor in ("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return plural(size, "byte")
