"""The first step: copies new files from their origin into the lake."""

import hashlib
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress
from tallybook.errors import TallybookError, UnavailableError
from tallybook.lake.layout import safe_file_name
from tallybook.model.manifest import Manifest
from tallybook.model.timeline import Dating, Delivery, position_of
from tallybook.origins import open_origin
from tallybook.origins.base import CHUNK_BYTES, ChangingError, Known, ListedFile, ListingRequest, Origin, OriginError
from tallybook.pipeline.delivery_log import DeliveryLog
from tallybook.pipeline.eraser import Eraser
from tallybook.pipeline.places import Names, newest_by_name, record_places


@dataclass
class Fetched:
    deliveries: list[Delivery] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[TallybookError] = field(default_factory=list)  # an error in one file does not stop the next
    names: dict[str, str] = field(default_factory=dict)  # the delivery's name, for each listed name that was asked for
    listed: int = 0  # how many files the origin listed


@dataclass(frozen=True)
class Arrival:
    """A listed file that may hold bytes which the lake does not have."""

    listed: ListedFile
    name: str  # the delivery's name, which is the listed name unless `files` has changed
    previous: Manifest | None  # the newest stored version of that name
    undated_as_of: datetime
    as_of: datetime | None


def known_of(manifests: Iterable[Manifest]) -> dict[str, Known]:
    """Return what an origin needs to know about each name that the lake has."""
    known: dict[str, Known] = {}
    for manifest in sorted((m for m in manifests if not m.imported), key=lambda manifest: manifest.sqn):
        found_at, earlier = manifest.found_at, known.get(manifest.name)
        retractions = [event.at for event in manifest.events if event.step in ("retracted", "purged")]
        known[manifest.name] = Known(
            version=manifest.origin_version,
            checksum=manifest.checksum,
            size=manifest.size,
            checked_at=manifest.checked_at or found_at,
            since=max(retractions, default=earlier.since if earlier else found_at),
            may_be_bad=manifest.is_retracted or manifest.is_stuck,
            is_empty=any(not staged.rows and not staged.problem for staged in manifest.staged.values()),
        )
    return known


def arrivals(source: Source, listing: Iterable[ListedFile], manifests: Iterable[Manifest]) -> list[Arrival]:
    """Return the listed files that are new or changed, in the order in which they apply."""
    newest = newest_by_name(manifests)
    names, found = Names(source, newest), []
    for listed in listing:
        name = names.of(listed)
        previous, moment = newest.get(name), listed.modified
        if previous and previous.origin_version == listed.version and not listed.is_final_check:
            continue
        if previous and moment <= previous.undated_as_of:
            moment = max(datetime.now(UTC), previous.undated_as_of + timedelta(microseconds=1))
        found.append(Arrival(listed, name, previous, moment, Dating.of(name, source).as_of(moment)))
    return sorted(found, key=lambda arrival: position_of(arrival.name, arrival.as_of))


def fetch(
    log: DeliveryLog,
    source: Source,
    root: Path,
    engine: Engine,
    progress: Progress,
    only: Collection[str] | None,
    origin: Origin | None = None,
) -> Fetched:
    """Fetch every new file, or only those of these names. `origin` stands in for the source's own."""
    manifests, fetched = log.timeline.manifests, Fetched()
    if manifests:  # a run may have been killed between writing the last manifest and clearing up after it
        log.lake.discard_stray_raw(manifests[-1])
    origin = origin or open_origin(source, root, ListingRequest(known_of(manifests), only))
    listing = origin.listing()
    fetched.listed = len(listing)
    if not listing and not log.timeline.by_sqn:
        fetched.notes.append(f"No file matches {source.origin} yet.")
    record_places(log, source, origin, listing)
    names = Names(source, newest_by_name(manifests))
    fetched.names = {listed.name: names.of(listed) for listed in listing if only and listed.name in only}
    new = [a for a in arrivals(source, listing, manifests) if only is None or a.name in only or a.listed.name in only]
    for number, arrival in enumerate(new, 1):
        progress(f"fetching {arrival.name} ({number} of {len(new)})")
        try:
            fetched.deliveries.extend(filter(None, [_land(log, engine, origin, arrival)]))
        except ChangingError as error:
            fetched.notes.append(f"{error} The next run looks at it again.")
        except OriginError as error:
            if not fetched.errors or str(error) != str(fetched.errors[-1]):  # one cause may stop a thousand files
                fetched.errors.append(error)
    return fetched


def _land(log: DeliveryLog, engine: Engine, origin: Origin, arrival: Arrival) -> Delivery | None:
    """Copy a file into the lake. Return its delivery, or None if the lake had these bytes already."""
    listed, previous, started, now = arrival.listed, arrival.previous, time.monotonic(), datetime.now(UTC)
    if previous and previous.origin_version == listed.version:
        _confirm(log, previous, listed, now)
        return None
    copy, digest = engine.file(".raw"), hashlib.sha256()
    with copy.open("wb") as file:
        for chunk in origin.fetch(listed):
            digest.update(chunk)
            file.write(chunk)
    if previous and previous.checksum == digest.hexdigest():
        copy.unlink()
        _confirm(log, previous, listed, now)
        return None
    manifest = Manifest(
        sqn=len(log.timeline.by_sqn) + 1,
        name=arrival.name,
        size=copy.stat().st_size,
        checksum=digest.hexdigest(),
        place=listed.place,
        checked_at=now,
        origin_version=listed.version,
        undated_as_of=arrival.undated_as_of,
        completes=previous.sqn if previous and _completes(copy, previous) else None,
    )
    twins = [other for other in log.timeline.manifests if other.checksum == manifest.checksum]
    if previous and previous.inherited and any(twin.name == manifest.name for twin in twins):
        copy.unlink()  # the base has replaced this version, and a copy that is left here must not undo that
        return None
    if twins and all(twin.is_purged for twin in twins):  # purged bytes have come back, perhaps under another name
        copy.unlink()
        manifest.completes = None
        manifest.add_event("purged")
        return log.add(manifest)
    return store_delivery(log, engine, manifest, copy, started)


def store_delivery(log: DeliveryLog, engine: Engine, manifest: Manifest, copy: Path, started: float | None) -> Delivery:
    """Put a new delivery's bytes into the lake, without any erased rows, and then its manifest."""
    log.require_ownership()
    eraser = Eraser(log, engine, log.erasures)
    if eraser.is_due(manifest):
        (folder := engine.file(".arrived")).mkdir()
        copy = copy.rename(folder / safe_file_name(manifest.name))  # a reader may go by the name's ending
        if rewritten := eraser.apply(Delivery(manifest, log.source), copy):
            copy.unlink()
            copy = rewritten
        if manifest.redaction:
            manifest.redaction.is_staged = True  # nothing was ever made from the original
    log.lake.put_raw(manifest, copy)
    log.lake.store.release()
    manifest.add_event("raw", None if started is None else time.monotonic() - started)
    try:
        delivery = log.add(manifest)  # the number is ours only once this has succeeded
    except UnavailableError:
        with suppress(TallybookError):  # if another process has taken the number, our copy is the stray one
            log.lake.discard_stray_raw(log.lake.read_manifest(manifest.sqn))
        raise
    log.checked_raw_files.add(manifest.sqn)
    log.lake.discard_stray_raw(manifest)
    return delivery


def _completes(copy: Path, previous: Manifest) -> bool:
    """Return whether the previous version was this file, caught while it was being written.

    A table that grows from day to day also continues its own bytes. So the previous version must have been held or
    have failed, or else stop in the middle of a line while this one does not.
    """
    ends_in_mid_line = any(staged.ends_in_line_break is False for staged in previous.staged.values())
    if not (previous.is_stuck or ends_in_mid_line) or copy.stat().st_size <= previous.size:
        return False
    with copy.open("rb") as file:
        start = hashlib.sha256()
        for offset in range(0, previous.size, CHUNK_BYTES):
            start.update(file.read(min(CHUNK_BYTES, previous.size - offset)))
        file.seek(-1, os.SEEK_END)
        return start.hexdigest() == previous.checksum and (previous.is_stuck or file.read() == b"\n")


def _confirm(log: DeliveryLog, manifest: Manifest, listed: ListedFile, checked_at: datetime) -> None:
    """Record that the origin still has a delivery's bytes."""
    manifest.origin_version, manifest.place, manifest.checked_at = listed.version, listed.place, checked_at
    log.save(manifest)
